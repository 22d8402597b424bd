//! The default of each setting that is both a method of the library and a flag of the gateway.

use std::time::Duration;

pub(crate) const NEAR_CACHE: u64 = 64 << 20;
pub(crate) const MEMORY_STORE: u64 = 256 << 20;
pub(crate) const BODY_MEMORY: u64 = 256 << 20;
pub(crate) const LEASE: Duration = Duration::from_secs(3);
pub(crate) const REDIS_TIMEOUT: Duration = Duration::from_millis(250);
pub(crate) const TRUST_WITHOUT_REDIS: Duration = Duration::from_secs(5);
pub(crate) const MAX_FILLS: usize = 1024;
pub(crate) const MAX_REFRESHES: usize = 64;
pub(crate) const MAX_WAITING: usize = 16_384;

pub(crate) const ROUTE_NAME: &str = "default";
pub(crate) const TTL: Duration = Duration::from_secs(60);
pub(crate) const NEGATIVE_TTL: Duration = Duration::from_secs(30);
pub(crate) const JITTER: f64 = 0.1;
pub(crate) const DROP_WHEN_IDLE: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);
pub(crate) const WAIT: Duration = Duration::from_secs(30);
/// The gateway has no flag for it, but raises it above a long `--upstream-timeout`.
pub(crate) const FILL_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const MAX_BODY: usize = 8 << 20;
pub(crate) const PURGE_ON_WRITE: bool = true;
