//! Upstreams that are dead, slow, rude or encrypted.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;

use crate::rig::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

async fn accept_request(listener: &TcpListener) -> TcpStream {
    let (mut stream, _) = soon(listener.accept()).await.unwrap();
    read_head(&mut stream).await;
    stream
}

/// A port that is ours but refuses connections.
pub fn dead_upstream() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn a_dead_upstream_is_502_for_everyone() {
    let (_port, url) = dead_upstream();
    let gateway = Gateway::start(&url, "").await;
    for answer in join_all((0..20).map(|_| gateway.get("/", &[]))).await {
        assert_eq!(answer.status, 502);
    }
}

#[tokio::test]
async fn a_hung_upstream_is_504_for_everyone_when_the_wait_equals_its_timeout() {
    let origin = Origin::start(|_| pending::<()>()).await;
    let gateway = Gateway::start(&origin.url, "--upstream-timeout 2s --wait 2s").await;
    for answer in join_all((0..20).map(|_| gateway.get("/", &[]))).await {
        assert_eq!(answer.status, 504);
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_slow_upload_does_not_count_against_the_upstream() {
    let origin = Origin::start(async |request| request.into_body().collect().await.unwrap().to_bytes()).await;
    let gateway = Gateway::start(&origin.url, "--upstream-timeout 1s").await;
    let (feed, body) = fed_body();
    let upload = async move {
        put(&feed, "slow ");
        sleep(Duration::from_secs(2)).await;
        put(&feed, "client");
    };
    let (answer, ()) = tokio::join!(send(gateway.address, request("POST", "/", &[], body)), upload);
    assert_eq!(answer.text, "slow client");
}

#[tokio::test]
async fn a_stalled_upload_is_408() {
    let origin = Origin::start(async |request| request.into_body().collect().await.is_ok().to_string()).await;
    let gateway = Gateway::start(&origin.url, "--client-timeout 1s").await;
    let head = raw(gateway.address, "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nhalf").await;
    assert!(head.starts_with("HTTP/1.1 408"), "{head}");
}

/// A response whose first chunk has reached the client, and the upstream's end of it.
async fn half_sent(content_type: &str) -> (Gateway, TcpStream, Incoming) {
    let (listener, url) = bind().await;
    let gateway = Gateway::start(&url, "--upstream-timeout 1s --client-timeout 1s --idle-timeout 1s").await;
    let upstream = async {
        let mut stream = accept_request(&listener).await;
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ntransfer-encoding: chunked\r\n\r\n");
        stream.write_all(format!("{head}3\r\none\r\n").as_bytes()).await.unwrap();
        stream
    };
    let (stream, response) = tokio::join!(upstream, open(gateway.address, request("GET", "/", &[], "")));
    let mut body = response.into_body();
    assert_eq!(next_data(&mut body).await, "one");
    (gateway, stream, body)
}

#[tokio::test]
async fn a_cut_body_reaches_the_client_as_cut() {
    let (_gateway, upstream, body) = half_sent("text/html").await;
    drop(upstream);
    assert!(soon(body.collect()).await.is_err());
}

#[tokio::test]
async fn to_http_1_0_only_a_whole_body_ends_with_a_plain_close() {
    let (listener, url) = bind().await;
    let gateway = Gateway::start(&url, "").await;
    for (path, ending) in [("/cut", ""), ("/whole", "0\r\n\r\n")] {
        let mut client =
            connect_and_write(gateway.address, &format!("GET {path} HTTP/1.0\r\nhost: a\r\n\r\n")).await;
        let mut upstream = accept_request(&listener).await;
        upstream
            .write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n")
            .await
            .unwrap();
        read_head(&mut client).await;
        upstream.write_all(ending.as_bytes()).await.unwrap();
        drop(upstream);
        let read = soon(tokio::io::copy(&mut client, &mut tokio::io::sink())).await;
        assert_eq!(read.is_ok(), path == "/whole");
    }
}

#[tokio::test]
async fn a_silent_body_is_cut() {
    let (_gateway, _upstream, body) = half_sent("text/html").await;
    assert!(soon(body.collect()).await.is_err());
}

#[tokio::test]
async fn a_silent_event_stream_stays_open() {
    let (_gateway, mut upstream, mut body) = half_sent("Text/Event-Stream; charset=utf-8").await;
    sleep(Duration::from_secs(2)).await;
    upstream.write_all(b"3\r\ntwo\r\n").await.unwrap();
    assert_eq!(next_data(&mut body).await, "two");
}

/// The status for a request that the upstream reads on a kept connection, only to close it.
async fn status_when_a_kept_connection_closes(method: &str) -> http::StatusCode {
    let (listener, url) = bind().await;
    let gateway = Gateway::start(&url, "--workers 1").await;
    tokio::spawn(async move {
        let mut kept = accept_request(&listener).await;
        kept.write_all(OK).await.unwrap();
        read_head(&mut kept).await;
        drop(kept);
        accept_request(&listener).await.write_all(OK).await.unwrap();
    });
    gateway.get("/first", &[]).await;
    send(gateway.address, request(method, "/second", &[], "")).await.status
}

#[tokio::test]
async fn only_an_idempotent_request_is_sent_again_when_a_kept_connection_closes() {
    assert_eq!(status_when_a_kept_connection_closes("GET").await, 200);
    assert_eq!(status_when_a_kept_connection_closes("POST").await, 502);
}

#[tokio::test]
async fn an_https_upstream_is_verified_and_speaks_either_version() {
    let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let own = identity();
    let other = identity();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let mut tls = tls.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let (listener, url) = bind().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                tokio::spawn(serve(stream, async |request| {
                    format!("{:?} {}", request.version(), request.uri())
                }));
            }
        }
    });

    for (authority, flags, text) in [
        (&own, "", "HTTP/1.1 /a"),
        (&own, "--upstream-http2", "HTTP/2.0 https://shop.test/a"),
        (&other, "", "the upstream failed\n"),
    ] {
        let pem = file(authority.cert.pem());
        let flags = format!("--upstream-ca {} {flags}", pem.path().display());
        let gateway = Gateway::start(&url.replace("http", "https"), &flags).await;
        assert_eq!(gateway.get("/a", &[]).await.text, text);
    }
}

#[tokio::test]
async fn an_endless_stream_may_stay_silent_past_the_timeout() {
    let origin = Origin::start(async |_| {
        let (feed, body) = fed_body();
        tokio::spawn(async move {
            put(&feed, "one ");
            sleep(Duration::from_secs(2)).await;
            put(&feed, "two");
        });
        ([("content-type", "multipart/x-mixed-replace; boundary=frame")], body)
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--upstream-timeout 1s").await;
    assert_eq!(gateway.get("/camera", &[]).await.text, "one two");
}
