//! The namespace's log of purges.

use std::time::Duration;

use async_trait::async_trait;

use crate::error::StoreResult;
use crate::model::ids::{LogPosition, Mark, Stamp};

/// Distinct marks in the purge log. Past it the oldest are dropped and the floor rises.
pub(crate) const LOG_CAP: usize = 100_000;

/// The log shrinks to no fewer marks than this, with age or when the store is full.
pub(super) const LOG_LEAST: usize = 30_000;

/// Beyond the least, a mark is dropped when it is this old, or up to twice as old.
pub(super) const LOG_AGE: Duration = Duration::from_secs(12 * 60 * 60);

/// How many appends a mirror may fall behind and still have its position confirmed. It is part of the stored format.
pub(crate) const LOG_RING: usize = 250_000;

/// The most marks that one sync sends, and the most that it returns.
pub(crate) const SYNC_PAGE: usize = 2_000;

#[async_trait]
pub(crate) trait Purges: Send + Sync {
    /// Checks the purge log, appends to it and reads what the caller lacks.
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply>;

    /// Looks these marks up in the purge log.
    async fn find_marks(&self, marks: &[Mark]) -> StoreResult<FoundMarks>;
}

/// The log starts a new, empty epoch if it is missing or damaged, if `restart` is set, if it is
/// behind `seen`, or if it is in `position`'s epoch and has another id for that position.
/// A new epoch is the store's time in microseconds, or else just above every epoch named here.
#[derive(Debug, Default)]
pub(crate) struct SyncRequest {
    pub(crate) position: LogPosition,
    /// The highest stamp that this node has met, in its mirror or on an entry.
    pub(crate) seen: Stamp,
    pub(crate) restart: bool,
    /// Each takes the next sequence number, and replaces an earlier record of the same mark.
    pub(crate) append: Vec<Mark>,
    /// The random id of these appends.
    pub(crate) append_id: u32,
}

impl SyncRequest {
    /// A log that is behind this has been rolled back.
    pub(super) fn highest(&self) -> Stamp {
        self.seen.max(self.position.stamp)
    }
}

#[derive(Debug)]
pub(crate) struct SyncReply {
    /// The store's clock, since the Unix epoch.
    pub(crate) now: Duration,
    /// Marks after the request's position (all of them, in another epoch), oldest first.
    pub(crate) marks: Vec<(Mark, u64)>,
    /// Where these marks bring the caller. The id is 0 at sequence 0.
    pub(crate) position: LogPosition,
    /// The end of the log.
    pub(crate) head: LogPosition,
    /// The highest sequence number dropped for the cap.
    pub(crate) floor: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct FoundMarks {
    /// It is 0 if there is no log.
    pub(crate) epoch: u64,
    pub(crate) floor: u64,
    pub(crate) marks: Vec<(Mark, u64)>,
}
