//! The namespace's log of purges.

use std::time::Duration;

use async_trait::async_trait;

use crate::error::StoreResult;
use crate::model::ids::{LogPosition, Stamp};
use crate::model::log::{Append, Bucket, BucketId, Stretch};

/// The log's tail has at least this many marks, so a node that is no further behind has its position checked. It is
/// part of the stored format.
pub(crate) const LOG_TAIL: usize = 65_536;

/// The most marks in a reply or a push. A node that is further behind skips the rest.
pub(crate) const LOG_WINDOW: usize = 4_096;

/// The most marks that one sync appends.
pub(crate) const SYNC_PAGE: usize = LOG_WINDOW / 2;

/// A push costs the store a write to each node, so the next one waits this long for each of them. That keeps pushes to
/// a tenth of Redis's time, whatever the size of the fleet and the rate of writes.
pub(super) const PUSH_PAUSE: Duration = Duration::from_micros(50);

/// After a quiet spell, this many pushes need no pause.
pub(super) const PUSH_BURST: u32 = 4;

#[async_trait]
pub(crate) trait Purges: Send + Sync {
    /// Checks the purge log, appends to it, pushes what is due and reads what the caller lacks.
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply>;

    /// Returns the end of the log, and these buckets as they stand there. The epoch is 0 if there is no log.
    async fn read_buckets(&self, ids: &[BucketId]) -> StoreResult<(Stamp, Vec<Bucket>)>;
}

/// The log starts a new, empty epoch if it is missing or damaged, if it is behind `seen`, or if it is in `position`'s
/// epoch and has another id for that position. A new epoch is the store's time in microseconds, or else just above
/// every epoch named here.
#[derive(Debug, Default)]
pub(crate) struct SyncRequest {
    pub(crate) position: LogPosition,
    /// The highest stamp that this node has met on an entry.
    pub(crate) seen: Stamp,
    /// Each takes the next sequence number.
    pub(crate) append: Vec<Append>,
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
    /// It ends where the log does, and begins at the request's position if that is near enough.
    pub(crate) stretch: Stretch,
    /// Whether the tail still had the request's position, and so could show that it was not rolled back.
    pub(crate) knew_position: bool,
    /// Of any mark in this epoch.
    pub(crate) longest_hold: Duration,
    /// The last marks have yet to be pushed. The first sync after this time will do it, on whichever node.
    pub(crate) push_in: Option<Duration>,
    /// Whether pushes may go to any node but this one.
    pub(crate) has_other_listeners: bool,
}
