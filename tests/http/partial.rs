//! HEAD and `Range`: served from an entry, and never stored as one.

use http::Method;

use crate::message::reply;
use crate::support::{Call, Reply, Store, on_both_stores};

const DIGITS: &str = "0123456789";

fn file(call: &Call, lines: &str) -> Reply {
    let lines = format!("etag: \"a\"\n{lines}");
    if call.head.method == Method::HEAD {
        reply(200, &format!("{lines}\ncontent-length: 10"), "")
    } else if call.head.headers.contains_key("range") {
        reply(206, &format!("{lines}\ncontent-range: bytes 0-1/10"), "01")
    } else {
        reply(200, &lines, DIGITS)
    }
}

async fn head_is_served_from_the_entry_and_does_not_empty_it(store: Store) {
    let site = store.site(|call: &Call| file(call, "")).await;
    for _ in 0..3 {
        let head = site.send("HEAD /", "").await;
        assert_eq!((head.gist(), head.header("content-length")), ((200, ""), "10"));
    }
    assert_eq!((site.get("").await.page(), site.calls()), (DIGITS, 1));
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn head_inside_a_router_does_not_run_another_handler_into_the_entry() {
    let route = axum::routing::get(async || DIGITS).head(async || "from the HEAD handler");
    let layer = tower_stampede::CacheLayer::new(&tower_stampede::Cache::in_memory());
    let app = axum::Router::new().route("/", route).layer(layer);
    let send = async |line| crate::support::send(app.clone(), crate::message::request(line, "")).await;
    assert_eq!(send("HEAD /").await.gist(), (200, ""));
    assert_eq!(send("GET /").await.page(), DIGITS);
    assert_eq!(send("HEAD /").await.header("content-length"), "10");
}

async fn ranges_are_served_from_the_entry(store: Store) {
    let site = store.site(|call: &Call| file(call, "")).await;
    site.get("").await;
    for (lines, gist, content_range) in [
        ("range: bytes=2-4", (206, "234"), "bytes 2-4/10"),
        ("range: bytes=-2", (206, "89"), "bytes 8-9/10"),
        ("range: bytes=7-\nif-range: \"a\"", (206, "789"), "bytes 7-9/10"),
        ("range: bytes=7-\nif-range: \"old\"", (200, DIGITS), ""),
        ("range: bytes=10-", (416, ""), "bytes */10"),
        ("", (200, DIGITS), ""),
    ] {
        let hit = site.get(lines).await;
        assert_eq!((hit.gist(), hit.header("content-range")), (gist, content_range), "{lines}");
        assert_eq!(hit.header("content-length"), gist.1.len().to_string());
    }
    assert_eq!(site.calls(), 1);
}

async fn a_range_that_misses_fills_the_whole(store: Store) {
    let site = store.site(|call: &Call| file(call, "cache-control: max-age=60")).await;
    let answers = site.herd(["range: bytes=0-1", "", "", ""]).await;
    assert_eq!(answers[0].gist(), (206, "01"));
    assert!(answers[1..].iter().all(|answer| answer.gist() == (200, DIGITS)));
    assert_eq!((site.get("").await.page(), site.calls()), (DIGITS, 1));
}

async fn a_refresh_asks_for_the_whole_whatever_started_it(store: Store) {
    let script = |call: &Call| match call.number {
        1 => reply(200, "cache-control: max-age=60, stale-while-revalidate=60\nage: 70", "old"),
        _ => file(call, ""),
    };
    for (line, lines, stale) in [("HEAD /", "", (200, "")), ("GET /", "range: bytes=0-1", (206, "ol"))] {
        let site = store.site(script).await;
        site.get("").await;
        assert_eq!(site.send(line, lines).await.gist(), stale);
        site.fleet.origin.called(2).await;
        site.settle().await;
        assert_eq!((site.get("").await.gist(), site.calls()), ((200, DIGITS), 2), "{line}");
    }
}

on_both_stores!(
    head_is_served_from_the_entry_and_does_not_empty_it,
    ranges_are_served_from_the_entry,
    a_range_that_misses_fills_the_whole,
    a_refresh_asks_for_the_whole_whatever_started_it,
);
