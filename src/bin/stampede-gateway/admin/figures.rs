//! The cache's figures as JSON and as Prometheus text.

use serde_json::{Map, Value, json};
use tower_stampede::{Stats, Timing};

use crate::common::figures::{self, Family, Metric};

pub fn json(stats: &Stats) -> Value {
    let by_reason: Map<_, _> =
        stats.bypasses_by_reason.iter().map(|(reason, count)| (reason.to_string(), json!(count))).collect();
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
        "bypasses_by_reason": by_reason,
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
    })
}

pub fn prometheus(stats: &Stats) -> String {
    let counters = figures::counters(stats).map(|counter| family("counter", counter));
    let gauges = figures::gauges(stats).map(|gauge| family("gauge", gauge));
    let summaries =
        [summary(figures::WAIT_TIME, stats.wait_time), summary(figures::FILL_TIME, stats.fill_time)];
    counters.into_iter().chain(gauges).chain(summaries).collect()
}

fn family(kind: &str, Family { metric, samples }: Family) -> String {
    let mut text = heading(kind, metric);
    text.extend(samples.into_iter().map(|(label, value)| match label {
        Some((label, of)) => format!("{}{{{label}=\"{of}\"}} {value}\n", metric.name),
        None => format!("{} {value}\n", metric.name),
    }));
    text
}

fn summary(metric: Metric, timing: Timing) -> String {
    let (name, sum, count) = (metric.name, timing.total.as_secs_f64(), timing.count);
    format!("{}{name}_sum {sum}\n{name}_count {count}\n", heading("summary", metric))
}

fn heading(kind: &str, Metric { name, help }: Metric) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}
