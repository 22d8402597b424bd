//! The state that all of a process's requests share, and its life from start to shutdown.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::progress::Progress;
use super::purge_log::{Errands, PurgeLog};
use super::sweep;
use crate::clock::Clock;
use crate::counters::{Counters, Event};
use crate::flight::Flights;
use crate::ids::Mark;
use crate::memos::Memos;
use crate::near::Near;
use crate::policy::Policy;
use crate::stats::Stats;
use crate::store::{Signals, Store, StoreResult};

/// How long a shutdown lets fills finish, and then how long it gives them to release their leases.
const GRACE: Duration = Duration::from_secs(10);
const RELEASE: Duration = Duration::from_secs(2);

/// A policy over a node: what a layer is.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) node: Arc<Node>,
    pub(crate) policy: Policy,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) near_bytes: u64,
    pub(crate) fills: usize,
    pub(crate) refreshes: usize,
    pub(crate) waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(3),
            near_bytes: 64 << 20,
            fills: 1024,
            refreshes: 64,
            waiting: 16_384,
        }
    }
}

pub(crate) struct Node {
    pub(crate) counters: Counters,
    pub(crate) log: Arc<PurgeLog>,
    pub(super) limits: Limits,
    pub(super) clock: Arc<Clock>,
    pub(super) store: Arc<dyn Store>,
    pub(super) signals: Arc<Signals>,
    pub(super) near: Near,
    pub(super) memos: Memos,
    pub(super) flights: Flights<Progress>,
    pub(super) fill_permits: Semaphore,
    pub(super) refresh_permits: Arc<Semaphore>,
    pub(super) waiting_permits: Semaphore,
    pub(super) fills: TaskTracker,
    /// Tells the fills under way to give up.
    pub(super) abort: Notify,
    /// Taken when the background task starts.
    errands: Mutex<Option<Errands>>,
    background: TaskTracker,
    stop: CancellationToken,
}

impl Node {
    pub(crate) fn new(store: Arc<dyn Store>, clock: Clock, limits: Limits) -> Arc<Self> {
        let clock = Arc::new(clock);
        let (log, errands) = PurgeLog::new(Arc::clone(&store), Arc::clone(&clock));
        let node = Arc::new(Self {
            counters: Counters::default(),
            log: Arc::new(log),
            limits,
            clock,
            store,
            signals: Arc::default(),
            near: Near::new(limits.near_bytes),
            memos: Memos::new(),
            flights: Flights::new(),
            fill_permits: Semaphore::new(limits.fills),
            refresh_permits: Arc::new(Semaphore::new(limits.refreshes)),
            waiting_permits: Semaphore::new(limits.waiting),
            fills: TaskTracker::new(),
            abort: Notify::new(),
            errands: Mutex::new(Some(errands)),
            background: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        node.start();
        node
    }

    /// A cache may be built before the runtime, so each use of the store calls this too.
    /// The tasks do not keep the node alive, so that dropping it ends them.
    pub(crate) fn start(self: &Arc<Self>) {
        let mut errands = self.errands.lock();
        let Some(runtime) = errands.as_ref().and_then(|_| Handle::try_current().ok()) else { return };
        let Some(errands) = errands.take() else { return };
        let (store, signals, log) =
            (Arc::clone(&self.store), Arc::clone(&self.signals), Arc::clone(&self.log));
        let work = async move {
            tokio::join!(store.run(&signals), log.run(errands, &signals), sweep::after_purges(&*store, &log));
        };
        self.background.spawn_on(self.stop.clone().run_until_cancelled_owned(work), &runtime);
        #[cfg(feature = "metrics")]
        {
            let node = Arc::downgrade(self);
            let export = crate::exporter::export(move || node.upgrade().map(|node| node.stats()));
            self.background.spawn_on(self.stop.clone().run_until_cancelled_owned(export), &runtime);
        }
    }

    pub(crate) async fn purge(self: &Arc<Self>, marks: Vec<Mark>) -> StoreResult<()> {
        self.start();
        marks.iter().for_each(|_| self.counters.count(Event::Purge));
        self.log.append(marks).await
    }

    pub(crate) async fn shutdown(&self) {
        self.fills.close();
        if timeout(GRACE, self.fills.wait()).await.is_err() {
            self.abort.notify_waiters();
            let _ = timeout(RELEASE, self.fills.wait()).await;
        }
        if self.log.mirror.unsent() > 0
            && let Err(error) = self.log.confirm().await
        {
            tracing::warn!(%error, purges = self.log.mirror.unsent(), "Redis was never told of some purges");
        }
        self.stop.cancel();
        self.errands.lock().take();
        self.background.close();
        self.background.wait().await;
    }

    pub(crate) fn stats(&self) -> Stats {
        let total = |event| self.counters.total(event);
        let in_use =
            |limit: usize, permits: &Semaphore| limit.saturating_sub(permits.available_permits()) as u64;
        let (near_hits, store_hits) = (total(Event::NearHit), total(Event::StoreHit));
        let (stale, misses, collapsed) = (total(Event::Stale), total(Event::Miss), total(Event::Collapsed));
        let (absent, refused) = (total(Event::Absent), total(Event::Refused));
        let bypasses_by_reason = self.counters.bypasses();
        let bypasses = bypasses_by_reason.iter().map(|(_, count)| count).sum();
        Stats {
            requests: near_hits + store_hits + stale + misses + collapsed + bypasses + absent + refused,
            hits: near_hits + store_hits,
            near_hits,
            store_hits,
            stale,
            misses,
            collapsed,
            bypasses,
            bypasses_by_reason,
            absent,
            refused,
            origin_calls: total(Event::Fetch) + bypasses,
            origin_errors: total(Event::OriginError),
            refreshes: total(Event::Refresh),
            purges: total(Event::Purge),
            purges_pending: self.log.mirror.unsent() as u64,
            waiting: in_use(self.limits.waiting, &self.waiting_permits),
            filling: in_use(self.limits.fills, &self.fill_permits)
                + in_use(self.limits.refreshes, &self.refresh_permits),
            wait_time: self.counters.wait_time.read(),
            fill_time: self.counters.fill_time.read(),
            near_bytes: self.near.bytes(),
            redis: self.store.health(),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
