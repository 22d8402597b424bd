//! The default of each setting that is both a method of the library and a flag of the gateway.

use std::time::Duration;

pub const NEAR_CACHE: u64 = 64 << 20;
pub const MEMORY_STORE: u64 = 256 << 20;
pub const BODY_MEMORY: u64 = 256 << 20;
pub const LEASE: Duration = Duration::from_secs(3);
pub const REDIS_TIMEOUT: Duration = Duration::from_millis(250);
pub const TRUST_WITHOUT_REDIS: Duration = Duration::from_secs(5);
pub const MAX_FILLS: usize = 1024;
pub const MAX_REFRESHES: usize = 64;
pub const MAX_WAITING: usize = 16_384;

pub const ROUTE_NAME: &str = "default";
pub const TTL: Duration = Duration::from_secs(60);
pub const NEGATIVE_TTL: Duration = Duration::from_secs(30);
pub const JITTER: f64 = 0.1;
pub const DROP_WHEN_IDLE: Duration = Duration::from_secs(24 * 60 * 60);
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);
pub const WAIT: Duration = Duration::from_secs(30);
/// The gateway has no flag for it, but raises it above a long `--upstream-timeout`.
pub const FILL_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_BODY: usize = 8 << 20;
pub const PURGE_ON_WRITE: bool = true;
/// The most that `encodings` takes, since a warm-up loads each combination of them.
pub const MAX_CODINGS: usize = 6;
