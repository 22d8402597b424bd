//! All that a node counts: its routes' counters, and what belongs to no route.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::checks::Verdicts;
use super::churn::Churn;
use super::costs::Costs;
use super::counters::{Counters, Event};
use super::{OriginStats, RedisHealth, RouteStats, Stats, Timing};
use crate::common::defaults::ROUTE_NAME;
use crate::common::limits::MOST_ROUTE_NAMES;
use crate::model::ids::NodeId;
use crate::model::reason::Reason;
use crate::stats::series::{FILL_TIME, WAIT_TIME};

pub(crate) struct Figures {
    pub(crate) node_id: NodeId,
    pub(crate) unnamed: Arc<Counters>,
    named: Mutex<BTreeMap<Arc<str>, Arc<Counters>>>,
    pub(crate) costs: Costs,
    pub(crate) churn: Churn,
    pub(crate) verdicts: Verdicts,
    pub(crate) purges: AtomicU64,
    pub(crate) wait_time: Stopwatch,
    pub(crate) fill_time: Stopwatch,
}

impl Figures {
    pub(crate) fn new() -> Self {
        let stopwatch = |metric| Stopwatch { metric, timing: Mutex::default() };
        Self {
            node_id: NodeId::random(),
            unnamed: Counters::new(ROUTE_NAME),
            named: Mutex::default(),
            costs: Costs::default(),
            churn: Churn::default(),
            verdicts: Verdicts::new(),
            purges: AtomicU64::new(0),
            wait_time: stopwatch(WAIT_TIME.name),
            fill_time: stopwatch(FILL_TIME.name),
        }
    }

    /// Routes with one name share their counters.
    pub(crate) fn route(&self, name: &str) -> Arc<Counters> {
        let name = name.trim();
        let mut named = self.named.lock();
        if let Some(known) = named.get(name) {
            return Arc::clone(known);
        }
        if name.is_empty() || name == ROUTE_NAME {
            return Arc::clone(&self.unnamed);
        }
        if named.len() >= MOST_ROUTE_NAMES {
            tracing::warn!(
                name,
                "a cache has {MOST_ROUTE_NAMES} names at most, so this route counts as {ROUTE_NAME}"
            );
            return Arc::clone(&self.unnamed);
        }
        let counters = Counters::new(name);
        named.insert(Arc::clone(&counters.name), Arc::clone(&counters));
        counters
    }

    /// The node fills in what it has now, as against what it has counted.
    pub(crate) fn read(&self, redis: RedisHealth) -> Stats {
        let counters: Vec<_> =
            [&self.unnamed].into_iter().chain(self.named.lock().values()).cloned().collect();
        let routes: Vec<_> = counters.iter().map(|counters| counters.read()).collect();
        let total = |event| counters.iter().map(|counters| counters.total(event)).sum::<u64>();
        let sum = |pick: fn(&RouteStats) -> u64| routes.iter().map(pick).sum::<u64>();
        let hits = sum(|route| route.hits);
        let store_hits = total(Event::StoreHit);
        Stats {
            node_id: self.node_id.to_string(),
            requests: sum(|route| route.requests),
            hits,
            near_hits: hits.saturating_sub(store_hits),
            store_hits: store_hits.min(hits),
            stale: sum(|route| route.stale),
            misses: sum(|route| route.misses),
            collapsed: sum(|route| route.collapsed),
            bypasses: sum(|route| route.bypasses),
            bypasses_by_reason: by_reason(routes.iter().flat_map(|route| &route.bypasses_by_reason)),
            not_stored_by_reason: by_reason(routes.iter().flat_map(|route| &route.not_stored_by_reason)),
            absent: sum(|route| route.absent),
            refused: sum(|route| route.refused),
            origin_calls: sum(|route| route.origin_calls),
            origin_errors: total(Event::OriginError),
            refreshes: total(Event::Refresh),
            purges: self.purges.load(Relaxed),
            purges_pending: 0,
            waiting: 0,
            filling: 0,
            wait_time: *self.wait_time.timing.lock(),
            fill_time: *self.fill_time.timing.lock(),
            near_bytes: 0,
            redis,
            origin: routes.iter().map(|route| route.origin.clone()).reduce(added).unwrap_or_default(),
            routes,
        }
    }
}

fn by_reason<'a>(counts: impl Iterator<Item = &'a (Reason, u64)>) -> Vec<(Reason, u64)> {
    let mut sums = BTreeMap::new();
    for (reason, count) in counts {
        let (_, sum) = sums.entry(*reason as usize).or_insert((*reason, 0));
        *sum += count;
    }
    sums.into_values().collect()
}

fn added(one: OriginStats, other: OriginStats) -> OriginStats {
    OriginStats {
        successes: one.successes + other.successes,
        redirects: one.redirects + other.redirects,
        client_errors: one.client_errors + other.client_errors,
        server_errors: one.server_errors + other.server_errors,
        unanswered: one.unanswered + other.unanswered,
        latency_buckets: one
            .latency_buckets
            .into_iter()
            .zip(other.latency_buckets)
            .map(|((bound, one), (_, other))| (bound, one + other))
            .collect(),
        time: one.time.saturating_add(other.time),
        bytes: one.bytes + other.bytes,
        cut_bodies: one.cut_bodies + other.cut_bodies,
        under_way: one.under_way + other.under_way,
        overdue: one.overdue + other.overdue,
        stalled_bodies: one.stalled_bodies + other.stalled_bodies,
        longest_wait: one.longest_wait.max(other.longest_wait),
    }
}

#[derive(Debug)]
pub(crate) struct Stopwatch {
    #[cfg_attr(not(feature = "metrics"), expect(dead_code, reason = "only that feature reads it"))]
    metric: &'static str,
    timing: Mutex<Timing>,
}

impl Stopwatch {
    pub(crate) fn record(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        metrics::histogram!(self.metric).record(took);
        let mut timing = self.timing.lock();
        timing.count += 1;
        timing.total = timing.total.saturating_add(took);
        timing.max = timing.max.max(took);
    }
}
