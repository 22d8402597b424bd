//! `max_ttl` outranks whatever the origin says.

use std::convert::identity;

use tokio::time::{advance, sleep};
use tower::Layer;
use tower_stampede::{CacheLayer, Lifetime, Outcome, Strategy};

use crate::message::reply;
use crate::site::outlive_one_second;
use crate::support::{Call, Store, get, secs, send};

const A_YEAR: &str = "cache-control: s-maxage=31536000";

fn a_minute(layer: CacheLayer) -> CacheLayer {
    layer.max_ttl(secs(60))
}

const LONG_LIVES: [&str; 5] = [
    A_YEAR,
    "cache-control: max-age=900, immutable\nage: 100",
    "cache-control: s-maxage=10, stale-while-revalidate=31536000",
    "cache-control: max-age=900, stale-while-revalidate=900",
    "",
];

#[tokio::test(start_paused = true)]
async fn no_lifetime_outlasts_it() {
    for lines in LONG_LIVES {
        let policy = |layer: CacheLayer| a_minute(layer).ttl(secs(900));
        let site = Store::Memory.site_with(policy, move |call: &Call| call.versioned(lines)).await;
        site.get("").await;
        sleep(secs(9)).await;
        assert_eq!(site.get("").await.outcome(), Outcome::Hit, "{lines}");
        sleep(secs(52)).await;
        assert_eq!(site.get("").await.page(), "v2", "{lines}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_binds_what_the_near_cache_held_before_it_was_set() {
    for lines in LONG_LIVES {
        let policy = |layer: CacheLayer| layer.ttl(secs(900));
        let site = Store::Memory.site_with(policy, move |call: &Call| call.versioned(lines)).await;
        site.fleet.get(0, "/").await;
        sleep(secs(61)).await;
        let capped =
            a_minute(policy(CacheLayer::new(&site.fleet.caches[0]))).layer(site.fleet.origin.clone());
        assert_eq!(send(capped, get("/")).await.page(), "v2", "{lines}");
    }
}

#[tokio::test]
async fn it_binds_what_redis_held_before_it_was_set_and_a_304_renews_that() {
    let script = |call: &Call| match call.header("if-none-match") {
        "" => call.versioned(&format!("{A_YEAR}\netag: \"1\"")),
        _ => reply(304, A_YEAR, ""),
    };
    let site = Store::Redis.site_with(identity, script).await;
    site.fleet.get(0, "/").await;
    let layer = CacheLayer::new(&site.fleet.caches[1]).max_ttl(secs(1));
    for calls in [2, 3] {
        outlive_one_second().await;
        let info = layer.inspect(get("/").body(()).unwrap()).await.unwrap();
        assert_eq!(info.state.as_str(), "stale");
        assert_eq!(send(layer.layer(site.fleet.origin.clone()), get("/")).await.page(), "v1");
        assert_eq!(site.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn it_binds_a_handlers_lifetime_and_leaves_the_headers_alone() {
    let script = |call: &Call| {
        call.versioned(A_YEAR).edit(|response| Lifetime::new(secs(900)).add_to(response.extensions_mut()))
    };
    let site = Store::Memory.site_with(a_minute, script).await;
    site.get("").await;
    advance(secs(40)).await;
    let hit = site.get("").await;
    assert_eq!([hit.header("cache-control"), hit.header("age")], ["s-maxage=31536000", "40"]);
    advance(secs(21)).await;
    assert_eq!(site.get("").await.page(), "v2");
}

#[tokio::test(start_paused = true)]
async fn the_layers_window_and_stale_if_error_follow_it() {
    let policy = |layer: CacheLayer| a_minute(layer).strategy(Strategy::stale_while_revalidate(secs(30)));
    let lines = "cache-control: max-age=900, stale-if-error=900";
    let site = Store::Memory.site_with(policy, move |call: &Call| call.versioned(lines)).await;
    site.get("").await;
    sleep(secs(70)).await;
    let answer = site.get("").await;
    assert_eq!((answer.outcome(), answer.page()), (Outcome::Stale, "v1"));
    site.fleet.origin.set(|_| reply(500, "", ""));
    sleep(secs(300)).await;
    assert_eq!(site.get("").await.gist(), (200, "v2"));
}
