//! Large entries lie in chunks, which go when their entry does.

use std::convert::identity;

use http::Request;
use tokio::time::sleep;
use tower_stampede::{CacheBuilder, Outcome, Purge, Strategy, warm};

use crate::rig::{
    Feeds, KIB, MIB, chunk_keys, file, lasting_chunks, open, open_everywhere, range, serve, serving,
};
use crate::support::{Fleet, Reply, Store, get, on_both_stores, secs, until};

on_both_stores!(bodies_of_any_size_arrive_intact, a_stalled_reader_holds_up_nobody_with_no_memory_to_spare);

async fn bodies_of_any_size_arrive_intact(store: Store) {
    for near_cache in [0, 64 << 20] {
        let fleet =
            Fleet::with(store, serving(&file(1, 1)), |cache| cache.near_cache(near_cache), identity).await;
        for (number, length) in [256 * KIB, 256 * KIB + 1, 512 * KIB, 3 * MIB + 7].into_iter().enumerate() {
            let (body, target) = (file(length, 1), format!("/{length}"));
            let served = body.clone();
            fleet.origin.set(move |call| serve(call, &served, "\"a\""));
            let mut answers = fleet.herd(6, |_| get(&target)).answers().await;
            answers.extend(fleet.herd(3, |_| get(&target)).answers().await);
            assert!(
                answers.iter().all(
                    |answer| answer.body == body && answer.header("content-length") == length.to_string()
                )
            );
            let part = fleet.send(2, get(&target).header("range", "bytes=262140-")).await;
            assert!(part.status == 206 && part.body == body[262_140..]);
            assert_eq!(fleet.origin.calls(), number + 1, "{length}");
        }
    }
}

async fn a_stalled_reader_holds_up_nobody_with_no_memory_to_spare(store: Store) {
    let (feeds, body) = (Feeds::default(), file(4 * MIB, 1));
    let fleet =
        Fleet::with(store, feeds.origin(crate::rig::SHARED), |it| it.near_cache(0).body_memory(0), identity)
            .await;
    let stalled = open_everywhere(&fleet).await;
    feeds.send(1, body.clone());
    feeds.end(1);
    assert!(fleet.herd(3, |_| get("/file")).answers().await.iter().all(|answer| answer.body == body));
    for client in stalled {
        assert!(client.rest().await.unwrap() == body);
    }
    assert_eq!(fleet.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_outlasts_its_entry() {
    let body = file(2 * MIB, 1);
    let fleet = Fleet::with(
        Store::Memory,
        serving(&body),
        |it| it.near_cache(0).body_memory(0),
        |it| it.ttl(secs(1)),
    )
    .await;
    fleet.get(0, "/file").await;
    let slow = open(&fleet, 0, get("/file")).await;
    fleet.purge(Purge::all()).await;
    fleet.get(0, "/file").await;
    sleep(secs(1000)).await;
    assert!(slow.rest().await.unwrap() == body);
}

#[tokio::test(start_paused = true)]
async fn the_in_memory_store_evicts_nothing_that_a_slow_reader_needs() {
    let body = file(2 * MIB, 1);
    let small = |cache: CacheBuilder| cache.near_cache(0).body_memory(0).memory_store(5 << 20);
    let fleet = Fleet::with(Store::Memory, serving(&body), small, identity).await;
    let mut stalled = Vec::new();
    for number in 0..6 {
        stalled.push(open(&fleet, 0, get(&format!("/{number}"))).await);
        sleep(secs(1)).await;
    }
    for client in stalled {
        assert!(client.rest().await.unwrap() == body);
    }
}

#[tokio::test]
async fn a_lost_or_damaged_chunk_cuts_nobody_and_is_repaired() {
    let body = file(MIB, 1);
    let fleet = Fleet::with(Store::Redis, serving(&body), |cache| cache.near_cache(0), identity).await;
    let redis = fleet.redis.as_ref().unwrap();
    let live_chunk = || {
        chunk_keys(redis)
            .into_iter()
            .find(|key| key.ends_with(":2") && redis.cli(&["ttl", key]).len() > 2)
            .unwrap()
    };
    fleet.get(0, "/file").await;
    redis.cli(&["del", &live_chunk()]);
    assert_eq!((fleet.get(1, "/file").await.body == body, fleet.origin.calls()), (true, 2));

    for (calls, damage) in [(3, ["setrange", "99", "damage"]), (4, ["set", "x", "keepttl"])] {
        redis.cli(&["eval", "for _, key in ipairs(redis.call('keys', '*:chunk:*:2')) do redis.call(ARGV[1], key, ARGV[2], ARGV[3]) end", "0", damage[0], damage[1], damage[2]]);
        assert!(fleet.get(2, "/file").await.body == body);
        assert_eq!((fleet.get(1, "/file").await.body == body, fleet.origin.calls()), (true, calls));
    }
}

#[tokio::test]
async fn stale_hits_and_revalidations_move_only_metadata() {
    let body = file(MIB, 1);
    let fleet = Fleet::new(Store::Redis, serving(&body), |layer| layer.stale_if_error(secs(600))).await;
    let redis = fleet.redis.as_ref().unwrap();
    let moved = || redis.info("total_net_input_bytes") + redis.info("total_net_output_bytes");
    fleet.everywhere("/file").await;
    let before = moved();
    for round in 0..6 {
        if round == 3 {
            fleet.origin.set(|_| Reply::Error);
        }
        fleet.purge(Purge::all().soft()).await;
        assert!(fleet.herd(3, |_| get("/file")).answers().await.iter().all(|answer| answer.body == body));
    }
    assert_eq!(fleet.origin.called(2).await.header("if-none-match"), "\"a\"");
    assert!(moved() - before < 256 << 10, "{} bytes moved", moved() - before);
    assert_eq!(lasting_chunks(redis), 4);
}

#[tokio::test]
async fn chunks_do_not_outlast_a_replaced_purged_or_abandoned_fill() {
    let fleet =
        Fleet::new(Store::Redis, serving(&file(MIB, 1)), |layer| layer.strategy(Strategy::logical_expiry()))
            .await;
    let redis = fleet.redis.as_ref().unwrap();
    let request = Request::get("http://shop.test/file").body(String::new()).unwrap();
    assert!(warm(fleet.nodes[0].clone(), [request], 1).await[0].is_cached());
    assert_eq!(lasting_chunks(redis), 4);

    fleet.origin.set(|call| serve(call, &file(512 * KIB, 2), "\"b\""));
    fleet.purge(Purge::all().soft()).await;
    assert_eq!(fleet.send(1, range("0-0")).await.outcome(), Outcome::Stale);
    until("the old chunks are on their way out", || lasting_chunks(redis) == 2).await;
    fleet.purge(Purge::tag("files")).await;
    until("the sweep has been", || lasting_chunks(redis) == 0).await;

    fleet.origin.set(|_| Reply::ok(file(MIB, 3)).header("content-length", "2000000"));
    assert!(fleet.get(0, "/file").await.error.is_some());
    assert_eq!(lasting_chunks(redis), 0);
}

#[tokio::test]
async fn a_small_body_is_one_record_however_slow() {
    let feeds = Feeds::default();
    let fleet = Fleet::new(Store::Redis, feeds.origin(crate::rig::SHARED), identity).await;
    let mut clients = open_everywhere(&fleet).await;
    feeds.send(1, "page");
    clients[3].read(4).await;
    feeds.end(1);
    clients.remove(0).rest().await.unwrap();
    let redis = fleet.redis.as_ref().unwrap();
    let records = redis.keys().into_iter().find(|key| key.ends_with(":records")).unwrap();
    assert!(redis.cli(&["hget", &records, "main"]).starts_with("TS\u{3}e"));
    assert_eq!(lasting_chunks(redis), 0);
}

#[cfg(feature = "values")]
#[tokio::test]
async fn a_large_value_lies_in_chunks_too() {
    let fleet = Fleet::new(Store::Redis, serving(&file(1, 1)), identity).await;
    for cache in &fleet.caches {
        let values = tower_stampede::ValueCache::new(cache, "text").ttl(secs(600));
        let value = values.get_or_load(&1, || async { Ok::<_, String>(Some("x".repeat(MIB))) }).await;
        assert_eq!(value.unwrap().unwrap().len(), MIB);
    }
    assert_eq!(
        (fleet.total(|stats| stats.origin_calls), lasting_chunks(fleet.redis.as_ref().unwrap())),
        (1, 5)
    );
}
