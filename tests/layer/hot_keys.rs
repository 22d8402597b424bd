//! A key that is hit often is answered from its thread's ready-made copy. No caller can tell.

use std::convert::identity;

use http::request::Builder;
use tokio::time::advance;
use tower_stampede::{Outcome, Purge};

use crate::support::{Answer, Fleet, Origin, Reply, Store, get, ms, on_both_stores};

on_both_stores!(
    a_hot_key_is_purged_like_any_other,
    a_hot_key_is_replaced_by_a_reload,
    each_variant_of_a_hot_url_keeps_its_own_body,
    a_hot_key_still_judges_each_request,
);

/// Enough hits to earn a copy. Returns the last answer.
async fn heat(fleet: &Fleet, request: impl Fn() -> Builder) -> Answer {
    for _ in 0..100 {
        fleet.send(0, request()).await;
    }
    fleet.send(0, request()).await
}

async fn a_hot_key_is_purged_like_any_other(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    assert_eq!(heat(&fleet, || get("/a")).await.text(), "v1");
    fleet.purge(Purge::path("/a")).await;
    assert_eq!(fleet.get(0, "/a").await.text(), "v2");
}

async fn a_hot_key_is_replaced_by_a_reload(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), |layer| layer.honor_client_no_cache(true)).await;
    heat(&fleet, || get("/a")).await;
    assert_eq!(fleet.send(0, get("/a").header("cache-control", "no-cache")).await.text(), "v2");
    assert_eq!(fleet.get(0, "/a").await.text(), "v2");
}

async fn each_variant_of_a_hot_url_keeps_its_own_body(store: Store) {
    let origin = Origin::new(|call| Reply::ok(call.header("x-size").to_owned()).header("vary", "x-size"));
    let fleet = Fleet::new(store, origin, identity).await;
    let sizes = ["xs", "s", "m", "l", "xl", "xxl"];
    for size in sizes.repeat(2) {
        assert_eq!(heat(&fleet, || get("/a").header("x-size", size)).await.text(), size);
    }
    assert_eq!(fleet.origin.calls(), sizes.len());
}

async fn a_hot_key_still_judges_each_request(store: Store) {
    let origin = Origin::new(|call| Reply::version(call).header("etag", "\"1\""));
    let fleet = Fleet::new(store, origin, identity).await;
    heat(&fleet, || get("/a")).await;
    assert_eq!(fleet.send(0, get("/a").header("if-none-match", "\"1\"")).await.status, 304);
    assert_eq!(fleet.send(0, get("/a").header("range", "bytes=1-")).await.text(), "1");
    assert_eq!(fleet.send(0, get("/a").method("HEAD")).await.text(), "");
    assert_eq!(fleet.send(0, get("/a").header("cookie", "user=1")).await.text(), "v2");
    assert_eq!(fleet.get(0, "/a").await.text(), "v1");
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_ages_and_expires_on_time() {
    let origin = Origin::new(|call| Reply::version(call).header("x-many", "1").header("x-many", "2"));
    let fleet = Fleet::new(Store::Memory, origin, |layer| layer.ttl(ms(2500))).await;
    fleet.get(0, "/a").await;
    for elapsed in (0..2500).step_by(100) {
        // A condition keeps a request from the copy.
        let ordinary = fleet.send(0, get("/a").header("if-none-match", "\"other\"")).await;
        let first = fleet.get(0, "/a").await;
        for hot in [first, heat(&fleet, || get("/a")).await] {
            assert_eq!(hot.header("age"), (elapsed / 1000).to_string());
            assert_eq!(
                (&hot.headers, hot.cache, hot.text()),
                (&ordinary.headers, ordinary.cache, "v1".into())
            );
        }
        advance(ms(100)).await;
    }
    assert_eq!(fleet.get(0, "/a").await.outcome(), Outcome::Miss);
}
