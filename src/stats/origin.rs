//! How the origin answers one route's calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::OriginStats;
use super::counters::Counters;
use super::striped::Striped;
use super::waits::{LONG_WAIT, Wait, Waits};
use crate::common::throttle::Throttle;
use crate::model::time::micros;
use crate::stats::series::ORIGIN_CODES;

const LATENCY_BOUNDS: [Duration; 12] = {
    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }
    [
        ms(5),
        ms(10),
        ms(25),
        ms(50),
        ms(100),
        ms(250),
        ms(500),
        ms(1000),
        ms(2500),
        ms(5000),
        ms(10_000),
        ms(30_000),
    ]
};

#[derive(Debug, Default)]
struct Stripe {
    codes: [AtomicU64; ORIGIN_CODES.len()],
    /// Each call counts under the first bound that holds it.
    latencies: [AtomicU64; LATENCY_BOUNDS.len()],
    micros: AtomicU64,
    bytes: AtomicU64,
    cut_bodies: AtomicU64,
}

#[derive(Debug)]
pub(super) struct OriginCounters {
    stripes: Striped<Stripe>,
    heads: Waits,
    bodies: Waits,
    warnings: Throttle,
    #[cfg(feature = "metrics")]
    histogram: metrics::Histogram,
}

impl OriginCounters {
    pub(super) fn new(#[cfg_attr(not(feature = "metrics"), expect(unused_variables))] route: &str) -> Self {
        Self {
            stripes: Striped::default(),
            heads: Waits::default(),
            bodies: Waits::default(),
            warnings: Throttle::new(),
            #[cfg(feature = "metrics")]
            histogram: metrics::histogram!(crate::stats::series::ORIGIN_TIME.name, "route" => route.to_owned()),
        }
    }

    pub(super) fn read(&self) -> OriginStats {
        let sum = |pick: &dyn Fn(&Stripe) -> Option<&AtomicU64>| {
            self.stripes.iter().filter_map(pick).map(|counter| counter.load(Relaxed)).sum::<u64>()
        };
        let mut so_far = 0;
        // The buckets come first, so that a call in between cannot leave one above the total.
        let within = LATENCY_BOUNDS.iter().enumerate().map(|(index, bound)| {
            so_far += sum(&|stripe| stripe.latencies.get(index));
            (*bound, so_far)
        });
        let latency_buckets = within.collect();
        let [successes, redirects, client_errors, server_errors, unanswered] =
            [0, 1, 2, 3, 4].map(|index| sum(&|stripe| stripe.codes.get(index)));
        let now = Instant::now();
        let heads = self.heads.read(now);
        let bodies = self.bodies.read(now);
        OriginStats {
            successes,
            redirects,
            client_errors,
            server_errors,
            unanswered,
            latency_buckets,
            time: Duration::from_micros(sum(&|stripe| Some(&stripe.micros))),
            bytes: sum(&|stripe| Some(&stripe.bytes)),
            cut_bodies: sum(&|stripe| Some(&stripe.cut_bodies)),
            under_way: heads.all,
            overdue: heads.overdue,
            stalled_bodies: bodies.overdue,
            longest_wait: heads.longest.max(bodies.longest),
        }
    }
}

impl Counters {
    pub(crate) fn count_bytes(&self, bytes: usize) {
        self.origin.stripes.mine().bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// `None` is no response at all.
    fn count_call(&self, status: Option<u16>, took: Duration, cause: Option<&dyn Fn() -> String>) {
        let stripe = self.origin.stripes.mine();
        let code = status.map_or(4, |status| usize::from(status / 100).clamp(2, 5) - 2);
        let latency = stripe.latencies.get(LATENCY_BOUNDS.partition_point(|bound| *bound < took));
        for counter in [stripe.codes.get(code), latency].into_iter().flatten() {
            counter.fetch_add(1, Relaxed);
        }
        stripe.micros.fetch_add(micros(took), Relaxed);
        #[cfg(feature = "metrics")]
        self.origin.histogram.record(took);
        if status.is_none_or(|status| status >= 500)
            && let Some(failures) = self.origin.warnings.admit()
        {
            tracing::warn!(
                route = &*self.name,
                status,
                failures,
                error = cause.map(|cause| cause()),
                "the origin is failing"
            );
        }
    }
}

/// One call, until its response has a head. Dropped, it counts as a failure unless its caller merely left early.
pub(crate) struct OriginCall {
    counters: Option<Arc<Counters>>,
    began: Instant,
    wait: Wait,
    is_fill: bool,
}

impl OriginCall {
    /// For a call that its caller may drop.
    pub(crate) fn alone(counters: &Arc<Counters>) -> Self {
        Self::begin(counters, false)
    }

    /// For a call that only a timeout or a panic can drop.
    pub(crate) fn fill(counters: &Arc<Counters>) -> Self {
        Self::begin(counters, true)
    }

    fn begin(counters: &Arc<Counters>, is_fill: bool) -> Self {
        let began = Instant::now();
        let wait = counters.origin.heads.begin(began);
        Self { counters: Some(Arc::clone(counters)), began, wait, is_fill }
    }

    fn leave(&mut self) -> Option<Arc<Counters>> {
        let counters = self.counters.take()?;
        counters.origin.heads.end(self.wait);
        Some(counters)
    }

    /// Returns the counters for its body.
    pub(crate) fn end(&mut self, status: Option<u16>) -> Option<Arc<Counters>> {
        let counters = self.leave()?;
        counters.count_call(status, self.began.elapsed(), None);
        Some(counters)
    }

    /// `cause` is asked only if a warning is due.
    #[cfg(feature = "values")]
    pub(crate) fn fail(&mut self, cause: &dyn Fn() -> String) {
        if let Some(counters) = self.leave() {
            counters.count_call(None, self.began.elapsed(), Some(cause));
        }
    }

    /// For a call that never ran to its end here, such as one that a layer further in has answered and counted.
    pub(crate) fn forget(&mut self) {
        self.leave();
    }
}

impl Drop for OriginCall {
    fn drop(&mut self) {
        if self.counters.is_some()
            && (self.is_fill || std::thread::panicking() || self.began.elapsed() >= LONG_WAIT)
        {
            self.end(None);
        }
        self.leave();
    }
}

/// What a pause in a body says about the origin.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pauses {
    /// It is an event stream or a gRPC call.
    Usual,
    /// It has no length, so it may be a feed, whose reader leaves during a pause.
    Stalls,
    /// It has a length, so a reader that leaves during a long one has been failed.
    Faults,
}

/// One body from the origin, until it ends.
pub(crate) struct OriginBody {
    counters: Arc<Counters>,
    pauses: Pauses,
    /// It runs only while the origin is awaited, so a slow reader does not count against it.
    wait: Option<Wait>,
}

impl OriginBody {
    pub(crate) fn new(counters: Arc<Counters>, pauses: Pauses) -> Self {
        Self { counters, pauses, wait: None }
    }

    pub(crate) fn pause(&mut self) {
        if self.wait.is_none() && self.pauses != Pauses::Usual {
            self.wait = Some(self.counters.origin.bodies.begin(Instant::now()));
        }
    }

    pub(crate) fn receive(&mut self, bytes: usize) {
        self.end_pause();
        self.counters.count_bytes(bytes);
    }

    pub(crate) fn cut(&mut self) {
        self.end_pause();
        self.counters.origin.stripes.mine().cut_bodies.fetch_add(1, Relaxed);
    }

    fn end_pause(&mut self) {
        if let Some(wait) = self.wait.take() {
            self.counters.origin.bodies.end(wait);
        }
    }
}

impl Drop for OriginBody {
    fn drop(&mut self) {
        if self.pauses == Pauses::Faults && self.wait.is_some_and(Wait::is_overdue) {
            self.cut();
        }
        self.end_pause();
    }
}
