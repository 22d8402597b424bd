//! Single flight within a process. For each name, one caller reads the store and perhaps leads a fill, and the
//! rest watch its progress.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::decide::ending::Ending;
use crate::model::codec::Content;
use crate::model::entry::{Entry, Vary};
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::purge::mirror::Snapshot;

const SHARDS: usize = 64;

/// What a flight tells those in it.
pub(super) struct Progress<C> {
    /// The entry that was read, usable or not.
    pub(super) found: Option<Arc<Entry<C>>>,
    /// Set once the flight goes on to fill, or to wait for another node: the purges that its leader knew of.
    pub(super) filling: Option<Snapshot>,
    /// The entry as far as it is known, while its body is arriving.
    pub(super) head: Option<Arc<Entry<C>>>,
    pub(super) outcome: Option<Outcome<C>>,
}

/// Unlike a `watch` channel, it wakes waiters in the order in which they came.
struct Reports<C> {
    progress: RwLock<Progress<C>>,
    changed: Notify,
}

/// How a flight ends.
pub(super) enum Outcome<C> {
    /// The store was read, and no fill followed.
    Read,
    /// The key's entries are chosen by these headers. `None` if the store knows of no entry and no variants.
    Elsewhere(Option<Vary>),
    /// The first request for the lease found an entry that the read had not, as when the read failed.
    Overlooked(Arc<Entry<C>>),
    Refused(Reason),
    Filled(Ending<C>),
}

// Derived ones would ask for `C: Clone`.
impl<C> Clone for Outcome<C> {
    fn clone(&self) -> Self {
        match self {
            Self::Read => Self::Read,
            Self::Elsewhere(vary) => Self::Elsewhere(vary.clone()),
            Self::Overlooked(entry) => Self::Overlooked(Arc::clone(entry)),
            Self::Refused(reason) => Self::Refused(*reason),
            Self::Filled(ending) => Self::Filled(ending.clone()),
        }
    }
}

/// By name and by the type of the content.
type Table = Mutex<HashMap<(Digest, TypeId), Arc<dyn Any + Send + Sync>, foldhash::fast::RandomState>>;

/// Holds one flight for each reader or leader that is alive.
pub(super) struct Flights([Arc<Table>; SHARDS]);

impl Default for Flights {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }
}

struct Flight<C> {
    name: Digest,
    table: Arc<Table>,
    reports: Arc<Reports<C>>,
    is_led: AtomicBool,
    /// How many have read in place of the first.
    relief_readers: AtomicU32,
    retry: Mutex<Option<Retry<C>>>,
    urged: Notify,
    /// The seats in it, and a bell for each change in their number.
    callers: AtomicUsize,
    callers_changed: Notify,
}

/// The flight after one that failed. It keeps that flight's progress and not its own retry, so no list can form.
struct Retry<C> {
    flight: Weak<Flight<C>>,
    reports: Arc<Reports<C>>,
}

impl Flights {
    pub(super) fn join<C: Content>(&self, name: Digest) -> Seat<C> {
        let [first, ..] = &self.0;
        let shard = self.0.get(usize::from(name.0[0]) % SHARDS).unwrap_or(first);
        let id = (name, TypeId::of::<C>());
        let mut table = shard.lock();
        if let Some(flight) = table.get(&id).and_then(|flight| Arc::clone(flight).downcast().ok()) {
            return Seat::new(flight, false);
        }
        let progress = RwLock::new(Progress { found: None, filling: None, head: None, outcome: None });
        let reports = Arc::new(Reports { progress, changed: Notify::new() });
        let flight = Flight::new(name, shard, reports, false);
        table.insert(id, Arc::clone(&flight) as _);
        Seat::new(flight, true)
    }

    /// All who retry one failed flight join the same new one, even if it is over by the time that they wake.
    /// Otherwise an origin that fails at once would be called for each of them.
    pub(super) fn join_after<C: Content>(&self, failed: &Seat<C>, name: Digest) -> Seat<C> {
        if failed.flight.name != name {
            return self.join(name);
        }
        let mut retry = failed.flight.retry.lock();
        let seat = match &*retry {
            Some(Retry { flight, reports }) => {
                let as_it_ended = || Flight::new(name, &failed.flight.table, Arc::clone(reports), true);
                Seat::new(flight.upgrade().unwrap_or_else(as_it_ended), false)
            }
            None => self.join(name),
        };
        *retry =
            Some(Retry { flight: Arc::downgrade(&seat.flight), reports: Arc::clone(&seat.flight.reports) });
        seat
    }
}

impl<C: Content> Flight<C> {
    fn new(name: Digest, table: &Arc<Table>, reports: Arc<Reports<C>>, is_led: bool) -> Arc<Self> {
        Arc::new(Self {
            name,
            table: Arc::clone(table),
            reports,
            is_led: is_led.into(),
            relief_readers: AtomicU32::new(0),
            retry: Mutex::new(None),
            urged: Notify::new(),
            callers: AtomicUsize::new(0),
            callers_changed: Notify::new(),
        })
    }

    /// Those who come after this start a new flight.
    fn leave_table(self: &Arc<Self>) {
        let id = (self.name, TypeId::of::<C>());
        let mut table = self.table.lock();
        if table.get(&id).is_some_and(|listed| std::ptr::addr_eq(Arc::as_ptr(listed), Arc::as_ptr(self))) {
            table.remove(&id);
        }
    }
}

/// One caller's part in a flight. If a reader is dropped before anybody leads, the flight ends.
pub(super) struct Seat<C: Content> {
    flight: Arc<Flight<C>>,
    is_reader: bool,
}

impl<C: Content> Seat<C> {
    fn new(flight: Arc<Flight<C>>, is_reader: bool) -> Self {
        flight.callers.fetch_add(1, SeqCst);
        // A leader counts the callers once it leads, so the first needs no bell.
        if !is_reader {
            flight.callers_changed.notify_one();
        }
        Self { flight, is_reader }
    }

    pub(super) fn is_reader(&self) -> bool {
        self.is_reader
    }

    pub(super) fn progress(&self) -> RwLockReadGuard<'_, Progress<C>> {
        self.flight.reports.progress.read()
    }

    /// Call this before [`progress`](Self::progress), so that a report between the two is kept.
    pub(super) fn next_report(&self) -> Notified<'_> {
        self.flight.reports.changed.notified()
    }

    pub(super) fn relief_readers(&self) -> u32 {
        self.flight.relief_readers.load(SeqCst)
    }

    /// Of all who have seen the same count of relief readers, one becomes the next.
    pub(super) fn relieve_reader(&mut self, seen: u32) -> bool {
        let Flight { is_led, relief_readers, .. } = &*self.flight;
        let is_next = !is_led.load(SeqCst)
            && relief_readers.compare_exchange(seen, seen.wrapping_add(1), SeqCst, SeqCst).is_ok();
        self.is_reader |= is_next;
        is_next
    }

    /// Only the first to ask gets it.
    pub(super) fn take_lead(&self) -> Option<Leader<C>> {
        (!self.flight.is_led.swap(true, SeqCst)).then(|| Leader(Arc::clone(&self.flight)))
    }

    /// Ends the flight after a read, unless another caller has taken the lead.
    pub(super) fn end_read(&self, found: Option<&Arc<Entry<C>>>, outcome: Outcome<C>) {
        if let Some(leader) = self.take_lead() {
            leader.end_with(found, outcome);
        }
    }

    /// The fill goes on for those who read its body, and later callers start another.
    pub(super) fn close_to_newcomers(&self) {
        self.flight.leave_table();
    }

    /// Tells the leader to stop queueing.
    pub(super) fn urge(&self) {
        self.flight.urged.notify_one();
    }
}

impl<C: Content> Drop for Seat<C> {
    fn drop(&mut self) {
        self.flight.callers.fetch_sub(1, SeqCst);
        self.flight.callers_changed.notify_one();
        if self.is_reader {
            drop(self.take_lead());
        }
    }
}

/// The right to report on a flight. Dropping it frees the waiters.
pub(super) struct Leader<C: Content>(Arc<Flight<C>>);

impl<C: Content> Leader<C> {
    /// A flight that has ended takes no more reports.
    pub(super) fn report(&self, update: impl FnOnce(&mut Progress<C>)) {
        let mut progress = self.0.reports.progress.write();
        if progress.outcome.is_none() {
            update(&mut progress);
        }
        drop(progress);
        self.0.reports.changed.notify_waiters();
    }

    pub(super) fn head(&self) -> Option<Arc<Entry<C>>> {
        self.0.reports.progress.read().head.clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.reports.progress.read().outcome.is_some()
    }

    pub(super) fn callers(&self) -> usize {
        self.0.callers.load(SeqCst)
    }

    pub(super) async fn callers_changed(&self) {
        self.0.callers_changed.notified().await;
    }

    pub(super) async fn urged(&self) {
        self.0.urged.notified().await;
    }

    /// Leaves the table before it reports, so that a waiter who tries again starts a new flight.
    pub(super) fn end_with(&self, found: Option<&Arc<Entry<C>>>, outcome: Outcome<C>) {
        self.0.leave_table();
        self.report(|progress| {
            progress.found = found.cloned().or(progress.found.take());
            progress.outcome = Some(outcome);
        });
    }

    pub(super) fn end(&self, outcome: Outcome<C>) {
        self.end_with(None, outcome);
    }
}

impl<C: Content> Drop for Leader<C> {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.end(Outcome::Filled(Ending::Abandoned));
        }
    }
}
