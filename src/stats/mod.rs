//! The figures that a cache reports.

pub(crate) mod checks;
pub(crate) mod churn;
pub(crate) mod costs;
pub(crate) mod counters;
#[cfg(feature = "metrics")]
pub(crate) mod exporter;
pub(crate) mod figures;
pub(crate) mod origin;
#[cfg(feature = "serde")]
mod serialize;
#[cfg_attr(not(feature = "metrics"), allow(dead_code, reason = "the library exports them only with it"))]
pub mod series;
pub(crate) mod striped;
pub(crate) mod trace;
mod waits;

use std::fmt;
use std::time::Duration;

use self::checks::Verdict;
use crate::model::reason::Reason;

/// One process's figures since its [`Cache`](crate::Cache) was built.
///
/// An answered request counts in exactly one of `hits`, `stale`, `misses`, `collapsed`, `bypasses`,
/// `absent` and `refused`. With the feature `serde` it can be serialized.
///
/// ```
/// let stats = tower_stampede::Cache::in_memory().stats();
/// println!("{} requests cost {} origin calls", stats.requests, stats.origin_calls);
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Eight random hex digits, which name this node in the entries that it fills.
    pub node_id: String,
    /// Requests answered.
    pub requests: u64,
    /// Requests answered from a fresh entry: `near_hits` plus `store_hits`.
    pub hits: u64,
    /// Hits from the near cache.
    pub near_hits: u64,
    /// Hits from Redis, or from the in-memory store.
    pub store_hits: u64,
    /// Requests answered from an expired or softly purged entry.
    pub stale: u64,
    /// Requests that led a fill.
    pub misses: u64,
    /// Requests answered by another's fill, on this node or any other.
    pub collapsed: u64,
    /// Requests that went to the origin alone.
    pub bypasses: u64,
    /// `bypasses`, split by reason. A reason that has not occurred is left out.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::by_reason"))]
    pub bypasses_by_reason: Vec<(Reason, u64)>,
    /// The origin's responses to cacheable requests that were not stored, by reason. A reason that has not occurred is left out.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::by_reason"))]
    pub not_stored_by_reason: Vec<(Reason, u64)>,
    /// Requests answered 404 by `absent_if` or `warmed_only`.
    pub absent: u64,
    /// Requests that waited, or could not, and got the cache's own 503 or 504.
    pub refused: u64,
    /// Calls to the inner service: fills, refreshes, bypasses and checks.
    pub origin_calls: u64,
    /// Fills and refreshes that ended in an error, a panic, a timeout, a cut body, a 5xx, a 408 or a 429.
    pub origin_errors: u64,
    /// Background refreshes that called the origin.
    pub refreshes: u64,
    /// Purges made on this node, those of write requests too.
    pub purges: u64,
    /// Purges that Redis has yet to be told of.
    pub purges_pending: u64,
    /// Requests that are waiting now, for another's fill or for their turn to fill.
    pub waiting: u64,
    /// Fills and refreshes under way now.
    pub filling: u64,
    /// How long collapsed requests waited.
    pub wait_time: Timing,
    /// How long fills and refreshes took.
    pub fill_time: Timing,
    /// The bytes that the near cache holds.
    pub near_bytes: u64,
    /// How Redis is doing.
    pub redis: RedisHealth,
    /// How the origin has answered every call, bypasses too.
    pub origin: OriginStats,
    /// The figures of each [named](crate::CacheLayer::name) route, after those of `default`.
    pub routes: Vec<RouteStats>,
}

/// The share of the layers and function caches that have one name. Each field means what it does in [`Stats`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RouteStats {
    /// It is `default` for those that have none.
    pub name: String,
    /// Requests answered.
    pub requests: u64,
    /// From a fresh entry.
    pub hits: u64,
    /// From an expired or softly purged entry.
    pub stale: u64,
    /// By a fill that they led.
    pub misses: u64,
    /// By another's fill.
    pub collapsed: u64,
    /// By the origin, alone.
    pub bypasses: u64,
    /// With the cache's own 404.
    pub absent: u64,
    /// With the cache's own 503 or 504.
    pub refused: u64,
    /// How many fills their budgets allow at once now. It is 0 before the first fill.
    pub fill_limit: u64,
    /// Fills and refreshes that are waiting for a place in those budgets now.
    pub queued: u64,
    /// Fills, refreshes, bypasses and checks.
    pub origin_calls: u64,
    /// Requests in [shadow mode](crate::CacheLayer::shadow). They count as bypasses too.
    pub shadowed: u64,
    /// Those of them that the cache would have answered without a call of their own.
    pub would_hit: u64,
    /// How many checks have come to each verdict.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::by_verdict"))]
    pub checks_by_verdict: Vec<(Verdict, u64)>,
    /// `bypasses`, split by reason.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::by_reason"))]
    pub bypasses_by_reason: Vec<(Reason, u64)>,
    /// Responses to cacheable requests that were not stored.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize::by_reason"))]
    pub not_stored_by_reason: Vec<(Reason, u64)>,
    /// How the origin has answered.
    pub origin: OriginStats,
}

/// The origin's answers. A gRPC status counts as the nearest in HTTP, and a function's missing item as a 404.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct OriginStats {
    /// 2xx, and 101.
    pub successes: u64,
    /// 3xx, among them each 304.
    pub redirects: u64,
    /// 4xx.
    pub client_errors: u64,
    /// 5xx.
    pub server_errors: u64,
    /// Calls with no response: an error, a panic, a timeout, or a caller that left after a second or more.
    pub unanswered: u64,
    /// A histogram: for each rising bound, the calls that ended or had their head within it.
    #[cfg_attr(feature = "serde", serde(rename = "within_millis", serialize_with = "serialize::by_millis"))]
    pub latency_buckets: Vec<(Duration, u64)>,
    /// The sum of those times, over all calls.
    #[cfg_attr(feature = "serde", serde(rename = "total_seconds", serialize_with = "serialize::seconds"))]
    pub time: Duration,
    /// Of the bodies.
    pub bytes: u64,
    /// Bodies that ended in an error, or that had a length and were given up after a pause of a second or more.
    pub cut_bodies: u64,
    /// Calls that are waiting for their head now. They count nowhere else here until they end.
    pub under_way: u64,
    /// Those of them that have waited a second or more.
    pub overdue: u64,
    /// Bodies whose next bytes have been awaited that long. Event streams and gRPC calls are left out.
    pub stalled_bodies: u64,
    /// The longest wait that is under way, for a head or for a body's next bytes.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "longest_wait_seconds", serialize_with = "serialize::seconds")
    )]
    pub longest_wait: Duration,
}

impl OriginStats {
    /// All that have ended, in any of the five ways.
    pub fn calls(&self) -> u64 {
        self.successes + self.redirects + self.client_errors + self.server_errors + self.unanswered
    }
}

/// A summary of durations.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Timing {
    /// How many were measured.
    pub count: u64,
    /// Their sum.
    #[cfg_attr(feature = "serde", serde(rename = "total_seconds", serialize_with = "serialize::seconds"))]
    pub total: Duration,
    /// The longest.
    #[cfg_attr(feature = "serde", serde(rename = "max_seconds", serialize_with = "serialize::seconds"))]
    pub max: Duration,
}

/// How Redis is doing, as one node sees it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RedisHealth {
    /// The state now.
    pub state: RedisState,
    /// What is wrong, unless all is well. It never holds a password.
    pub problem: Option<String>,
    /// Commands that have failed or timed out.
    pub errors: u64,
}

/// Whether a node can use Redis. It answers requests in every state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedisState {
    /// The cache is in memory.
    Unused,
    /// The first attempt to connect has not ended.
    Connecting,
    /// Commands and pushes work.
    Healthy,
    /// Redis answers, but a shard is down, or writes, purges or pushes keep failing.
    Degraded,
    /// Redis does not answer, so each node fills for itself.
    Down,
    /// The password, the ACL or the certificate is wrong, so each node fills for itself.
    Rejected,
}

impl RedisState {
    /// A short, stable label, such as `healthy`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Unused => "unused",
            Self::Connecting => "connecting",
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Down => "down",
            Self::Rejected => "rejected",
        }
    }
}

impl fmt::Display for RedisState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
