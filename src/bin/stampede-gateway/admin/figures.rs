//! The cache's figures as JSON and as Prometheus text.

use serde_json::{Map, Value, json};
use tower_stampede::{RedisState, Stats, Timing};

const REDIS_STATES: [RedisState; 6] = [
    RedisState::Unused,
    RedisState::Connecting,
    RedisState::Healthy,
    RedisState::Degraded,
    RedisState::Down,
    RedisState::Rejected,
];

/// A name, its value and what it means.
type Figure<T> = (&'static str, T, &'static str);

fn counters(stats: &Stats) -> [Figure<u64>; 11] {
    [
        ("requests", stats.requests, "Requests answered."),
        ("hits", stats.hits, "Requests answered from a fresh entry."),
        ("stale", stats.stale, "Requests answered from an expired or softly purged entry."),
        ("misses", stats.misses, "Requests that led a fill."),
        ("collapsed", stats.collapsed, "Requests answered by another's fill."),
        ("absent", stats.absent, "Requests answered 404 because the URL is not warmed."),
        ("refused", stats.refused, "Requests that got the cache's own 503 or 504."),
        ("origin_calls", stats.origin_calls, "Calls to the upstream: fills, refreshes and bypasses."),
        ("origin_errors", stats.origin_errors, "Fills and refreshes that failed."),
        ("refreshes", stats.refreshes, "Background refreshes."),
        ("purges", stats.purges, "Purges made on this node."),
    ]
}

fn gauges(stats: &Stats) -> [Figure<u64>; 4] {
    [
        ("purges_pending", stats.purges_pending, "Purges that Redis has yet to be told of."),
        ("waiting", stats.waiting, "Requests that are waiting for a fill."),
        ("filling", stats.filling, "Fills and refreshes under way."),
        ("near_bytes", stats.near_bytes, "Bytes in the near cache."),
    ]
}

fn timings(stats: &Stats) -> [Figure<Timing>; 2] {
    [
        ("wait", stats.wait_time, "How long collapsed requests waited."),
        ("fill", stats.fill_time, "How long fills and refreshes took."),
    ]
}

pub fn json(stats: &Stats) -> Value {
    let by_reason: Map<_, _> =
        stats.bypasses_by_reason.iter().map(|(reason, count)| (reason.to_string(), json!(count))).collect();
    let redis = &stats.redis;
    let mut all = Map::from_iter([
        ("near_hits".into(), json!(stats.near_hits)),
        ("store_hits".into(), json!(stats.store_hits)),
        ("bypasses".into(), json!(stats.bypasses)),
        ("bypasses_by_reason".into(), by_reason.into()),
        (
            "redis".into(),
            json!({ "state": redis.state.as_str(), "problem": redis.problem, "errors": redis.errors }),
        ),
    ]);
    for (name, value, _) in counters(stats).into_iter().chain(gauges(stats)) {
        all.insert(name.into(), value.into());
    }
    for (name, Timing { count, total, max, .. }, _) in timings(stats) {
        let timing =
            json!({ "count": count, "total_seconds": total.as_secs_f64(), "max_seconds": max.as_secs_f64() });
        all.insert(format!("{name}_time"), timing);
    }
    all.into()
}

pub fn prometheus(stats: &Stats) -> String {
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: &[String]| {
        text += &format!("# HELP stampede_{name} {help}\n# TYPE stampede_{name} {kind}\n");
        text.extend(samples.iter().map(|sample| format!("stampede_{name}{sample}\n")));
    };
    let labelled = |label: &str, value: &str, count: u64| format!("{{{label}=\"{value}\"}} {count}");

    for (name, value, help) in counters(stats) {
        let samples = match name {
            "hits" => {
                vec![labelled("tier", "near", stats.near_hits), labelled("tier", "store", stats.store_hits)]
            }
            _ => vec![format!(" {value}")],
        };
        family(&format!("{name}_total"), "counter", help, &samples);
    }
    let reasons =
        stats.bypasses_by_reason.iter().map(|(reason, count)| labelled("reason", reason.as_str(), *count));
    family(
        "bypasses_total",
        "counter",
        "Requests that went to the upstream alone.",
        &reasons.collect::<Vec<_>>(),
    );
    for (name, value, help) in gauges(stats) {
        family(name, "gauge", help, &[format!(" {value}")]);
    }
    for (name, timing, help) in timings(stats) {
        let samples = [format!("_sum {}", timing.total.as_secs_f64()), format!("_count {}", timing.count)];
        family(&format!("{name}_seconds"), "summary", help, &samples);
    }
    let states =
        REDIS_STATES.map(|state| labelled("state", state.as_str(), (state == stats.redis.state).into()));
    family("redis_state", "gauge", "1 for the state that Redis is in.", &states);
    family(
        "redis_errors_total",
        "counter",
        "Redis commands that failed.",
        &[format!(" {}", stats.redis.errors)],
    );
    text
}
