//! While the origin is well, a download goes on whatever the cache loses, and never joins two versions.

use std::convert::identity;

use bytes::Bytes;
use futures_util::future::join_all;
use tower_stampede::{CacheBuilder, CacheLayer, Outcome, Purge};

use crate::rig::{
    Client, Feeds, KIB, MIB, SHARED, chunk_keys, evict_chunks, file, forgetful, open, open_everywhere, range,
    serve, serving,
};
use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores};

on_both_stores!(
    waiters_outlast_a_cut_of_their_leaders_call_with_one_more_call,
    a_stalled_reader_of_an_outgrown_body_holds_up_nobody,
    one_failure_of_a_slice_cuts_nobody,
    a_sliced_file_that_has_moved_is_answered_by_the_origin,
    a_replaced_file_is_finished_from_its_stored_slices,
    a_failing_origin_revives_no_purged_slice,
    another_validator_for_the_same_bytes_cuts_nobody,
    a_range_is_not_finished_under_another_validator,
    a_range_from_the_first_byte_does_not_wait_for_a_length,
);

fn sliced(layer: CacheLayer) -> CacheLayer {
    layer.max_body(2000).slice(1000)
}

fn unnamed(body: &Bytes) -> Origin {
    let body = body.clone();
    Origin::new(move |_| Reply::ok(body.clone()))
}

/// A hit on a node that did not fill it, whose first chunk has been read, and whose other chunks are gone.
async fn hit_that_loses_its_chunks(fleet: &Fleet, request: http::request::Builder) -> (Bytes, Client) {
    fleet.get(0, "/file").await;
    let mut client = open(fleet, 1, request).await;
    let start = client.read(1).await;
    evict_chunks(fleet);
    (start, client)
}

async fn finish((start, client): (Bytes, Client)) -> Option<Vec<u8>> {
    Some([start, client.rest().await.ok()?].concat())
}

#[tokio::test]
async fn a_hit_outlasts_its_chunks_with_or_without_a_validator_and_repairs_its_entry() {
    let body = file(2 * MIB, 1);
    for is_named in [true, false] {
        for (request, wanted) in [(get("/file"), 0..body.len()), (range("1000-1500000"), 1000..1_500_001)] {
            let origin = if is_named { serving(&body) } else { unnamed(&body) };
            let fleet = Fleet::with(Store::Redis, origin, forgetful, identity).await;
            let download = hit_that_loses_its_chunks(&fleet, request).await;
            assert!(finish(download).await.unwrap() == body[wanted]);
            assert_eq!((fleet.get(2, "/file").await.body == body, fleet.origin.calls()), (true, 2));
        }
    }
}

#[tokio::test]
async fn a_hit_is_not_finished_from_another_body() {
    let old = file(2 * MIB, 1);
    let with_byte_changed = Bytes::from([&old[..9], &[!old[9]], &old[10..]].concat());
    let longer = Bytes::from([&old[..], b"more"].concat());
    let others: [fn(Bytes) -> Reply; 2] =
        [Reply::ok, |body| Reply::ok(body).header("content-encoding", "gzip")];
    for (new, reply) in [(with_byte_changed, others[0]), (longer, others[0]), (old.clone(), others[1])] {
        let fleet = Fleet::with(Store::Redis, unnamed(&old), forgetful, identity).await;
        let download = hit_that_loses_its_chunks(&fleet, get("/file")).await;
        fleet.origin.set(move |_| reply(new.clone()));
        assert_eq!(finish(download).await.map(|body| body.len()), None);
    }
}

#[tokio::test]
async fn a_reader_that_cannot_go_on_through_the_cache_asks_its_origin_for_the_rest_alone() {
    let body = file(2 * MIB, 1);
    let fleet = Fleet::with(Store::Redis, serving(&body), forgetful, identity).await;
    let download = hit_that_loses_its_chunks(&fleet, get("/file")).await;
    let served = body.clone();
    fleet.origin.set(move |call| match call.header("range") {
        "" => Reply::Error,
        _ => serve(call, &served, "\"a\""),
    });
    assert!(finish(download).await.unwrap() == body);
    let last = fleet.origin.called(fleet.origin.calls()).await;
    assert_eq!((last.header("range"), last.header("if-range")), ("bytes=262144-2097151", "\"a\""));
}

#[tokio::test]
async fn a_near_hit_outlasts_the_eviction_of_its_chunks() {
    let body = file(2 * MIB, 1);
    let small = |cache: CacheBuilder| cache.near_cache(32 * MIB as u64).body_memory(0);
    let fleet = Fleet::with(Store::Redis, serving(&body), small, identity).await;
    fleet.get(0, "/file").await;
    let mut client = open(&fleet, 0, get("/file")).await;
    assert_eq!(fleet.total(|stats| stats.near_hits), 1);
    let start = client.read(1).await;
    // These push it out of the near cache.
    for number in 0..64 {
        fleet.get(0, &format!("/other/{number}")).await;
        fleet.get(0, &format!("/other/{number}")).await;
    }
    evict_chunks(&fleet);
    let calls = fleet.origin.calls();
    assert!(finish((start, client)).await.unwrap() == body);
    assert_eq!(fleet.origin.calls(), calls + 1);
}

#[tokio::test]
async fn a_signed_request_is_sent_again_as_it_came() {
    let body = file(2 * MIB, 1);
    let presigned = "/file?X-Amz-Signature=0a1b&X-Amz-Credential=key";
    for (target, credential) in [("/file", Some("AWS4-HMAC-SHA256 Signature=0a1b")), (presigned, None)] {
        let served = body.clone();
        let origin = Origin::new(move |call| {
            serve(call, &served, "\"a\"").header("cache-control", "public, max-age=600")
        });
        let fleet = Fleet::with(Store::Redis, origin, forgetful, identity).await;
        let request =
            || credential.into_iter().fold(get(target), |it, value| it.header("authorization", value));
        fleet.send(0, request()).await;
        let mut client = open(&fleet, 1, request()).await;
        let start = client.read(1).await;
        evict_chunks(&fleet);
        // Only a call that goes alone would show a range that the cache had added.
        let served = body.clone();
        fleet.origin.set(move |call| match call.number {
            2 => Reply::Error,
            _ => serve(call, &served, "\"a\""),
        });
        assert!(finish((start, client)).await.unwrap() == body);
        assert_eq!(fleet.origin.calls(), 3, "{target}");
        let first = fleet.origin.called(1).await.head;
        for number in [2, 3] {
            let again = fleet.origin.called(number).await.head;
            assert_eq!((&again.uri, &again.headers), (&first.uri, &first.headers));
        }
    }
}

/// The pages begin alike, so a comparison of what was sent cannot tell them apart.
#[tokio::test]
async fn a_second_response_that_is_private_finishes_no_shared_one() {
    let shared = file(2 * MIB, 1);
    let page_of = {
        let shared = shared.clone();
        move |user: &str| Bytes::from([&shared[..shared.len() - user.len()], user.as_bytes()].concat())
    };
    let origin =
        Origin::new(move |_| Reply::ok(shared.clone()).header("cache-control", "public, max-age=600"));
    let fleet = Fleet::with(Store::Redis, origin, forgetful, identity).await;
    fleet.get(0, "/file").await;
    let mut downloads = Vec::new();
    for (node, user) in [(1, "ann"), (1, "bob"), (2, "cat")] {
        let mut client = open(&fleet, node, get("/file").header("x-user", user)).await;
        downloads.push((client.read(1).await, client));
    }
    assert_eq!(fleet.origin.calls(), 1);
    evict_chunks(&fleet);
    let page = page_of.clone();
    fleet.origin.set(move |call| Reply::ok(page(call.header("x-user"))).header("cache-control", "private"));
    for body in join_all(downloads.into_iter().map(finish)).await {
        assert_eq!(body.map(|body| body[body.len() - 3..].to_vec()), None);
    }
    assert!(fleet.send(2, get("/file").header("x-user", "eve")).await.body == page_of("eve"));
}

#[tokio::test]
async fn a_large_page_that_is_not_found_outlasts_its_chunks() {
    let body = file(MIB, 1);
    let served = body.clone();
    let origin = Origin::new(move |_| Reply::ok(served.clone()).status(404));
    let fleet = Fleet::with(Store::Redis, origin, forgetful, identity).await;
    let download = hit_that_loses_its_chunks(&fleet, get("/file")).await;
    assert!(finish(download).await.unwrap() == body);
    assert_eq!(fleet.origin.calls(), 2);
}

#[tokio::test]
async fn followers_of_a_body_that_cannot_be_repeated_outlast_a_moment_of_refused_writes() {
    let feeds = Feeds::default();
    let fleet = Fleet::with(Store::Redis, feeds.origin(SHARED), |it| it.lease(ms(30_000)), identity).await;
    let redis = fleet.redis.as_ref().unwrap();
    let mut follower = open_everywhere(&fleet).await.pop().unwrap();
    feeds.send(1, "start");
    follower.read(5).await;
    redis.cli(&["config", "set", "maxmemory", "1"]);
    feeds.send(1, "more");
    crate::support::until("a chunk is refused", || {
        redis.cli(&["info", "commandstats"]).lines().any(is_refused_set)
    })
    .await;
    redis.cli(&["config", "set", "maxmemory", "0"]);
    feeds.end(1);
    assert_eq!((follower.rest().await.unwrap(), fleet.origin.calls()), ("more".into(), 1));
}

fn is_refused_set(line: &str) -> bool {
    line.starts_with("cmdstat_set:") && !line.contains("rejected_calls=0")
}

#[tokio::test]
async fn a_streamed_page_that_nobody_follows_leaves_one_key() {
    let feeds = Feeds::default();
    let fleet = Fleet::with(Store::Redis, feeds.origin(SHARED), |it| it.lease(ms(600_000)), identity).await;
    let mut client = open(&fleet, 0, get("/file")).await;
    for _ in 0..10 {
        feeds.send(1, file(10 * KIB, 1));
        client.read(10 * KIB).await;
    }
    feeds.end(1);
    client.rest().await.unwrap();
    let keys = fleet.redis.as_ref().unwrap().keys();
    assert_eq!(keys.iter().filter(|key| !key.contains("{log}")).count(), 1, "{keys:?}");
}

#[tokio::test]
async fn a_waiter_goes_on_alone_if_the_retry_after_a_cut_has_lost_its_chunks() {
    let feeds = Feeds::default();
    let fleet = Fleet::new(Store::Redis, feeds.origin(SHARED), identity).await;
    let mut clients = open_everywhere(&fleet).await;
    let body = file(2 * MIB, 1);
    feeds.send(1, body.slice(..5));
    for client in &mut clients {
        client.read(5).await;
    }
    let served = body.clone();
    fleet.origin.set(move |_| Reply::ok(served.clone()).header("cache-control", "max-age=600"));
    let redis = fleet.redis.as_ref().unwrap();
    let of_first_body = chunk_keys(redis);
    feeds.send_frame(1, Err("cut".into()));
    assert!(clients.remove(1).rest().await.unwrap() == body[5..]);
    assert!(fleet.get(1, "/file").await.body == body);

    // A damaged chunk still exists, so its loss shows only when it is read.
    for key in chunk_keys(redis).iter().filter(|key| !of_first_body.contains(key)) {
        redis.cli(&["set", key, "damaged"]);
    }
    assert!(clients.pop().unwrap().rest().await.unwrap() == body[5..]);
    assert_eq!(fleet.origin.calls(), 3);
}

async fn waiters_outlast_a_cut_of_their_leaders_call_with_one_more_call(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    let mut clients = open_everywhere(&fleet).await;
    feeds.send(1, "start");
    for client in &mut clients {
        client.read(5).await;
    }
    fleet.origin.set(|_| Reply::ok("start and end").header("cache-control", "max-age=600"));
    feeds.send_frame(1, Err("cut".into()));
    assert!(clients.remove(0).rest().await.is_err(), "its own call has failed");
    for rest in join_all(clients.into_iter().map(Client::rest)).await {
        assert_eq!(rest.unwrap(), " and end");
    }
    assert_eq!(fleet.origin.calls(), 2);
}

async fn a_stalled_reader_of_an_outgrown_body_holds_up_nobody(store: Store) {
    const PIECES: usize = 90;
    for (fast_node, stalled_node) in [(0, 0), (1, 1)] {
        let (feeds, piece) = (Feeds::default(), file(MIB, 1));
        let fleet = Fleet::new(store, feeds.origin(SHARED), |layer| layer.max_body(MIB)).await;
        let leader = open(&fleet, 0, get("/file")).await;
        let mut fast = open(&fleet, fast_node, get("/file")).await;
        let stalled = open(&fleet, stalled_node, get("/file")).await;
        drop(leader);
        for _ in 0..PIECES {
            feeds.send(1, piece.clone());
            assert!(fast.read(MIB).await == piece);
        }
        feeds.end(1);
        assert!(fast.rest().await.unwrap().is_empty());
        let whole = Bytes::from(piece.repeat(PIECES));
        let served = whole.clone();
        fleet.origin.set(move |_| Reply::ok(served.clone()));
        assert!(stalled.rest().await.unwrap() == whole);
    }
}

async fn one_failure_of_a_slice_cuts_nobody(store: Store) {
    let body = file(9500, 1);
    let served = body.clone();
    let origin = Origin::new(move |call| match call.number {
        3 | 7 => Reply::ok("busy").status(503),
        _ => serve(call, &served, "\"a\""),
    });
    let fleet = Fleet::new(store, origin, sliced).await;
    assert!(fleet.get(0, "/file").await.body == body);
    assert_eq!(fleet.origin.calls(), 12);
}

async fn a_sliced_file_that_has_moved_is_answered_by_the_origin(store: Store) {
    for status in [302, 403] {
        let fleet = Fleet::new(store, serving(&file(9500, 1)), sliced).await;
        fleet.send(0, range("0-9")).await;
        fleet.origin.set(move |_| Reply::ok("").status(status).header("location", "/elsewhere"));
        assert_eq!(fleet.send(1, range("5000-5009")).await.status, status);
        fleet.sync().await;
        assert_eq!(fleet.get(2, "/file").await.status, status);
    }
}

async fn a_replaced_file_is_finished_from_its_stored_slices(store: Store) {
    let (old, new) = (file(9500, 1), file(9500, 2));
    let fleet = Fleet::new(store, serving(&old), sliced).await;
    fleet.get(0, "/file").await;
    let mut downloads = Vec::new();
    for node in [0, 1, 1, 1, 2, 2] {
        let mut client = open(&fleet, node, get("/file")).await;
        downloads.push((client.read(1).await, client));
    }
    let served = new.clone();
    fleet.origin.set(move |call| serve(call, &served, "\"b\""));
    fleet.purge(Purge::path("/file")).await;
    assert!(fleet.get(2, "/file").await.body == new);
    assert!(join_all(downloads.into_iter().map(finish)).await.into_iter().all(|body| body.unwrap() == old));
    assert_eq!(fleet.get(0, "/file").await.outcome(), Outcome::Hit, "the new file is left alone");
}

async fn a_failing_origin_revives_no_purged_slice(store: Store) {
    let fleet = Fleet::new(store, serving(&file(9500, 1)), sliced).await;
    fleet.get(0, "/file").await;
    fleet.purge(Purge::path("/file")).await;
    let mut client = open(&fleet, 1, get("/file")).await;
    client.read(1000).await;
    fleet.origin.set(|_| Reply::ok("").status(503));
    fleet.purge(Purge::path("/file")).await;
    assert!(client.rest().await.is_err());
}

async fn another_validator_for_the_same_bytes_cuts_nobody(store: Store) {
    let body = file(9500, 1);
    let fleet = Fleet::new(store, serving(&body), sliced).await;
    let mut client = open(&fleet, 0, get("/file")).await;
    let start = client.read(2000).await;
    for (at, etag) in [(3000, "\"b\""), (5000, "\"a\""), (7000, "\"b\"")] {
        let served = body.clone();
        fleet.origin.set(move |call| serve(call, &served, etag));
        let part = fleet.send(1, range(&format!("{at}-{}", at + 99))).await;
        assert!(part.body == body[at..at + 100] && part.header("etag") == etag);
    }
    assert!(finish((start, client)).await.unwrap() == body);
}

async fn a_range_is_not_finished_under_another_validator(store: Store) {
    let old = file(9500, 1);
    let fleet = Fleet::new(store, serving(&old), sliced).await;
    let mut client = open(&fleet, 0, range("1000-").header("if-range", "\"a\"")).await;
    client.read(1000).await;
    // It differs in the part that the client had before, and in what is still to come.
    let new = Bytes::from([&file(1000, 2)[..], &old[1000..2000], &file(7500, 2)].concat());
    fleet.origin.set(move |call| serve(call, &new, "\"b\""));
    assert!(client.rest().await.is_err());
}

async fn a_range_from_the_first_byte_does_not_wait_for_a_length(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    let started = tokio::time::Instant::now();
    let mut players = [open(&fleet, 0, range("0-")).await, open(&fleet, 1, range("0-")).await];
    feeds.send(1, "start");
    for player in &mut players {
        assert_eq!((player.status.as_u16(), player.read(5).await), (200, "start".into()));
    }
    assert!(
        store == Store::Redis || started.elapsed() < ms(1000),
        "on the paused clock, nothing was waited out"
    );
}
