//! Passes a cache's figures to the `metrics` crate once a second, so that a hit pays nothing for them.
//!
//! It sends differences, so that the figures of several caches in one process add up.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::stats::Stats;

const PERIOD: Duration = Duration::from_secs(1);

/// A name, and its one label if it has any.
type Series = (&'static str, Option<(&'static str, &'static str)>);

/// The counters' totals so far. It outlives an exporter, so that the next one does not send them again.
pub(crate) type Sent = Mutex<HashMap<Series, u64>>;

/// `read` gives `None` once the cache is gone.
pub(crate) async fn export(counters: Arc<Sent>, read: impl Fn() -> Option<Stats>) {
    let mut exporter = Exporter { read, counters, gauges: HashMap::new() };
    loop {
        exporter.send();
        sleep(PERIOD).await;
    }
}

/// Remembers what it has sent.
struct Exporter<R: Fn() -> Option<Stats>> {
    read: R,
    counters: Arc<Sent>,
    gauges: HashMap<Series, u64>,
}

impl<R: Fn() -> Option<Stats>> Exporter<R> {
    fn send(&mut self) {
        let Some(stats) = (self.read)() else { return };
        for (series @ (name, label), total) in counters(&stats) {
            let sent = self.counters.lock().insert(series, total).unwrap_or(0);
            counter!(name, label.as_slice()).increment(total.saturating_sub(sent));
        }
        self.move_gauges(gauges(&stats).into());
    }

    fn move_gauges(&mut self, values: HashMap<Series, u64>) {
        let mut sent = std::mem::replace(&mut self.gauges, values);
        for (series @ (name, label), &value) in &self.gauges {
            gauge!(*name, label.as_slice()).increment(value as f64 - sent.remove(series).unwrap_or(0) as f64);
        }
        for ((name, label), value) in sent {
            gauge!(name, label.as_slice()).decrement(value as f64);
        }
    }
}

impl<R: Fn() -> Option<Stats>> Drop for Exporter<R> {
    fn drop(&mut self) {
        self.send();
        self.move_gauges(HashMap::new());
    }
}

fn counters(stats: &Stats) -> impl Iterator<Item = (Series, u64)> {
    let plain = [
        ("stampede_requests_total", stats.requests),
        ("stampede_stale_total", stats.stale),
        ("stampede_misses_total", stats.misses),
        ("stampede_collapsed_total", stats.collapsed),
        ("stampede_absent_total", stats.absent),
        ("stampede_refused_total", stats.refused),
        ("stampede_origin_calls_total", stats.origin_calls),
        ("stampede_origin_errors_total", stats.origin_errors),
        ("stampede_refreshes_total", stats.refreshes),
        ("stampede_purges_total", stats.purges),
        ("stampede_redis_errors_total", stats.redis.errors),
    ];
    let hits = [("near", stats.near_hits), ("store", stats.store_hits)]
        .map(|(tier, total)| (("stampede_hits_total", Some(("tier", tier))), total));
    let bypasses = (stats.bypasses_by_reason.iter())
        .map(|(reason, total)| (("stampede_bypasses_total", Some(("reason", reason.as_str()))), *total));
    plain.into_iter().map(|(name, total)| ((name, None), total)).chain(hits).chain(bypasses)
}

fn gauges(stats: &Stats) -> [(Series, u64); 5] {
    [
        (("stampede_purges_pending", None), stats.purges_pending),
        (("stampede_waiting", None), stats.waiting),
        (("stampede_filling", None), stats.filling),
        (("stampede_near_bytes", None), stats.near_bytes),
        (("stampede_redis_state", Some(("state", stats.redis.state.as_str()))), 1),
    ]
}
