//! A read purges nothing, and a write still does.

use axum::body::Body;
use http::{Request, Response};
use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt};
use tower_stampede::{Outcome, ReplayBody};

use super::{LIMIT, Node, Search, boxed, post, upload};
use crate::support::{Store, get, ms, on_both_stores, secs};

on_both_stores!(a_read_purges_nothing, a_write_is_never_cached_and_purges_the_reads_of_its_path);

/// The layer alone, inside a plain one, and inside one that takes the same requests for reads.
async fn sites(store: Store) -> [Search; 3] {
    [
        Search::new(store).await,
        Search::new(store).await.inside(|outer, node| boxed(outer.layer(node))),
        Search::new(store)
            .await
            .inside(|outer, node| boxed(outer.by_body(LIMIT, super::is_read).layer(replayed(node)))),
    ]
}

fn replayed(node: Node) -> BoxCloneService<Request<ReplayBody<Body>>, Response<Body>, BoxError> {
    BoxCloneService::new(node.map_request(|request: Request<_>| request.map(Body::new)))
}

async fn a_read_purges_nothing(store: Store) {
    for site in sites(store).await {
        for node in 0..3 {
            assert_eq!(site.send(node, get("/search"), "").await.text(), "v1 ");
            assert_eq!(site.send(node, post(), "tea").await.text(), "v2 tea");
            assert_eq!(site.send(node, post().method("QUERY"), "tea").await.text(), "v3 tea");
        }
        assert_eq!(site.purges(), 0);
    }
}

async fn a_write_is_never_cached_and_purges_the_reads_of_its_path(store: Store) {
    for site in sites(store).await {
        assert_eq!(site.send(1, post(), "tea").await.text(), "v1 tea");
        assert_eq!([site.post("add tea").await, site.post("add tea").await], ["v2 add tea", "v3 add tea"]);
        site.fleet.sync().await;
        assert_eq!(site.send(1, post(), "tea").await.text(), "v4 tea");

        assert_eq!(site.send(1, post().method("PUT"), "tea").await.text(), "v5 tea");
        assert_eq!(site.send(1, post(), "tea").await.text(), "v6 tea");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_purges_an_outer_layer_when_the_inner_one_purges_nothing() {
    let site = Search::with(Store::Memory, |layer| layer.purge_on_write(false)).await;
    let site = site.inside(|outer, node| boxed(outer.layer(node)));
    site.post("tea").await;
    site.post("add tea").await;
    assert_eq!((site.post("tea").await.as_str(), site.purges()), ("v3 tea", 1));
}

#[tokio::test(start_paused = true)]
async fn a_post_over_the_limit_is_a_write_and_a_query_never_is() {
    let site = Search::new(Store::Memory).await;
    let too_long = "x".repeat(LIMIT + 1);
    for body in [too_long.clone(), "add tea".to_owned()] {
        assert_eq!(site.send(0, post().method("QUERY"), body).await.outcome(), Outcome::Bypass);
    }
    assert_eq!(site.purges(), 0);
    site.post(too_long).await;
    assert_eq!(site.purges(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_overrides_its_method_or_has_a_precondition_is_a_write() {
    for (name, value) in [("x-http-method-override", "DELETE"), ("if-match", "*")] {
        for site in sites(Store::Memory).await {
            site.post("tea").await;
            assert_eq!(site.send(0, post().header(name, value), "tea").await.text(), "v2 tea");
            assert_eq!(site.post("tea").await, "v3 tea");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_bypasses_purges_nothing() {
    let site = Search::with(Store::Memory, |layer| layer.bypass_if(|_| true)).await;
    let site = site.inside(|outer, node| boxed(outer.layer(node)));
    assert_eq!([site.post("tea").await, site.post("tea").await], ["v1 tea", "v2 tea"]);
    assert_eq!(site.purges(), 0);
}

#[tokio::test(start_paused = true)]
async fn what_the_inner_layer_calls_a_write_is_not_cached_on_an_outer_layers_word() {
    let site = Search::new(Store::Memory).await;
    let site = site.inside(|outer, node| boxed(outer.by_body(LIMIT, |_, _| true).layer(replayed(node))));
    site.post("tea").await;
    assert_eq!([site.post("add tea").await, site.post("add tea").await], ["v2 add tea", "v3 add tea"]);
    assert_eq!(site.post("tea").await, "v4 tea");
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_hangs_up_purges_nothing_and_its_fill_is_stored() {
    for site in sites(Store::Memory).await {
        site.fleet.origin.hold();
        let client = site.start(0, post(), "tea");
        site.fleet.origin.called(1).await;
        client.abort();
        assert!(client.await.is_err());
        site.fleet.origin.release();

        // Past the second purge of an abandoned write.
        sleep(secs(6)).await;
        assert_eq!((site.post("tea").await.as_str(), site.purges()), ("v1 tea", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_hangs_up_while_it_sends_purges_nothing() {
    for site in sites(Store::Memory).await {
        site.post("tea").await;
        let (body, feed) = upload(&["add"]);
        let client = site.start(0, post(), body);
        // The paused clock moves only once the layer is waiting for more.
        sleep(ms(1)).await;
        client.abort();
        feed.closed().await;

        sleep(secs(6)).await;
        assert_eq!((site.post("tea").await.as_str(), site.purges()), ("v1 tea", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_hangs_up_purges() {
    for site in sites(Store::Memory).await {
        site.post("tea").await;
        site.fleet.origin.hold();
        let client = site.start(0, post(), "add tea");
        site.fleet.origin.called(2).await;
        client.abort();
        assert!(client.await.is_err());
        site.fleet.origin.release();
        assert_eq!(site.post("tea").await, "v3 tea");
    }
}
