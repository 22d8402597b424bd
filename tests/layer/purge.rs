//! Once a purge has returned, nothing brings the old data back.

use std::convert::identity;

use http::Request;
use tower::{Layer, Service};
use tower_stampede::{Cache, CacheLayer, Outcome, Purge, PurgeError, Strategy, Tags};

use crate::support::{Call, Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, send, until};

on_both_stores!(
    each_kind_of_purge_reaches_its_entries_and_no_others,
    a_path_covers_its_hosts_queries_and_variants,
    a_fill_begun_before_the_purge_serves_only_those_who_came_before,
    a_refresh_begun_before_the_purge_cannot_undo_it,
    a_purged_entry_does_not_cover_for_a_failure,
    a_purged_entry_is_not_renewed_by_a_304,
    a_waiter_is_not_starved_by_purges_after_it_arrived,
    a_soft_purge_blocks_nobody,
    a_successful_write_purges_its_path_and_locations,
    refused_writes_reads_and_opted_out_layers_purge_nothing,
    a_move_or_a_copy_purges_its_destination_and_what_lies_under_it,
    writes_to_other_paths_leave_an_entry_alone,
);

fn tagged(call: &Call) -> Reply {
    let tags = Tags::new([format!("all-{}", call.head.uri.path().split('/').nth(1).unwrap())]);
    Reply::version(call)
        .header("surrogate-key", "site other")
        .edit(|response| _ = response.extensions_mut().insert(tags))
}

fn every_kind() -> [Purge; 5] {
    [
        Purge::path("/shops/1"),
        Purge::tag("all-shops"),
        Purge::tag("site"),
        Purge::prefix("/shops/"),
        Purge::all(),
    ]
}

async fn each_kind_of_purge_reaches_its_entries_and_no_others(store: Store) {
    let fleet = Fleet::new(store, Origin::new(tagged), identity).await;
    let paths = ["/shops/1", "/shops/10", "/shops-old/1"];
    let reached = [[true, false, false], [true, true, false], [true; 3], [true, true, false], [true; 3]];
    for (purge, reached) in every_kind().into_iter().zip(reached) {
        let mut before = Vec::new();
        for path in paths {
            before.push(fleet.everywhere(path).await);
        }
        fleet.purge(purge.clone()).await;
        for ((path, before), reached) in paths.iter().zip(before).zip(reached) {
            let after = fleet.everywhere(path).await;
            assert!(
                after.iter().all(|text| (*text != before[0]) == reached),
                "{purge:?} on {path}: {after:?}"
            );
        }
    }
}

async fn a_path_covers_its_hosts_queries_and_variants(store: Store) {
    let fleet =
        Fleet::new(store, Origin::new(|call| Reply::version(call).header("vary", "x-tier")), identity).await;
    let forms = || {
        [
            get("/shops/1"),
            get("/shops/1?x=1"),
            get("/shops/1").header("x-tier", "2"),
            Request::get("http://b.test/shops/1"),
        ]
    };
    for form in forms() {
        fleet.send(1, form).await;
    }
    fleet.purge(Purge::path("/shops/1")).await;
    for form in forms() {
        assert_eq!(fleet.send(1, form).await.outcome(), Outcome::Miss);
    }
}

async fn a_fill_begun_before_the_purge_serves_only_those_who_came_before(store: Store) {
    for purge in every_kind() {
        let fleet = Fleet::new(store, Origin::new(tagged), identity).await;
        fleet.origin.hold();
        let before = fleet.herd(7, |_| get("/shops/1"));
        fleet.origin.called(1).await;
        fleet.until_waiting(6).await;
        fleet.purge(purge).await;
        let after = fleet.herd(6, |_| get("/shops/1"));
        fleet.until_waiting(12).await;
        fleet.origin.release_through(1);

        before.all_get(200, "v1").await;
        fleet.origin.release();
        after.all_get(200, "v2").await;
        assert_eq!(fleet.everywhere("/shops/1").await, ["v2"; 3]);
    }
}

async fn a_refresh_begun_before_the_purge_cannot_undo_it(store: Store) {
    let fleet =
        Fleet::new(store, Origin::versions(), |layer| layer.strategy(Strategy::logical_expiry())).await;
    fleet.everywhere("/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.hold();
    fleet.get(1, "/shops/1").await;
    fleet.origin.called(2).await;

    fleet.purge(Purge::path("/shops/1")).await;
    let herd = fleet.herd(6, |_| get("/shops/1"));
    fleet.until_waiting(6).await;
    fleet.origin.release();
    herd.all_get(200, "v3").await;
}

async fn a_purged_entry_does_not_cover_for_a_failure(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), |layer| layer.stale_if_error(secs(60))).await;
    fleet.everywhere("/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.set(|_| Reply::ok("down").status(500));
    fleet.origin.hold();
    let leader = fleet.start(1, get("/shops/1"));
    fleet.origin.called(2).await;

    fleet.purge(Purge::path("/shops/1")).await;
    let herd = fleet.herd(6, |_| get("/shops/1"));
    fleet.until_waiting(6).await;
    fleet.origin.release();
    herd.all_get(500, "down").await;
    assert_eq!(leader.await.unwrap().text(), "down");
}

async fn a_purged_entry_is_not_renewed_by_a_304(store: Store) {
    let fleet =
        Fleet::new(store, Origin::new(|call| Reply::version(call).header("etag", "\"same\"")), identity)
            .await;
    fleet.get(0, "/shops/1").await;
    for (purge, validator) in [(Purge::all().soft(), "\"same\""), (Purge::all(), "")] {
        fleet.purge(purge).await;
        fleet.get(0, "/shops/1").await;
        assert_eq!(fleet.origin.called(fleet.origin.calls()).await.header("if-none-match"), validator);
    }
}

async fn a_waiter_is_not_starved_by_purges_after_it_arrived(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.origin.hold();
    let _leader = fleet.start(0, get("/shops/1"));
    fleet.origin.called(1).await;
    fleet.purge(Purge::path("/shops/1")).await;
    let herd = fleet.herd(9, |_| get("/shops/1"));
    fleet.until_waiting(9).await;

    fleet.origin.release_through(1);
    fleet.origin.called(2).await;
    fleet.until_waiting(8).await;
    fleet.purge(Purge::path("/shops/1")).await;
    fleet.origin.release();
    herd.all_get(200, "v2").await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v3"; 3]);
}

async fn a_soft_purge_blocks_nobody(store: Store) {
    let strategy = Strategy::stale_while_revalidate(secs(60));
    let fleet = Fleet::new(store, Origin::new(tagged), |layer| layer.strategy(strategy)).await;
    fleet.everywhere("/shops/1").await;
    fleet.purge(Purge::tag("all-shops").soft()).await;
    fleet.origin.hold();
    fleet.herd(30, |_| get("/shops/1")).all_get(200, "v1").await;

    fleet.origin.release();
    until("the refresh ends", || fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v2"; 3]);
}

/// Whether each of four cached paths is gone from the writer's node as soon as the write is answered.
async fn purged_by(fleet: &Fleet, write: http::request::Builder, status: u16) -> Vec<bool> {
    let paths = ["/shops/1", "/shops/2", "/shops/3", "/shops/4"];
    fleet.origin.set(move |call| match call.head.method.as_str() {
        "GET" => Reply::version(call),
        _ => Reply::ok("")
            .status(status)
            .header("location", "http://shop.test/shops/2")
            .header("content-location", if status == 303 { "http://other.test/shops/4" } else { "3" }),
    });
    for path in paths {
        fleet.get(0, path).await;
    }
    assert_eq!(fleet.send(0, write).await.outcome(), Outcome::Bypass);
    let mut purged = Vec::new();
    for path in paths {
        purged.push(fleet.get(0, path).await.outcome() == Outcome::Miss);
    }
    purged
}

async fn a_successful_write_purges_its_path_and_locations(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    for method in ["POST", "PUT", "PATCH", "DELETE", "M-SEARCH"] {
        assert_eq!(
            purged_by(&fleet, get("/shops/1").method(method), 200).await,
            [true, true, true, false],
            "{method}"
        );
    }
    assert_eq!(purged_by(&fleet, get("/shops/1").method("POST"), 303).await, [true, true, false, false]);
}

async fn refused_writes_reads_and_opted_out_layers_purge_nothing(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    let post = || get("/shops/1").method("POST");
    let grpc = post().header("content-type", "application/grpc+proto");
    let reads = ["OPTIONS", "TRACE", "PROPFIND", "REPORT", "SEARCH", "QUERY"]
        .map(|method| (get("/shops/1").method(method), 207));
    for (request, status) in [(post(), 403), (grpc, 200)].into_iter().chain(reads) {
        assert_eq!(purged_by(&fleet, request, status).await, [false; 4]);
    }
    let opted_out = Fleet::new(store, Origin::versions(), |layer| layer.purge_on_write(false)).await;
    assert_eq!(purged_by(&opted_out, post(), 200).await, [false; 4]);
}

#[tokio::test]
async fn only_a_post_with_a_type_of_grpc_is_taken_for_a_call() {
    for (method, kind, purges) in [
        ("POST", "application/grpc-web+proto", false),
        ("POST", "application/grpc-web-text", false),
        ("POST", "application/grpc-schema", true),
        ("PUT", "application/grpc", true),
    ] {
        let fleet = Fleet::new(Store::Memory, Origin::versions(), identity).await;
        let request = get("/shops/1").method(method).header("content-type", kind);
        assert_eq!(purged_by(&fleet, request, 200).await[0], purges, "{method} {kind}");
    }
}

async fn writes_to_other_paths_leave_an_entry_alone(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.herd(3000, |cart| get(&format!("/carts/{cart}")).method("PUT")).answers().await;
    fleet.sync().await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
}

#[tokio::test]
async fn a_hit_from_the_near_cache_needs_no_store() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), identity).await;
    fleet.everywhere("/shops/1").await;
    fleet.redis.as_ref().unwrap().freeze();
    fleet.herd(300, |_| get("/shops/1")).all_get(200, "v1").await;
    assert_eq!(fleet.total(|stats| stats.near_hits), 300);
}

#[tokio::test(start_paused = true)]
async fn a_scan_of_cold_keys_leaves_the_hot_ones_in_the_near_cache() {
    const CAPACITY: u64 = 1 << 20;
    let origin = Origin::new(|_| Reply::ok(vec![b'x'; 4096]));
    let fleet = Fleet::with(Store::Memory, origin, |cache| cache.near_cache(CAPACITY), identity).await;
    let visit_hot = async || fleet.herd(50, |shop| get(&format!("/hot/{shop}"))).answers().await;
    for _ in 0..3 {
        visit_hot().await;
    }
    for item in 0..2000 {
        fleet.get(0, &format!("/cold/{item}")).await;
    }

    let before = fleet.total(|stats| stats.near_hits);
    visit_hot().await;
    assert_eq!(fleet.total(|stats| stats.near_hits) - before, 50);
    assert!((CAPACITY / 2..=CAPACITY).contains(&fleet.total(|stats| stats.near_bytes)));
}

/// A node that joins the fleet with an empty memory.
async fn newcomer(fleet: &Fleet) -> crate::support::Answer {
    let cache =
        Cache::builder().redis(fleet.redis.as_ref().unwrap().url()).redis_timeout(secs(5)).build().unwrap();
    send(CacheLayer::new(&cache).layer(fleet.origin.clone()), get("/shops/1")).await
}

#[tokio::test]
async fn a_restarted_node_honours_earlier_purges() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    assert_eq!(newcomer(&fleet).await.text(), "v1");
    fleet.purge(Purge::path("/shops/1")).await;
    assert_eq!(newcomer(&fleet).await.text(), "v2");
}

#[tokio::test]
async fn losing_the_log_revives_nothing() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::path("/shops/1")).await;
    for cache in &fleet.caches {
        cache.shutdown().await;
    }
    let redis = fleet.redis.as_ref().unwrap();
    let doomed: Vec<_> = redis.keys().into_iter().filter(|key| key.contains("{log}")).collect();
    assert_eq!(doomed.len(), 1, "eviction cannot take a part of the log");
    redis.cli(&["del", &doomed[0]]);
    assert_eq!(newcomer(&fleet).await.text(), "v2");
}

#[tokio::test]
async fn a_purge_that_cannot_reach_redis_holds_here_and_is_sent_later() {
    let fleet =
        Fleet::with(Store::Redis, Origin::versions(), |cache| cache.redis_timeout(ms(500)), identity).await;
    let (redis, cache) = (fleet.redis.as_ref().unwrap(), &fleet.caches[0]);
    fleet.everywhere("/shops/1").await;
    fleet.everywhere("/shops/2").await;
    // A frozen Redis would run the purge when it thaws; one that denies scripts never does.
    redis.cli(&["acl", "setuser", "default", "-@scripting"]);

    assert!(matches!(cache.purge(Purge::path("/shops/1")).await, Err(PurgeError::Unconfirmed(_))));
    assert_eq!(fleet.send(0, get("/shops/2").method("PUT")).await.status, 200);
    assert_eq!(fleet.get(0, "/shops/1").await.outcome(), Outcome::Miss);
    assert_eq!(cache.stats().purges_pending, 2);

    redis.cli(&["acl", "setuser", "default", "+@scripting"]);
    until("the purges are sent", || cache.stats().purges_pending == 0).await;
    while fleet.caches[1].ready().await.is_err() {
        tokio::time::sleep(ms(10)).await;
    }
    for path in ["/shops/1", "/shops/2"] {
        assert_eq!(fleet.get(1, path).await.outcome(), Outcome::Miss);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_client_hangs_up_purges_at_once_and_again_when_it_may_have_committed() {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.origin.hold();
    let write = fleet.start(0, get("/shops/1").method("PUT"));
    fleet.origin.called(2).await;
    write.abort();
    assert!(write.await.is_err());
    fleet.origin.release();

    assert_eq!(fleet.get(0, "/shops/1").await.text(), "v3");
    tokio::time::sleep(secs(6)).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v4"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_fails_purges_softly_at_once_and_again_when_it_may_have_committed() {
    // A limit on passes sends writes down another path.
    for max_passes in [None, Some(8)] {
        for status in [None, Some(408), Some(500), Some(504)] {
            let fleet = Fleet::with(
                Store::Memory,
                Origin::versions(),
                |cache| if let Some(limit) = max_passes { cache.max_passes(limit) } else { cache },
                |layer| layer.stale_if_error(secs(60)),
            )
            .await;
            fleet.get(0, "/shops/1").await;
            fleet.origin.set(move |_| status.map_or(Reply::Error, |status| Reply::ok("").status(status)));
            let write = get("/shops/1").method("PUT").body(String::new()).unwrap();
            let answer = fleet.nodes[0].clone().call(write).await;
            assert_eq!(answer.ok().map(|response| response.status().as_u16()), status);

            let covered = fleet.get(0, "/shops/1").await;
            assert_eq!((covered.outcome(), covered.text()), (Outcome::Stale, "v1".into()), "{status:?}");
            fleet.origin.set(|_| Reply::ok("before the commit"));
            tokio::time::sleep(secs(3)).await;
            assert_eq!(fleet.get(0, "/shops/1").await.text(), "before the commit");
            fleet.origin.set(|_| Reply::ok("after it"));
            tokio::time::sleep(secs(3)).await;
            assert_eq!(fleet.everywhere("/shops/1").await, ["after it"; 3], "{status:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_never_polled_does_nothing() {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    drop(fleet.nodes[0].clone().call(get("/shops/1").method("PUT").body(String::new()).unwrap()));
    tokio::time::sleep(secs(6)).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
    assert_eq!((fleet.origin.calls(), fleet.total(|stats| stats.purges)), (1, 0));
}

async fn a_move_or_a_copy_purges_its_destination_and_what_lies_under_it(store: Store) {
    let paths = ["/a/1", "/b*", "/b*/", "/b*/deep/1", "/b*-old"];
    for (method, destination, status, expected) in [
        ("MOVE", "https://shop.test/b*/", 201, [true, true, true, true, false]),
        ("COPY", "/b%2A", 204, [false, true, true, true, false]),
        ("COPY", "/b*", 504, [false, true, true, true, false]),
        ("MOVE", "http://other.test/b*", 201, [true, false, false, false, false]),
        ("MOVE", "/b*", 412, [false; 5]),
        ("POST", "/b*", 201, [false; 5]),
        ("COPY", "/", 204, [false; 5]),
        // These come from an app that knows no WebDAV.
        ("MOVE", "/b*", 200, [false, true, false, false, false]),
        ("MOVE", "/b*", 501, [false, true, false, false, false]),
    ] {
        let origin = Origin::new(move |call| {
            Reply::version(call).status(if call.head.method == "GET" { 200 } else { status })
        });
        let fleet = Fleet::new(store, origin, identity).await;
        for path in paths {
            fleet.get(0, path).await;
        }
        fleet.send(0, get("/a").method(method).header("destination", destination)).await;
        for (path, expected) in paths.into_iter().zip(expected) {
            let is_purged = fleet.get(0, path).await.outcome() == Outcome::Miss;
            assert_eq!(is_purged, expected, "{path} after {method} to {destination} got {status}");
        }
    }
}
