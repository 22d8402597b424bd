//! Nodes on one Redis, each in front of its own copy of the app.

use std::convert::identity;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, RedisState};

use crate::support::{Answer, Fleet, Herd, Origin, Redis, Reply, get, secs, until};

pub const PAGE: &str = "/shops/1";
pub const NODES: usize = 5;

pub struct Pods {
    pub fleet: Fleet,
    pub apps: Vec<Origin>,
}

impl Pods {
    pub async fn new() -> Self {
        Self::with(identity).await
    }

    pub async fn with(policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        let redis = Redis::start();
        let url = redis.url();
        Self::first_through(&url, redis, policy).await
    }

    /// Node 0 reaches Redis at `url`. The lease outlasts any test, so a waiter that nobody wakes hangs.
    pub async fn first_through(url: &str, redis: Redis, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        let mut caches = Vec::new();
        let mut nodes = Vec::new();
        let mut apps = Vec::new();
        for node in 0..NODES {
            let url = if node == 0 { url.to_owned() } else { redis.url() };
            let cache = Cache::builder().redis(url).redis_timeout(secs(5)).lease(secs(600)).build().unwrap();
            until("Redis is healthy", || cache.stats().redis.state == RedisState::Healthy).await;
            cache.ready().await.unwrap();
            let app = Origin::new(|_| Reply::ok("page"));
            nodes.push(policy(CacheLayer::new(&cache).jitter(0.0)).layer(app.clone()));
            caches.push(cache);
            apps.push(app);
        }
        Self { fleet: Fleet { origin: apps[0].clone(), caches, nodes, redis: Some(redis) }, apps }
    }

    pub fn redis(&self) -> &Redis {
        self.fleet.redis.as_ref().unwrap()
    }

    pub async fn get(&self, node: usize) -> Answer {
        at_once(self.fleet.get(node, PAGE)).await
    }

    /// Starts a request on this node, and holds it at the gate of the node's app.
    pub async fn hold_a_leader(&self, node: usize) -> JoinHandle<Answer> {
        let app = &self.apps[node];
        app.hold();
        let call = app.calls() + 1;
        let leader = self.fleet.start(node, get(PAGE));
        at_once(app.called(call)).await;
        leader
    }

    /// Starts three requests on each of these nodes, and returns when all wait.
    pub async fn waiters_on(&self, nodes: impl IntoIterator<Item = usize>) -> Herd {
        let before = self.fleet.total(|stats| stats.waiting);
        let each = nodes.into_iter().flat_map(|node| [node; 3]);
        let herd = Herd(each.map(|node| self.fleet.start(node, get(PAGE))).collect());
        at_once(self.fleet.until_waiting(before + herd.0.len() as u64)).await;
        herd
    }

    /// To all the apps together.
    pub fn calls(&self) -> usize {
        self.apps.iter().map(Origin::calls).sum()
    }

    pub fn evict_leases(&self) {
        let leases: Vec<_> = self.redis().keys().into_iter().filter(|key| key.contains(":lease:")).collect();
        assert!(!leases.is_empty(), "no lease is held");
        for lease in leases {
            self.redis().cli(&["del", &lease]);
        }
    }
}

/// Fails before the 10 s after which a waiter's node calls its own app, so only a push can end the wait.
pub async fn at_once<T>(work: impl Future<Output = T>) -> T {
    timeout(secs(8), work).await.expect("it is still waiting")
}
