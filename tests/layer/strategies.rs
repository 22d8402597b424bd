//! What callers get once an entry has expired.

use std::time::Duration;

use tokio::time::sleep;
use tower_stampede::{Outcome, Strategy};

use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, until};

on_both_stores!(
    single_flight_never_serves_an_expired_entry,
    stale_while_revalidate_blocks_nobody,
    past_its_window_a_stale_entry_is_a_cold_miss,
    a_missing_item_is_remembered_briefly_under_any_strategy,
    stale_covers_each_kind_of_failure,
    a_refresh_that_finds_the_item_gone_removes_the_entry,
    one_callers_403_leaves_the_stale_entry,
);

/// Short, since on Redis it passes in real time.
const TTL: Duration = ms(100);

/// A fleet with an expired `v1`. Later versions stay fresh.
async fn expired(store: Store, strategy: Strategy, stale_if_error: Duration) -> Fleet {
    let policy =
        |layer: tower_stampede::CacheLayer| layer.ttl(TTL).strategy(strategy).stale_if_error(stale_if_error);
    let fleet = Fleet::new(store, Origin::versions(), policy).await;
    fleet.get(0, "/shops/1").await;
    fleet.origin.set(|call| Reply::version(call).header("cache-control", "max-age=60"));
    sleep(TTL * 2).await;
    fleet
}

async fn until_refreshed(fleet: &Fleet) {
    until("no refresh runs", || fleet.total(|stats| stats.filling) == 0).await;
}

async fn single_flight_never_serves_an_expired_entry(store: Store) {
    let fleet = expired(store, Strategy::single_flight(), Duration::ZERO).await;
    fleet.herd(60, |_| get("/shops/1")).all_get(200, "v2").await;
    assert_eq!(fleet.origin.calls(), 2);
}

async fn stale_while_revalidate_blocks_nobody(store: Store) {
    for strategy in [Strategy::stale_while_revalidate(secs(60)), Strategy::logical_expiry()] {
        let fleet = expired(store, strategy, Duration::ZERO).await;
        fleet.origin.hold();
        let stale = fleet.herd(60, |_| get("/shops/1")).all_get(200, "v1").await;
        assert!(
            stale
                .iter()
                .all(|answer| answer.outcome() == Outcome::Stale && answer.cache.unwrap().ttl() < Some(0))
        );

        fleet.origin.release();
        until_refreshed(&fleet).await;
        assert_eq!(fleet.everywhere("/shops/1").await, ["v2"; 3]);
        assert_eq!((fleet.origin.calls(), fleet.total(|stats| stats.refreshes)), (2, 1));
    }
}

async fn past_its_window_a_stale_entry_is_a_cold_miss(store: Store) {
    let fleet = expired(store, Strategy::stale_while_revalidate(TTL / 2), Duration::ZERO).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v2"; 3]);
}

async fn a_missing_item_is_remembered_briefly_under_any_strategy(store: Store) {
    let origin = Origin::new(|call| Reply::version(call).status(if call.number == 1 { 404 } else { 410 }));
    let fleet =
        Fleet::new(store, origin, |layer| layer.negative_ttl(secs(1)).strategy(Strategy::logical_expiry()))
            .await;
    fleet.herd(30, |_| get("/shops/0")).all_get(404, "v1").await;
    sleep(ms(1100)).await;
    fleet.herd(30, |_| get("/shops/0")).all_get(410, "v2").await;
}

async fn stale_covers_each_kind_of_failure(store: Store) {
    let failures: [fn() -> Reply; 4] =
        [|| Reply::ok("down").status(503), || Reply::Error, || Reply::Panic, || Reply::cut("half")];
    for failure in failures {
        let fleet = expired(store, Strategy::single_flight(), secs(60)).await;
        fleet.origin.set(move |_| failure());
        fleet.herd(30, |_| get("/shops/1")).all_get(200, "v1").await;
        assert!(fleet.origin.calls() <= 1 + fleet.caches.len(), "{} calls", fleet.origin.calls());
    }
}

async fn a_refresh_that_finds_the_item_gone_removes_the_entry(store: Store) {
    for (status, cache_control) in [(404, "no-store"), (200, "private"), (302, "no-store")] {
        let fleet = expired(store, Strategy::logical_expiry(), Duration::ZERO).await;
        fleet.origin.set(move |_| Reply::ok("new").status(status).header("cache-control", cache_control));
        assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
        until_refreshed(&fleet).await;
        assert_eq!(fleet.everywhere("/shops/1").await, ["new"; 3], "after a {status}");
    }
}

async fn one_callers_403_leaves_the_stale_entry(store: Store) {
    let fleet = expired(store, Strategy::logical_expiry(), Duration::ZERO).await;
    fleet.origin.set(|_| Reply::ok("banned").status(403));
    fleet.get(0, "/shops/1").await;
    until_refreshed(&fleet).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
}

#[tokio::test(start_paused = true)]
async fn retries_of_a_failing_origin_back_off_by_doubling() {
    let fleet = expired(Store::Memory, Strategy::logical_expiry(), Duration::ZERO).await;
    fleet.origin.set(|_| Reply::ok("down").status(500));
    let mut retried_at = Vec::new();
    for second in 0..20 {
        let before = fleet.origin.calls();
        assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
        sleep(ms(1001)).await;
        retried_at.extend((fleet.origin.calls() > before).then_some(second));
    }
    assert_eq!(retried_at, [0, 1, 3, 7, 15]);
}

#[tokio::test(start_paused = true)]
async fn under_logical_expiry_only_an_idle_entry_is_dropped() {
    let hour = secs(3600);
    for (idle, unasked_for, expected) in
        [(Some(hour), hour / 2, "v1"), (Some(hour), hour * 2, "down"), (None, hour * 2, "v1")]
    {
        let fleet =
            expired(Store::Memory, Strategy::logical_expiry().drop_when_idle(idle), Duration::ZERO).await;
        fleet.origin.set(|_| Reply::ok("down").status(500));
        // No refresh succeeds, so only being asked for can keep the entry.
        for _ in 0..3 {
            sleep(unasked_for).await;
            assert_eq!(fleet.get(0, "/shops/1").await.text(), expected, "{idle:?}, {unasked_for:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_lifetimes_below_the_ttl() {
    let fleet =
        Fleet::new(Store::Memory, Origin::versions(), |layer| layer.ttl(secs(1000)).jitter(0.2)).await;
    let mut lifetimes = Vec::new();
    for shop in 0..200 {
        fleet.get(0, &format!("/shops/{shop}")).await;
        lifetimes.push(fleet.get(0, &format!("/shops/{shop}")).await.cache.unwrap().ttl().unwrap());
    }
    lifetimes.sort_unstable();
    assert!((800..850).contains(&lifetimes[0]) && (950..=1000).contains(&lifetimes[199]), "{lifetimes:?}");
}

#[tokio::test(start_paused = true)]
async fn with_early_refresh_a_hot_entry_never_expires() {
    fastrand::seed(1);
    let fleet =
        Fleet::new(Store::Memory, Origin::versions(), |layer| layer.ttl(secs(10)).early_refresh(2.0)).await;
    let origin = fleet.origin.clone();
    origin.hold();
    // Each call takes 200 ms, which is what XFetch goes by.
    tokio::spawn(async move {
        for number in 1.. {
            origin.called(number).await;
            sleep(ms(200)).await;
            origin.release_through(number);
        }
    });
    fleet.get(0, "/shops/1").await;

    for _ in 0..6000 {
        assert_eq!(fleet.get(0, "/shops/1").await.outcome(), Outcome::Hit);
        sleep(ms(10)).await;
    }
    assert!((7..=10).contains(&fleet.origin.calls()), "{} calls in a minute", fleet.origin.calls());
}
