//! With every hit checked, a personal page is named within 100 of its requests, whatever their pattern.

use std::time::Duration;

use tokio::time::sleep;
use tower::{Layer, Service, service_fn};
use tower_stampede::{Cache, CacheLayer, Purge, Verdict};

use crate::rig::{as_agent, verdict};
use crate::support::{Origin, Reply, ms, secs, send};

#[derive(Clone, Copy, Debug)]
struct Traffic {
    agent: fn(usize) -> usize,
    /// So many requests come at once, with `gap` before the next ones.
    burst: usize,
    gap: Duration,
    origin_takes: Duration,
    cache_control: &'static str,
    purge_every: usize,
}

const PLAIN: Traffic = Traffic {
    agent: |turn| turn % 3,
    burst: 1,
    gap: ms(25),
    origin_takes: ms(5),
    cache_control: "max-age=6000",
    purge_every: usize::MAX,
};

async fn is_named(traffic: Traffic) {
    let cache = Cache::in_memory();
    let origin = Origin::new(move |call| {
        Reply::ok(call.header("user-agent").to_owned()).header("cache-control", traffic.cache_control)
    });
    let slow = service_fn(move |request| {
        let reply = origin.clone().call(request);
        async move {
            sleep(traffic.origin_takes).await;
            reply.await
        }
    });
    let node = CacheLayer::new(&cache).verify(1.0).layer(slow);
    for turn in 1..=100 {
        tokio::spawn(send(node.clone(), as_agent("/me", (traffic.agent)(turn))));
        if turn % traffic.burst == 0 {
            sleep(traffic.gap).await;
        }
        if turn % traffic.purge_every == 0 {
            cache.purge(Purge::path("/me")).await.unwrap();
        }
    }
    sleep(secs(60)).await;
    assert_eq!(verdict(&cache, "/me"), Some(Verdict::Personal), "{traffic:?}");
}

#[tokio::test(start_paused = true)]
async fn callers_who_all_differ_or_one_odd_caller() {
    is_named(Traffic { agent: |turn| turn, ..PLAIN }).await;
    is_named(Traffic { agent: |turn| turn, gap: secs(10), ..PLAIN }).await;
    is_named(Traffic { agent: |turn| usize::from(turn == 50), ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn bursts() {
    is_named(Traffic { burst: 50, ..PLAIN }).await;
    is_named(Traffic { burst: 50, agent: |turn| turn, ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_origin() {
    is_named(Traffic { origin_takes: ms(800), ..PLAIN }).await;
    is_named(Traffic { origin_takes: secs(4), gap: ms(500), ..PLAIN }).await;
    is_named(Traffic { origin_takes: ms(1500), agent: |turn| turn, ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn callers_who_come_minutes_apart() {
    is_named(Traffic { gap: secs(120), ..PLAIN }).await;
    is_named(Traffic { gap: secs(15), agent: |turn| turn % 2, ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn a_short_life() {
    is_named(Traffic { cache_control: "max-age=1", gap: ms(300), ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_always_served_stale() {
    is_named(Traffic { cache_control: "max-age=1, stale-while-revalidate=60", gap: secs(2), ..PLAIN }).await;
}

#[tokio::test(start_paused = true)]
async fn frequent_purges() {
    is_named(Traffic { purge_every: 5, ..PLAIN }).await;
    is_named(Traffic { purge_every: 10, origin_takes: ms(100), ..PLAIN }).await;
}
