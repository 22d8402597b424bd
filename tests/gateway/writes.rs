//! Writes whose clients hang up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::Version;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};

use crate::rig::*;

const PUT: &str = "PUT /page HTTP/1.1\r\nhost: shop.test\r\ncontent-length: 3\r\n\r\nnew";
const HEAD: &str = "HEAD /page HTTP/1.1\r\nhost: shop.test\r\n\r\n";

/// Its page is old until a write has passed the gate, which it does whether or not anyone still listens.
async fn gated_app() -> (Origin, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let written = Arc::new(AtomicBool::new(false));
    let held = gate.clone();
    let origin = Origin::start(move |request| {
        let held = held.clone();
        let written = written.clone();
        let work = tokio::spawn(async move {
            if !request.method().is_safe() {
                held.acquire().await.unwrap().forget();
                written.store(true, SeqCst);
            }
            if written.load(SeqCst) { "new" } else { "old" }
        });
        async { work.await.unwrap() }
    });
    (origin.await, gate)
}

/// Returns once the app has the request and the gateway has closed its end too.
async fn send_and_hang_up(gateway: &Gateway, origin: &Origin, text: &str) {
    let calls = origin.calls();
    let mut stream = connect_and_write(gateway.address, text).await;
    until(async || origin.calls() > calls).await;
    stream.shutdown().await.unwrap();
    assert!(soon(stream.read_u8()).await.is_err());
}

/// Sends a request, and resets its stream once the app has it.
async fn send_and_reset(client: &mut Client, origin: &Origin, request: http::Request<axum::body::Body>) {
    let calls = origin.calls();
    tokio::select! {
        _ = client.open(request) => panic!("it was answered"),
        () = until(async || origin.calls() > calls) => {}
    }
}

#[tokio::test]
async fn a_write_whose_client_hangs_up_purges_when_the_app_commits() {
    let (origin, gate) = gated_app().await;
    let gateway = Gateway::start(&origin.url, "--ttl 1h").await;
    send_and_hang_up(&gateway, &origin, PUT).await;
    assert_eq!(gateway.get("/page", &[]).await.text, "old");
    gate.add_permits(1);
    until(async || gateway.get("/page", &[]).await.text == "new").await;
}

#[tokio::test]
async fn a_write_or_a_purge_holds_although_its_sender_closes_at_once() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.1").await;
    let chunked = "POST /page HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
    let order = "POST /purge HTTP/1.1\r\nhost: localhost\r\ncontent-length: 12\r\n\r\n{\"all\":true}";
    let requests = [
        (gateway.address, PUT),
        (gateway.address, chunked),
        (gateway.address, "DELETE /page HTTP/1.1\r\nhost: shop.test\r\n\r\n"),
        (gateway.address, "PURGE /page HTTP/1.1\r\nhost: shop.test\r\n\r\n"),
        (gateway.admin, order),
    ];
    for (address, text) in requests.repeat(10) {
        until(async || gateway.get("/page", &[]).await.is_hit()).await;
        // A stopped gateway finds the request and the close together. The signal may act late, so each is repeated.
        gateway.signal("STOP");
        drop(connect_and_write(address, text).await);
        gateway.signal("CONT");
        until(async || !gateway.get("/page", &[]).await.is_hit()).await;
    }
}

#[tokio::test]
async fn an_orphaned_write_keeps_its_connections_place() {
    let (origin, gate) = gated_app().await;
    let gateway = Gateway::start(&origin.url, "--max-connections 1").await;
    send_and_hang_up(&gateway, &origin, PUT).await;
    assert!(raw(gateway.address, "").await.starts_with("HTTP/1.1 503"));
    gate.add_permits(1);
    until(async || raw(gateway.address, HEAD).await.contains("200 OK")).await;
}

#[tokio::test]
async fn an_orphaned_write_ends_at_the_upstream_timeout() {
    let (origin, _gate) = gated_app().await;
    let gateway = Gateway::start(&origin.url, "--max-connections 1 --upstream-timeout 2s").await;
    send_and_hang_up(&gateway, &origin, PUT).await;
    until(async || raw(gateway.address, HEAD).await.contains("200 OK")).await;
}

#[tokio::test]
async fn resetting_streams_starts_no_more_writes_than_a_connection_may_have() {
    let (origin, gate) = gated_app().await;
    let gateway = Gateway::start(&origin.url, "--ttl 1h").await;
    let mut client = Client::connect(gateway.address, Version::HTTP_2).await;
    let write = || request("DELETE", "http://shop.test/page", &[], "");
    for _ in 0..256 {
        send_and_reset(&mut client, &origin, write()).await;
    }
    let Client::Http2(sender) = &mut client else { unreachable!() };
    let queued = sender.send_request(write());
    // A later stream on the same connection has been to the app and back.
    assert_eq!(client.get("http://shop.test/page", &[]).await.text, "old");
    assert_eq!(origin.calls(), 257);

    gate.add_permits(1);
    until(async || gateway.get("/page", &[]).await.text == "new").await;
    gate.add_permits(256);
    assert_eq!(soon(queued).await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_upload_that_its_client_abandons_does_not_reach_the_app_as_a_whole_one() {
    let (report, mut is_whole) = mpsc::unbounded_channel();
    let origin = Origin::start(move |request| {
        let report = report.clone();
        tokio::spawn(async move { report.send(request.into_body().collect().await.is_ok()) });
        std::future::pending::<()>()
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;

    let half = "PUT / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n";
    let stream = connect_and_write(gateway.address, half).await;
    until(async || origin.calls() == 1).await;
    drop(stream);
    assert_eq!(soon(is_whole.recv()).await, Some(false));

    // No END_STREAM, and then RST_STREAM with NO_ERROR or CANCEL.
    for code in [0, 8] {
        let calls = origin.calls();
        let mut stream = connect_and_write(gateway.address, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
        stream.write_all(b"\0\0\0\x04\0\0\0\0\0").await.unwrap();
        stream.write_all(b"\0\0\x06\x01\x04\0\0\0\x01\x83\x86\x84\x01\x01a").await.unwrap();
        stream.write_all(b"\0\0\x04\0\0\0\0\0\x01half").await.unwrap();
        until(async || origin.calls() > calls).await;
        stream.write_all(&[0, 0, 4, 3, 0, 0, 0, 0, 1, 0, 0, 0, code]).await.unwrap();
        assert_eq!(soon(is_whole.recv()).await, Some(false), "error code {code}");
    }
}

#[tokio::test]
async fn a_drain_waits_for_an_orphaned_write_and_the_fleet_gets_its_purge() {
    let redis = crate::redis::Redis::start();
    let (origin, gate) = gated_app().await;
    let flags = format!("--redis redis://127.0.0.1:{} --ttl 1h --drain-timeout 1h", redis.port());
    let (mut leaving, staying) =
        tokio::join!(Gateway::start(&origin.url, &flags), Gateway::start(&origin.url, &flags));
    send_and_hang_up(&leaving, &origin, PUT).await;
    leaving.terminate();
    until(async || TcpStream::connect(leaving.address).await.is_err()).await;
    assert_eq!(staying.get("/page", &[]).await.text, "old");
    gate.add_permits(1);
    assert!(leaving.exits_cleanly().await);
    until(async || staying.get("/page", &[]).await.text == "new").await;
}
