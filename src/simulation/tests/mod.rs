//! The seeded runs, and single faults staged by hand on the same nodes.

mod crowds;
mod holds;
mod leases;
mod outages;
mod purges;
mod pushes;
mod seeds;
mod sharing;
mod sick_nodes;
#[cfg(feature = "values")]
mod values;
mod warm_ups;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::history::Reply;
use super::ms;
use super::process::{Process, Settings};
use super::site::{Ask, Page};
use super::world::World;
use crate::model::ids::Target;

const PAGE: Page = Page::Public;
const FILL: Duration = ms(500);

/// A few round trips to the store.
const SOON: Duration = ms(30);

/// A target that reaches no page. Those of different numbers fall evenly into the log's buckets.
fn spread(number: usize) -> Target {
    Target((number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Two nodes that have read the log, with clocks ten minutes slow and ten minutes fast.
async fn two_nodes(settings: Settings) -> (Arc<World>, Process, Process) {
    fastrand::seed(1);
    let world = World::new();
    world.store.set_log_sizes(settings.log);
    world.set_origin_latency(FILL);
    let (a, b) = (Process::start(&world, &settings, -10), Process::start(&world, &settings, 10));
    a.cache.ready().await.unwrap();
    b.cache.ready().await.unwrap();
    (world, a, b)
}

impl World {
    fn set_origin_latency(&self, latency: Duration) {
        *self.origin_latency.lock() = Some(latency);
    }

    fn calls(&self) -> usize {
        self.history.lock().calls.len()
    }
}

impl Process {
    /// Sends the request now, for the reply to be awaited later.
    fn begin(&self, ask: Ask) -> impl Future<Output = Reply> + use<> {
        let (sender, reply) = oneshot::channel();
        self.host(async move |node| sender.send(node.get(ask).await));
        async { reply.await.unwrap() }
    }

    /// The number of the origin call that this node answers with. The first is 0.
    async fn serves(&self) -> usize {
        self.get(PAGE.anonymously()).await.call.unwrap()
    }

    async fn purge_page(&self, page: Page) -> bool {
        self.purge(crate::Purge::path(page.path()), vec![page], false).await
    }
}
