//! Settings for a [`Cache`], and their checks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::cache::Cache;
use crate::common::defaults;
use crate::common::limits::{LONGEST_WAIT, MOST_PERMITS};
use crate::engine::Limits;
use crate::error::BuildError;
use crate::store::{MemoryStore, RedisSettings, RedisStore, Store};

const MAX_NAMESPACE_LEN: usize = 128;
const SHORTEST_LEASE: Duration = Duration::from_millis(10);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// Builds a [`Cache`].
///
/// ```
/// let cache = tower_stampede::Cache::builder().near_cache(16 << 20).max_fills(64).build()?;
/// # Ok::<(), tower_stampede::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use = "call `build` to get the cache"]
pub struct CacheBuilder {
    url: Option<String>,
    ca_pem: Option<Vec<u8>>,
    namespace: String,
    redis_timeout: Duration,
    memory_store: u64,
    limits: Limits,
}

impl Default for CacheBuilder {
    fn default() -> Self {
        Self {
            url: None,
            ca_pem: None,
            namespace: "stampede".into(),
            redis_timeout: defaults::REDIS_TIMEOUT,
            memory_store: defaults::MEMORY_STORE,
            limits: Limits::default(),
        }
    }
}

impl CacheBuilder {
    /// Shares entries, leases and purges through this Redis or Valkey. The schemes are `redis`,
    /// `redis-cluster` and `redis-sentinel`; with the feature `tls`, also each with `rediss`.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Trusts these PEM certificates for a `rediss` URL, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn redis_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca_pem: Some(pem.into()), ..self }
    }

    /// How long one Redis command may take. The default is 250 ms.
    pub fn redis_timeout(self, redis_timeout: Duration) -> Self {
        Self { redis_timeout, ..self }
    }

    /// Starts every Redis key, so that several applications can share a server. Nodes with the same
    /// namespace form a fleet. The default is `stampede`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The size in bytes of the store that is used without Redis. The default is 256 MiB.
    pub fn memory_store(self, bytes: u64) -> Self {
        Self { memory_store: bytes, ..self }
    }

    /// The size in bytes of this process's own copy of hot entries. The default is 64 MiB, and zero
    /// turns it off.
    pub fn near_cache(mut self, bytes: u64) -> Self {
        self.limits.near_bytes = bytes;
        self
    }

    /// The most bytes of large and slow bodies that this process holds in transit, beside the near cache. Past it,
    /// slow readers are served from the store. The default is 256 MiB.
    pub fn body_memory(mut self, bytes: u64) -> Self {
        self.limits.body_bytes = bytes;
        self
    }

    /// How long the fleet waits for a node that dies during a fill. A living node renews its lease
    /// every third of this. The default is 3 s.
    pub fn lease(mut self, length: Duration) -> Self {
        self.limits.lease = length;
        self
    }

    /// Fills at once in this process; the rest queue. The default is 1,024.
    pub fn max_fills(mut self, fills: usize) -> Self {
        self.limits.fills = fills;
        self
    }

    /// Calls in this process that go to the origin alone and await its head, at once: writes, bypasses
    /// and pages that may not be shared. The rest queue as fills do. There is no limit by default.
    pub fn max_passes(mut self, calls: usize) -> Self {
        self.limits.passes = Some(calls);
        self
    }

    /// Background refreshes at once in this process; other entries stay stale. The default is 64.
    pub fn max_refreshes(mut self, refreshes: usize) -> Self {
        self.limits.refreshes = refreshes;
        self
    }

    /// Requests that may wait in this process, for another's fill or for their turn at the origin. One
    /// more gets the stale entry if allowed, or 503 with `Retry-After`. The default is 16,384.
    pub fn max_waiting(mut self, requests: usize) -> Self {
        self.limits.waiting = requests;
        self
    }

    /// Makes the cache. It connects in the background, so Redis need not be up yet.
    ///
    /// # Errors
    ///
    /// If the URL, the certificates, the namespace or a limit is not valid.
    pub fn build(self) -> Result<Cache, BuildError> {
        let Self { url, ca_pem, namespace, redis_timeout, memory_store, limits } = self;
        let namespace = checked_namespace(&namespace)?;
        check("lease", limits.lease, SHORTEST_LEASE, LONGEST_WAIT)?;
        check("redis_timeout", redis_timeout, SHORTEST_TIMEOUT, LONGEST_WAIT)?;
        check("max_fills", limits.fills, 1, MOST_PERMITS)?;
        limits.passes.map_or(Ok(()), |passes| check("max_passes", passes, 1, MOST_PERMITS))?;
        check("max_refreshes", limits.refreshes, 1, MOST_PERMITS)?;
        check("max_waiting", limits.waiting, 0, MOST_PERMITS)?;
        let store: Arc<dyn Store> = match url {
            Some(url) => {
                Arc::new(RedisStore::new(RedisSettings { url, ca_pem, namespace, timeout: redis_timeout })?)
            }
            None if ca_pem.is_some() => {
                return Err(BuildError("a CA for Redis is given, but no Redis URL".into()));
            }
            None => Arc::new(MemoryStore::new(memory_store)),
        };
        Ok(Cache::over(store, limits))
    }
}

/// It leaves out the URL, which may hold a password.
impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("namespace", &self.namespace)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

fn check<T: PartialOrd + fmt::Debug>(name: &str, value: T, least: T, most: T) -> Result<(), BuildError> {
    if least <= value && value <= most {
        Ok(())
    } else {
        Err(BuildError(format!("{name} must be from {least:?} to {most:?}, not {value:?}")))
    }
}

/// Braces would move every key into one slot of a cluster, and away from its script's other keys.
fn checked_namespace(typed: &str) -> Result<String, BuildError> {
    let namespace = typed.trim();
    let allowed =
        |character: char| !(character.is_control() || character.is_whitespace() || "{}".contains(character));
    if (1..=MAX_NAMESPACE_LEN).contains(&namespace.len()) && namespace.chars().all(allowed) {
        Ok(namespace.to_owned())
    } else {
        Err(BuildError(format!(
            "the namespace {typed:?} must be 1 to {MAX_NAMESPACE_LEN} bytes, without spaces or braces"
        )))
    }
}
