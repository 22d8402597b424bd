//! A response arrives as the origin sent it, as soon as it is sent, or visibly not at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use tower::BoxError;
use tower_stampede::{BodyError, Outcome, Reason};

use crate::message::{headers, reply};
use crate::support::{Call, Reply, Store, on_both_stores};

type Piece = Result<Frame<Bytes>, BoxError>;

fn data(bytes: impl Into<Bytes>) -> Piece {
    Ok(Frame::data(bytes.into()))
}

/// A body that does not know its length.
fn pieces(pieces: impl IntoIterator<Item = Piece, IntoIter: Send + 'static>) -> Reply {
    Reply::with_body(StreamBody::new(stream::iter(pieces)))
}

async fn next_data(body: &mut (impl Body<Data = Bytes, Error = BodyError> + Unpin)) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

async fn bytes_headers_and_trailers_survive(store: Store) {
    let script = |_: &Call| {
        let lines = "link: a\nlink: b\nx-name: caf\u{e9}\nconnection: x-hop\nx-hop: 1\nkeep-alive: max=5";
        let trailers = Ok(Frame::trailers(headers("x-sum: 1\nx-sum: 2")));
        pieces([data(Vec::from_iter(0..=255)), data(""), data("end"), trailers]).with_lines(lines)
    };
    let site = store.site(script).await;
    let mut answers = site.herd([""; 3]).await;
    answers.extend([site.get("").await, site.get("").await]);
    for mut answer in answers {
        assert_eq!(answer.body, Vec::from_iter((0..=255).chain(*b"end")));
        assert_eq!(answer.trailers, Some(headers("x-sum: 1\nx-sum: 2")));
        for added in ["age", "date", "cache-status"] {
            answer.headers.remove(added);
        }
        assert_eq!(answer.headers, headers("link: a\nlink: b\nx-name: caf\u{e9}"), "{:?}", answer.outcome());
    }
    assert_eq!(site.calls(), 1);
}

async fn an_empty_body_is_stored_and_a_204_gains_no_length(store: Store) {
    let site = store.site(|call: &Call| reply(call.head.uri.path()[1..].parse().unwrap(), "", "")).await;
    for (line, length) in [("GET /200", "0"), ("GET /204", "")] {
        site.send(line, "").await;
        let hit = site.send(line, "").await;
        assert_eq!((hit.outcome(), hit.page(), hit.header("content-length")), (Outcome::Hit, "", length));
    }
}

async fn the_leader_gets_bytes_as_they_arrive_and_may_leave(store: Store) {
    let (reply, feed) = Reply::stream();
    let mut reply = Some(reply);
    let site = store.site(move |_: &Call| reply.take().unwrap()).await;
    let mut body = site.open().await.into_body();
    feed.send(data("first")).unwrap();
    assert_eq!(next_data(&mut body).await, "first");
    drop(body);
    feed.send(data(" last")).unwrap();
    drop(feed);
    assert_eq!((site.get("").await.page(), site.calls()), ("first last", 1));
}

async fn each_caller_gets_its_own_event_stream(store: Store) {
    let script = |call: &Call| {
        let events = stream::iter([data(call.number.to_string())]).chain(stream::pending());
        Reply::with_body(StreamBody::new(events)).header("content-type", "text/event-stream")
    };
    let site = store.site(script).await;
    let mut open = Vec::new();
    for number in ["1", "2", "3", "4"] {
        let mut body = site.open().await.into_body();
        assert_eq!(next_data(&mut body).await, number);
        open.push(body);
    }
    assert_eq!(site.fleet.total(|stats| stats.filling + stats.waiting), 0);
}

async fn an_upgrade_keeps_its_headers(store: Store) {
    let handshake = "connection: upgrade\nupgrade: websocket";
    let site = store.site(move |call: &Call| reply(101, handshake, call.header("upgrade"))).await;
    let answer = site.get(handshake).await;
    assert_eq!(answer.gist(), (101, "websocket"));
    assert_eq!([answer.header("connection"), answer.header("upgrade")], ["upgrade", "websocket"]);
}

async fn a_cut_body_is_neither_stored_nor_passed_off_as_whole(store: Store) {
    // One body ends in an error. The other just ends, short of its declared length.
    for fails in [true, false] {
        let script = move |call: &Call| match call.header("x-mended") {
            "" if fails => Reply::cut("wh"),
            "" => pieces([data("wh")]).header("content-length", "5"),
            _ => Reply::ok("whole"),
        };
        let site = store.site(script).await;
        for answer in site.herd([""; 4]).await {
            assert!(answer.error.is_some() || answer.gist().0 == 503, "{answer:?}");
        }
        assert_eq!(site.get("x-mended: 1").await.gist(), (200, "whole"));
    }
}

async fn the_size_limit_is_exact_whether_or_not_a_length_is_declared(store: Store) {
    for (text, stored) in [("1234", true), ("12345", false)] {
        for declared in [true, false] {
            let script = move |_: &Call| match declared {
                true => reply(200, &format!("content-length: {}", text.len()), text),
                false => pieces([data(&text[..2]), data(&text[2..])]),
            };
            let site = store.site_with(|layer| layer.max_body(4), script).await;
            assert!(site.herd([""; 3]).await.iter().all(|answer| answer.page() == text));
            let later = site.get("").await;
            assert_eq!(later.page(), text);
            // Without a length, a leader's head has gone out before the size is known.
            if declared {
                assert_eq!(later.why(), (!stored).then_some(Reason::TooLarge));
            }
            assert_eq!(site.calls(), if stored { 1 } else { 4 });
        }
    }
}

async fn an_oversize_body_is_read_at_its_clients_pace(store: Store) {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&made);
    let script = move |_: &Call| {
        let counter = Arc::clone(&counter);
        let kibibytes = (0..1000).map(move |_| {
            counter.fetch_add(1, SeqCst);
            data(vec![0; 1024])
        });
        pieces(kibibytes)
    };
    let site = store.site_with(|layer| layer.max_body(8 << 10), script).await;
    let response = site.open().await;
    site.settle().await;
    assert_eq!(made.load(SeqCst), 9);
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes().len(), 1000 << 10);
}

on_both_stores!(
    bytes_headers_and_trailers_survive,
    an_empty_body_is_stored_and_a_204_gains_no_length,
    the_leader_gets_bytes_as_they_arrive_and_may_leave,
    each_caller_gets_its_own_event_stream,
    an_upgrade_keeps_its_headers,
    a_cut_body_is_neither_stored_nor_passed_off_as_whole,
    the_size_limit_is_exact_whether_or_not_a_length_is_declared,
    an_oversize_body_is_read_at_its_clients_pace,
);
