//! The cache's figures, in the shape of the admin port's JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tower_stampede::internal::series;
use tower_stampede::{Checks, CostlyPath, OriginStats, Reason, RedisHealth, RouteStats, Stats, Timing};

use super::cures;
use crate::router::Site;

type Counts = BTreeMap<&'static str, u64>;

#[derive(Serialize)]
pub struct CacheFigures {
    requests: u64,
    hits: u64,
    near_hits: u64,
    store_hits: u64,
    stale: u64,
    misses: u64,
    collapsed: u64,
    bypasses: u64,
    absent: u64,
    refused: u64,
    origin_calls: u64,
    origin_errors: u64,
    refreshes: u64,
    purges: u64,
    purges_pending: u64,
    waiting: u64,
    filling: u64,
    near_bytes: u64,
    bypasses_by_reason: Counts,
    not_stored_by_reason: Counts,
    wait_time: Timing,
    fill_time: Timing,
    redis: RedisHealth,
    origin: OriginFigures,
}

impl CacheFigures {
    pub fn of(stats: &Stats) -> Self {
        Self {
            requests: stats.requests,
            hits: stats.hits,
            near_hits: stats.near_hits,
            store_hits: stats.store_hits,
            stale: stats.stale,
            misses: stats.misses,
            collapsed: stats.collapsed,
            bypasses: stats.bypasses,
            absent: stats.absent,
            refused: stats.refused,
            origin_calls: stats.origin_calls,
            origin_errors: stats.origin_errors,
            refreshes: stats.refreshes,
            purges: stats.purges,
            purges_pending: stats.purges_pending,
            waiting: stats.waiting,
            filling: stats.filling,
            near_bytes: stats.near_bytes,
            bypasses_by_reason: by_reason(&stats.bypasses_by_reason),
            not_stored_by_reason: by_reason(&stats.not_stored_by_reason),
            wait_time: stats.wait_time,
            fill_time: stats.fill_time,
            redis: stats.redis.clone(),
            origin: OriginFigures::of(&stats.origin),
        }
    }
}

#[derive(Serialize)]
pub struct RouteFigures {
    requests: u64,
    hits: u64,
    stale: u64,
    misses: u64,
    collapsed: u64,
    bypasses: u64,
    absent: u64,
    refused: u64,
    fill_limit: u64,
    queued: u64,
    shadowed: u64,
    would_hit: u64,
    checks_by_verdict: Counts,
    origin_calls: u64,
    bypasses_by_reason: Counts,
    not_stored_by_reason: Counts,
    origin: OriginFigures,
}

impl RouteFigures {
    /// Orders routes by what they cost.
    pub fn weight(&self) -> (u64, u64) {
        (self.origin_calls, self.requests)
    }

    pub fn of(route: &RouteStats) -> Self {
        Self {
            requests: route.requests,
            hits: route.hits,
            stale: route.stale,
            misses: route.misses,
            collapsed: route.collapsed,
            bypasses: route.bypasses,
            absent: route.absent,
            refused: route.refused,
            fill_limit: route.fill_limit,
            queued: route.queued,
            shadowed: route.shadowed,
            would_hit: route.would_hit,
            checks_by_verdict: route
                .checks_by_verdict
                .iter()
                .map(|(verdict, count)| (verdict.as_str(), *count))
                .collect(),
            origin_calls: route.origin_calls,
            bypasses_by_reason: by_reason(&route.bypasses_by_reason),
            not_stored_by_reason: by_reason(&route.not_stored_by_reason),
            origin: OriginFigures::of(&route.origin),
        }
    }
}

fn by_reason(counts: &[(Reason, u64)]) -> Counts {
    counts.iter().map(|(reason, count)| (reason.as_str(), *count)).collect()
}

#[derive(Serialize)]
pub struct OriginFigures {
    calls: u64,
    codes: Counts,
    total_seconds: f64,
    /// For each bound, the calls that took no longer.
    within_millis: BTreeMap<u64, u64>,
    bytes: u64,
    cut_bodies: u64,
}

impl OriginFigures {
    pub fn of(origin: &OriginStats) -> Self {
        let buckets = origin.latency_buckets.iter();
        Self {
            calls: origin.calls(),
            codes: series::codes(origin).into(),
            total_seconds: origin.time.as_secs_f64(),
            within_millis: buckets.map(|(bound, calls)| (bound.as_millis() as u64, *calls)).collect(),
            bytes: origin.bytes,
            cut_bodies: origin.cut_bodies,
        }
    }

    /// The calls that have ended since an earlier reading.
    pub fn since(self, earlier: &Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(earlier.calls),
            codes: rise(self.codes, &earlier.codes),
            total_seconds: self.total_seconds - earlier.total_seconds,
            within_millis: rise(self.within_millis, &earlier.within_millis),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            cut_bodies: self.cut_bodies.saturating_sub(earlier.cut_bodies),
        }
    }
}

fn rise<K: Ord>(mut counts: BTreeMap<K, u64>, earlier: &BTreeMap<K, u64>) -> BTreeMap<K, u64> {
    for (key, count) in &mut counts {
        *count = count.saturating_sub(earlier.get(key).copied().unwrap_or_default());
    }
    counts
}

#[derive(Clone, Deserialize, Serialize)]
pub struct PathFigures {
    pub path: String,
    pub route: String,
    pub origin_calls: u64,
    reason: String,
    culprits: Vec<String>,
    cure: Option<String>,
}

impl PathFigures {
    pub fn of(path: CostlyPath, site: &Site, checks: &Checks) -> Self {
        Self {
            cure: cures::of(&path, site, checks),
            path: path.path,
            route: path.route,
            origin_calls: path.origin_calls,
            reason: path.reason.to_owned(),
            culprits: path.culprits,
        }
    }
}
