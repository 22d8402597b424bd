//! Sends each command to the shard that holds its key.

use std::convert::Infallible;
use std::sync::Arc;

use super::cluster::Cluster;
use super::dialer::Dialer;
use super::fault::Fault;
use super::health::Health;
use super::link::Call;
use super::names::Names;
use super::reply::Frame;
use super::shard::{Lane, Shard};
use super::supervisor::{Common, Supervisor};
use crate::store::Signals;

pub(super) struct Router {
    layout: Layout,
    pub(super) health: Arc<Health>,
}

enum Layout {
    /// A single server, or whichever one the sentinels name.
    One(Arc<Shard>),
    Cluster(Box<Cluster>),
}

struct StopOnDrop<'a>(&'a Health);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Router {
    pub(super) fn new(dialer: Dialer, names: &Names) -> Self {
        let health = Arc::new(Health::new());
        let layout = match dialer.cluster_seeds() {
            Some(seeds) => Layout::Cluster(Box::new(Cluster::new(dialer, seeds, health.clone()))),
            None => Layout::One(Arc::new(Shard::new(dialer, names.log("probe"), health.clone()))),
        };
        Self { layout, health }
    }

    pub(super) async fn run(&self, names: &Names, signals: &Signals) -> Infallible {
        self.health.start();
        let _stop = StopOnDrop(&self.health);
        let common = Common { names, signals, health: &self.health, listener: Default::default() };
        match &self.layout {
            Layout::One(shard) => {
                self.health.set_shards([&shard.breaker.address]);
                Supervisor::new(shard.clone(), &common).run().await
            }
            Layout::Cluster(cluster) => cluster.run(&common).await,
        }
    }

    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        self.call_on(Lane::Main, call).await
    }

    pub(super) async fn call_on(&self, lane: Lane, call: &Call) -> Result<Frame, Fault> {
        match &self.layout {
            Layout::One(shard) => shard.call(lane, call).await,
            Layout::Cluster(cluster) => Box::pin(cluster.call(lane, call)).await,
        }
    }

    /// Returns nothing while no shard is known to hold the key.
    pub(super) fn shard_of(&self, key: &str) -> Option<Arc<Shard>> {
        match &self.layout {
            Layout::One(shard) => Some(shard.clone()),
            Layout::Cluster(cluster) => cluster.shard_of(key),
        }
    }
}
