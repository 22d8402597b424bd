//! Keeps the mirror in step with the store's purge log, and appends this node's purges.
//!
//! One task does all the syncing. Purges that arrive together share a round trip, and none is lost
//! when its caller is dropped.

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
use crate::store::{SYNC_PAGE, Signals, Store, StoreResult, SyncReply, SyncRequest};

/// The timer behind the push.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Callers waiting for a sync. One more fails at once, and its purge is held for later.
const MAX_PENDING: usize = 65_536;

/// A caller has at most three marks, so a batch leaves room in a page for the backlog.
const BATCH: usize = SYNC_PAGE / 4;

/// Where a sync left the log, and when that was on the store's own clock.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "values"), expect(dead_code, reason = "only a put reads it"))]
pub(crate) struct Synced {
    pub(crate) stamp: Stamp,
    pub(crate) at: Timestamp,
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
    store: Arc<dyn Store>,
    clock: Arc<Clock>,
    pending: mpsc::Sender<PendingSync>,
    /// Locked by the task that syncs, and kept here so that another can take its place.
    queue: Mutex<mpsc::Receiver<PendingSync>>,
}

impl PurgeLog {
    pub(crate) fn new(store: Arc<dyn Store>, clock: Arc<Clock>) -> Self {
        let (pending, queue) = mpsc::channel(MAX_PENDING);
        Self {
            mirror: Mirror::new(),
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
    pub(crate) async fn reach(&self, stamp: Stamp) {
        if self.mirror.position().stamp < stamp || !self.mirror.is_trusted(self.clock.now()) {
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

    pub(crate) async fn run(&self, signals: &Signals) {
        let mut queue = self.queue.lock().await;
        let mut batch = Vec::new();
        loop {
            self.work_off(std::mem::take(&mut batch)).await;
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
        let backlog = || self.mirror.backlog(SYNC_PAGE.saturating_sub(marks.len()));

        let mut result = self.sync(&marks, &backlog(), seen).await;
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

    /// The mirror takes the pages all at once, so that it never vouches for half a log.
    async fn sync(&self, marks: &[Mark], backlog: &Backlog, seen: Stamp) -> StoreResult<Synced> {
        let position = self.mirror.position();
        let mut request = SyncRequest {
            position,
            seen: seen.max(position.stamp),
            restart: backlog.restart,
            append: [&backlog.marks, marks].concat(),
            append_id: fastrand::u32(1..),
        };
        let appends_hard = request.append.iter().any(|mark| !mark.soft);
        let mut unread = Vec::new();
        let synced = loop {
            let asked = Instant::now();
            let mut page = self.store.sync(&request).await?;
            self.clock.align(page.now, asked);
            if page.position.stamp.epoch != request.position.stamp.epoch {
                unread.clear();
            }
            unread.append(&mut page.marks);
            if page.complete {
                if position.stamp.epoch != 0 && page.position.stamp.epoch != position.stamp.epoch {
                    tracing::warn!("the purge log was lost or rolled back, so every entry is fetched again");
                }
                let synced = Synced { stamp: page.position.stamp, at: Timestamp::default() + page.now };
                self.mirror.apply(&SyncReply { marks: unread, ..page }, backlog, self.clock.at(asked));
                break synced;
            }
            request =
                SyncRequest { position: page.position, seen: page.position.stamp, ..SyncRequest::default() };
        };
        if appends_hard {
            self.purged_hard.notify_one();
        }
        Ok(synced)
    }
}
