//! Inside axum and around bare hyper, over real sockets.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Body;
use axum::extract::State;
use axum::{Router, routing};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_stampede::{Cache, CacheLayer, ReplayBody};

use super::{LIMIT, chunked, is_read};
use crate::support::send_body;

async fn ask(address: SocketAddr, method: &str, body: impl Into<Body>, http2: bool) -> String {
    let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
    let request = Request::builder().method(method).uri(format!("http://{address}/api/search"));
    send_body(client, request, body.into()).await.text()
}

/// With `http2`, the requests mix both versions.
async fn reads_are_cached_and_writes_purge(address: SocketAddr, http2: bool) {
    assert_eq!(ask(address, "POST", "kettle", false).await, "v1 kettle");
    assert_eq!(ask(address, "QUERY", "kettle", http2).await, "v2 kettle");
    for http2 in [false, http2] {
        assert_eq!(ask(address, "POST", chunked(&["ket", "tle"]), http2).await, "v1 kettle");
        assert_eq!(ask(address, "QUERY", "kettle", http2).await, "v2 kettle");
    }
    assert_eq!(ask(address, "POST", "add kettle", http2).await, "v3 add kettle");
    assert_eq!(ask(address, "POST", "kettle", false).await, "v4 kettle");

    let long: String = (0..40_000).map(|number| number.to_string()).collect();
    let (start, rest) = long.split_at(LIMIT);
    assert!(ask(address, "POST", long.clone(), false).await == format!("v5 {long}"));
    assert!(ask(address, "POST", chunked(&[start, rest]), false).await == format!("v6 {long}"));
    assert!(ask(address, "POST", chunked(&[start, rest]), http2).await == format!("v7 {long}"));
}

#[tokio::test]
async fn on_an_axum_route_under_a_layer_for_the_whole_site() {
    let search = async |State(calls): State<Arc<AtomicUsize>>, words: String| {
        format!("v{} {words}", calls.fetch_add(1, SeqCst) + 1)
    };
    let layer = CacheLayer::new(&Cache::in_memory());
    let api =
        Router::new().route("/search", routing::any(search).layer(layer.clone().by_body(LIMIT, is_read)));
    let app = Router::new().nest("/api", api).layer(layer).with_state(Arc::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });

    reads_are_cached_and_writes_purge(address, false).await;
}

#[tokio::test]
async fn around_hyper_on_http1_and_http2() {
    let calls = Arc::new(AtomicUsize::new(0));
    let search = move |request: Request<ReplayBody<Incoming>>| {
        let version = calls.fetch_add(1, SeqCst) + 1;
        async move {
            let words = request.into_body().collect().await.unwrap().to_bytes();
            Ok::<_, Infallible>(Response::new(format!("v{version} {}", String::from_utf8_lossy(&words))))
        }
    };
    let layer = CacheLayer::new(&Cache::in_memory()).by_body(LIMIT, is_read);
    let service = TowerToHyperService::new(ServiceBuilder::new().layer(layer).service_fn(search));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (io, service) = (TokioIo::new(stream), service.clone());
            tokio::spawn(async {
                auto::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
            });
        }
    });

    reads_are_cached_and_writes_purge(address, true).await;
}
