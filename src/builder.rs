//! Settings for a [`Cache`], and their checks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower::BoxError;

use crate::cache::Cache;
use crate::common::defaults;
use crate::common::limits::{LONGEST_WAIT, MOST_PERMITS};
use crate::engine::Limits;
use crate::error::BuildError;
use crate::store::{Certificates, LoginSource, MemoryStore, RedisSettings, RedisStore, Store};

const MAX_NAMESPACE_LEN: usize = 128;
const SHORTEST_LEASE: Duration = Duration::from_millis(10);
const SHORTEST_LOGIN_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_REPLICA_LAG: Duration = Duration::from_secs(60 * 60);
const LONGEST_TRUST: Duration = Duration::from_secs(366 * 24 * 60 * 60);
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
    certificates: Certificates,
    login: Option<LoginSource>,
    namespace: String,
    redis_timeout: Duration,
    memory_store: u64,
    limits: Limits,
}

impl Default for CacheBuilder {
    fn default() -> Self {
        Self {
            url: None,
            certificates: Certificates::default(),
            login: None,
            namespace: "stampede".into(),
            redis_timeout: defaults::REDIS_TIMEOUT,
            memory_store: defaults::MEMORY_STORE,
            limits: Limits::default(),
        }
    }
}

impl Cache {
    /// Starts with the defaults, which keep everything in memory.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }
}

impl CacheBuilder {
    /// Shares entries, leases and purges through this Redis or Valkey. The schemes are `redis`,
    /// `redis-cluster` and `redis-sentinel`; with the feature `tls`, also each with `rediss`.
    /// `redis+unix:///run/redis.sock` names a Unix socket.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..self }
    }

    /// Trusts these PEM certificates for a `rediss` URL, in place of the system's. One of them may be the
    /// server's own self-signed certificate.
    #[cfg(feature = "tls")]
    pub fn redis_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.ca = Some(pem.into());
        self
    }

    /// Shows this PEM certificate, followed by any intermediates, to a `rediss` server that asks for one.
    #[cfg(feature = "tls")]
    pub fn redis_client_certificate(mut self, pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.client = Some((pem.into(), key_pem.into()));
        self
    }

    /// Logs in with the user name and password that `ask` gives, for a password that rotates or a token that
    /// expires. An empty name means Redis's default user.
    ///
    /// It is asked for each new connection, and again after each `interval`, when open connections take on a
    /// login that has changed. So choose an interval well within a token's life, and cache a token that is
    /// costly to get. A call may take 10 s. Its error is logged, so it must hold no secret.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let builder = tower_stampede::Cache::builder().redis("redis://127.0.0.1").redis_login(
    ///     Duration::from_secs(60),
    ///     || async { Ok(("shop".to_owned(), tokio::fs::read_to_string("/run/secrets/token").await?)) },
    /// );
    /// ```
    pub fn redis_login<F>(self, interval: Duration, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), BoxError>> + Send + 'static,
    {
        Self { login: Some(LoginSource::new(interval, ask)), ..self }
    }

    /// How long Redis may be silent before a request goes on without it. The default is 250 ms.
    pub fn redis_timeout(self, redis_timeout: Duration) -> Self {
        Self { redis_timeout, ..self }
    }

    /// Starts every Redis key, so that several applications can share a server. Nodes with the same
    /// namespace form a fleet. The default is `stampede`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The size in bytes of the store that is used without Redis. The default is 256 MiB. A response that the near
    /// cache has too is in memory once, and counts only there.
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

    /// How long an entry in the near cache serves when this node cannot prove that no purge has passed it: while
    /// Redis is away, or after Redis has lost the purge log. It is renewed in the background before that time ends.
    ///
    /// The default, and the least, is 5 s. **More spares the origin, but a purge that this node cannot hear of may
    /// take that long to hold on it.** Every purge that it knows of, or learns of later, holds at once.
    pub fn trust_without_redis(mut self, window: Duration) -> Self {
        self.limits.trust = window;
        self
    }

    /// How far the database replica that the origin reads may be behind its writes. The default is 0, and the most is
    /// an hour.
    ///
    /// A fill just after a purge could read the old data, and keep it for a whole lifetime. With a lag, what is fetched
    /// within that time after a purge expires when the time is up. Set it on each process that writes or purges.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.limits.replica_lag = lag;
        self
    }

    /// The most fills and refreshes at once in this process, for each layer or function cache that sets no cap of its
    /// own. The rest queue. Below the cap, each finds its own limit from the origin's delay. The default is 1,024.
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
        let Self { url, certificates, login, namespace, redis_timeout, memory_store, limits } = self;
        let namespace = checked_namespace(&namespace)?;
        check("lease", limits.lease, SHORTEST_LEASE, LONGEST_WAIT)?;
        check("trust_without_redis", limits.trust, defaults::TRUST_WITHOUT_REDIS, LONGEST_TRUST)?;
        check("replica_lag", limits.replica_lag, Duration::ZERO, LONGEST_REPLICA_LAG)?;
        check("redis_timeout", redis_timeout, SHORTEST_TIMEOUT, LONGEST_WAIT)?;
        if let Some(login) = &login {
            check("the interval of redis_login", login.interval, SHORTEST_LOGIN_INTERVAL, LONGEST_WAIT)?;
        }
        check("max_fills", limits.fills, 1, MOST_PERMITS)?;
        limits.passes.map_or(Ok(()), |passes| check("max_passes", passes, 1, MOST_PERMITS))?;
        check("max_refreshes", limits.refreshes, 1, MOST_PERMITS)?;
        check("max_waiting", limits.waiting, 0, MOST_PERMITS)?;
        let store: Arc<dyn Store> = match url {
            Some(url) => {
                let settings = RedisSettings { url, certificates, login, namespace, timeout: redis_timeout };
                Arc::new(RedisStore::new(settings)?)
            }
            None => match certificates.given().or(login.map(|_| "a login")) {
                Some(given) => {
                    return Err(BuildError(format!("{given} for Redis is given, but no Redis URL")));
                }
                None => Arc::new(MemoryStore::new(memory_store)),
            },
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
