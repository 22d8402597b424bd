//! Connections to the app between requests.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::rig::*;

async fn answer(stream: &mut TcpStream, keep_alive: &str) {
    assert!(read_head(stream).await.starts_with("POST"));
    let head = format!("HTTP/1.1 200 OK\r\nkeep-alive: {keep_alive}\r\ncontent-length: 0\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
}

async fn post(gateway: &Gateway) {
    assert_eq!(send(gateway.address, request("POST", "/", &[], "")).await.status, 200);
}

async fn post_on_a_new_connection(gateway: &Gateway, app: &TcpListener, keep_alive: &str) -> TcpStream {
    let accept = async {
        let (mut stream, _) = soon(app.accept()).await.unwrap();
        answer(&mut stream, keep_alive).await;
        stream
    };
    tokio::join!(accept, post(gateway)).0
}

#[tokio::test]
async fn a_connection_is_not_reused_near_the_end_that_the_app_announced() {
    let (app, url) = bind().await;
    let gateway = Gateway::start(&url, "").await;
    let mut first = post_on_a_new_connection(&gateway, &app, "max=100, Timeout=2").await;
    sleep(Duration::from_millis(1100)).await;
    post_on_a_new_connection(&gateway, &app, "timeout=2").await;
    assert_eq!(read_head(&mut first).await, "");
}

#[tokio::test]
async fn a_long_or_unreadable_announcement_leaves_the_connection_in_use() {
    let (app, url) = bind().await;
    let gateway = Gateway::start(&url, "--workers 1").await;
    let mut kept = post_on_a_new_connection(&gateway, &app, "timeout=60").await;
    for keep_alive in ["timeout=18446744073709551615", "timeout=-1", "timeout", "max=5", ""] {
        tokio::join!(answer(&mut kept, keep_alive), post(&gateway));
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_with_no_further_request() {
    for flags in ["300ms", "0", "300ms --upstream-http2", "0 --upstream-http2"] {
        let (app, url) = bind().await;
        let gateway = Gateway::start(&url, &format!("--upstream-idle-timeout {flags}")).await;
        let until_closed = async { serve(app.accept().await.unwrap().0, async |_| "done").await };
        tokio::join!(soon(until_closed), post(&gateway));
    }
}

#[tokio::test]
async fn a_connection_with_a_silent_response_is_not_idle() {
    let origin = Origin::start(async |request| axum::body::Body::new(request.into_body())).await;
    for protocol in ["", "--upstream-http2"] {
        let gateway = Gateway::start(&origin.url, &format!("--upstream-idle-timeout 50ms {protocol}")).await;
        let (feed, body) = fed_body();
        put(&feed, "one");
        let mut echoes = open(gateway.address, request("POST", "/", &[], body)).await.into_body();
        assert_eq!(next_data(&mut echoes).await, "one");
        sleep(Duration::from_millis(300)).await;
        put(&feed, "two");
        assert_eq!(next_data(&mut echoes).await, "two");
    }
}
