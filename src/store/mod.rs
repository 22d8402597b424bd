//! What the nodes of a fleet share, with one trait for each job.
//!
//! A store moves opaque bytes and keeps each method atomic. It knows nothing of HTTP.

mod chunks;
mod leases;
mod linger;
mod memory;
mod purges;
mod records;
pub(crate) mod redis;
mod reports;
mod signals;
#[cfg(test)]
mod tests;
mod warmed;

use async_trait::async_trait;

pub(crate) use self::chunks::{ChunkRecords, Keep, Pin, Report};
pub(crate) use self::leases::{Claim, Known, Lease, Leases, Parting, Renewal, Stance, Suspect, YIELD};
pub(crate) use self::linger::linger;
#[cfg(test)]
pub(crate) use self::memory::LogSizes;
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::purges::{LOG_TAIL, LOG_WINDOW, Purges, SYNC_PAGE, SyncReply, SyncRequest};
use self::purges::{PUSH_BURST, PUSH_PAUSE};
pub(crate) use self::records::{MAX_VARIANTS, Place, Put, RECORD_ID_LEN, Records};
pub(crate) use self::redis::{Certificates, LoginSource, RedisSettings, RedisStore};
pub(crate) use self::reports::{Board, Reports};
use self::signals::PUSH_BACKLOG;
pub(crate) use self::signals::{Push, Signals, Watch};
use self::warmed::WARMED_PAGE;
pub(crate) use self::warmed::{Listings, Warmed};
pub(crate) use crate::error::StoreResult;
use crate::stats::RedisHealth;

/// Every method but [`run`](Store::run) ends within a bounded time of its turn, and fails at once while the
/// store is known to be down.
#[async_trait]
pub(crate) trait Store:
    Records + Leases + ChunkRecords + Purges + Listings + Reports + 'static
{
    /// Keeps the store connected and passes its pushes on. Dropping the future disconnects it.
    async fn run(&self, signals: &Signals);

    fn health(&self) -> RedisHealth;
}
