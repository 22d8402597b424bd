//! The same for a cached function, where each process has its own pool of connections to the database.

use std::convert::identity;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tower_stampede::ValueCache;

use crate::pods::{NODES, PAGE, Pods, at_once};
use crate::relay::Relay;
use crate::support::{Redis, Reply, get, secs, send, until};

const LARGE: usize = 4 << 20;

/// The value, or the error's text.
type Got = Result<String, String>;

struct Names {
    pods: Pods,
    ttl: Duration,
}

impl Names {
    async fn new() -> Self {
        Self { pods: Pods::new().await, ttl: secs(60) }
    }

    /// Node 0 loads a large value that is not to be stored, and reaches Redis through the relay.
    async fn large_and_unstored() -> (Self, Relay) {
        let redis = Redis::start();
        let relay = Relay::to(&redis).await;
        let pods = Pods::first_through(&relay.url, redis, identity).await;
        pods.apps[0].set(|_| Reply::ok("x".repeat(LARGE)));
        (Self { pods, ttl: Duration::ZERO }, relay)
    }

    fn get(&self, node: usize) -> impl Future<Output = Got> + use<> {
        let names = ValueCache::<u32, String>::new(&self.pods.fleet.caches[node], "name").ttl(self.ttl);
        let pool = self.pods.apps[node].clone();
        let load = move || async move {
            let answer = send(pool, get(PAGE)).await;
            if answer.status == 200 {
                Ok(Some(answer.text()))
            } else {
                Err(String::from("the pool is closed"))
            }
        };
        async move {
            let name = names.get_or_load(&1, load).await.map_err(|error| error.to_string())?;
            Ok(name.unwrap().to_string())
        }
    }

    async fn hold_a_leader(&self) -> JoinHandle<Got> {
        self.pods.apps[0].hold();
        let leader = tokio::spawn(self.get(0));
        self.pods.apps[0].called(1).await;
        leader
    }

    /// Starts a call on each of these nodes, and returns when all wait.
    async fn waiters_on(&self, nodes: impl IntoIterator<Item = usize>) -> impl Future<Output = Vec<Got>> {
        let waiters: Vec<_> = nodes.into_iter().map(|node| tokio::spawn(self.get(node))).collect();
        at_once(self.pods.fleet.until_waiting(waiters.len() as u64)).await;
        at_once(try_join_all(waiters)).map(Result::unwrap)
    }
}

fn all_have_the_page(answers: &[Got]) {
    assert!(answers.iter().all(|got| got.as_deref() == Ok("page")), "{answers:?}");
}

#[tokio::test]
async fn when_one_pool_fails_the_waiters_on_other_nodes_get_their_value_from_one_load() {
    let names = Names::new().await;
    names.pods.apps[0].set(|_| Reply::Error);
    let _leader = names.hold_a_leader().await;
    let waiters = names.waiters_on(1..NODES).await;
    names.pods.apps[0].release();
    all_have_the_page(&waiters.await);
    assert_eq!(names.pods.calls(), 2);
}

#[tokio::test]
async fn a_loader_that_fails_everywhere_is_called_twice_at_most() {
    let names = Names::new().await;
    for pool in &names.pods.apps {
        pool.set(|_| Reply::Error);
        pool.hold();
    }
    let _leader = names.hold_a_leader().await;
    let waiters = names.waiters_on(0..NODES).await;
    names.pods.apps[0].release();
    // Every node hears of the first failure before the second load ends.
    at_once(until("a second node tries", || names.pods.calls() > 1)).await;
    names.pods.fleet.sync().await;
    names.pods.fleet.sync().await;
    for pool in &names.pods.apps {
        pool.release();
    }
    assert!(waiters.await.iter().all(Result::is_err));
    assert_eq!(names.pods.calls(), 2);
}

#[tokio::test]
async fn a_node_that_learns_that_its_hanging_pool_is_sick_lets_another_node_load_at_once() {
    let names = Names::new().await;
    let _leader = names.hold_a_leader().await;
    let waiters = names.waiters_on(0..NODES).await;
    names.pods.fleet.caches[0].set_origin_healthy(false);
    all_have_the_page(&waiters.await);
    assert_eq!(names.pods.calls(), 2);
}

#[tokio::test]
async fn a_load_whose_lease_was_evicted_is_stored_and_wakes_its_waiters() {
    let names = Names::new().await;
    let _leader = names.hold_a_leader().await;
    let waiters = names.waiters_on([1, 2]).await;
    names.pods.evict_leases();
    names.pods.apps[0].release();
    all_have_the_page(&waiters.await);
    assert_eq!(names.pods.calls(), 1);
}

#[tokio::test]
async fn a_call_that_is_not_polled_holds_up_no_other() {
    let names = Names::new().await;
    names.get(1).await.unwrap();
    let mut idle = pin!(names.get(0));
    assert!(idle.as_mut().now_or_never().is_none());
    all_have_the_page(&[at_once(names.get(0)).await, idle.await]);
    assert_eq!(names.pods.calls(), 1);
}

#[tokio::test]
async fn a_value_with_no_ttl_and_no_waiter_is_not_sent_to_redis() {
    let (names, _relay) = Names::large_and_unstored().await;
    let before = names.pods.redis().info("total_net_input_bytes");
    assert_eq!(names.get(0).await.unwrap().len(), LARGE);
    names.pods.fleet.caches[0].shutdown().await;
    let sent = names.pods.redis().info("total_net_input_bytes") - before;
    assert!(sent < 100_000, "{sent} bytes were sent");
}

#[tokio::test]
async fn a_large_value_with_no_ttl_reaches_its_waiters_in_chunks() {
    let (names, relay) = Names::large_and_unstored().await;
    let _leader = names.hold_a_leader().await;
    let waiters = names.waiters_on([1, 2]).await;
    names.pods.apps[0].release();
    for got in waiters.await {
        assert_eq!(got.unwrap().len(), LARGE);
    }
    assert_eq!(names.pods.calls(), 1);
    assert!(relay.largest_command() < 600_000, "a command had {} bytes", relay.largest_command());
}
