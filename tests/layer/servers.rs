//! The layer inside axum and around bare hyper, over real sockets.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::{Path, State};
use axum::{Router, routing};
use bytes::Bytes;
use http::{Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_stampede::{Cache, CacheLayer, Purge, Strategy};

use crate::support::{Answer, get, secs, send, until};

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(async { axum::serve(listener, app).await });
    address
}

async fn fetch(address: SocketAddr, method: &str, path: &str, http2: bool) -> Answer {
    let client = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
    send(client, Request::builder().method(method).uri(format!("http://{address}{path}"))).await
}

/// Each shop's page ends with the number of the call that made it.
fn shops() -> Router {
    let shop = async |State(calls): State<Arc<AtomicUsize>>, Path(id): Path<u32>| {
        format!("shop {id} v{}", calls.fetch_add(1, SeqCst) + 1)
    };
    Router::new().route("/shops/{id}", routing::get(shop).put(async || ())).with_state(Arc::default())
}

#[tokio::test]
async fn an_axum_router_is_cached_refreshed_and_purged() {
    let cache = Cache::in_memory();
    let address = serve(shops().layer(CacheLayer::new(&cache).strategy(Strategy::logical_expiry()))).await;
    let shop = async || fetch(address, "GET", "/shops/7", false).await.text();
    assert_eq!([shop().await, shop().await], ["shop 7 v1"; 2]);

    // The refresh needs the request's own path parameters.
    cache.purge(Purge::all().soft()).await.unwrap();
    assert_eq!(shop().await, "shop 7 v1");
    until("the refresh ends", || cache.stats().filling == 0).await;
    assert_eq!(shop().await, "shop 7 v2");

    fetch(address, "PUT", "/shops/7", false).await;
    assert_eq!(shop().await, "shop 7 v3");
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn nested_routers_do_not_collide() {
    let layer = CacheLayer::new(&Cache::in_memory());
    let part =
        |name: &'static str| Router::new().route("/x", routing::get(async move || name)).layer(layer.clone());
    let address = serve(Router::new().nest("/a", part("a")).nest("/b", part("b"))).await;
    for (path, text, status) in
        [("/a/x", "a", "stored"), ("/b/x", "b", "stored"), ("/a/x", "a", "hit"), ("/b/x", "b", "hit")]
    {
        let answer = fetch(address, "GET", path, false).await;
        assert!(answer.text() == text && answer.header("cache-status").contains(status), "{answer:?}");
    }
}

#[tokio::test]
async fn of_two_nested_layers_the_inner_one_caches_and_neither_waits_for_the_other() {
    let cache = Cache::in_memory();
    let layer = CacheLayer::new(&cache).jitter(0.0);
    let address = serve(shops().layer(layer.clone().ttl(secs(5000))).layer(layer)).await;
    fetch(address, "GET", "/shops/1", false).await;
    let answer = fetch(address, "GET", "/shops/1", false).await;
    assert_eq!(
        (answer.text().as_str(), answer.headers.get_all("cache-status").iter().count()),
        ("shop 1 v1", 1)
    );
    assert!(answer.header("cache-status").starts_with("stampede; hit; ttl=49"), "{answer:?}");

    let before = cache.stats();
    fetch(address, "GET", "/shops/1", false).await;
    let after = cache.stats();
    assert_eq!((after.requests, after.origin_calls), (before.requests + 1, before.origin_calls));
}

#[tokio::test]
async fn an_http2_get_with_a_body_and_no_length_is_not_cached() {
    let search =
        service_fn(async |request: Request<String>| Ok::<_, Infallible>(Response::new(request.into_body())));
    let search = CacheLayer::new(&Cache::in_memory()).layer(search);
    for query in ["kettle", "teapot"] {
        let request = get("/search").version(Version::HTTP_2).body(query.to_owned()).unwrap();
        let found = search.clone().oneshot(request).await.unwrap().into_body().collect().await.unwrap();
        assert_eq!(found.to_bytes(), query);
    }
}

#[tokio::test]
async fn a_head_handler_of_its_own_does_not_poison_the_get() {
    let page = routing::get(async || "page").head(async || ());
    let address = serve(Router::new().route("/", page).layer(CacheLayer::new(&Cache::in_memory()))).await;
    fetch(address, "HEAD", "/", false).await;
    assert_eq!(fetch(address, "GET", "/", false).await.text(), "page");
    assert_eq!(fetch(address, "HEAD", "/", false).await.header("content-length"), "4");
}

#[tokio::test]
async fn a_bare_hyper_service_shares_entries_between_http1_and_http2() {
    let calls = Arc::new(AtomicUsize::new(0));
    let service = ServiceBuilder::new().layer(CacheLayer::new(&Cache::in_memory())).service_fn(
        move |_: Request<Incoming>| {
            let page = format!("v{}", calls.fetch_add(1, SeqCst) + 1);
            async { Ok::<_, Infallible>(Response::new(Full::<Bytes>::from(page))) }
        },
    );
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (io, service) = (TokioIo::new(stream), TowerToHyperService::new(service.clone()));
            tokio::spawn(async {
                auto::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
            });
        }
    });

    for http2 in [false, true, false] {
        let answer = fetch(address, "GET", "/shops/1", http2).await;
        assert_eq!((answer.text().as_str(), answer.header("content-length")), ("v1", "2"));
    }
}
