//! Leases that Redis evicts, and leases that are taken over from a slow body.

use http_body::Frame;
use tower::ServiceExt;
use tower_stampede::{Outcome, Purge};

use crate::pods::{PAGE, Pods, at_once};
use crate::support::{Reply, get, secs, until};

#[tokio::test]
async fn a_fill_whose_lease_was_evicted_is_stored_and_wakes_its_waiters() {
    let pods = Pods::new().await;
    let _leader = pods.hold_a_leader(0).await;
    let waiters = pods.waiters_on([1, 2]).await;
    pods.evict_leases();
    pods.apps[0].release();
    at_once(waiters.all_get(200, "page")).await;
    assert_eq!(pods.get(3).await.outcome(), Outcome::Hit);
    assert_eq!(pods.calls(), 1);
}

#[tokio::test]
async fn a_fill_whose_lease_was_evicted_wakes_its_waiters_though_it_has_nothing_to_store() {
    let answers: [fn() -> Reply; 2] =
        [|| Reply::Error, || Reply::ok("mine").header("cache-control", "private")];
    for answer in answers {
        let pods = Pods::new().await;
        pods.apps[0].set(move |_| answer());
        let _leader = pods.hold_a_leader(0).await;
        let waiters = pods.waiters_on([1, 2]).await;
        pods.evict_leases();
        pods.apps[0].release();
        at_once(waiters.all_get(200, "page")).await;
    }
}

#[tokio::test]
async fn a_fill_whose_lease_was_evicted_replaces_nothing_newer() {
    let pods = Pods::new().await;
    pods.apps[0].set(|_| Reply::ok("older"));
    let late = pods.hold_a_leader(0).await;
    pods.evict_leases();
    assert_eq!(pods.get(1).await.text(), "page");
    pods.apps[0].release();
    at_once(late).await.unwrap();
    for node in [2, 1, 0] {
        assert_eq!(pods.get(node).await.text(), "page", "node {node}");
    }
}

/// It takes the 5 s for which the end of a body is awaited.
#[tokio::test]
async fn no_fill_begins_beside_the_one_that_took_over_from_a_slow_body() {
    let pods = Pods::new().await;
    let (slow, feed) = Reply::stream();
    let mut slow = Some(slow.header("cache-control", "max-age=600"));
    pods.apps[0].set(move |_| slow.take().unwrap());
    feed.send(Ok(Frame::data("old".into()))).unwrap();
    let request = get(PAGE).body(String::new()).unwrap();
    let first = pods.fleet.nodes[0].clone().oneshot(request).await.unwrap();
    pods.fleet.purge(Purge::all().soft()).await;
    pods.apps[1].hold();
    let successor = pods.fleet.start(1, get(PAGE));
    pods.apps[1].called(1).await;

    drop(feed);
    http_body_util::BodyExt::collect(first.into_body()).await.unwrap();
    pods.fleet.caches[0].shutdown().await;
    let newcomer = pods.fleet.start(2, get(PAGE));
    until("the newcomer waits or fills", || pods.fleet.caches[2].stats().waiting > 0 || pods.calls() > 2)
        .await;
    pods.apps[1].release();
    assert_eq!(at_once(successor).await.unwrap().text(), "page");
    assert_eq!(at_once(newcomer).await.unwrap().text(), "page");
    assert_eq!(pods.calls(), 2);
}

/// Redis keeps the moment at which a key expires, so a clock that is set back adds to every key's time.
#[tokio::test]
async fn a_lease_or_a_pause_that_has_more_time_left_than_it_was_given_is_cut_to_its_length() {
    for is_paused in [false, true] {
        let pods = Pods::with(|layer| layer.max_retry_after(secs(600))).await;
        if is_paused {
            for node in [0, 1] {
                pods.apps[node].set(|_| Reply::ok("busy").status(503).header("retry-after", "600"));
                pods.get(node).await;
            }
        } else {
            pods.hold_a_leader(0).await;
        }
        let lease = pods.redis().keys().into_iter().find(|key| key.contains(":lease:")).unwrap();
        pods.redis().cli(&["expire", &lease, "86400"]);
        pods.fleet.start(2, get(PAGE));
        let seconds_left = || pods.redis().cli(&["ttl", &lease]).parse::<i64>().unwrap();
        at_once(until("the lease is cut", || (500..=600).contains(&seconds_left()))).await;
    }
}
