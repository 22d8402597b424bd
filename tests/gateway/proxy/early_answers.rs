//! Apps that answer an upload without reading it.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

/// More than the sockets on the way can hold.
const UPLOAD: usize = 16 << 20;
const ROUNDS: usize = 20;
const WITH_LENGTH: &str = "HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\n\r\nbig";
const UNTIL_CLOSE: &str = "HTTP/1.0 413 Too Large\r\n\r\nbig";

/// Closes with the upload unread, which resets the connection.
async fn app_that_hangs_up(answer: &'static str) -> String {
    let (listener, url) = bind().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            read_head(&mut stream).await;
            let _ = stream.read_exact(&mut vec![0; 256 << 10]).await;
            let _ = stream.peek(&mut [0]).await;
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    url
}

async fn app_that_refuses() -> Origin {
    Origin::start(async |_| (StatusCode::PAYLOAD_TOO_LARGE, "big")).await
}

/// Each one's URL, and the flags to reach it.
async fn refusing_apps() -> [(String, &'static str); 3] {
    [
        (app_that_hangs_up(WITH_LENGTH).await, ""),
        (app_that_hangs_up(UNTIL_CLOSE).await, ""),
        (app_that_refuses().await.url, "--upstream-http2"),
    ]
}

fn upload_head(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n")
}

#[tokio::test]
async fn a_client_that_reads_only_after_its_upload_gets_the_413() {
    let upload = vec![0; UPLOAD];
    for (url, flags) in refusing_apps().await {
        let gateway = Gateway::start(&url, flags).await;
        for _ in 0..ROUNDS {
            let mut client = connect_and_write(gateway.address, &upload_head(UPLOAD)).await;
            soon(client.write_all(&upload)).await.unwrap();
            let head = read_head(&mut client).await;
            assert!(head.starts_with("HTTP/1.1 413"), "{head}");
            let mut body = [0; 16];
            let length = soon(client.read(&mut body)).await.unwrap();
            assert!(String::from_utf8_lossy(&body[..length]).contains("big"));
        }
    }
}

#[tokio::test]
async fn an_http2_client_gets_the_413() {
    let upload = Bytes::from(vec![0; UPLOAD]);
    for (url, flags) in refusing_apps().await {
        let gateway = Gateway::start(&url, flags).await;
        for _ in 0..5 * ROUNDS {
            let answer = send(gateway.address, request("POST", "http://a/", &[], upload.clone())).await;
            assert_eq!((answer.status.as_u16(), answer.text.as_str()), (413, "big"), "{flags}");
        }
    }
}

#[tokio::test]
async fn a_success_that_ends_in_a_reset_never_looks_whole() {
    let gateway = Gateway::start(&app_that_hangs_up("HTTP/1.0 200 OK\r\n\r\nhalf").await, "").await;
    let upload = Bytes::from(vec![0; UPLOAD]);
    for _ in 0..ROUNDS {
        let Client::Http2(mut client) = Client::connect(gateway.address, http::Version::HTTP_2).await else {
            unreachable!()
        };
        let whole = async {
            let response = client.send_request(request("POST", "http://a/", &[], upload.clone())).await?;
            response.into_body().collect().await
        };
        assert!(soon(whole).await.is_err());
    }
}

#[tokio::test]
async fn a_refused_upload_is_not_read_for_ever() {
    let origin = app_that_refuses().await;
    let gateway = Gateway::start(&origin.url, "--upstream-http2 --client-timeout 500ms").await;
    let mut client = connect_and_write(gateway.address, &upload_head(1 << 30)).await;
    assert!(read_head(&mut client).await.starts_with("HTTP/1.1 413"));
    until(async || client.write_all(b"more").await.is_err()).await;
}

#[tokio::test]
async fn an_app_may_read_on_after_it_has_answered() {
    let (uploads, mut uploaded) = tokio::sync::mpsc::unbounded_channel();
    let origin = Origin::start(move |request| {
        let uploads = uploads.clone();
        tokio::spawn(async move { uploads.send(request.into_body().collect().await.unwrap().to_bytes()) });
        async { StatusCode::ACCEPTED }
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--upstream-http2").await;
    let (feed, body) = fed_body();
    let mut client = Client::connect(gateway.address, http::Version::HTTP_2).await;
    assert_eq!(client.open(request("POST", "http://a/", &[], body)).await.status(), 202);
    tokio::time::sleep(Duration::from_millis(100)).await;
    put(&feed, "late");
    drop(feed);
    assert_eq!(soon(uploaded.recv()).await.unwrap(), "late");
}
