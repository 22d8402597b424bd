//! A cache's figures under the names that monitoring knows them by.

#![allow(missing_docs, reason = "they are public only for the gateway")]

use super::{OriginStats, RedisState, RouteStats, Stats};
use crate::model::reason::Reason;

pub const ORIGIN_CODES: [&str; 5] = ["2xx", "3xx", "4xx", "5xx", "error"];

/// Why a request can go to the origin alone, apart from what a response can cause.
const REQUEST_REASONS: [Reason; 6] = [
    Reason::Method,
    Reason::Predicate,
    Reason::RequestBody,
    Reason::Precondition,
    Reason::KeyTooLong,
    Reason::InnerLayer,
];

/// Why a response to a cacheable request can go unstored.
const RESPONSE_REASONS: [Reason; 15] = {
    use Reason::*;
    [
        Upgrade,
        Partial,
        Credentials,
        Private,
        NoStore,
        SetCookie,
        Vary,
        Stream,
        Status,
        NoLifetime,
        TooLarge,
        TooManyTags,
        Outrun,
        OriginFailed,
        Timeout,
    ]
};

const REDIS_STATES: [RedisState; 6] = [
    RedisState::Unused,
    RedisState::Connecting,
    RedisState::Healthy,
    RedisState::Degraded,
    RedisState::Down,
    RedisState::Rejected,
];

#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
}

pub const WAIT_TIME: Metric =
    Metric { name: "stampede_wait_seconds", help: "How long collapsed requests waited." };
pub const FILL_TIME: Metric =
    Metric { name: "stampede_fill_seconds", help: "How long fills and refreshes took." };

pub const ORIGIN_TIME: Metric =
    Metric { name: "stampede_origin_seconds", help: "How long the origin took to answer, bypasses too." };

/// The name and value of each label of a series.
pub type Labels = Vec<(&'static str, String)>;

/// A metric, and the value of each of its series.
#[derive(Debug)]
pub struct Family {
    pub metric: Metric,
    pub samples: Vec<(Labels, u64)>,
}

pub fn counters(stats: &Stats) -> [Family; 21] {
    let tiers = [("near", stats.near_hits), ("store", stats.store_hits)];
    let reasons = from_zero(REQUEST_REASONS.iter().chain(&RESPONSE_REASONS), &stats.bypasses_by_reason);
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
        plain("stampede_origin_calls_total", "Fills, refreshes, bypasses and checks.", stats.origin_calls),
        plain("stampede_origin_errors_total", "Fills and refreshes that failed.", stats.origin_errors),
        plain("stampede_refreshes_total", "Background refreshes.", stats.refreshes),
        plain("stampede_purges_total", "Purges made on this node.", stats.purges),
        plain("stampede_redis_errors_total", "Redis commands that failed.", stats.redis.errors),
        by_route(
            "stampede_route_requests_total",
            "Requests answered, by route and outcome.",
            stats,
            Some("outcome"),
            outcomes,
        ),
        by_route(
            "stampede_route_origin_calls_total",
            "Fills, refreshes, bypasses and checks, by route.",
            stats,
            None,
            |route| vec![("", route.origin_calls)],
        ),
        by_route(
            "stampede_origin_responses_total",
            "The origin's answers to every call, bypasses too.",
            stats,
            Some("code"),
            |route| codes(&route.origin).into(),
        ),
        by_route(
            "stampede_origin_bytes_total",
            "Bytes in the bodies of those answers.",
            stats,
            None,
            |route| vec![("", route.origin.bytes)],
        ),
        by_route(
            "stampede_origin_cut_bodies_total",
            "Those bodies that ended in an error, or were given up while they stalled.",
            stats,
            None,
            |route| vec![("", route.origin.cut_bodies)],
        ),
        by_route(
            "stampede_not_stored_total",
            "Responses to cacheable requests that were not stored.",
            stats,
            Some("reason"),
            |route| from_zero(RESPONSE_REASONS.iter(), &route.not_stored_by_reason),
        ),
        by_route("stampede_checks_total", "Checks against the origin.", stats, Some("verdict"), |route| {
            route.checks_by_verdict.iter().map(|(verdict, checks)| (verdict.as_str(), *checks)).collect()
        }),
        by_route(
            "stampede_shadow_requests_total",
            "Requests in shadow mode, by what the cache would have done.",
            stats,
            Some("outcome"),
            |route| vec![("hit", route.would_hit), ("miss", route.shadowed.saturating_sub(route.would_hit))],
        ),
    ]
}

pub fn gauges(stats: &Stats) -> [Family; 7] {
    let states = REDIS_STATES.map(|state| (state.as_str(), (state == stats.redis.state).into()));
    [
        plain("stampede_purges_pending", "Purges that Redis has yet to be told of.", stats.purges_pending),
        plain("stampede_waiting", "Requests that are waiting for a fill.", stats.waiting),
        plain("stampede_filling", "Fills and refreshes under way.", stats.filling),
        plain("stampede_near_bytes", "Bytes in the near cache.", stats.near_bytes),
        labelled("stampede_redis_state", "1 for the state that Redis is in.", "state", states),
        by_route(
            "stampede_route_fill_limit",
            "Fills that a route's budgets allow at once.",
            stats,
            None,
            |route| vec![("", route.fill_limit)],
        ),
        by_route(
            "stampede_route_queued",
            "Fills and refreshes that are waiting for a place in those budgets.",
            stats,
            None,
            |route| vec![("", route.queued)],
        ),
    ]
}

pub fn codes(origin: &OriginStats) -> [(&'static str, u64); 5] {
    let counts =
        [origin.successes, origin.redirects, origin.client_errors, origin.server_errors, origin.unanswered];
    let mut counts = counts.into_iter();
    ORIGIN_CODES.map(|code| (code, counts.next().unwrap_or_default()))
}

fn outcomes(route: &RouteStats) -> Vec<(&'static str, u64)> {
    let RouteStats { hits, stale, misses, collapsed, bypasses, absent, refused, .. } = *route;
    vec![
        ("hit", hits),
        ("stale", stale),
        ("miss", misses),
        ("collapsed", collapsed),
        ("bypass", bypasses),
        ("absent", absent),
        ("refused", refused),
    ]
}

/// A series that is there from the start shows its first rise.
fn from_zero<'a>(
    usual: impl Iterator<Item = &'a Reason>,
    counts: &[(Reason, u64)],
) -> Vec<(&'static str, u64)> {
    let unseen =
        usual.filter(|reason| counts.iter().all(|(seen, _)| seen != *reason)).map(|reason| (*reason, 0));
    counts.iter().copied().chain(unseen).map(|(reason, count)| (reason.as_str(), count)).collect()
}

fn by_route(
    name: &'static str,
    help: &'static str,
    stats: &Stats,
    label: Option<&'static str>,
    values: fn(&RouteStats) -> Vec<(&'static str, u64)>,
) -> Family {
    let series = |route: &RouteStats| {
        let labels = |of: &str| {
            [("route", route.name.clone())].into_iter().chain(label.map(|label| (label, of.into()))).collect()
        };
        values(route).into_iter().map(|(of, value)| (labels(of), value)).collect::<Vec<_>>()
    };
    Family { metric: Metric { name, help }, samples: stats.routes.iter().flat_map(series).collect() }
}

fn plain(name: &'static str, help: &'static str, value: u64) -> Family {
    Family { metric: Metric { name, help }, samples: vec![(Vec::new(), value)] }
}

fn labelled(
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, u64)>,
) -> Family {
    let samples = values.into_iter().map(|(of, value)| (vec![(label, of.into())], value)).collect();
    Family { metric: Metric { name, help }, samples }
}
