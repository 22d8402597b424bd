//! gRPC through the gateway, as frames on HTTP/2.

use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use http::{Request, Version};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::rig::*;
use crate::upstream::dead_upstream;

const GRPC: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

fn message(text: &str) -> String {
    format!("\0\0\0\0{}{text}", char::from(u8::try_from(text.len()).unwrap()))
}

fn call(method: &str, body: impl Into<Body>) -> Request<Body> {
    request("POST", &format!("http://shop.test/shop.Shops/{method}"), GRPC, body)
}

/// Sends back each message as it arrives. The message `cut` resets the stream.
async fn echo(request: Request<Incoming>) -> impl IntoResponse {
    let (feed, body) = fed_body();
    tokio::spawn(async move {
        let mut messages = request.into_body();
        while let Some(Ok(frame)) = messages.frame().await {
            let is_cut = frame.data_ref().is_some_and(|data| *data == message("cut"));
            let _ = feed.send(if is_cut { Err(std::io::Error::other("cut")) } else { Ok(frame) });
        }
        let _ = feed.send(Ok(Frame::trailers(header_map(&[("grpc-status", "0"), ("x-sum", "7")]))));
    });
    ([("content-type", "application/grpc")], body)
}

#[tokio::test]
async fn a_call_goes_upstream_over_http2_and_purges_nothing() {
    let origin = Origin::start(echo).await;
    let gateway = Gateway::start(&origin.url, "").await;
    for _ in 0..2 {
        let answer = send(gateway.address, call("Get", message("one"))).await;
        assert_eq!(answer.text, message("one"));
        assert_eq!(answer.trailers["x-sum"], "7");
    }
    let seen = origin.last();
    assert_eq!((seen.version, seen.uri.host(), origin.calls()), (Version::HTTP_2, Some("shop.test"), 2));
    assert_eq!(seen.headers["te"], "trailers");
    assert_eq!(gateway.stats().await["purges"], 0);
}

#[tokio::test]
async fn a_listed_method_is_cached_by_its_message_until_it_is_purged() {
    let origin = Origin::start(echo).await;
    let gateway = Gateway::launch(&origin.url, program("--grpc-method /shop.Shops/Get")).await;
    for (text, calls) in [("one", 1), ("two", 2), ("one", 2), ("two", 2)] {
        let answer = send(gateway.address, call("Get", message(text))).await;
        assert_eq!((answer.text, origin.calls()), (message(text), calls));
        assert_eq!(answer.trailers["grpc-status"], "0");
        assert_eq!(answer.trailers["x-sum"], "7");
    }
    assert_eq!(origin.last().version, Version::HTTP_2);
    gateway.admin("/purge", &[], r#"{"path":"/shop.Shops/Get"}"#).await;
    assert!(!send(gateway.address, call("Get", message("one"))).await.is_hit());
}

#[tokio::test]
async fn a_method_may_be_named_as_grpcurl_prints_it() {
    let origin = Origin::start(echo).await;
    let gateway = Gateway::start(&origin.url, "--grpc-method shop.Shops.Get").await;
    send(gateway.address, call("Get", message("one"))).await;
    assert!(send(gateway.address, call("Get", message("one"))).await.is_hit());
}

#[tokio::test]
async fn a_stream_is_unbuffered_outlives_the_timeouts_and_ends_with_a_status_if_cut() {
    let origin = Origin::start(echo).await;
    let gateway =
        Gateway::start(&origin.url, "--upstream-timeout 1s --client-timeout 1s --idle-timeout 1s").await;
    let (feed, body) = fed_body();
    let mut echoes = open(gateway.address, call("Chat", body)).await.into_body();
    tokio::time::sleep(Duration::from_secs(2)).await;
    put(&feed, message("one"));
    assert_eq!(next_data(&mut echoes).await, message("one"));
    put(&feed, message("cut"));
    assert_eq!(soon(echoes.collect()).await.unwrap().trailers().unwrap()["grpc-status"], "13");
}

#[tokio::test]
async fn a_dead_or_hung_upstream_is_a_grpc_status() {
    let (_port, dead) = dead_upstream();
    let hung = Origin::start(|_| std::future::pending::<()>()).await;
    // An unlisted method may be a stream, which may stay silent.
    for (url, code, methods) in [(&dead, "14", &["Get", "Unlisted"][..]), (&hung.url, "4", &["Get"])] {
        let gateway = Gateway::start(url, "--upstream-timeout 1s --grpc-method /shop.Shops/Get").await;
        for method in methods {
            let answer = send(gateway.address, call(method, message("one"))).await;
            assert_eq!(answer.status, 200);
            assert_eq!(answer.headers["grpc-status"], code, "{method}");
        }
    }
}

#[tokio::test]
async fn a_get_with_a_grpc_type_is_plain_http() {
    let origin = Origin::plain().await;
    Gateway::start(&origin.url, "").await.get("/", GRPC).await;
    assert_eq!(origin.last().version, Version::HTTP_11);
}
