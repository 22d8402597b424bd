//! HTTP/2 clients whose streams stall.

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Version};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::{echo, grpc_call};
use crate::rig::*;

#[tokio::test]
async fn unread_uploads_do_not_stall_their_connection() {
    let origin = Origin::start(async |request| {
        if request.uri().path().ends_with("Deaf") {
            let body = request.into_body();
            let unread = futures_util::stream::once(async move {
                let _body = body;
                pending::<std::io::Result<Bytes>>().await
            });
            return axum::body::Body::from_stream(unread);
        }
        echo(request).await.into()
    })
    .await;
    // The last upload reaches the app over HTTP/1, so only the client's connection is shared.
    let gateway = Gateway::start(&origin.url, "").await;
    let mut client = Client::connect(gateway.address, Version::HTTP_2).await;
    let upload = Bytes::from(vec![0; 4 << 20]);
    let mut unread = Vec::new();
    for _ in 0..20 {
        unread.push(client.open(grpc_call("Deaf", upload.clone())).await);
    }
    // Time for the uploads to fill every window on their way.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let answer = read(client.open(request("POST", "http://shop.test/", &[], "order")).await).await;
    assert_eq!(answer.text, "order");
}

async fn client_with_window(gateway: &Gateway, window: u32) -> h2::client::SendRequest<Bytes> {
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (client, connection) =
        h2::client::Builder::new().initial_window_size(window).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn get(client: &h2::client::SendRequest<Bytes>, path: &str) -> h2::RecvStream {
    let request = Request::get(format!("http://shop.test{path}")).body(()).unwrap();
    let (response, _) = client.clone().ready().await.unwrap().send_request(request, true).unwrap();
    soon(response).await.unwrap().into_body()
}

#[tokio::test]
async fn a_stream_with_no_window_is_reset_whether_it_is_a_miss_or_a_hit() {
    let origin = Origin::start(async |_| vec![0; 100 << 10]).await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms").await;
    for window in [0, 1000] {
        let mut body = get(&client_with_window(&gateway, window).await, "/").await;
        let error = loop {
            if let Err(error) = soon(body.data()).await.unwrap() {
                break error;
            }
        };
        assert_eq!(error.reason(), Some(h2::Reason::CANCEL));
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_stream_with_no_window_frees_the_app_and_spares_its_neighbours() {
    let (feeds, mut fed) = mpsc::unbounded_channel();
    let origin = Origin::start(move |_| {
        let (feed, body) = fed_body();
        feeds.send(feed).unwrap();
        async { ([("content-type", "text/event-stream")], body) }
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms --upstream-http2").await;
    let client = client_with_window(&gateway, 1000).await;
    let mut quiet = get(&client, "/quiet").await;
    let quiet_feed = fed.recv().await.unwrap();
    put(&quiet_feed, "one");
    assert_eq!(soon(quiet.data()).await.unwrap().unwrap(), "one");
    let _stalled = get(&client, "/stalled").await;
    let stalled_feed = fed.recv().await.unwrap();
    put(&stalled_feed, vec![0; 100 << 10]);
    soon(stalled_feed.closed()).await;
    put(&quiet_feed, "two");
    assert_eq!(soon(quiet.data()).await.unwrap().unwrap(), "two");
}

#[tokio::test]
async fn a_slow_reader_outlives_the_timeout() {
    const LENGTH: usize = 512 << 10;
    let origin = Origin::start(async |_| vec![0; LENGTH]).await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 1s").await;
    gateway.get("/", &[]).await;
    let mut body = get(&client_with_window(&gateway, 16 << 10).await, "/").await;
    let mut received = 0;
    while let Some(data) = soon(body.data()).await {
        let length = data.unwrap().len();
        received += length;
        tokio::time::sleep(Duration::from_millis(60)).await;
        body.flow_control().release_capacity(length).unwrap();
    }
    assert_eq!(received, LENGTH);
}
