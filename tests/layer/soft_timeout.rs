//! With a stale entry on hand, nobody waits long for a slow fill.

use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use tokio::time::{Instant, advance, sleep};
use tower_stampede::{CacheLayer, Outcome, Purge, Reason, warm};

use crate::support::{Answer, Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, until};

on_both_stores!(
    the_leader_and_the_waiters_of_every_node_get_the_stale_entry_and_the_fill_finishes,
    a_fill_that_fails_afterwards_leaves_the_stale_entry,
);

const PATIENCE: Duration = ms(200);
const PAGE: &str = "/shops/1";

fn impatient(layer: CacheLayer) -> CacheLayer {
    layer.stale_if_error(secs(600)).soft_timeout(PATIENCE)
}

/// It has `v1` as a stale entry, and its origin is held.
async fn stale_fleet(store: Store, policy: impl Fn(CacheLayer) -> CacheLayer) -> Fleet {
    let fleet = Fleet::new(store, Origin::versions(), policy).await;
    fleet.get(0, PAGE).await;
    match store {
        Store::Memory => advance(secs(61)).await,
        Store::Redis => fleet.purge(Purge::all().soft()).await,
    }
    fleet.origin.hold();
    fleet
}

async fn finish_fills(fleet: &Fleet) {
    fleet.origin.release();
    until("the fills end", || fleet.total(|stats| stats.filling) == 0).await;
}

fn assert_is_stale(answer: &Answer) {
    assert_eq!(
        (answer.text().as_str(), answer.outcome(), answer.cache.unwrap().reason()),
        ("v1", Outcome::Stale, Some(Reason::Timeout))
    );
}

/// A leader and three waiters outlast the soft timeout, and get the fill.
async fn assert_all_wait(fleet: &Fleet, page: &str) {
    let (leader, herd) = fleet.gather(3).await;
    sleep(PATIENCE * 10).await;
    fleet.origin.release();
    herd.all_get(200, page).await;
    assert_eq!(leader.await.unwrap().text(), page);
}

async fn the_leader_and_the_waiters_of_every_node_get_the_stale_entry_and_the_fill_finishes(store: Store) {
    let fleet = stale_fleet(store, impatient).await;
    let leader = fleet.start(0, get(PAGE));
    fleet.origin.called(2).await;
    let herd = fleet.herd(30, |_| get(PAGE));
    assert_is_stale(&leader.await.unwrap());
    herd.answers().await.iter().for_each(assert_is_stale);
    // These join flights whose leaders have been answered.
    fleet.herd(3, |_| get(PAGE)).answers().await.iter().for_each(assert_is_stale);

    finish_fills(&fleet).await;
    assert_eq!(fleet.everywhere(PAGE).await, ["v2"; 3]);
    assert_eq!(fleet.origin.calls(), 2);
    assert_eq!((fleet.total(|stats| stats.stale), fleet.total(|stats| stats.requests)), (34, 38));
}

async fn a_fill_that_fails_afterwards_leaves_the_stale_entry(store: Store) {
    let fleet = stale_fleet(store, impatient).await;
    fleet.origin.set(|_| Reply::Error);
    assert_is_stale(&fleet.get(0, PAGE).await);
    finish_fills(&fleet).await;
    assert_eq!(fleet.everywhere(PAGE).await, ["v1"; 3]);
}

#[tokio::test(start_paused = true)]
async fn each_request_waits_from_its_own_arrival() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let began = Instant::now();
    let leader = fleet.start(0, get(PAGE));
    sleep(PATIENCE / 2).await;
    let waiter = fleet.start(0, get(PAGE));

    assert_is_stale(&leader.await.unwrap());
    assert_eq!(began.elapsed(), PATIENCE);
    assert_is_stale(&waiter.await.unwrap());
    assert_eq!(began.elapsed(), PATIENCE * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_ends_in_time_answers_everyone() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let (leader, herd) = fleet.gather(3).await;
    advance(PATIENCE / 2).await;
    fleet.origin.release();
    herd.all_get(200, "v2").await;
    assert_eq!(leader.await.unwrap().outcome(), Outcome::Miss);
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_counts_as_a_slow_fill() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let (reply, feed) = Reply::stream();
    let mut reply = Some(reply);
    fleet.origin.set(move |_| reply.take().unwrap());
    fleet.origin.release();
    assert_is_stale(&fleet.get(0, PAGE).await);

    feed.send(Ok(Frame::data(Bytes::from("late")))).unwrap();
    drop(feed);
    finish_fills(&fleet).await;
    assert_eq!(fleet.get(0, PAGE).await.text(), "late");
}

#[tokio::test(start_paused = true)]
async fn with_no_entry_that_may_stand_in_everyone_waits() {
    assert_all_wait(&Fleet::new(Store::Memory, Origin::versions(), impatient).await, "v1").await;
    assert_all_wait(&stale_fleet(Store::Memory, |layer| layer.soft_timeout(PATIENCE)).await, "v2").await;

    let purged = stale_fleet(Store::Memory, impatient).await;
    purged.purge(Purge::all()).await;
    assert_all_wait(&purged, "v2").await;

    let nearly_too_old = stale_fleet(Store::Memory, impatient).await;
    advance(secs(599) - PATIENCE / 2).await;
    assert_all_wait(&nearly_too_old, "v2").await;
}

#[tokio::test(start_paused = true)]
async fn the_origins_own_directives_decide_whether_the_entry_may_stand_in() {
    for (directives, page) in [("max-age=1, stale-if-error=60", "v1"), ("max-age=1, must-revalidate", "v2")] {
        let origin = Origin::new(move |call| Reply::version(call).header("cache-control", directives));
        let fleet = Fleet::new(Store::Memory, origin, |layer| impatient(layer).stale_if_error(secs(2))).await;
        fleet.get(0, PAGE).await;
        advance(secs(if page == "v1" { 30 } else { 1 })).await;
        let (leader, herd) = fleet.gather(3).await;
        sleep(PATIENCE * 2).await;
        fleet.origin.release();
        herd.all_get(200, page).await;
        assert_eq!(leader.await.unwrap().text(), page);
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_during_the_wait_fails_nobody() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let (leader, mut herd) = fleet.gather(3).await;
    fleet.purge(Purge::all()).await;
    let after_the_purge = fleet.start(0, get(PAGE));
    sleep(PATIENCE * 2).await;
    fleet.origin.release();

    herd.0.push(leader);
    for answer in herd.answers().await {
        assert_eq!(answer.status, 200, "{answer:?}");
    }
    assert_eq!(after_the_purge.await.unwrap().text(), "v3");
}

#[tokio::test(start_paused = true)]
async fn a_request_with_credentials_gets_no_stale_entry_that_is_not_public() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let user = fleet.start(0, get(PAGE).header("cookie", "session=ann"));
    sleep(PATIENCE * 2).await;
    fleet.origin.release();
    assert_eq!(user.await.unwrap().text(), "v2");
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_waits_for_its_fill() {
    let fleet = stale_fleet(Store::Memory, impatient).await;
    let warming = warm(fleet.nodes[0].clone(), [get(PAGE).body(String::new()).unwrap()], 1);
    let slow_origin = async {
        sleep(PATIENCE * 2).await;
        fleet.origin.release();
    };
    let (outcomes, ()) = tokio::join!(warming, slow_origin);
    assert!(outcomes[0].is_cached(), "{outcomes:?}");
    assert_eq!(fleet.get(0, PAGE).await.text(), "v2");
}
