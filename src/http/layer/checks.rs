//! The settings by which a layer checks itself against its origin.

use super::CacheLayer;

/// # Checks
///
/// [`Cache::checks`](crate::Cache::checks) gives what they have found.
impl CacheLayer {
    /// Answers every request from the origin, and works out what the cache would have said. It adds no call to the
    /// origin, and stores a checksum in place of each body. It is off by default.
    ///
    /// Writes still purge, and a [warm-up](crate::warm()) still stores real entries. A layer inside this one still caches.
    ///
    /// ```
    /// # use tower_stampede::{Cache, CacheLayer};
    /// let cache = Cache::in_memory();
    /// let layer = CacheLayer::new(&cache).shadow(true);
    /// // Later, after some real traffic:
    /// let checks = cache.checks();
    /// println!("{} of {} requests would have hit", checks.would_hit, checks.requests);
    /// ```
    pub fn shadow(self, is_shadow: bool) -> Self {
        self.with(|policy| policy.fill.shadow = is_shadow)
    }

    /// Asks the origin again for this share of hits, from 0 to 1, after the client has had its answer. The default is zero.
    ///
    /// An entry that has changed with no purge is replaced. If callers get different answers, no node shares that path
    /// until [`Cache::share_again`](crate::Cache::share_again) is called. Paths that have never been checked go first,
    /// and no check is made while the origin is busy.
    pub fn verify(self, share: f64) -> Self {
        self.with(|policy| policy.fill.set_verify(share))
    }
}
