//! Three nodes on a Redis that may be in any state, in front of an origin whose bodies can change.

use std::cell::Cell;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_stampede::{Cache, CacheBuilder, CacheLayer, CacheService, Purge, RedisState};

use crate::support::{Herd, Origin, Reply, get, send};

pub const NODES: usize = 3;

/// Far above what anything takes on a busy machine, and below the lease: a waiter that has to sit
/// out a lease fails its test.
const PATIENCE: Duration = Duration::from_secs(40);
const LEASE: Duration = Duration::from_secs(120);
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

const HERD: usize = 30;

pub struct Fleet {
    pub nodes: Vec<Cache>,
    pub origin: Origin,
    version: Cell<usize>,
}

pub fn builder(url: &str) -> CacheBuilder {
    Cache::builder().redis(url).namespace("shop").lease(LEASE).redis_timeout(REDIS_TIMEOUT)
}

/// Polls gently, since most of these conditions run `redis-cli`.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

impl Fleet {
    pub fn new(builder: impl Fn() -> CacheBuilder) -> Self {
        let nodes = (0..NODES).map(|_| builder().build().unwrap()).collect();
        let fleet = Self { nodes, origin: Origin::versions(), version: Cell::new(0) };
        fleet.change_origin();
        fleet
    }

    pub async fn healthy(url: &str) -> Self {
        let fleet = Self::new(|| builder(url));
        fleet.recovers().await;
        fleet
    }

    /// Changes every body at the origin.
    pub fn change_origin(&self) {
        self.version.update(|version| version + 1);
        let version = self.version.get();
        self.origin.set(move |call| Reply::ok(format!("{} v{version}", call.head.uri.path())));
    }

    pub fn current_body(&self, path: &str) -> String {
        format!("{path} v{}", self.version.get())
    }

    fn service(&self, node: &Cache) -> CacheService<Origin> {
        CacheLayer::new(node).ttl(LEASE).wait(LEASE).layer(self.origin.clone())
    }

    pub async fn get(&self, node: &Cache, path: &str) -> String {
        timeout(PATIENCE, send(self.service(node), get(path))).await.expect("no answer came").text()
    }

    /// Sends many requests at once, checks every answer, and returns the origin calls that they cost.
    pub async fn herd(&self, path: &str) -> usize {
        self.herd_with(path, async {}).await
    }

    /// Holds the origin until every request waits or is answered, and then while `fault` runs.
    pub async fn herd_with(&self, path: &str, fault: impl Future) -> usize {
        let before = self.origin.calls();
        self.origin.hold();
        let nodes = self.nodes.iter().cycle().take(HERD);
        let herd = Herd(nodes.map(|node| tokio::spawn(send(self.service(node), get(path)))).collect());
        until("the herd has arrived", async || {
            let waiting: u64 = self.nodes.iter().map(|node| node.stats().waiting).sum();
            let answered = herd.0.iter().filter(|caller| caller.is_finished()).count();
            waiting as usize + answered + (self.origin.calls() - before) >= HERD
        })
        .await;
        fault.await;
        self.origin.release();
        timeout(PATIENCE, herd.all_get(200, &self.current_body(path))).await.expect("a caller got no answer");
        self.origin.calls() - before
    }

    /// Sends one herd after another while `events` run. None may cost more than a fill on each node.
    pub async fn under_traffic<T>(&self, events: impl Future<Output = T>) -> T {
        let over = Cell::new(false);
        let traffic = async {
            for round in (0..).take_while(|_| !over.get()) {
                assert!(self.herd(&format!("/traffic/{round}")).await <= NODES);
            }
        };
        tokio::join!(traffic, events.inspect(|_| over.set(true))).1
    }

    /// Waits until every node is in `state`, and returns the problem that the last one names.
    pub async fn reaches(&self, state: RedisState) -> String {
        let mut health = self.nodes[0].stats().redis;
        let poll = async {
            for node in &self.nodes {
                while {
                    health = node.stats().redis;
                    health.state != state
                } {
                    sleep(Duration::from_millis(10)).await;
                }
            }
        };
        let reached = timeout(PATIENCE, poll).await.is_ok();
        assert!(reached, "a node is not {state}: {health:?}");
        health.problem.unwrap_or_default()
    }

    /// Waits until every node is healthy and has read the purge log.
    pub async fn recovers(&self) {
        self.reaches(RedisState::Healthy).await;
        // The first round may start an epoch, and the second tells every node.
        for node in self.nodes.iter().chain(&self.nodes) {
            until("Redis answers", async || node.ready().await.is_ok()).await;
        }
    }

    /// Checks that a herd costs one fill, and that a purge of its path reaches every node.
    pub async fn works_as_one(&self, path: &str) {
        self.recovers().await;
        self.shares_and_purges(path).await;
    }

    /// The same, in any state.
    pub async fn shares_and_purges(&self, path: &str) {
        let health = || self.nodes.iter().map(|node| node.stats().redis).collect::<Vec<_>>();
        assert_eq!(self.herd(path).await, 1, "{path}: {:?}", health());
        self.change_origin();
        self.nodes[0].purge(Purge::path(path)).await.unwrap();
        for node in &self.nodes {
            until("the purge arrives", async || self.get(node, path).await == self.current_body(path)).await;
        }
    }

    /// Checks that a herd costs one fill on each node, and that the nodes remember the answer.
    pub async fn works_apart(&self, path: &str) {
        assert_eq!(self.herd(path).await, NODES, "{path}");
        assert_eq!(self.herd(path).await, 0, "{path}");
    }
}
