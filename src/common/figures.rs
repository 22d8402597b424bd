//! A cache's figures under the names that monitoring knows them by.

use crate::{RedisState, Stats};

const REDIS_STATES: [RedisState; 6] = [
    RedisState::Unused,
    RedisState::Connecting,
    RedisState::Healthy,
    RedisState::Degraded,
    RedisState::Down,
    RedisState::Rejected,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Metric {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
}

pub(crate) const WAIT_TIME: Metric =
    Metric { name: "stampede_wait_seconds", help: "How long collapsed requests waited." };
pub(crate) const FILL_TIME: Metric =
    Metric { name: "stampede_fill_seconds", help: "How long fills and refreshes took." };

/// The name and value of a series' one label, if it has any.
pub(crate) type Label = Option<(&'static str, &'static str)>;

/// A metric, and the value of each of its series.
pub(crate) struct Family {
    pub(crate) metric: Metric,
    pub(crate) samples: Vec<(Label, u64)>,
}

pub(crate) fn counters(stats: &Stats) -> [Family; 13] {
    let tiers = [("near", stats.near_hits), ("store", stats.store_hits)];
    let reasons = stats.bypasses_by_reason.iter().map(|(reason, total)| (reason.as_str(), *total));
    [
        plain("stampede_requests_total", "Requests answered.", stats.requests),
        labelled("stampede_hits_total", "Requests answered from a fresh entry.", "tier", tiers),
        plain(
            "stampede_stale_total",
            "Requests answered from an expired or softly purged entry.",
            stats.stale,
        ),
        plain("stampede_misses_total", "Requests that led a fill.", stats.misses),
        plain("stampede_collapsed_total", "Requests answered by another's fill.", stats.collapsed),
        labelled("stampede_bypasses_total", "Requests that went to the origin alone.", "reason", reasons),
        plain("stampede_absent_total", "Requests answered 404 without the origin.", stats.absent),
        plain("stampede_refused_total", "Requests that got the cache's own 503 or 504.", stats.refused),
        plain("stampede_origin_calls_total", "Fills, refreshes and bypasses.", stats.origin_calls),
        plain("stampede_origin_errors_total", "Fills and refreshes that failed.", stats.origin_errors),
        plain("stampede_refreshes_total", "Background refreshes.", stats.refreshes),
        plain("stampede_purges_total", "Purges made on this node.", stats.purges),
        plain("stampede_redis_errors_total", "Redis commands that failed.", stats.redis.errors),
    ]
}

pub(crate) fn gauges(stats: &Stats) -> [Family; 5] {
    let states = REDIS_STATES.map(|state| (state.as_str(), (state == stats.redis.state).into()));
    [
        plain("stampede_purges_pending", "Purges that Redis has yet to be told of.", stats.purges_pending),
        plain("stampede_waiting", "Requests that are waiting for a fill.", stats.waiting),
        plain("stampede_filling", "Fills and refreshes under way.", stats.filling),
        plain("stampede_near_bytes", "Bytes in the near cache.", stats.near_bytes),
        labelled("stampede_redis_state", "1 for the state that Redis is in.", "state", states),
    ]
}

fn plain(name: &'static str, help: &'static str, value: u64) -> Family {
    Family { metric: Metric { name, help }, samples: vec![(None, value)] }
}

fn labelled(
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, u64)>,
) -> Family {
    let samples = values.into_iter().map(|(of, value)| (Some((label, of)), value)).collect();
    Family { metric: Metric { name, help }, samples }
}
