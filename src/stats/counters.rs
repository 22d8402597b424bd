//! The counters behind [`Stats`](crate::Stats), striped so that threads do not share a cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::common::figures::{FILL_TIME, WAIT_TIME};
use crate::model::reason::Reason;
use crate::stats::Timing;
use crate::stats::striped::Striped;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    NearHit,
    StoreHit,
    Stale,
    Miss,
    Collapsed,
    Absent,
    Refused,
    /// A fill or a refresh called the origin.
    Fetch,
    OriginError,
    Refresh,
    Purge,
}

const EVENTS: usize = Event::Purge as usize + 1;

#[derive(Debug, Default)]
struct Stripe {
    events: [AtomicU64; EVENTS],
    bypasses: [AtomicU64; Reason::ALL.len()],
}

#[derive(Debug)]
pub(crate) struct Counters {
    stripes: Striped<Stripe>,
    pub(crate) wait_time: Stopwatch,
    pub(crate) fill_time: Stopwatch,
}

impl Default for Counters {
    fn default() -> Self {
        let stopwatch = |metric| Stopwatch { metric, timing: Mutex::default() };
        Self {
            stripes: Striped::default(),
            wait_time: stopwatch(WAIT_TIME.name),
            fill_time: stopwatch(FILL_TIME.name),
        }
    }
}

impl Counters {
    pub(crate) fn count(&self, event: Event) {
        self.bump(|stripe| stripe.events.get(event as usize));
    }

    pub(crate) fn count_bypass(&self, reason: Reason) {
        self.bump(|stripe| stripe.bypasses.get(reason as usize));
    }

    /// For the cache's own answer, which is a 404 or a failure.
    pub(crate) fn count_refusal(&self, reason: Reason) {
        tracing::debug!(%reason, "answered without the origin");
        self.count(if reason == Reason::Absent { Event::Absent } else { Event::Refused });
    }

    pub(crate) fn total(&self, event: Event) -> u64 {
        self.sum(|stripe| stripe.events.get(event as usize))
    }

    pub(crate) fn bypasses(&self) -> Vec<(Reason, u64)> {
        let total = |&reason: &Reason| (reason, self.sum(|stripe| stripe.bypasses.get(reason as usize)));
        Reason::ALL.iter().map(total).filter(|(_, total)| *total > 0).collect()
    }

    fn bump(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) {
        if let Some(counter) = pick(self.stripes.mine()) {
            counter.fetch_add(1, Relaxed);
        }
    }

    fn sum(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) -> u64 {
        self.stripes.iter().filter_map(pick).map(|counter| counter.load(Relaxed)).sum()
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

    pub(crate) fn read(&self) -> Timing {
        *self.timing.lock()
    }
}
