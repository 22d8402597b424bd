//! Limits on clients, and the drain.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::rig::*;

const HEAD: &str = "HEAD / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test]
async fn headers_that_drip_in_are_cut_off() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms").await;
    let mut stream = connect_and_write(gateway.address, "GET / HTTP/1.1\r\nx-slow: ").await;
    until(async || stream.write_all(b"a").await.is_err()).await;
    assert_eq!(origin.calls(), 0);
}

#[tokio::test]
async fn a_silent_connection_is_closed() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 300ms").await;
    assert_eq!(raw(gateway.address, "").await, "");
}

#[tokio::test]
async fn a_kept_connection_lasts_for_the_idle_timeout() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms --idle-timeout 3s").await;
    let mut stream = connect_and_write(gateway.address, HEAD).await;
    read_head(&mut stream).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    stream.write_all(HEAD.as_bytes()).await.unwrap();
    assert!(read_head(&mut stream).await.contains("200 OK"));
    assert!(soon(stream.read_u8()).await.is_err());
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_place() {
    let origin = Origin::start(async |_| vec![0; 32 << 20]).await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms --max-connections 1").await;
    let mut stalled = connect_and_write(gateway.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    read_head(&mut stalled).await;
    until(async || raw(gateway.address, HEAD).await.contains("200 OK")).await;
}

#[tokio::test]
async fn a_connection_over_the_limit_gets_503() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--max-connections 1").await;
    let mut first = connect_and_write(gateway.address, HEAD).await;
    read_head(&mut first).await;
    assert!(raw(gateway.address, "").await.starts_with("HTTP/1.1 503"));
}

#[tokio::test]
async fn oversize_headers_are_refused() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    assert_eq!(gateway.get("/", &[("x-large", &"a".repeat(60 << 10))]).await.status, 200);
    let endless = format!("GET / HTTP/1.1\r\nx-large: {}", "a".repeat(64 << 10));
    assert!(raw(gateway.address, &endless).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn sigterm_stops_accepting_and_finishes_requests_under_way() {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let origin = Origin::start(move |_| {
        let held = held.clone();
        async move { held.acquire().await.map(|_| "done").unwrap() }
    })
    .await;
    let mut gateway = Gateway::start(&origin.url, "--drain-timeout 1h").await;
    let _idle = TcpStream::connect(gateway.address).await.unwrap();
    let stop = async {
        until(async || origin.calls() == 2).await;
        gateway.terminate();
        until(async || TcpStream::connect(gateway.address).await.is_err()).await;
        gate.add_permits(2);
    };
    let (one, two, ()) = tokio::join!(gateway.get("/1", &[]), gateway.get("http://shop.test/2", &[]), stop);
    assert_eq!([one.text, two.text], ["done", "done"]);
    assert!(gateway.exits_cleanly().await);
}

#[tokio::test]
async fn an_endless_stream_holds_up_the_exit_only_for_the_drain_timeout() {
    let origin = Origin::start(async |_| {
        let silence = futures_util::stream::pending::<std::io::Result<String>>();
        ([("content-type", "text/event-stream")], axum::body::Body::from_stream(silence))
    })
    .await;
    let mut gateway = Gateway::start(&origin.url, "--drain-timeout 300ms").await;
    let _stream = open(gateway.address, request("GET", "/", &[], "")).await;
    gateway.terminate();
    assert!(gateway.exits_cleanly().await);
}

#[tokio::test]
async fn the_access_log_has_the_outcome_but_not_the_query() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--access-log").await;
    gateway.get("/a?token=hunter2", &[]).await;
    let entry = gateway.logged("request").await;
    assert_eq!((entry["path"].as_str(), entry["status"].as_u64()), (Some("/a"), Some(200)));
    assert!(entry["cache"].as_str().unwrap().contains("fwd="));
    assert!(!gateway.log().contains("hunter2"));
}

#[tokio::test]
async fn an_http2_connection_is_idle_although_its_client_spoke_last() {
    const PREFACE_AND_SETTINGS: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const GET: &[u8] = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
    const SETTINGS_ACK: &[u8] = b"\0\0\0\x04\x01\0\0\0\0";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0pingping";
    const DATA_TYPE: u8 = 0;
    const PING_TYPE: u8 = 6;

    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 500ms --idle-timeout 1m").await;
    let mut stream = connect_and_write(gateway.address, PREFACE_AND_SETTINGS).await;
    stream.write_all(GET).await.unwrap();
    while next_frame_type(&mut stream).await != DATA_TYPE {}
    stream.write_all(SETTINGS_ACK).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    stream.write_all(PING).await.unwrap();
    // The response may end in one more, empty, frame.
    let mut next = DATA_TYPE;
    while next == DATA_TYPE {
        next = next_frame_type(&mut stream).await;
    }
    assert_eq!(next, PING_TYPE);
}

async fn next_frame_type(stream: &mut TcpStream) -> u8 {
    let mut head = [0; 9];
    soon(stream.read_exact(&mut head)).await.unwrap();
    let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
    soon(stream.read_exact(&mut vec![0; length as usize])).await.unwrap();
    head[3]
}
