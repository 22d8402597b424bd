//! Keeps the mirror in step with the store's purge log, and appends this node's purges.
//!
//! One task does all the syncing. Purges that arrive together share a round trip, and none is lost
//! when its caller is dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::error::StoreError;
use crate::model::clock::Clock;
use crate::model::ids::{Mark, Stamp};
use crate::model::time::Timestamp;
use crate::purge::mirror::{Backlog, Mirror};
use crate::store::{CLOCK_SLACK, Purges, SYNC_PAGE, Signals, StoreResult, SyncReply, SyncRequest};

/// The timer behind the push.
pub(crate) const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// A node that is further behind than this skips to the end, so that no caller waits for the whole log.
const LONGEST_CATCH_UP: u64 = 2 * SYNC_PAGE as u64;

/// After so many new epochs within this time, a node syncs only once in each interval.
pub(crate) const EPOCH_STORM: (usize, Duration) = (8, Duration::from_secs(10));

/// Callers waiting for a sync. One more fails at once, and its purge is held for later.
const MAX_PENDING: usize = 65_536;

/// Callers that share a sync. Most have few marks, which leaves room in a page for the backlog.
const BATCH: usize = SYNC_PAGE / 4;

/// Where a sync left the log, and when that was on the store's own clock.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "values"), expect(dead_code, reason = "only a put reads it"))]
pub(crate) struct Synced {
    pub(crate) stamp: Stamp,
    pub(crate) at: Timestamp,
    /// A purge that this node had yet to read has been replaced by a later one of the same target.
    pub(crate) hid_a_purge: bool,
}

struct PendingSync {
    marks: Vec<Mark>,
    seen: Stamp,
    done: oneshot::Sender<StoreResult<Synced>>,
}

pub(crate) struct PurgeLog {
    pub(crate) mirror: Mirror,
    /// Rings when this node has appended a hard purge.
    pub(crate) purged_hard: Notify,
    /// Rings when the mirror has a new gap.
    pub(super) skipped: Notify,
    pub(super) store: Arc<dyn Purges>,
    pub(super) clock: Arc<Clock>,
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
            skipped: Notify::new(),
            new_epochs: Default::default(),
            purged_hard: Notify::new(),
            store,
            clock,
            pending,
            queue: Mutex::new(queue),
        }
    }

    /// The marks hold on this node when it returns, with an error too.
    pub(crate) async fn append(&self, marks: Vec<Mark>) -> StoreResult<Synced> {
        self.submit(marks, Stamp::default()).await
    }

    /// Waits for a sync that begins after this call.
    pub(crate) async fn confirm(&self) -> StoreResult<()> {
        self.submit(Vec::new(), Stamp::default()).await.map(drop)
    }

    pub(crate) fn was_read(&self) -> bool {
        self.mirror.position().stamp.epoch != 0
    }

    /// Syncs if the mirror cannot vouch for an entry with this stamp. A log that is behind the stamp too
    /// was rolled back, and starts a new epoch. On failure the stamp stays ahead, which voids its entry.
    pub(super) async fn reach(&self, stamp: Stamp) {
        if self.mirror.position().stamp < stamp || !self.mirror.was_confirmed_lately(self.clock.now()) {
            let _ = self.submit(Vec::new(), stamp).await;
        }
    }

    async fn submit(&self, marks: Vec<Mark>, seen: Stamp) -> StoreResult<Synced> {
        let refusal = loop {
            let (done, result) = oneshot::channel();
            match self.pending.try_send(PendingSync { marks: marks.clone(), seen, done }) {
                Ok(()) => {}
                Err(TrySendError::Full(_)) => break "too many purges are queued",
                Err(TrySendError::Closed(_)) => break "the cache has shut down",
            }
            // No answer means that the syncing task has moved or ended.
            if let Ok(result) = result.await {
                return result;
            }
        };
        self.mirror.hold(&marks, self.clock.now());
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
        tokio::join!(self.keep_in_step(signals), self.fill_gaps());
    }

    async fn keep_in_step(&self, signals: &Signals) {
        let mut queue = self.queue.lock().await;
        let mut batch = Vec::new();
        loop {
            self.work_off(std::mem::take(&mut batch)).await;
            if self.is_unstable() {
                sleep(SYNC_INTERVAL).await;
            }
            tokio::select! {
                biased;
                _ = queue.recv_many(&mut batch, BATCH) => {}
                () = signals.next_log_change() => {}
                () = sleep(SYNC_INTERVAL) => {}
            }
        }
    }

    async fn work_off(&self, batch: Vec<PendingSync>) {
        let marks: Vec<Mark> = batch.iter().flat_map(|caller| &caller.marks).copied().collect();
        let seen = batch.iter().map(|caller| caller.seen).max().unwrap_or_default();
        let backlog = || self.mirror.backlog(SYNC_PAGE.saturating_sub(marks.len()).max(BATCH));

        let mut pages = marks.chunks(SYNC_PAGE);
        let mut result = self.sync(pages.next().unwrap_or_default(), &backlog(), seen).await;
        while result.is_ok()
            && let Some(page) = pages.next()
        {
            result = self.sync(page, &Backlog::default(), seen).await;
        }
        if result.is_err() {
            self.mirror.hold(&marks, self.clock.now());
        }
        for caller in batch {
            let _ = caller.done.send(result.clone());
        }
        while result.is_ok() && self.mirror.unsent() > 0 {
            result = self.sync(&[], &backlog(), seen).await;
        }
        // A store that refuses writes can still confirm the log, which keeps the near cache in use.
        if result.is_err() && self.mirror.unsent() > 0 {
            let _ = self.sync(&[], &Backlog::default(), seen).await;
        }
    }

    /// The mirror takes the pages all at once, so that it never takes half a log for the whole.
    async fn sync(&self, marks: &[Mark], backlog: &Backlog, seen: Stamp) -> StoreResult<Synced> {
        let position = self.mirror.position();
        let mut request = SyncRequest {
            position,
            seen: seen.max(position.stamp),
            restart: backlog.restart,
            append: [&backlog.marks, marks].concat(),
            append_id: fastrand::u32(1..),
        };
        let (appends_hard, mut appended) =
            (request.append.iter().any(|mark| !mark.soft), request.append.clone());
        let (mut unread, mut first) = (Vec::new(), None);
        let synced = loop {
            let asked = Instant::now();
            let mut page = self.store.sync(&request).await?;
            if self.clock.align(page.now, asked) > CLOCK_SLACK && position.stamp.epoch == 0 {
                self.mirror.distrust_this_epoch();
            }
            if page.head.stamp.epoch != request.position.stamp.epoch {
                unread.clear();
            }
            let synced = *first.get_or_insert(Synced {
                stamp: page.head.stamp,
                at: Timestamp::default() + page.now,
                hid_a_purge: hides_a_purge(position.stamp, &page),
            });
            unread.append(&mut page.marks);
            let behind = page.head.stamp.sequence.saturating_sub(page.position.stamp.sequence);
            if behind == 0 || behind > LONGEST_CATCH_UP || unread.len() as u64 > LONGEST_CATCH_UP {
                // This node's own purges hold at once, though they lie in the gap.
                appended.retain(|_| behind > 0 && synced.stamp.epoch == page.head.stamp.epoch);
                unread.extend(appended.iter().map(|mark| (*mark, synced.stamp.sequence)));
                if position.stamp.epoch != 0 && page.head.stamp.epoch != position.stamp.epoch {
                    self.note_new_epoch();
                }
                self.mirror.apply(&SyncReply { marks: unread, ..page }, backlog, self.clock.at(asked));
                break synced;
            }
            request =
                SyncRequest { position: page.position, seen: page.position.stamp, ..SyncRequest::default() };
        };
        if self.has_gap() {
            self.skipped.notify_one();
        }
        if appends_hard {
            self.purged_hard.notify_one();
        }
        Ok(synced)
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

/// The log keeps only the last purge of each target, so one that was replaced leaves a sequence number unused.
fn hides_a_purge(known: Stamp, reply: &SyncReply) -> bool {
    let head = reply.head.stamp;
    let read = if head.epoch == known.epoch { known.sequence } else { 0 };
    (reply.marks.len() as u64) < head.sequence.saturating_sub(read)
}
