//! Pages and routes that are never shareable do not cost a read of Redis each time.

use std::convert::identity;

use tokio::time::advance;
use tower_stampede::{Outcome, Reason};

use crate::support::{Call, Fleet, Origin, Reply, Store, get, on_both_stores, secs};

on_both_stores!(
    a_herd_on_the_first_shareable_page_of_a_private_route_costs_one_more_call,
    a_private_variant_earns_the_public_one_no_shortcut,
);

fn private(call: &Call) -> Reply {
    Reply::version(call).header("cache-control", "private").header("vary", "accept-encoding")
}

/// Private below `/account`, and public elsewhere.
fn site() -> Origin {
    Origin::new(|call| {
        if call.head.uri.path().starts_with("/account") { private(call) } else { Reply::version(call) }
    })
}

async fn commands_for(fleet: &Fleet, paths: impl Iterator<Item = String>) -> u64 {
    let redis = fleet.redis.as_ref().unwrap();
    let reads = || {
        let stats = redis.cli(&["info", "commandstats"]);
        let calls = stats.split("cmdstat_hget:calls=").nth(1).and_then(|rest| rest.split(',').next());
        calls.map_or(0, |calls| calls.parse().unwrap())
    };
    let before: u64 = reads();
    for path in paths {
        let answer = fleet.get(0, &path).await;
        assert_eq!(answer.text(), format!("v{}", fleet.origin.calls()));
        assert_eq!(answer.cache.unwrap().reason(), Some(Reason::Private));
    }
    reads() - before
}

#[tokio::test]
async fn a_private_page_among_public_ones_stops_reading_redis() {
    let fleet = Fleet::new(Store::Redis, site(), identity).await;
    fleet.get(0, "/").await;
    assert!(commands_for(&fleet, (0..4).map(|_| "/account".into())).await >= 4);
    assert_eq!(commands_for(&fleet, (0..300).map(|_| "/account".into())).await, 0);
    assert!(commands_for(&fleet, (0..10).map(|id| format!("/account/{id}"))).await >= 10);
    let stats = fleet.caches[0].stats();
    assert_eq!(
        (stats.requests, stats.origin_calls, &stats.not_stored_by_reason[..]),
        (315, 315, &[(Reason::Private, 314)][..])
    );
}

#[tokio::test]
async fn a_route_that_was_never_shareable_reads_redis_for_no_page() {
    let fleet = Fleet::new(Store::Redis, site(), identity).await;
    commands_for(&fleet, (0..256).map(|id| format!("/account/{id}"))).await;
    assert_eq!(commands_for(&fleet, (300..400).map(|id| format!("/account/{id}"))).await, 0);
}

async fn a_herd_on_the_first_shareable_page_of_a_private_route_costs_one_more_call(store: Store) {
    let fleet = Fleet::new(store, site(), identity).await;
    for id in 0..300 {
        fleet.get(0, &format!("/account/{id}")).await;
    }
    for (path, calls) in [("/sale", 2), ("/other", 1)] {
        let before = fleet.origin.calls();
        fleet.origin.hold();
        let herd: Vec<_> = (0..30).map(|_| fleet.start(0, get(path))).collect();
        fleet.until_waiting(30 - calls).await;
        fleet.origin.release();
        futures_util::future::try_join_all(herd).await.unwrap();
        assert_eq!(fleet.origin.calls() - before, calls as usize, "{path}");
        assert_eq!(fleet.get(0, path).await.outcome(), Outcome::Hit);
    }
}

async fn a_private_variant_earns_the_public_one_no_shortcut(store: Store) {
    let origin = Origin::new(|call| {
        let terms = if call.header("accept") == "text/html" { "private" } else { "public" };
        Reply::version(call).header("cache-control", terms).header("vary", "accept")
    });
    let fleet = Fleet::new(store, origin, identity).await;
    for _ in 0..40 {
        fleet.send(0, get("/").header("accept", "text/html")).await;
    }
    let json = |_| get("/").header("accept", "application/json");
    let (_leader, herd) = fleet.gather_as(json(0), 30, json).await;
    fleet.origin.release();
    herd.all_get(200, "v41").await;
}

#[tokio::test(start_paused = true)]
async fn a_page_that_turns_public_is_stored_by_its_second_request_or_after_a_pause_by_its_first() {
    for (pause, calls) in [(0, 2), (31, 1)] {
        let fleet = Fleet::new(Store::Memory, Origin::new(private), identity).await;
        for _ in 0..40 {
            fleet.get(0, "/").await;
        }
        advance(secs(pause)).await;
        fleet.origin.set(Reply::version);
        fleet.everywhere("/").await;
        assert_eq!(fleet.origin.calls(), 40 + calls);
    }
}
