//! The cache's figures as JSON.

use serde_json::{Value, json};
use tower_stampede::internal::series;
use tower_stampede::{CostlyPath, EntryInfo, OriginStats, Reason, RouteStats, Stats, Timing};

use super::cures;
use crate::router::Site;

pub fn stats(stats: &Stats) -> Value {
    let timing = |Timing { count, total, max, .. }| {
        let (total, max) = (total.as_secs_f64(), max.as_secs_f64());
        json!({ "count": count, "total_seconds": total, "max_seconds": max })
    };
    let redis = &stats.redis;
    json!({
        "requests": stats.requests,
        "hits": stats.hits,
        "near_hits": stats.near_hits,
        "store_hits": stats.store_hits,
        "stale": stats.stale,
        "misses": stats.misses,
        "collapsed": stats.collapsed,
        "bypasses": stats.bypasses,
        "bypasses_by_reason": by_reason(&stats.bypasses_by_reason),
        "not_stored_by_reason": by_reason(&stats.not_stored_by_reason),
        "absent": stats.absent,
        "refused": stats.refused,
        "origin_calls": stats.origin_calls,
        "origin_errors": stats.origin_errors,
        "refreshes": stats.refreshes,
        "purges": stats.purges,
        "purges_pending": stats.purges_pending,
        "waiting": stats.waiting,
        "filling": stats.filling,
        "near_bytes": stats.near_bytes,
        "wait_time": timing(stats.wait_time),
        "fill_time": timing(stats.fill_time),
        "redis": { "state": redis.state.as_str(), "problem": redis.problem, "errors": redis.errors },
        "origin": origin(&stats.origin),
    })
}

pub fn route(route: &RouteStats) -> Value {
    json!({
        "requests": route.requests,
        "hits": route.hits,
        "stale": route.stale,
        "misses": route.misses,
        "collapsed": route.collapsed,
        "bypasses": route.bypasses,
        "absent": route.absent,
        "refused": route.refused,
        "origin_calls": route.origin_calls,
        "bypasses_by_reason": by_reason(&route.bypasses_by_reason),
        "not_stored_by_reason": by_reason(&route.not_stored_by_reason),
        "origin": origin(&route.origin),
    })
}

pub fn origin(origin: &OriginStats) -> Value {
    json!({
        "calls": origin.calls(),
        "codes": series::codes(origin).into_iter().collect::<Value>(),
        "total_seconds": origin.time.as_secs_f64(),
        "within_millis": origin.latency_buckets.iter().map(|(bound, calls)| (bound.as_millis().to_string(), *calls)).collect::<Value>(),
        "bytes": origin.bytes,
    })
}

fn by_reason(counts: &[(Reason, u64)]) -> Value {
    counts.iter().map(|(reason, count)| (reason.as_str(), *count)).collect()
}

pub fn costly_path(path: &CostlyPath, site: &Site) -> Value {
    json!({
        "path": path.path,
        "route": path.route,
        "origin_calls": path.origin_calls,
        "reason": path.reason,
        "culprits": path.culprits,
        "cure": cures::of(path, site),
    })
}

pub fn entry(info: &EntryInfo) -> Value {
    let seconds = |time: Option<std::time::Duration>| time.map(|time| time.as_secs_f64().round() as u64);
    json!({
        "state": info.state.as_str(),
        "route": info.route,
        "bypassed": info.is_bypassed,
        "purged": info.is_purged,
        "warmed": info.is_warmed,
        "status": info.status.map(u16::from),
        "age": info.age.map(|age| age.as_secs()),
        "lifetime": seconds(info.lifetime),
        "size": info.size,
        "variants": info.variants,
        "vary": info.vary.iter().map(|name| name.as_str()).collect::<Vec<_>>(),
    })
}

/// Adds the numbers of `more` to those in the same places of `sum`, or with a `sign` of -1 takes them away. It leaves out
/// texts and lists, and keeps the greater of two maxima.
pub fn add(sum: &mut Value, more: &Value, sign: i64) {
    for (name, value) in more.as_object().into_iter().flatten() {
        let Some(sums) = sum.as_object_mut().filter(|_| value.is_object() || value.is_number()) else {
            continue;
        };
        let own = sums.entry(name).or_insert(if value.is_object() { json!({}) } else { json!(0) });
        match (own.as_i64().zip(value.as_i64()), own.as_f64().zip(value.as_f64())) {
            (_, Some((own_time, time))) if name == "max_seconds" => *own = own_time.max(time).into(),
            (Some((own_count, count)), _) => {
                *own = own_count.saturating_add(count.saturating_mul(sign)).into()
            }
            (_, Some((own_time, time))) => *own = (own_time + time * sign as f64).into(),
            _ => add(own, value, sign),
        }
    }
}
