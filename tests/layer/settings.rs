//! Settings at and past their limits, and the figures.

use std::convert::identity;
use std::time::Duration;

use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Outcome, Reason, Strategy};

use crate::support::{Fleet, Origin, Reply, Store, get, on_both_stores, send};

on_both_stores!(extreme_settings_still_cache, each_request_counts_once);

async fn extreme_settings_still_cache(store: Store) {
    let forever = Duration::MAX;
    let policy = |layer: CacheLayer| {
        let layer = layer
            .ttl(forever)
            .negative_ttl(forever)
            .stale_if_error(forever)
            .wait(forever)
            .fill_timeout(forever);
        layer
            .strategy(Strategy::stale_while_revalidate(forever))
            .jitter(f64::NAN)
            .early_refresh(f64::NAN)
            .max_body(usize::MAX)
    };
    let origin = Origin::new(|call| Reply::version(call).status(if call.number == 1 { 200 } else { 404 }));
    let fleet =
        Fleet::with(store, origin, |cache| cache.near_cache(u64::MAX).memory_store(u64::MAX), policy).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
    assert_eq!(fleet.everywhere("/shops/2").await, ["v2"; 3]);
}

async fn each_request_counts_once(store: Store) {
    let fleet = Fleet::with(store, Origin::versions(), |cache| cache.near_cache(0), identity).await;
    fleet.everywhere("/shops/1").await;
    fleet.send(0, get("/shops/1").method("POST")).await;
    fleet.send(0, get("/shops/1").header("upgrade", "websocket")).await;

    let figures =
        [|stats: &tower_stampede::Stats| stats.requests, |stats: &tower_stampede::Stats| stats.origin_calls];
    assert_eq!(figures.map(|figure| fleet.total(figure)), [5, 3]);
    assert_eq!([fleet.total(|stats| stats.store_hits), fleet.total(|stats| stats.near_hits)], [2, 0]);
    let stats = fleet.caches[0].stats();
    assert_eq!(stats.bypasses_by_reason, [(Reason::Method, 1), (Reason::Upgrade, 1)]);
    assert_eq!((stats.misses, stats.purges, stats.fill_time.count), (1, 1, 1));
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (builder, named) in [
        (Cache::builder().namespace("a{b}"), "namespace"),
        (Cache::builder().namespace(" "), "namespace"),
        (Cache::builder().lease(Duration::ZERO), "lease"),
        (Cache::builder().lease(Duration::MAX), "lease"),
        (Cache::builder().redis_timeout(Duration::ZERO), "redis_timeout"),
        (Cache::builder().max_fills(0), "max_fills"),
        (Cache::builder().max_refreshes(usize::MAX), "max_refreshes"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn debug_output_holds_no_password() {
    let builder = Cache::builder().redis("redis://:hunter2@127.0.0.1:1");
    let cache = builder.clone().build().unwrap();
    assert!(
        !format!("{builder:?} {cache:?} {:?} {:?}", CacheLayer::new(&cache), cache.stats())
            .contains("hunter2")
    );
}

#[test]
fn a_cache_can_be_built_before_the_runtime() {
    let service = CacheLayer::new(&Cache::in_memory()).layer(Origin::versions());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        send(service.clone(), get("/shops/1")).await;
        assert_eq!(send(service, get("/shops/1")).await.outcome(), Outcome::Hit);
    });
}
