//! Responses frame by frame: what is replayed, and what is not fit to store.

use std::convert::identity;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceExt};
use tower_stampede::{CacheLayer, Purge};

use crate::rig::GET_ITEM;
use crate::support::{Fleet, Origin, Reply, Store, secs};
use crate::wire::{Wire, fields, framed, message, skip, unary};

const OK: &str = "grpc-status: 0";

#[tokio::test]
async fn headers_message_and_trailers_are_replayed_exactly() {
    let whole = message([0, 255, 13, 10].repeat(50_000));
    for (headers, body, trailers) in [
        ("x-shelf: a\nx-shelf: b", whole, "grpc-status: 0\nx-sum: 1\nx-sum: 2\nx-sum-bin: AP8"),
        ("x-shelf: a", message(""), OK),
        ("x-shelf: a", Bytes::new(), "grpc-status: 5\ngrpc-message: no%20caf%C3%A9"),
        ("grpc-status: 5\ngrpc-message: gone", Bytes::new(), ""),
        (OK, Bytes::new(), ""),
    ] {
        for store in [Store::Memory, Store::Redis] {
            let (headers, sent) =
                (fields(&format!("content-type: application/grpc\n{headers}")), body.clone());
            let sent_headers = headers.clone();
            let origin = Origin::new(move |_| {
                // The prefix is split over two frames.
                let start = sent.len().min(3);
                let chunks =
                    [sent.slice(..start), sent.slice(start..)].into_iter().filter(|it| !it.is_empty());
                framed(chunks, trailers).edit(|response| *response.headers_mut() = sent_headers.clone())
            });
            let wire = Wire::new(store, origin, identity).await;
            for node in [0, 0, 1] {
                let mut answer = wire.call(node, "").await;
                answer.headers.remove("cache-status").unwrap();
                assert_eq!((answer.status.as_u16(), &answer.headers, &answer.body), (200, &headers, &body));
                assert_eq!(answer.trailers, (!trailers.is_empty()).then(|| fields(trailers)));
            }
            assert_eq!(wire.origin.calls(), 1, "{headers:?} {trailers}");
        }
    }
}

#[tokio::test]
async fn what_is_not_one_good_message_is_delivered_but_not_stored() {
    let one = message("found");
    for (chunks, trailers) in [
        (vec![one.clone()], "grpc-status: 14"),
        (vec![one.clone()], "grpc-status: 9"),
        (vec![one.clone()], "x-sum: 1"),
        (vec![one.clone()], ""),
        (vec![one.slice(..7)], OK),
        (vec![one.clone(), one.clone()], OK),
        (vec![message([7; 100])], OK),
        (vec![one.clone()], "grpc-status: 0\ncache-control: no-store"),
    ] {
        let body = chunks.concat();
        let origin = Origin::new(move |_| framed(chunks.clone(), trailers));
        let wire = Wire::new(Store::Memory, origin, |layer| layer.max_body(100)).await;
        for calls in 1..=3 {
            let answer = wire.call(0, "").await;
            assert_eq!((&answer.body[..], wire.origin.calls()), (&body[..], calls), "{trailers}");
            assert_eq!(answer.trailers.unwrap_or_default(), fields(trailers));
        }
    }
}

#[tokio::test]
async fn a_failure_after_the_message_is_covered_by_the_stale_entry() {
    let origin = Origin::new(|_| unary("old", "grpc-status: 0\nsurrogate-key: kettle"));
    let wire = Wire::new(Store::Redis, origin, |layer| layer.stale_if_error(secs(600))).await;
    wire.call(0, "").await;
    wire.purge(Purge::tag("kettle").soft()).await;
    wire.origin.set(|_| unary("half done", "grpc-status: 13"));
    let answer = wire.call(1, "").await;
    assert_eq!((answer.body, wire.origin.calls()), (message("old"), 2));
    assert_eq!(answer.trailers.unwrap()["grpc-status"], "0");
}

/// A proxy, or middleware that knows no gRPC, refuses a caller in plain HTTP.
#[tokio::test]
async fn one_callers_http_refusal_is_not_given_to_waiters() {
    for status in [401, 403, 404, 431] {
        let reply =
            move |number| if number == 1 { Reply::ok("no").status(status) } else { unary("found", OK) };
        let wire = Wire::new(Store::Memory, Origin::new(move |call| reply(call.number)), identity).await;
        wire.origin.hold();
        let leader = tokio::spawn(wire.call(0, ""));
        wire.origin.called(1).await;
        let waiter = tokio::spawn(wire.call(1, ""));
        wire.until_waiting(1).await;
        wire.origin.release();
        assert_eq!(leader.await.unwrap().status, status);
        assert_eq!(waiter.await.unwrap().body, message("found"), "{status}");
    }
}

#[tokio::test]
async fn terms_in_the_trailers_count_again_after_a_denial() {
    let origin = Origin::new(|call| match call.number {
        1 => framed([], "").header("grpc-status", "7"),
        _ => unary("found", "grpc-status: 0\ncache-control: public"),
    });
    let wire = Wire::new(Store::Memory, origin, identity).await;
    for _ in 0..5 {
        wire.call(0, "authorization: user-1").await;
        skip(secs(16)).await;
    }
    assert_eq!(wire.origin.calls(), 2);
}

#[tokio::test]
async fn the_codec_is_in_the_key_and_other_metadata_is_not() {
    let wire = Wire::new(Store::Memory, Origin::new(|_| unary("found", OK)), identity).await;
    for (metadata, calls) in [
        ("", 1),
        ("grpc-timeout: 1H\nx-request-id: 7\nuser-agent: other", 1),
        ("grpc-timeout: soon\nrange: bytes=0-1\nif-none-match: *", 1),
        ("content-type: application/grpc+json", 2),
        ("grpc-encoding: gzip", 3),
        ("grpc-accept-encoding: gzip", 4),
    ] {
        let answer = wire.call(0, metadata).await;
        assert_eq!((answer.body, wire.origin.calls()), (message("found"), calls), "{metadata}");
    }
}

/// A message is stored and read whole. With no socket between, the test sets the pace of the reading.
#[tokio::test]
async fn a_large_response_needs_nothing_from_redis_once_it_has_begun() {
    let large = message(b"kettles".repeat(300_000));
    let sent = large.clone();
    let origin = Origin::new(move |_| framed([sent.clone()], OK));
    let fleet = Fleet::with(Store::Redis, origin, |it| it.near_cache(0).body_memory(0), identity).await;
    let call = async |node: usize| {
        let service = CacheLayer::new(&fleet.caches[node]).grpc([GET_ITEM]).layer(fleet.origin.clone());
        let request = http::Request::post(format!("http://shop.test{GET_ITEM}"))
            .header("content-type", "application/grpc");
        service.oneshot(request.body(Full::new(message("kettle"))).unwrap()).await.unwrap().into_body()
    };
    call(0).await.collect().await.unwrap();
    let hit = call(1).await;
    fleet.redis.as_ref().unwrap().cli(&["flushall"]);
    let hit = hit.collect().await.unwrap();
    assert_eq!((hit.trailers(), fleet.origin.calls()), (Some(&fields(OK)), 1));
    assert!(hit.to_bytes() == large);
}
