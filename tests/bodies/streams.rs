//! Waiters on every node read a fill as it comes.

use std::convert::identity;

use http::{HeaderMap, Version};
use http_body::Frame;
use tokio::time::sleep;
use tower_stampede::{CacheBuilder, Outcome, Purge, RedisState};

use crate::rig::{Feeds, MIB, SHARED, file, open, open_everywhere};
use crate::support::{Fleet, Reply, Store, get, ms, on_both_stores, secs, until};

on_both_stores!(
    every_waiter_gets_bytes_as_they_come,
    a_cut_reaches_every_reader_and_the_next_request_repairs_it,
    a_request_after_a_purge_joins_no_older_stream,
    a_waiter_judges_vary_and_credentials_at_the_head,
    a_fill_goes_on_when_its_readers_leave,
    with_a_stale_entry_nobody_begins_a_body_that_may_fail,
    a_waiter_that_could_not_see_a_cut_waits_for_the_end,
    a_body_that_has_turned_stale_on_its_way_gets_one_successor,
);

const SIX_BYTES: &[(&str, &str)] = &[("content-length", "6")];

async fn every_waiter_gets_bytes_as_they_come(store: Store) {
    for headers in [SHARED, SIX_BYTES] {
        let feeds = Feeds::default();
        let fleet = Fleet::new(store, feeds.origin(headers), identity).await;
        let mut clients = open_everywhere(&fleet).await;
        for part in ["ab", "cd"] {
            feeds.send(1, part);
            for client in &mut clients {
                assert_eq!(client.read(2).await, part);
            }
        }
        let latecomer = open(&fleet, 1, get("/file")).await;
        let trailers = HeaderMap::from_iter([(http::header::ETAG, "\"a\"".parse().unwrap())]);
        feeds.send(1, "ef");
        feeds.send_frame(1, Ok(Frame::trailers(trailers.clone())));
        feeds.end(1);
        assert_eq!(latecomer.rest().await.unwrap(), "abcdef");
        for client in clients {
            assert_eq!(client.with_trailers().await.unwrap(), ("ef".into(), Some(trailers.clone())));
        }
        let hit = fleet.get(2, "/file").await;
        assert_eq!((hit.text().as_str(), hit.outcome(), fleet.origin.calls()), ("abcdef", Outcome::Hit, 1));
    }
}

async fn a_cut_reaches_every_reader_and_the_next_request_repairs_it(store: Store) {
    for (headers, sent, fails) in [
        (SHARED, "abc", true),
        (SIX_BYTES, "abc", false),
        (SIX_BYTES, "abcdef", true),
        (SIX_BYTES, "abcdefg", false),
    ] {
        let feeds = Feeds::default();
        let fleet = Fleet::new(store, feeds.origin(headers), identity).await;
        let clients = open_everywhere(&fleet).await;
        // No reader can go on from this.
        fleet.origin.set(|_| Reply::Error);
        feeds.send(1, sent);
        if fails {
            feeds.send_frame(1, Err("cut".into()));
        }
        feeds.end(1);
        for client in clients {
            assert!(client.rest().await.is_err(), "{sent}");
        }
        fleet.origin.set(Reply::version);
        let next = format!("v{}", fleet.origin.calls() + 1);
        assert_eq!(fleet.everywhere("/file").await, [next.as_str(); 3]);
    }
}

async fn a_request_after_a_purge_joins_no_older_stream(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    let before = open_everywhere(&fleet).await;
    feeds.send(1, "old");
    fleet.purge(Purge::path("/file")).await;
    fleet.origin.set(Reply::version);
    assert_eq!([fleet.get(1, "/file").await.text(), fleet.get(0, "/file").await.text()], ["v2"; 2]);

    feeds.send(1, " page");
    feeds.end(1);
    for client in before {
        assert_eq!(client.rest().await.unwrap(), "old page");
    }
    assert_eq!(fleet.everywhere("/file").await, ["v2"; 3]);
}

async fn a_waiter_judges_vary_and_credentials_at_the_head(store: Store) {
    let feeds = Feeds::default();
    let fleet =
        Fleet::new(store, feeds.origin(&[("cache-control", "max-age=600"), ("vary", "accept")]), identity)
            .await;
    let _leader = open(&fleet, 0, get("/file")).await;
    fleet.origin.set(|call| Reply::version(call).header("vary", "accept"));
    for (node, name, expected) in [(0, "accept", "v2"), (1, "authorization", "v3"), (2, "cookie", "v4")] {
        assert_eq!(
            open(&fleet, node, get("/file").header(name, "other")).await.rest().await.unwrap(),
            expected
        );
    }
    assert_eq!(open(&fleet, 1, get("/file").header("accept", "third")).await.rest().await.unwrap(), "v5");
}

async fn a_fill_goes_on_when_its_readers_leave(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    drop(open_everywhere(&fleet).await);
    feeds.send(1, "page");
    feeds.end(1);
    assert_eq!((fleet.everywhere("/file").await, fleet.origin.calls()), (["page"; 3].map(String::from), 1));
}

async fn with_a_stale_entry_nobody_begins_a_body_that_may_fail(store: Store) {
    let fleet = Fleet::new(store, crate::support::Origin::versions(), |it| {
        it.stale_if_error(secs(600)).fill_timeout(ms(300))
    })
    .await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    let (reply, feed) = Reply::stream();
    feed.send(Ok(Frame::data("start".into()))).unwrap();
    let mut reply = Some(reply.header("cache-control", "max-age=600"));
    fleet.origin.set(move |_| reply.take().unwrap());
    fleet.herd(6, |_| get("/shops/1")).all_get(200, "v1").await;
}

async fn a_waiter_that_could_not_see_a_cut_waits_for_the_end(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    let _leader = open(&fleet, 0, get("/file")).await;
    feeds.send(1, "half");
    let waiters = fleet.herd(3, |_| get("/file").version(Version::HTTP_10));
    fleet.until_waiting(3).await;
    fleet.origin.set(Reply::version);
    feeds.send_frame(1, Err("cut".into()));
    waiters.all_get(200, "v2").await;
}

async fn a_body_that_has_turned_stale_on_its_way_gets_one_successor(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(SHARED), identity).await;
    let leader = open(&fleet, 0, get("/file")).await;
    feeds.send(1, "old");
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.set(Reply::version);
    fleet.herd(9, |_| get("/file")).all_get(200, "v2").await;
    feeds.end(1);
    assert_eq!(leader.rest().await.unwrap(), "old");
    assert_eq!((fleet.everywhere("/file").await, fleet.origin.calls()), (["v2"; 3].map(String::from), 2));
}

#[tokio::test]
async fn a_stream_that_redis_cannot_give_whole_takes_no_new_readers() {
    let lose_first_chunk = ["eval", "redis.call('del', redis.call('keys', '*:chunk:*:0')[1])", "0"];
    for mishap in [&lose_first_chunk[..], &["config", "set", "maxmemory", "1"]] {
        let feeds = Feeds::default();
        let fleet = Fleet::new(Store::Redis, feeds.origin(SHARED), identity).await;
        let (redis, mut clients) = (fleet.redis.as_ref().unwrap(), open_everywhere(&fleet).await);
        feeds.send(1, "start");
        for client in &mut clients {
            client.read(5).await;
        }
        clients.truncate(1);
        let writer_says = "return redis.call('hget', redis.call('keys', '*:nodes:*')[1], '0')";
        until("the writer reports", || redis.cli(&["eval", writer_says, "0"]).starts_with('1')).await;
        redis.cli(mishap);
        feeds.send(1, "more");
        fleet.origin.set(Reply::version);
        assert_eq!(fleet.get(1, "/file").await.text(), "v2");
    }
}

#[tokio::test]
async fn readers_outlast_a_hiccup_of_redis() {
    let (feeds, body) = (Feeds::default(), file(2 * MIB, 1));
    let impatient = |cache: CacheBuilder| cache.near_cache(0).redis_timeout(ms(200)).lease(secs(30));
    let fleet = Fleet::with(Store::Redis, feeds.origin(SHARED), impatient, identity).await;
    let hiccup = async |start: &dyn Fn()| {
        fleet.redis.as_ref().unwrap().freeze();
        start();
        until("all have noticed", || {
            fleet.caches.iter().all(|it| it.stats().redis.state == RedisState::Down)
        })
        .await;
        fleet.redis.as_ref().unwrap().thaw();
    };
    let clients = open_everywhere(&fleet).await;
    hiccup(&|| feeds.send(1, body.clone())).await;
    feeds.send(1, "end");
    let mut clients = futures_util::future::join_all(clients.into_iter().map(async |mut client| {
        assert!(client.read(2 * MIB + 3).await.starts_with(&body));
        client
    }))
    .await;
    feeds.end(1);
    assert!(clients.remove(0).rest().await.is_ok());
    drop(clients);
    until("all are back", || fleet.caches.iter().all(|it| it.stats().redis.state == RedisState::Healthy))
        .await;

    let hit = open(&fleet, 1, get("/file")).await;
    let ((), read) = tokio::join!(biased; hiccup(&|| ()), hit.rest());
    assert!(read.unwrap().starts_with(&body));
    assert_eq!(fleet.origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_with_a_lifetime_or_a_length_is_stored() {
    for headers in [SHARED, SIX_BYTES] {
        let feeds = Feeds::default();
        let fleet = Fleet::new(Store::Memory, feeds.origin(headers), identity).await;
        let herd = fleet.herd(9, |_| get("/file"));
        for _ in 0..6 {
            sleep(secs(7)).await;
            feeds.send(1, "a");
        }
        feeds.end(1);
        herd.all_get(200, "aaaaaa").await;
        assert_eq!((fleet.get(0, "/file").await.outcome(), fleet.origin.calls()), (Outcome::Hit, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_feed_is_never_replayed() {
    for (headers, wait) in [(&[][..], secs(5)), (&[("x-accel-buffering", "No")], secs(0))] {
        let feeds = Feeds::default();
        let fleet = Fleet::new(Store::Memory, feeds.origin(headers), identity).await;
        let start = tokio::time::Instant::now();
        let mut first = open(&fleet, 0, get("/file")).await;
        feeds.send(1, "earlier");
        let mut second = open(&fleet, 0, get("/file")).await;
        assert!((wait..wait + ms(100)).contains(&start.elapsed()), "{:?}", start.elapsed());
        sleep(secs(600)).await;
        [1, 2].into_iter().for_each(|call| feeds.send(call, " now"));
        assert_eq!([first.read(11).await, second.read(4).await], ["earlier now", " now"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_flows_past_the_fill_timeout_is_not_cut_and_takes_no_new_readers() {
    let feeds = Feeds::default();
    let fleet = Fleet::new(Store::Memory, feeds.origin(SHARED), identity).await;
    let clients = open_everywhere(&fleet).await;
    for _ in 0..10 {
        sleep(secs(9)).await;
        feeds.send(1, "a");
    }
    fleet.origin.set(Reply::version);
    fleet.herd(9, |_| get("/file")).all_get(200, "v2").await;
    feeds.end(1);
    for client in clients {
        assert_eq!(client.rest().await.unwrap(), "aaaaaaaaaa");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stays_silent_for_the_fill_timeout_is_cut() {
    let feeds = Feeds::default();
    let fleet = Fleet::new(Store::Memory, feeds.origin(SHARED), identity).await;
    for client in open_everywhere(&fleet).await {
        assert!(client.rest().await.is_err());
    }
    feeds.until_dropped(1).await;
}

#[tokio::test]
async fn without_redis_a_node_streams_one_fill_to_its_own_waiters() {
    let feeds = Feeds::default();
    let mut fleet = Fleet::new(Store::Redis, feeds.origin(SHARED), identity).await;
    let mut clients = open_everywhere(&fleet).await;
    fleet.redis.as_mut().unwrap().kill();
    let body = file(MIB, 1);
    let latecomer = open(&fleet, 0, get("/file")).await;
    feeds.send(1, body.clone());
    feeds.end(1);
    let (local, remote) = (clients.drain(..2).chain([latecomer]).collect::<Vec<_>>(), clients);
    for client in local {
        assert!(client.rest().await.unwrap() == body);
    }
    assert_eq!((fleet.get(0, "/file").await.body == body, fleet.origin.calls()), (true, 1));
    let served = body.clone();
    fleet.origin.set(move |_| Reply::ok(served.clone()));
    for rest in futures_util::future::join_all(remote.into_iter().map(|client| client.rest())).await {
        assert!(rest.unwrap() == body);
    }
    assert_eq!(fleet.origin.calls(), 3, "one more for each other node");
}

#[test]
fn followers_outlast_the_death_of_the_leader_and_share_one_call() {
    use tower::Layer;
    let runtime =
        || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (leaders, others, feeds) = (runtime(), runtime(), Feeds::default());
    let mut fleet =
        others.block_on(Fleet::with(Store::Redis, feeds.origin(SHARED), |it| it.lease(ms(600)), identity));
    let _leader = leaders.block_on(async {
        let cache =
            tower_stampede::Cache::builder().redis(fleet.redis.as_ref().unwrap().url()).lease(ms(600));
        let cache = cache.redis_timeout(secs(5)).build().unwrap();
        cache.ready().await.unwrap();
        fleet.nodes[0] = tower_stampede::CacheLayer::new(&cache).layer(fleet.origin.clone());
        open(&fleet, 0, get("/file")).await
    });
    feeds.send(1, "start");
    let mut followers = [1, 1, 2].map(|node| others.block_on(open(&fleet, node, get("/file"))));
    for follower in &mut followers {
        assert_eq!(others.block_on(follower.read(5)), "start");
    }
    fleet.origin.set(|_| Reply::ok("start and end"));
    drop(leaders);
    others.block_on(async {
        for rest in futures_util::future::join_all(followers.map(|client| client.rest())).await {
            assert_eq!(rest.unwrap(), " and end");
        }
        assert_eq!((fleet.get(2, "/file").await.text().as_str(), fleet.origin.calls()), ("start and end", 2));
    });
}
