//! One node's app hangs, fails or drains, and the other nodes' clients get their page. The simulation has the
//! cases that take 10 s.

use tower_stampede::Outcome;

use crate::pods::{NODES, PAGE, Pods, at_once};
use crate::support::{Call, Reply, get, secs, until};

type Failure = fn(&Call) -> Reply;

const DIES: Failure = |_| Reply::Error;
const BAD_GATEWAY: Failure = |_| Reply::ok("sick").status(502);
const UNSHAREABLE: Failure = |_| Reply::ok("sick").status(500).header("cache-control", "no-store");
const CUTS_ITS_BODY: Failure = |_| Reply::cut("pa");
const DRAINS: Failure = |_| Reply::ok("draining").status(503).header("retry-after", "600");

const FAILURES: [(&str, Failure); 5] = [
    ("dies", DIES),
    ("answers 502", BAD_GATEWAY),
    ("answers an unshareable 500", UNSHAREABLE),
    ("cuts its body", CUTS_ITS_BODY),
    ("drains", DRAINS),
];

async fn pods_that_honour_a_long_pause() -> Pods {
    Pods::with(|layer| layer.max_retry_after(secs(600))).await
}

#[tokio::test]
async fn when_one_app_fails_the_waiters_on_other_nodes_get_their_page_from_one_call() {
    for (name, failure) in FAILURES {
        let pods = pods_that_honour_a_long_pause().await;
        pods.apps[0].set(failure);
        let _leader = pods.hold_a_leader(0).await;
        let _beside_it = pods.waiters_on([0]).await;
        let elsewhere = pods.waiters_on(1..NODES).await;
        pods.apps[0].release();
        for answer in at_once(elsewhere.answers()).await {
            assert_eq!(answer.text(), "page", "one app {name}: {answer:?}");
        }
        assert_eq!(pods.calls() - pods.apps[0].calls(), 1, "one app {name}");
    }
}

#[tokio::test]
async fn a_failure_that_nobody_awaited_fails_no_later_request_on_another_node() {
    for (name, failure) in FAILURES {
        let pods = pods_that_honour_a_long_pause().await;
        pods.apps[0].set(failure);
        assert_ne!(pods.get(0).await.text(), "page");
        assert_eq!(pods.get(1).await.text(), "page", "one app {name}");
    }
}

#[tokio::test]
async fn an_app_that_drains_is_left_alone_by_its_own_node() {
    let pods = pods_that_honour_a_long_pause().await;
    pods.apps[0].set(DRAINS);
    for _ in 0..3 {
        assert_eq!(pods.get(0).await.status, 503);
    }
    assert_eq!(pods.get(1).await.text(), "page");
    assert_eq!(pods.get(0).await.text(), "page");
    assert_eq!(pods.apps[0].calls(), 1);
}

#[tokio::test]
async fn an_app_that_fails_everywhere_is_called_twice_at_most() {
    for (name, failure) in FAILURES {
        let pods = pods_that_honour_a_long_pause().await;
        for app in &pods.apps {
            app.set(failure);
            app.hold();
        }
        let _leader = pods.hold_a_leader(0).await;
        let waiters = pods.waiters_on(0..NODES).await;
        pods.apps[0].release();
        // Every node hears of the first failure before the second call ends.
        at_once(until("a second node tries", || pods.calls() > 1)).await;
        pods.fleet.sync().await;
        pods.fleet.sync().await;
        for app in &pods.apps {
            app.release();
        }
        at_once(waiters.answers()).await;
        assert_eq!(pods.calls(), 2, "every app {name}");
    }
}

#[tokio::test]
async fn an_app_that_fails_everywhere_and_at_once_is_called_twice_at_most() {
    for (name, failure) in FAILURES {
        let pods = pods_that_honour_a_long_pause().await;
        for app in &pods.apps {
            app.set(failure);
        }
        let _leader = pods.hold_a_leader(0).await;
        let waiters = pods.waiters_on(0..NODES).await;
        pods.apps[0].release();
        at_once(waiters.answers()).await;
        assert!(pods.calls() <= 2, "every app {name}: {} calls", pods.calls());
    }
}

#[tokio::test]
async fn a_pause_that_two_apps_ask_for_holds_on_every_node() {
    let pods = pods_that_honour_a_long_pause().await;
    for app in &pods.apps {
        app.set(DRAINS);
    }
    for node in 0..NODES {
        assert_eq!(pods.get(node).await.status, 503);
    }
    assert_eq!(pods.calls(), 2);
}

#[tokio::test]
async fn a_node_that_learns_that_its_hanging_app_is_sick_lets_another_node_fill_at_once() {
    let pods = Pods::new().await;
    let leader = pods.hold_a_leader(0).await;
    let waiters = pods.waiters_on(0..NODES).await;
    pods.fleet.caches[0].set_origin_healthy(false);
    at_once(waiters.all_get(200, "page")).await;
    assert_eq!(at_once(leader).await.unwrap().text(), "page");
    assert_eq!(pods.calls(), 2);
}

#[tokio::test]
async fn a_node_whose_app_is_known_to_be_sick_holds_up_no_other_node() {
    let pods = Pods::new().await;
    pods.fleet.caches[0].set_origin_healthy(false);
    let _hanging = pods.hold_a_leader(0).await;
    assert_eq!(pods.get(1).await.text(), "page");
}

#[tokio::test]
async fn a_node_whose_app_is_known_to_be_sick_waits_for_a_healthy_nodes_fill() {
    let pods = Pods::new().await;
    pods.fleet.caches[0].set_origin_healthy(false);
    let _leader = pods.hold_a_leader(1).await;
    let waiters = pods.waiters_on([0]).await;
    pods.apps[1].release();
    at_once(waiters.all_get(200, "page")).await;
    assert_eq!(pods.calls(), 1);
}

#[tokio::test]
async fn a_node_whose_app_has_recovered_fills_for_the_fleet_again() {
    let pods = Pods::new().await;
    pods.fleet.caches[0].set_origin_healthy(false);
    pods.fleet.caches[0].set_origin_healthy(true);
    let _leader = pods.hold_a_leader(0).await;
    let waiter = pods.fleet.start(1, get(PAGE));
    at_once(pods.fleet.until_waiting(1)).await;
    pods.apps[0].release();
    assert_eq!(at_once(waiter).await.unwrap().outcome(), Outcome::Collapsed);
    assert_eq!(pods.calls(), 1);
}
