//! The counters behind [`Stats`](crate::Stats), striped so that threads do not share a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::reason::Reason;
use crate::stats::Timing;

const STRIPES: usize = 32;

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
#[repr(align(128))]
struct Stripe {
    events: [AtomicU64; EVENTS],
    bypasses: [AtomicU64; Reason::ALL.len()],
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    stripes: Box<[Stripe; STRIPES]>,
    pub(crate) wait_time: Stopwatch,
    pub(crate) fill_time: Stopwatch,
}

impl Counters {
    pub(crate) fn count(&self, event: Event) {
        self.bump(|stripe| stripe.events.get(event as usize));
    }

    pub(crate) fn count_bypass(&self, reason: Reason) {
        self.bump(|stripe| stripe.bypasses.get(reason as usize));
    }

    pub(crate) fn total(&self, event: Event) -> u64 {
        self.sum(|stripe| stripe.events.get(event as usize))
    }

    pub(crate) fn bypasses(&self) -> Vec<(Reason, u64)> {
        let total = |&reason: &Reason| (reason, self.sum(|stripe| stripe.bypasses.get(reason as usize)));
        Reason::ALL.iter().map(total).filter(|(_, total)| *total > 0).collect()
    }

    fn bump(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) {
        if let Some(counter) = self.stripes.get(thread_number() % STRIPES).and_then(pick) {
            counter.fetch_add(1, Relaxed);
        }
    }

    fn sum(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) -> u64 {
        self.stripes.iter().filter_map(pick).map(|counter| counter.load(Relaxed)).sum()
    }
}

fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

#[derive(Debug, Default)]
pub(crate) struct Stopwatch(Mutex<Timing>);

impl Stopwatch {
    pub(crate) fn record(&self, took: Duration) {
        let mut timing = self.0.lock();
        timing.count += 1;
        timing.total = timing.total.saturating_add(took);
        timing.max = timing.max.max(took);
    }

    pub(crate) fn read(&self) -> Timing {
        *self.0.lock()
    }
}
