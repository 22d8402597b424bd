//! Which reads share an entry.

use tokio::time::advance;
use tower_stampede::{Outcome, Purge, Reason, Strategy};

use super::{Search, post};
use crate::support::{Herd, Reply, Store, get, on_both_stores, secs, until};

on_both_stores!(
    a_herd_makes_one_call_for_each_body,
    the_method_the_url_and_the_bodys_type_are_in_the_key,
    a_waiter_that_takes_over_sends_its_own_body,
    credentials_count_as_for_a_get,
);

async fn a_herd_makes_one_call_for_each_body(store: Store) {
    for method in ["POST", "QUERY"] {
        let site = Search::new(store).await;
        let herd = |words: &'static str| {
            Herd((0..30).map(|caller| site.start(caller % 3, post().method(method), words)).collect())
        };
        site.fleet.origin.hold();
        let kettles = herd("kettle");
        site.fleet.origin.called(1).await;
        let teapots = herd("teapot");
        site.fleet.until_waiting(58).await;
        site.fleet.origin.release();

        kettles.all_get(200, "v1 kettle").await;
        teapots.all_get(200, "v2 teapot").await;
        assert_eq!(site.fleet.origin.called(1).await.head.method, method);
        assert_eq!(site.send(2, post().method(method), "kettle").await.outcome(), Outcome::Hit);
        assert_eq!((site.fleet.origin.calls(), site.purges()), (2, 0));
    }
}

async fn the_method_the_url_and_the_bodys_type_are_in_the_key(store: Store) {
    let site = Search::new(store).await;
    for node in 0..2 {
        let requests = [
            (get("/search"), ""),
            (post(), ""),
            (post(), "tea"),
            (post(), "tea "),
            (post().method("QUERY"), "tea"),
            (post().uri("/search?page=2"), "tea"),
            (post().uri("/other"), "tea"),
            (post().header("content-type", "br"), "tea"),
            (post().header("content-encoding", "br"), "tea"),
        ];
        for (version, (request, body)) in (1..).zip(requests) {
            assert_eq!(site.send(node, request, body).await.text(), format!("v{version} {body}"));
        }
    }
}

async fn a_waiter_that_takes_over_sends_its_own_body(store: Store) {
    let site = Search::new(store).await;
    site.fleet.origin.set(|call| if call.number == 1 { Reply::Error } else { Reply::version(call) });
    site.fleet.origin.hold();
    let leader = site.start(0, post(), "tea");
    site.fleet.origin.called(1).await;
    let herd = Herd((0..9).map(|caller| site.start(caller % 3, post(), "tea")).collect());
    site.fleet.until_waiting(9).await;
    site.fleet.origin.release();

    herd.all_get(200, "v2").await;
    assert_eq!((leader.await.unwrap().status.as_u16(), site.received(2).await.text.as_str()), (599, "tea"));
}

async fn credentials_count_as_for_a_get(store: Store) {
    let as_user = |name| post().header("authorization", name);
    let site = Search::new(store).await;
    assert_eq!(site.post("orders").await, "v1 orders");
    for (user, page) in [("ann", "v2 orders"), ("bob", "v3 orders"), ("ann", "v4 orders")] {
        let answer = site.send(1, as_user(user), "orders").await;
        assert_eq!(
            (answer.text().as_str(), answer.cache.unwrap().reason()),
            (page, Some(Reason::Credentials))
        );
    }
    assert_eq!((site.post("orders").await.as_str(), site.purges()), ("v1 orders", 0));

    site.fleet.origin.set(|call| Reply::version(call).header("cache-control", "public"));
    for (node, user) in ["ann", "bob"].into_iter().enumerate() {
        assert_eq!(site.send(node, as_user(user), "prices").await.text(), "v5");
    }

    let site = Search::with(store, |layer| {
        layer.partition_by_user(|head| head.headers.get("authorization").cloned())
    })
    .await;
    for (node, (user, page)) in [("ann", "v1 me"), ("bob", "v2 me"), ("ann", "v1 me")].into_iter().enumerate()
    {
        assert_eq!(site.send(node, as_user(user), "me").await.text(), page);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_sends_the_body_and_no_validator() {
    let site = Search::with(Store::Memory, |layer| layer.strategy(Strategy::logical_expiry())).await;
    site.fleet.origin.set(|call| Reply::version(call).header("etag", "\"a\""));
    site.post("tea").await;
    advance(secs(61)).await;
    assert_eq!(site.post("tea").await, "v1");

    // For a POST, a matching `If-None-Match` means 412, not 304.
    assert_eq!(site.fleet.origin.called(2).await.header("if-none-match"), "");
    assert_eq!(site.received(2).await.text, "tea");
    until("the refresh ends", || site.fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(site.post("tea").await, "v2");
}

#[tokio::test(start_paused = true)]
async fn conditions_and_ranges_get_the_whole_response() {
    for (name, value) in [("if-none-match", "\"a\""), ("range", "bytes=0-0")] {
        let site = Search::new(Store::Memory).await;
        site.fleet.origin.set(|call| Reply::version(call).header("etag", "\"a\""));
        for _ in 0..2 {
            let answer = site.send(0, post().header(name, value), "tea").await;
            assert_eq!((answer.status.as_u16(), answer.text().as_str()), (200, "v1"));
        }
        assert_eq!(site.fleet.origin.called(1).await.header(name), "");
    }
}

#[tokio::test(start_paused = true)]
async fn bypass_if_holds_for_a_read() {
    let site =
        Search::with(Store::Memory, |layer| layer.bypass_if(|head| head.headers.contains_key("x-preview")))
            .await;
    site.post("tea").await;
    let answer = site.send(0, post().header("x-preview", 1).header("content-length", 3), "tea").await;
    assert_eq!((answer.text().as_str(), answer.cache.unwrap().reason()), ("v2 tea", Some(Reason::Predicate)));
}

#[tokio::test(start_paused = true)]
async fn a_purge_of_the_path_reaches_every_body() {
    let site = Search::new(Store::Memory).await;
    assert_eq!([site.post("a").await, site.post("b").await], ["v1 a", "v2 b"]);
    site.fleet.purge(Purge::path("/search")).await;
    assert_eq!([site.post("a").await, site.post("b").await], ["v3 a", "v4 b"]);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn a_get_is_fetched_whole_after_a_304_for_another_etag() {
    let site = Search::new(Store::Memory).await;
    site.fleet.origin.set(|call| {
        let status = if call.header("if-none-match").is_empty() { 200 } else { 304 };
        Reply::version(call).status(status).header("etag", format!("\"{}\"", call.number))
    });
    site.send(0, get("/search"), "").await;
    advance(secs(61)).await;
    assert_eq!(site.send(0, get("/search"), "").await.text(), "v3");
}
