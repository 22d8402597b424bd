//! Passes a cache's figures to the `metrics` crate once a second, so that a hit pays nothing for them.
//!
//! It sends differences, so that the figures of several caches in one process add up.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::stats::Stats;
use crate::stats::series::{self, Family, Labels};

const PERIOD: Duration = Duration::from_secs(1);

type Series = (&'static str, Labels);

/// The counters' totals so far. It outlives an exporter, so that the next one does not send them again.
pub(crate) type Sent = Mutex<HashMap<Series, u64>>;

/// `read` gives `None` once the cache is gone.
pub(crate) async fn export(counters: Arc<Sent>, read: impl Fn() -> Option<Stats>) {
    if let Some(stats) = read() {
        describe(&stats);
    }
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
        for ((name, labels), total) in by_series(series::counters(&stats)) {
            let counter = counter!(name, &labels);
            counter.increment(
                total.saturating_sub(self.counters.lock().insert((name, labels), total).unwrap_or(0)),
            );
        }
        self.move_gauges(by_series(series::gauges(&stats)).collect());
    }

    fn move_gauges(&mut self, values: HashMap<Series, u64>) {
        let mut sent = std::mem::replace(&mut self.gauges, values);
        for (series @ (name, label), &value) in &self.gauges {
            gauge!(*name, label).increment(value as f64 - sent.remove(series).unwrap_or(0) as f64);
        }
        for ((name, label), value) in sent {
            gauge!(name, &label).decrement(value as f64);
        }
    }
}

impl<R: Fn() -> Option<Stats>> Drop for Exporter<R> {
    fn drop(&mut self) {
        self.send();
        self.move_gauges(HashMap::new());
    }
}

fn describe(stats: &Stats) {
    for Family { metric, .. } in series::counters(stats) {
        describe_counter!(metric.name, metric.help);
    }
    for Family { metric, .. } in series::gauges(stats) {
        describe_gauge!(metric.name, metric.help);
    }
    for metric in [series::WAIT_TIME, series::FILL_TIME, series::ORIGIN_TIME] {
        describe_histogram!(metric.name, metric.help);
    }
}

fn by_series(families: impl IntoIterator<Item = Family>) -> impl Iterator<Item = (Series, u64)> {
    families.into_iter().flat_map(|Family { metric, samples }| {
        samples.into_iter().map(move |(label, value)| ((metric.name, label), value))
    })
}
