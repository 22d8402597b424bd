//! A request whose body cannot be copied keeps its one call to the origin, in case a hit loses its chunks.

use std::convert::identity;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_stampede::{CacheLayer, ReplayBody};

use crate::rig::{MIB, evict_chunks, file, forgetful, serving};
use crate::support::{Fleet, Store, get};

/// Reads one frame, evicts every chunk, and reads the rest.
async fn read_through_an_eviction<B>(fleet: &Fleet, mut body: B) -> Vec<u8>
where
    B: http_body::Body<Data = Bytes, Error: std::fmt::Debug> + Unpin,
{
    let start = body.frame().await.unwrap().unwrap().into_data().unwrap();
    evict_chunks(fleet);
    [start, body.collect().await.unwrap().to_bytes()].concat()
}

#[tokio::test]
async fn a_post_that_reads_goes_on_with_its_own_body() {
    let page = file(2 * MIB, 1);
    let fleet = Fleet::with(Store::Redis, serving(&page), forgetful, identity).await;
    let post = async |node: usize| {
        let origin = fleet.origin.clone();
        let search = service_fn(move |request: Request<ReplayBody<String>>| {
            let origin = origin.clone();
            async move {
                let (mut head, words) = request.into_parts();
                head.headers.insert("x-words", words.collect().await.unwrap().to_bytes()[..].try_into()?);
                origin.oneshot(Request::from_parts(head, ())).await
            }
        });
        let service = CacheLayer::new(&fleet.caches[node]).by_body(100, |_, _| true).layer(search);
        service.oneshot(get("/search").method("POST").body("kettle".to_owned()).unwrap()).await.unwrap()
    };
    post(0).await.collect().await.unwrap();
    assert!(read_through_an_eviction(&fleet, post(1).await.into_body()).await == page);
    let again = fleet.origin.called(2).await;
    assert_eq!(
        (again.head.method.as_str(), again.header("x-words"), again.header("range")),
        ("POST", "kettle", "")
    );
    assert!(post(2).await.collect().await.unwrap().to_bytes() == page);
    assert_eq!(fleet.origin.calls(), 2);
}

/// Only hyper can make one, so this takes it from a connection.
async fn incoming_get() -> Request<Incoming> {
    let (client, server) = tokio::io::duplex(1024);
    let (sender, mut requests) = mpsc::unbounded_channel();
    let take = hyper::service::service_fn(move |request| {
        sender.send(request).unwrap();
        async { Ok::<_, BoxError>(http::Response::new(String::new())) }
    });
    tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(server), take));
    let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
    tokio::spawn(connection);
    client.send_request(get("/file").body(Empty::<Bytes>::new()).unwrap()).await.unwrap();
    requests.recv().await.unwrap()
}

#[tokio::test]
async fn a_get_with_hypers_own_body_goes_on() {
    let page = file(2 * MIB, 1);
    let fleet = Fleet::with(Store::Redis, serving(&page), forgetful, identity).await;
    fleet.get(0, "/file").await;
    let hit = fleet.nodes[1].clone().oneshot(incoming_get().await).await.unwrap();
    assert_eq!(fleet.origin.calls(), 1);
    assert!(read_through_an_eviction(&fleet, hit.into_body()).await == page);
    assert_eq!(fleet.origin.calls(), 2);
}
