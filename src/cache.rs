//! The state that a process's layers share.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::common::defaults;
use crate::engine::{FleetReport, Limits, Node};
use crate::error::{PurgeError, StoreError};
use crate::model::clock::Clock;
use crate::purge::Purge;
use crate::stats::Stats;
use crate::stats::checks::Checks;
use crate::stats::costs::CostlyPath;
use crate::store::{MemoryStore, Store};
use crate::writing::Writing;

/// A store, a near cache and the fills under way. Make one for the process, and give it to each
/// [`CacheLayer`](crate::CacheLayer).
///
/// Clones share everything. Its background task ends when the last clone and the last layer are dropped.
/// It may be built anywhere, but is used on a Tokio runtime with time enabled. Once a second runtime uses
/// it, as tests do with a `static`, the background task moves to a thread of its own.
///
/// ```no_run
/// use tower_stampede::{Cache, Purge};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let cache = Cache::builder().redis("redis://127.0.0.1:6379").namespace("shop").build()?;
/// cache.purge(Purge::tag("shop-1")).await?;
/// cache.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    pub(crate) node: Arc<Node>,
}

impl Cache {
    /// A cache for a single process, which behaves as one on Redis does.
    pub fn in_memory() -> Self {
        Self::over(Arc::new(MemoryStore::new(defaults::MEMORY_STORE)), Limits::default())
    }

    /// A cache that caches nothing, for tests and incidents. Every request and every call of a function goes to its
    /// origin, and `absent_if` still holds.
    ///
    /// Its purges and puts succeed, and reach no Redis. So before the real cache is used again, purge it.
    pub fn disabled() -> Self {
        let limits = Limits { is_disabled: true, near_bytes: 0, ..Limits::default() };
        Self::over(Arc::new(MemoryStore::new(0)), limits)
    }

    pub(crate) fn over(store: Arc<dyn Store>, limits: Limits) -> Self {
        Self { node: Node::new(store, Clock::starting_at(SystemTime::now()), limits) }
    }

    /// Removes entries from the whole fleet, at a cost that does not grow with their number.
    ///
    /// A request that arrives afterwards gets nothing that was fetched before: at once on this node,
    /// and on the others within a push. A fill that is under way cannot undo it.
    ///
    /// # Errors
    ///
    /// If the target is malformed, or if Redis cannot be told. In that case the purge holds on this
    /// node, and is sent again when Redis is back.
    pub async fn purge(&self, purge: Purge) -> Result<(), PurgeError> {
        self.purge_many([purge]).await
    }

    /// The same for a list, in one round trip for each 2,000 targets.
    ///
    /// # Errors
    ///
    /// As for [`purge`](Self::purge). If one target is malformed, nothing is purged.
    pub async fn purge_many(&self, purges: impl IntoIterator<Item = Purge>) -> Result<(), PurgeError> {
        let (mut marks, mut count) = (Vec::new(), 0);
        for purge in purges {
            marks.extend(purge.marks()?);
            tracing::debug!(?purge, "purging");
            count += 1;
        }
        self.node.purge_as(count, &marks, Duration::ZERO).await.map_err(PurgeError::Unconfirmed)
    }

    /// Ties purges to a write, so that they are made however it ends. Call it just before the commit, and
    /// [`Writing::done`] after it.
    ///
    /// A handler is dropped when its client hangs up, and a process can be killed, so a plain [`purge`](Self::purge)
    /// after a commit may never run. This one is left in Redis first: whatever is cached from now on expires within
    /// 5 s of the guard's end, or of the process's.
    ///
    /// ```
    /// # use tower_stampede::{Cache, Purge};
    /// # async fn commit() -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// # let cache = Cache::in_memory();
    /// let write = cache.writing([Purge::path("/shops/1"), Purge::tag("shops")]).await;
    /// commit().await?;
    /// write.done().await?;
    /// # Ok(()) }
    /// ```
    pub async fn writing(&self, purges: impl IntoIterator<Item = Purge>) -> Writing {
        Writing::new(&self.node, purges).begin().await
    }

    /// Checks with one round trip that Redis can be used. The cache serves requests either way, so
    /// call it only to learn of a wrong address or password at start-up.
    ///
    /// # Errors
    ///
    /// If Redis does not answer within its timeout, or rejects this client.
    pub async fn ready(&self) -> Result<(), StoreError> {
        self.node.start();
        self.node.log.confirm().await
    }

    /// Tells the cache whether this process's origin works, as a health check of its app or its pool has found.
    ///
    /// While it does not, this node leaves leases to healthy nodes, so none waits for it. It still gets other nodes'
    /// fills, and calls its origin for the rest. Without this, others wait up to 10 s for an origin that hangs.
    pub fn set_origin_healthy(&self, is_healthy: bool) {
        self.node.set_origin_sick(!is_healthy);
    }

    /// This process's figures.
    pub fn stats(&self) -> Stats {
        self.node.stats()
    }

    /// The paths that have cost this process's origin the most calls lately, costliest first. It tracks 1,024 at a time.
    pub fn costliest_paths(&self) -> Vec<CostlyPath> {
        self.node.figures.costs.costliest()
    }

    /// What [shadow mode](crate::CacheLayer::shadow) and [sampled checks](crate::CacheLayer::verify) have found in this
    /// process, with the paths that any node has found personal.
    pub fn checks(&self) -> Checks {
        self.node.checks()
    }

    /// Lets every node share a path again that a check has found personal. Call it once the cause is mended. It returns
    /// `false` if the path was not listed as personal.
    ///
    /// # Errors
    ///
    /// If Redis cannot be told. The change then holds on this node, and is sent when Redis is back.
    pub async fn share_again(&self, path: &str) -> Result<bool, StoreError> {
        self.node.share_again(path.trim()).await
    }

    /// Shows `report` to the other nodes for 5 s, in place of this node's last. It may be anything of up to 64 KiB, such as
    /// [`stats`](Self::stats) in JSON. It costs one script of three commands.
    ///
    /// # Errors
    ///
    /// If it is larger, or Redis cannot be told.
    pub async fn report_to_fleet(&self, report: &[u8]) -> Result<(), StoreError> {
        self.node.report(report).await
    }

    /// Each other node's last [report](Self::report_to_fleet), if that is at most 5 s old.
    ///
    /// # Errors
    ///
    /// If Redis cannot be asked.
    pub async fn fleet_reports(&self) -> Result<Vec<FleetReport>, StoreError> {
        self.node.reports_of_others().await
    }

    /// Gives the fills under way 10 s to finish, releases the leases of the rest, tries once more to
    /// send any held purges, and disconnects. Later requests are served as if Redis were down.
    pub async fn shutdown(&self) {
        self.node.shutdown().await;
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}
