//! A node that is new, or far behind, skips to the end of the log and reads the rest in the background.
//! Meanwhile it asks the store about the few marks that could reach an older entry.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::sleep;

use super::sync::PurgeLog;
use super::targets::{DISTRUST, EVERYTHING};
use crate::model::entry::{Entry, Scope};
use crate::model::ids::{Mark, Stamp};
use crate::store::{SYNC_PAGE, SyncRequest};

const RETRY: Duration = Duration::from_secs(1);

impl PurgeLog {
    pub(super) async fn fill_gaps(&self) {
        loop {
            let Some((epoch, gap)) = self.mirror.gap() else {
                self.skipped.notified().await;
                continue;
            };
            match self.store.sync(&SyncRequest { position: gap.after, ..SyncRequest::default() }).await {
                Ok(page) if page.head.stamp.epoch == epoch && page.position != gap.after => {
                    self.mirror.fill_gap(
                        epoch,
                        page.floor,
                        &page.marks,
                        Some([gap.after, page.position]),
                        self.clock.now(),
                    );
                    tokio::task::yield_now().await;
                }
                _ => sleep(RETRY).await,
            }
        }
    }

    pub(crate) fn has_gap(&self) -> bool {
        self.mirror.gap().is_some()
    }

    /// Makes the mirror able to judge the entry, if the store can be asked.
    pub(crate) async fn vouch_for<C>(&self, entry: &Entry<C>) {
        let stamp = self.mirror.stamp_of(entry);
        self.reach(stamp).await;
        if let Some(until) = self.look_up(&entry.meta.scope, stamp, entry.local.vouched.load(SeqCst)).await {
            entry.local.vouched.store(until, SeqCst);
        }
    }

    /// Returns the end of the gap in which the mirror now has all the scope's marks.
    pub(crate) async fn look_up(&self, scope: &Scope, stamp: Stamp, vouched: u64) -> Option<u64> {
        let (epoch, gap) = self.mirror.gap().filter(|(epoch, gap)| {
            stamp < Stamp { epoch: *epoch, sequence: gap.until } && vouched < gap.until
        })?;
        let targets = scope.targets.iter().copied().chain([scope.written, *EVERYTHING, *DISTRUST]);
        let marks: Vec<Mark> =
            targets.flat_map(|target| [false, true].map(|soft| Mark { target, soft })).collect();
        for marks in marks.chunks(SYNC_PAGE) {
            let found =
                Box::pin(self.store.find_marks(marks)).await.ok().filter(|found| found.epoch == epoch)?;
            self.mirror.fill_gap(epoch, found.floor, &found.marks, None, self.clock.now());
        }
        Some(gap.until)
    }
}
