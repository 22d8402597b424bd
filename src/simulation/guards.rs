//! Writes under `Cache::writing`, which are finished, dropped or killed.

use std::time::Duration;

use tokio::time::sleep;

use super::history::{NEVER, Purged};
use super::process::Process;
use super::site::Page;
use super::{ms, secs};
use crate::Purge;
use crate::purge::TIME_TO_COMMIT;

/// A commit that a process sent just before its death is covered for this long.
const COMMIT_AFTER_DEATH: Duration = ms(2_900);

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Done,
    /// The database commits some time later.
    Dropped,
}

impl Process {
    pub(super) async fn write_under_guard(&self, page: Page, length: Duration, ending: Ending) {
        let id = self.world.record(|history, now| {
            history.purges.push(Purged {
                pid: self.pid,
                pages: vec![page],
                soft: false,
                during: now..NEVER,
                confirmed: false,
                hold: TIME_TO_COMMIT + self.settings.limits.replica_lag,
                visible_at: NEVER,
                is_guard: true,
            });
            history.purges.len() - 1
        });
        let guard = self.cache.writing([Purge::path(page.path())]).await;
        sleep(length).await;
        match ending {
            Ending::Done => {
                self.end_guard(id, Duration::ZERO);
                self.record_purge(vec![page], false, async { guard.done().await.is_ok() }).await;
            }
            Ending::Dropped => {
                self.end_guard(id, TIME_TO_COMMIT.mul_f64(fastrand::f64()));
                drop(guard);
            }
        }
    }

    /// A write whose guard has only just been asked for has sent no commit.
    pub(super) fn end_guards_by_death(&self) {
        let open: Vec<_> = self.world.record(|history, now| {
            let is_open = |it: &Purged| {
                it.is_guard && it.pid == self.pid && it.during.end == NEVER && it.during.start + ms(50) < now
            };
            (0..history.purges.len()).filter(|id| is_open(&history.purges[*id])).collect()
        });
        for id in open {
            self.end_guard(id, COMMIT_AFTER_DEATH.mul_f64(fastrand::f64()));
        }
    }

    /// A guard is not told whether the store has its purges, so they count as confirmed if it could be reached.
    fn end_guard(&self, id: usize, commits_in: Duration) {
        self.world.record(|history, now| {
            let began = history.purges[id].during.start;
            let confirmed = history.is_connected(self.pid, began.saturating_sub(secs(1))..now + ms(10));
            let guard = &mut history.purges[id];
            guard.during.end = now;
            guard.confirmed = confirmed;
            guard.visible_at = now + commits_in + self.settings.limits.replica_lag;
        });
    }
}
