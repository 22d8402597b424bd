//! HTTP/2 connections to the app: full ones, and calls that it turns away.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::join_all;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{echo, grpc_call};
use crate::rig::*;

/// Echoes each stream as it arrives, and counts its connections.
async fn app_with_stream_limit(limit: u32) -> (String, Arc<AtomicUsize>) {
    let (listener, url) = bind().await;
    let connections = Arc::<AtomicUsize>::default();
    let count = connections.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let service = hyper::service::service_fn(async |request: Request<Incoming>| {
                Ok::<_, Infallible>(Response::new(request.into_body()))
            });
            let mut http = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(http.max_concurrent_streams(limit).serve_connection(TokioIo::new(stream), service));
        }
    });
    (url, connections)
}

async fn open_streams(gateway: &Gateway, count: usize) -> Vec<(Feed, Incoming)> {
    join_all((0..count).map(async |_| {
        let (feed, body) = fed_body();
        let response = open(gateway.address, grpc_call("Chat", body)).await;
        assert_eq!(response.headers().get("grpc-status"), None);
        (feed, response.into_body())
    }))
    .await
}

#[tokio::test]
async fn open_streams_block_no_other_call() {
    let (url, connections) = app_with_stream_limit(100).await;
    let gateway = Gateway::start(&url, "--upstream-timeout 10s").await;
    let _streams = open_streams(&gateway, 100).await;
    assert_eq!(connections.load(SeqCst), 1);
    for _ in 0..3 {
        assert_eq!(send(gateway.address, grpc_call("Get", "one")).await.text, "one");
    }
    assert_eq!(connections.load(SeqCst), 2);
}

#[tokio::test]
async fn with_every_connection_full_a_call_waits_for_a_stream_to_end() {
    let (url, connections) = app_with_stream_limit(1).await;
    let gateway = Gateway::start(&url, "--upstream-timeout 4s").await;
    let mut streams = open_streams(&gateway, 128).await;
    assert_eq!(send(gateway.address, grpc_call("Get", "one")).await.headers["grpc-status"], "4");
    let end_one = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        streams.pop();
    };
    let (answer, ()) = tokio::join!(send(gateway.address, grpc_call("Get", "two")), end_one);
    assert_eq!((answer.text.as_str(), connections.load(SeqCst)), ("two", 128));
}

/// Reads a connection's first request to its end, with windows that never hold it up.
async fn read_first_request(stream: &mut TcpStream) {
    const WIDE_STREAMS: &[u8] = b"\0\0\x06\x04\0\0\0\0\0\0\x04\x10\0\0\0";
    const WIDE_CONNECTION: &[u8] = b"\0\0\x04\x08\0\0\0\0\0\x10\0\0\0";
    stream.write_all(&[WIDE_STREAMS, WIDE_CONNECTION].concat()).await.unwrap();
    stream.read_exact(&mut [0; 24]).await.unwrap();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).await.unwrap();
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        stream.read_exact(&mut vec![0; length as usize]).await.unwrap();
        let is_data_or_headers = head[3] <= 1;
        let ends_stream = head[4] & 1 == 1;
        if is_data_or_headers && ends_stream {
            return;
        }
    }
}

/// Ends its first connection with a GOAWAY, and echoes on the later ones.
async fn app_that_goes_away(last_processed: u8) -> String {
    let (listener, url) = bind().await;
    tokio::spawn(async move {
        let (mut first, _) = listener.accept().await.unwrap();
        read_first_request(&mut first).await;
        first.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_processed, 0, 0, 0, 0]).await.unwrap();
        first.shutdown().await.unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, echo));
        }
    });
    url
}

async fn post_across_a_goaway(last_processed: u8, body: &str) -> Answer {
    let gateway = Gateway::start(&app_that_goes_away(last_processed).await, "--upstream-http2").await;
    send(gateway.address, request("POST", "/", &[], body.to_owned())).await
}

#[tokio::test]
async fn what_a_goaway_left_unprocessed_is_sent_again() {
    for body in [String::new(), "order".into(), "0123456789".repeat(20_000)] {
        let answer = post_across_a_goaway(0, &body).await;
        assert_eq!(answer.status, 200);
        assert!(answer.text == body);
    }
    let gateway = Gateway::start(&app_that_goes_away(0).await, "").await;
    assert_eq!(send(gateway.address, grpc_call("Pay", "order")).await.text, "order");
}

#[tokio::test]
async fn a_post_that_may_have_been_processed_is_not_sent_again() {
    assert_eq!(post_across_a_goaway(1, "order").await.status, 502);
}

#[tokio::test]
async fn a_post_too_large_to_copy_is_not_sent_again() {
    assert_eq!(post_across_a_goaway(0, &"a".repeat(300 << 10)).await.status, 502);
}

/// Resets its first streams with `reason` once their first bytes have come. It echoes the rest, and counts all.
async fn app_that_resets(first: usize, reason: h2::Reason) -> (String, Arc<AtomicUsize>) {
    let (listener, url) = bind().await;
    let calls = Arc::<AtomicUsize>::default();
    let count = calls.clone();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let is_reset = count.fetch_add(1, SeqCst) < first;
            tokio::spawn(async move {
                let mut body = request.into_body();
                if is_reset {
                    body.data().await;
                    return respond.send_reset(reason);
                }
                let mut echoes = respond.send_response(Response::new(()), false).unwrap();
                while let Some(Ok(data)) = body.data().await {
                    echoes.send_data(data, false).unwrap();
                }
                echoes.send_trailers(body.trailers().await.unwrap().unwrap_or_default()).unwrap();
            });
        }
    });
    (url, calls)
}

#[tokio::test]
async fn a_refused_stream_starts_again_and_goes_on_from_where_it_was() {
    let (url, calls) = app_that_resets(2, h2::Reason::REFUSED_STREAM).await;
    let gateway = Gateway::start(&url, "").await;
    let (feed, body) = fed_body();
    put(&feed, "one ");
    let response = open(gateway.address, grpc_call("Chat", body)).await;
    put(&feed, "two");
    feed.send(Ok(http_body::Frame::trailers(header_map(&[("x-sum", "7")])))).unwrap();
    let answer = read(response).await;
    assert_eq!((answer.text.as_str(), calls.load(SeqCst)), ("one two", 3));
    assert_eq!(answer.trailers["x-sum"], "7");
}

#[tokio::test]
async fn only_a_refusal_is_tried_again_and_not_for_ever() {
    for (reason, code, tries) in
        [(h2::Reason::REFUSED_STREAM, "14", 16), (h2::Reason::INTERNAL_ERROR, "13", 1)]
    {
        let (url, calls) = app_that_resets(usize::MAX, reason).await;
        let gateway = Gateway::start(&url, "").await;
        let answer = send(gateway.address, grpc_call("Pay", "order")).await;
        assert_eq!((answer.headers["grpc-status"].to_str().unwrap(), calls.load(SeqCst)), (code, tries));
    }
}

#[tokio::test]
async fn a_body_larger_than_every_window_goes_both_ways() {
    let (url, _) = app_with_stream_limit(100).await;
    let gateway = Gateway::start(&url, "").await;
    let body = "0123456789".repeat(400_000);
    assert!(send(gateway.address, grpc_call("Chat", Body::from(body.clone()))).await.text == body);
}

#[tokio::test]
async fn a_grpc_stream_may_be_silent_before_its_headers() {
    let origin = Origin::start(async |request| {
        tokio::time::sleep(Duration::from_secs(2)).await;
        echo(request).await
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--upstream-timeout 1s --client-timeout 1s").await;
    assert_eq!(send(gateway.address, grpc_call("Watch", "news")).await.text, "news");
}
