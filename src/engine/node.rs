//! The state that all of a process's requests share, and its life from start to shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::background::Background;
use super::budget::Budget;
use super::checks::{Ledger, PersonalPaths};
use super::decide::key_memory::KeyMemory;
use super::decide::streaks::Streaks;
use super::flight::Flights;
use super::limits::{Limits, Permits};
use super::stranded_leases::StrandedLeases;
use crate::body::Bodies;
use crate::model::clock::Clock;
use crate::model::codec::Content;
use crate::model::entry::Entry;
use crate::model::ids::Mark;
use crate::model::log::Append;
use crate::model::time::Timestamp;
use crate::near::Near;
use crate::purge::mirror::{Snapshot, Validity};
use crate::purge::sync::PurgeLog;
use crate::stats::checks::Checks;
use crate::stats::counters::Counters;
use crate::stats::figures::Figures;
use crate::stats::{RedisHealth, RedisState, Stats};
use crate::store::{Signals, Store, StoreResult};
use crate::warm::list::WarmedList;
use crate::warm::sweep;

/// How long a shutdown lets fills finish, and then how long it gives them to release their leases.
const GRACE: Duration = Duration::from_secs(10);
const RELEASE: Duration = Duration::from_secs(2);

/// The moment before a call to the origin. A purge after it fails the entry that the call brings.
#[derive(Clone, Copy)]
pub(crate) struct FetchStart {
    pub(crate) known_purges: Snapshot,
    pub(crate) at: Timestamp,
}

pub(crate) struct Node {
    pub(crate) figures: Figures,
    /// Names this process in its leases and its reports.
    pub(super) id: Uuid,
    pub(crate) log: Arc<PurgeLog>,
    pub(super) limits: Limits,
    pub(crate) clock: Arc<Clock>,
    pub(crate) store: Arc<dyn Store>,
    pub(super) signals: Arc<Signals>,
    pub(crate) near: Arc<Near>,
    pub(crate) bodies: Arc<Bodies>,
    pub(super) key_memory: KeyMemory,
    pub(crate) streaks: Streaks,
    pub(super) ledger: Ledger,
    pub(crate) personal: Arc<PersonalPaths>,
    /// Whether the store had the last key of which this node knew nothing.
    cold_key_was_stored: AtomicBool,
    is_origin_sick: AtomicBool,
    origin_changed: Notify,
    pub(super) flights: Flights,
    pub(super) stranded_leases: Arc<StrandedLeases>,
    pub(crate) permits: Permits,
    pub(crate) fills: TaskTracker,
    /// Counts the fills that have called the origin for a client, and have yet to end.
    pub(super) loads: TaskTracker,
    /// Tells the fills under way to give up.
    pub(super) abort: Notify,
    background: Background,
    /// The types whose faults have been logged, so the program's own types bound it.
    #[cfg(feature = "values")]
    reported_types: parking_lot::Mutex<std::collections::HashSet<&'static str>>,
    #[cfg(feature = "metrics")]
    exported: Arc<crate::stats::exporter::Sent>,
}

impl Node {
    pub(crate) fn new(store: Arc<dyn Store>, clock: Clock, limits: Limits) -> Arc<Self> {
        let clock = Arc::new(clock);
        let log = PurgeLog::new(Arc::clone(&store) as _, Arc::clone(&clock), limits.trust);
        let near = Arc::new(Near::new(limits.near_bytes));
        let signals = Arc::default();
        let bodies = Bodies::new(
            Arc::clone(&store) as _,
            Arc::clone(&near),
            Arc::clone(&signals),
            limits.body_bytes,
            limits.lease,
        );
        let node = Arc::new(Self {
            figures: Figures::new(),
            id: Uuid::new_v4(),
            log: Arc::new(log),
            limits,
            clock,
            store,
            signals,
            near,
            bodies,
            key_memory: KeyMemory::new(),
            streaks: Streaks::new(),
            ledger: Ledger::new(),
            personal: Arc::new(PersonalPaths::new()),
            cold_key_was_stored: false.into(),
            is_origin_sick: false.into(),
            origin_changed: Notify::new(),
            flights: Flights::default(),
            stranded_leases: Arc::default(),
            permits: Permits::new(&limits),
            fills: TaskTracker::new(),
            loads: TaskTracker::new(),
            abort: Notify::new(),
            background: Background::new(),
            #[cfg(feature = "values")]
            reported_types: Default::default(),
            #[cfg(feature = "metrics")]
            exported: Arc::default(),
        });
        node.start();
        node
    }

    /// A cache may be built before the runtime, so each use of the store calls this too.
    pub(crate) fn start(self: &Arc<Self>) {
        self.background.ensure(|| self.background_work());
    }

    /// It does not keep the node alive, so that dropping the node ends it.
    fn background_work(self: &Arc<Self>) -> BoxFuture<'static, ()> {
        let store = Arc::clone(&self.store);
        let signals = Arc::clone(&self.signals);
        let log = Arc::clone(&self.log);
        let bodies = Arc::clone(&self.bodies);
        let stranded_leases = Arc::clone(&self.stranded_leases);
        let personal = Arc::clone(&self.personal);
        let work = async move {
            // In this order, a push reaches the mirror within the poll that has read it.
            tokio::join!(
                biased;
                store.run(&signals),
                log.run(&signals),
                personal.keep_in_step(&*store, &log),
                sweep::after_purges(&*store, &log, &bodies),
                stranded_leases.keep_freeing(&*store),
            );
        };
        #[cfg(feature = "metrics")]
        let work = {
            let node = Arc::downgrade(self);
            let export = crate::stats::exporter::export(Arc::clone(&self.exported), move || {
                node.upgrade().map(|node| node.stats())
            });
            futures_util::future::join(work, export).map(drop)
        };
        work.boxed()
    }

    #[cfg(feature = "values")]
    pub(crate) fn is_first_report_of(&self, type_name: &'static str) -> bool {
        self.reported_types.lock().insert(type_name)
    }

    /// For a new layer or function cache.
    pub(crate) fn budget(&self, max_fills: Option<usize>, counters: &Arc<Counters>) -> Arc<Budget> {
        Budget::new(max_fills.unwrap_or(self.limits.fills), counters)
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.limits.is_disabled
    }

    pub(crate) fn start_fetch(&self) -> FetchStart {
        FetchStart { known_purges: self.log.mirror.snapshot(), at: self.clock.now() }
    }

    /// A plain read is the cheapest way to a hit. Asking for the lease reads too, and so saves a miss one round trip.
    /// Either gives the right answer, and this guess only chooses between them.
    pub(super) fn cold_keys_are_absent(&self) -> bool {
        !self.cold_key_was_stored.load(Relaxed)
    }

    /// It writes only a change, so that threads do not take turns at it.
    pub(super) fn note_cold_key(&self, was_absent: bool) {
        if self.cold_keys_are_absent() != was_absent {
            self.cold_key_was_stored.store(!was_absent, Relaxed);
        }
    }

    pub(crate) fn set_origin_sick(&self, is_sick: bool) {
        self.is_origin_sick.store(is_sick, Relaxed);
        self.origin_changed.notify_waiters();
    }

    pub(super) async fn until_origin_is_sick(&self) {
        // A change after the look rings the bell that was taken before it.
        loop {
            let changed = self.origin_changed.notified();
            if self.is_origin_sick() {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn is_origin_sick(&self) -> bool {
        self.is_origin_sick.load(Relaxed)
    }

    pub(super) fn is_store_in_trouble(&self) -> bool {
        !matches!(self.store.health().state, RedisState::Healthy | RedisState::Unused)
    }

    /// Whether this node's `own` entry should stay in place of another. The log outranks the clock, which may have
    /// been set back.
    pub(super) fn is_newer<C>(&self, own: &Entry<C>, other: &Entry<C>) -> bool {
        let now = self.clock.now();
        let is_current = |entry| self.log.mirror.judge(entry, now) == Validity::Current;
        own.meta.is_newer_than(&other.meta)
            && own.meta.life.is_well_timed(now)
            && (is_current(own) || !is_current(other))
    }

    /// Whether the near cache has all the chunks of an entry's content.
    #[inline]
    pub(super) fn is_all_nearby(&self, content: &impl Content) -> bool {
        content.chunks().is_none_or(|chunks| self.bodies.chunks.are_nearby(chunks))
    }

    pub(crate) fn warmed_list(&self) -> WarmedList<'_> {
        WarmedList { store: &*self.store, log: &self.log }
    }

    /// For a caller that cannot wait. The marks apply on this node at once, and go out with the next sync.
    pub(crate) fn purge_unawaited(self: &Arc<Self>, purges: usize, marks: &[Mark], hold: Duration) {
        self.log.append_later(&self.begin_purge(purges, marks, hold));
        self.signals.log_changed();
    }

    pub(crate) async fn purge(self: &Arc<Self>, marks: &[Mark]) -> StoreResult<()> {
        self.purge_as(marks.len(), marks, Duration::ZERO).await
    }

    /// The first half of a put, whose second half gives the push time to spread.
    #[cfg(feature = "values")]
    pub(crate) async fn purge_for_put(
        self: &Arc<Self>,
        mark: Mark,
    ) -> StoreResult<crate::purge::sync::Synced> {
        self.log.append(self.begin_purge(1, &[mark], Duration::ZERO)).await
    }

    /// The marks count as that many purges. `hold` is how much later the change itself may be committed.
    pub(crate) async fn purge_as(
        self: &Arc<Self>,
        purges: usize,
        marks: &[Mark],
        hold: Duration,
    ) -> StoreResult<()> {
        self.log.append(self.begin_purge(purges, marks, hold)).await?.let_spread().await;
        Ok(())
    }

    fn begin_purge(self: &Arc<Self>, purges: usize, marks: &[Mark], hold: Duration) -> Vec<Append> {
        self.start();
        self.figures.purges.fetch_add(purges as u64, Relaxed);
        marks.iter().map(|&mark| Append { mark, hold: hold + self.limits.replica_lag }).collect()
    }

    pub(crate) async fn shutdown(self: &Arc<Self>) {
        self.start();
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
        self.background.stop();
        self.log.close().await;
    }

    pub(crate) fn stats(&self) -> Stats {
        let in_use =
            |limit: usize, permits: &Semaphore| limit.saturating_sub(permits.available_permits()) as u64;
        Stats {
            purges_pending: self.log.mirror.unsent() as u64,
            waiting: in_use(self.limits.waiting, &self.permits.waiting),
            filling: self.loads.len() as u64 + in_use(self.limits.refreshes, &self.permits.refreshes),
            near_bytes: self.near.bytes(),
            ..self.figures.read(self.health())
        }
    }

    pub(crate) fn checks(&self) -> Checks {
        self.figures.verdicts.report(&self.stats().routes, self.personal.report(self.clock.now()))
    }

    /// Returns `false` if the path was not listed as personal.
    pub(crate) async fn share_again(self: &Arc<Self>, path: &str) -> StoreResult<bool> {
        self.start();
        // This node may not have heard of the path yet.
        let _ = self.personal.exchange(&*self.store, &self.log).await;
        let was_listed = self.personal.remove(path, self.clock.now());
        self.figures.verdicts.forget(path);
        self.personal.exchange(&*self.store, &self.log).await?;
        Ok(was_listed)
    }

    fn health(&self) -> RedisHealth {
        let mut health = self.store.health();
        if matches!(health.state, RedisState::Healthy | RedisState::Unused) && self.log.is_unstable() {
            health.state = RedisState::Degraded;
            health.problem = Some(
                "the purge log is lost again and again; see that Redis neither evicts nor flushes it".into(),
            );
        }
        health
    }
}
