//! What HTTP/2 clients have asked for and not taken stays within the node's memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use http::Request;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::rig::*;

const PAGE: usize = 250_000;

/// Requests are held back once connections are 4 MiB over their allowances, and 8 MiB is too much.
async fn gateway(origin: &Origin) -> Gateway {
    let gateway = Gateway::start(&origin.url, "--body-memory 16MiB").await;
    gateway.get("/", &[]).await;
    gateway
}

async fn origin() -> Origin {
    Origin::start(async |_| ([("cache-control", "max-age=600")], vec![0; PAGE])).await
}

async fn connect(gateway: &Gateway) -> SendRequest<Bytes> {
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let mut builder = h2::client::Builder::new();
    let (client, connection) =
        builder.initial_connection_window_size(1 << 30).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn ask(client: &SendRequest<Bytes>, path: &str) -> ResponseFuture {
    let request = Request::get(format!("http://shop.test{path}")).body(()).unwrap();
    client.clone().ready().await.unwrap().send_request(request, true).unwrap().0
}

async fn length_of(response: ResponseFuture) -> usize {
    let mut body = soon(response).await.unwrap().into_body();
    let mut length = 0;
    while let Some(data) = soon(body.data()).await {
        let data = data.unwrap();
        length += data.len();
        body.flow_control().release_capacity(data.len()).unwrap();
    }
    length
}

#[tokio::test]
async fn a_connection_that_holds_too_much_waits_alone_until_it_lets_go() {
    let origin = origin().await;
    let gateway = gateway(&origin).await;
    let stalled = connect(&gateway).await;
    let mut unread = Vec::new();
    // The 21st page is the first beyond 1 MiB and 4 MiB.
    for _ in 0..21 {
        unread.push(soon(ask(&stalled, "/").await).await.unwrap());
    }
    let mut held_back = ask(&stalled, "/").await;

    let healthy = connect(&gateway).await;
    let _neighbour = soon(ask(&healthy, "/").await).await.unwrap();
    let lengths = join_all((0..100).map(async |_| length_of(ask(&healthy, "/").await).await)).await;
    assert_eq!(lengths, [PAGE; 100]);

    assert!(timeout(Duration::from_millis(300), &mut held_back).await.is_err());
    drop(unread);
    assert_eq!(length_of(held_back).await, PAGE);
}

#[tokio::test]
async fn a_connection_that_asks_for_too_much_at_once_and_takes_nothing_is_closed() {
    const STREAMS: usize = 60;
    let (open, gate) = tokio::sync::watch::channel(false);
    let origin = Origin::start(move |_| {
        let mut gate = gate.clone();
        async move {
            gate.wait_for(|is_open| *is_open).await.unwrap();
            vec![0; PAGE]
        }
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--body-memory 1MiB --client-timeout 10m").await;
    let client = connect(&gateway).await;
    let mut responses = Vec::new();
    for page in 0..STREAMS {
        responses.push(ask(&client, &format!("/{page}")).await);
    }
    until(async || origin.calls() > 0).await;
    open.send_replace(true);
    until(async || client.clone().ready().await.is_err()).await;
}
