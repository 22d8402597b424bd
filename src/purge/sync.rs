//! Keeps the mirror in step with the store's purge log, and appends this node's purges.
//!
//! One task does all the syncing. Purges that arrive together share a round trip, and none is lost
//! when its caller is dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mirror::Mirror;
use super::unsent::Backlog;
use crate::error::StoreError;
use crate::model::clock::Clock;
use crate::model::entry::{Entry, Scope};
use crate::model::ids::Stamp;
use crate::model::log::Append;
use crate::model::time::{CLOCK_SLACK, Timestamp};
use crate::store::{Purges, SYNC_PAGE, Signals, StoreResult, SyncRequest, linger};

/// The timer behind the push.
pub(crate) const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// After so many new epochs within this time, a node syncs only once in each interval.
pub(crate) const EPOCH_STORM: (usize, Duration) = (8, Duration::from_secs(10));

/// Callers waiting for a sync. One more fails at once, and its purge is sent later.
const MAX_PENDING: usize = 65_536;

/// Callers that share a sync. Most have few marks, which leaves room in a page for the backlog.
const BATCH: usize = SYNC_PAGE / 4;

/// Redis answers a writer before it writes the pushes, and a node that wakes to a push and a request at once may take
/// the request first. The timer rounds this up to its next millisecond.
const HEAD_START: Duration = Duration::from_micros(500);

/// Buckets that are read at once. Each has up to 2 KiB.
const BUCKETS_AT_ONCE: usize = 64;

/// Where a sync left the log, and when that was on the store's own clock.
#[derive(Clone, Copy)]
pub(crate) struct Synced {
    pub(crate) stamp: Stamp,
    #[cfg_attr(not(feature = "values"), expect(dead_code, reason = "only a put reads it"))]
    pub(crate) at: Timestamp,
    /// See [`SyncReply::push_in`](crate::store::SyncReply::push_in).
    push_in: Option<Duration>,
    has_other_listeners: bool,
}

impl Synced {
    /// Gives the other nodes a head start on the writer's client, whose next request may go to one of them.
    pub(crate) async fn let_spread(self) {
        if self.has_other_listeners {
            sleep(HEAD_START).await;
        }
    }
}

struct PendingSync {
    appends: SmallVec<[Append; 2]>,
    seen: Stamp,
    done: oneshot::Sender<StoreResult<Synced>>,
}

pub(crate) struct PurgeLog {
    pub(crate) mirror: Mirror,
    /// Rings when this node has appended a hard purge.
    pub(crate) purged_hard: Notify,
    /// How far the log is known to have been pushed to the other nodes.
    pushed: watch::Sender<Stamp>,
    store: Arc<dyn Purges>,
    clock: Arc<Clock>,
    /// When the latest ones began, oldest first.
    new_epochs: parking_lot::Mutex<VecDeque<Instant>>,
    pending: mpsc::Sender<PendingSync>,
    /// Locked by the task that syncs, and kept here so that another can take its place.
    queue: Mutex<mpsc::Receiver<PendingSync>>,
}

impl PurgeLog {
    pub(crate) fn new(store: Arc<dyn Purges>, clock: Arc<Clock>, trust: Duration) -> Self {
        let (pending, queue) = mpsc::channel(MAX_PENDING);
        Self {
            mirror: Mirror::new(trust),
            pushed: watch::Sender::default(),
            new_epochs: Default::default(),
            purged_hard: Notify::new(),
            store,
            clock,
            pending,
            queue: Mutex::new(queue),
        }
    }

    /// The marks apply on this node when it returns, with an error too. Otherwise they are on their way to every node.
    pub(crate) async fn append(&self, appends: Vec<Append>) -> StoreResult<Synced> {
        let synced = self.submit(appends, Stamp::default()).await?;
        if synced.push_in.is_some() {
            // By then the other nodes' timers have told them.
            let _ = timeout(SYNC_INTERVAL, self.until_pushed(synced.stamp)).await;
        }
        Ok(synced)
    }

    /// For a caller that cannot wait. The marks apply on this node at once, and go out with the next sync.
    pub(crate) fn append_later(&self, appends: &[Append]) {
        self.mirror.keep_unsent(appends, self.clock.now());
    }

    /// It changes with each push and after each sync.
    pub(crate) fn moves(&self) -> watch::Receiver<Stamp> {
        self.pushed.subscribe()
    }

    async fn until_pushed(&self, stamp: Stamp) {
        let _ = self.pushed.subscribe().wait_for(|pushed| *pushed >= stamp).await;
    }

    fn note_pushed(&self, stamp: Stamp) {
        self.pushed.send_modify(|pushed| *pushed = stamp.max(*pushed));
    }

    /// Waits for a sync that begins after this call.
    pub(crate) async fn confirm(&self) -> StoreResult<()> {
        self.submit(Vec::new(), Stamp::default()).await.map(drop)
    }

    pub(crate) fn was_read(&self) -> bool {
        self.mirror.was_ever_confirmed()
    }

    /// Makes the mirror able to judge the entry, if the store can be asked.
    ///
    /// A log that is behind the entry's stamp was rolled back, and starts a new epoch. If the sync fails, the stamp
    /// stays ahead, which voids the entry.
    pub(crate) async fn catch_up_for<C>(&self, entry: &Entry<C>) {
        let stamp = self.mirror.stamp_of(entry);
        if self.mirror.position().stamp < stamp || !self.mirror.was_confirmed_lately(self.clock.now()) {
            let _ = self.submit(Vec::new(), stamp).await;
        }
        self.read_unseen(&entry.meta.scope, self.mirror.stamp_of(entry)).await;
    }

    /// Asks the store about the scope's targets, if a part of the log after `stamp` is unseen.
    pub(crate) async fn read_unseen(&self, scope: &Scope, stamp: Stamp) {
        for ids in self.mirror.unread_buckets(scope, stamp).chunks(BUCKETS_AT_ONCE) {
            let Ok((end, buckets)) = self.store.read_buckets(ids).await else { return };
            self.mirror.take_buckets(end, ids.iter().copied().zip(buckets));
        }
    }

    async fn submit(&self, appends: Vec<Append>, seen: Stamp) -> StoreResult<Synced> {
        let refusal = loop {
            let (done, result) = oneshot::channel();
            match self.pending.try_send(PendingSync { appends: SmallVec::from_slice(&appends), seen, done }) {
                Ok(()) => {}
                Err(TrySendError::Full(_)) => break "too many purges are queued",
                Err(TrySendError::Closed(_)) => break "the cache has shut down",
            }
            // No answer means that the syncing task has moved or ended.
            if let Ok(result) = result.await {
                return result;
            }
        };
        self.append_later(&appends);
        Err(StoreError::new(refusal))
    }

    /// Call it once [`Self::run`] has been dropped.
    pub(crate) async fn close(&self) {
        let mut queue = self.queue.lock().await;
        queue.close();
        while queue.recv().await.is_some() {}
    }

    /// Whether the log is lost again and again, whatever the cause. Each time voids every entry.
    pub(crate) fn is_unstable(&self) -> bool {
        let (new_epochs, (count, within)) = (self.new_epochs.lock(), EPOCH_STORM);
        new_epochs.len() >= count && new_epochs.front().is_some_and(|first| first.elapsed() < within)
    }

    pub(crate) async fn run(&self, signals: &Signals) {
        tokio::join!(self.keep_in_step(signals), self.hear_pushes(signals));
    }

    /// It runs beside the syncs, so that a push does not wait for this node's own round trip.
    async fn hear_pushes(&self, signals: &Signals) {
        loop {
            let stretch = signals.next_stretch().await;
            if self.mirror.hear(&stretch, self.clock.now()) {
                self.note_pushed(stretch.end.stamp);
            } else {
                signals.log_changed();
            }
        }
    }

    async fn keep_in_step(&self, signals: &Signals) {
        let mut queue = self.queue.lock().await;
        let mut batch = Vec::new();
        loop {
            let was_shared = batch.len() > 1;
            let synced = self.work_off(std::mem::take(&mut batch)).await.ok();
            // After a failure this node cannot push, so nobody is to wait for it.
            if synced.is_none_or(|synced| synced.push_in.is_none()) {
                self.note_pushed(synced.map_or_else(|| self.mirror.position().stamp, |synced| synced.stamp));
            }
            if self.is_unstable() {
                sleep(SYNC_INTERVAL).await;
            }
            tokio::select! {
                biased;
                _ = queue.recv_many(&mut batch, BATCH) => {}
                () = signals.next_log_change() => {}
                () = self.until_due_after(synced) => {}
            }
            if was_shared && !batch.is_empty() {
                linger(|| queue.len()).await;
                let room = BATCH - batch.len();
                batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            }
        }
    }

    /// Marks that wait for their push go out with another node's sync, or else with one more of this node's.
    async fn until_due_after(&self, synced: Option<Synced>) {
        let due = Instant::now() + SYNC_INTERVAL;
        if let Some(Synced { stamp, push_in: Some(wait), .. }) = synced
            && timeout(wait.min(SYNC_INTERVAL), self.until_pushed(stamp)).await.is_err()
        {
            return;
        }
        sleep_until(due).await;
    }

    async fn work_off(&self, batch: Vec<PendingSync>) -> StoreResult<Synced> {
        let appends: Vec<Append> = batch.iter().flat_map(|caller| &caller.appends).copied().collect();
        let seen = batch.iter().map(|caller| caller.seen).max().unwrap_or_default();
        let backlog = |room| self.mirror.backlog(room, self.clock.now());

        let mut pages = appends.chunks(SYNC_PAGE);
        let first = pages.next().unwrap_or_default();
        let mut result = self.sync(first, &backlog(SYNC_PAGE - first.len()), seen).await;
        while result.is_ok()
            && let Some(page) = pages.next()
        {
            result = self.sync(page, &Backlog::default(), seen).await;
        }
        if result.is_err() {
            self.append_later(&appends);
        }
        for caller in batch {
            let _ = caller.done.send(result.clone());
        }
        while result.is_ok() && self.mirror.unsent() > 0 {
            result = self.sync(&[], &backlog(SYNC_PAGE), seen).await;
        }
        // A store that refuses writes can still confirm the log, which keeps the near cache in use.
        if result.is_err() && self.mirror.unsent() > 0 {
            result = self.sync(&[], &Backlog::default(), seen).await;
        }
        result
    }

    async fn sync(&self, appends: &[Append], backlog: &Backlog, seen: Stamp) -> StoreResult<Synced> {
        let position = self.mirror.position();
        let append = [&backlog.appends, appends].concat();
        let request = SyncRequest { position, seen, append, append_id: fastrand::u32(1..) };
        let asked = Instant::now();
        let reply = self.store.sync(&request).await?;
        let is_first = position.stamp.epoch == 0;
        let is_mistimed = self.align_clock(reply.now, asked) > CLOCK_SLACK && is_first;
        let stamp = reply.stretch.end.stamp;
        if stamp.epoch != position.stamp.epoch && !is_first {
            self.note_new_epoch();
            self.mirror.carry_holds_over(self.clock.now());
        }
        if !self.mirror.apply(&reply, backlog, self.clock.at(asked), is_mistimed) {
            return Err(StoreError::new("the purge log was rolled back"));
        }
        if request.append.iter().any(|append| !append.mark.soft) {
            self.purged_hard.notify_one();
        }
        Ok(Synced {
            stamp,
            at: Timestamp::default() + reply.now,
            push_in: reply.push_in,
            has_other_listeners: reply.has_other_listeners,
        })
    }

    /// Returns how far this node's clock was ahead of the store's.
    fn align_clock(&self, store_time: Duration, asked: Instant) -> Duration {
        let now = Instant::now();
        let before = self.clock.at(now);
        let ahead = self.clock.align(store_time, asked);
        let after = self.clock.at(now);
        if before.since(after).max(after.since(before)) > CLOCK_SLACK {
            self.mirror.follow_clock(before, after);
        }
        ahead
    }

    fn note_new_epoch(&self) {
        tracing::warn!("the purge log was lost or rolled back, so every entry is to be fetched again");
        let mut new_epochs = self.new_epochs.lock();
        new_epochs.push_back(Instant::now());
        if new_epochs.len() > EPOCH_STORM.0 {
            new_epochs.pop_front();
        }
    }
}
