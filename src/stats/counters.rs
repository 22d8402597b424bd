//! One route's counters, striped so that threads do not share a cache line.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::RouteStats;
use super::checks::Verdict;
use super::origin::OriginCounters;
use super::striped::Striped;
use crate::common::throttle::Throttle;
use crate::model::reason::Reason;
use crate::model::status::Outcome;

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
    /// A check called the origin.
    Check,
    Shadowed,
    WouldHit,
    OriginError,
    Refresh,
}

const EVENTS: usize = Event::Refresh as usize + 1;

#[derive(Debug, Default)]
struct Stripe {
    events: [AtomicU64; EVENTS],
    bypasses: [AtomicU64; Reason::ALL.len()],
    not_stored: [AtomicU64; Reason::ALL.len()],
    verdicts: [AtomicU64; Verdict::ALL.len()],
}

#[derive(Debug)]
pub(crate) struct Counters {
    pub(crate) name: Arc<str>,
    stripes: Striped<Stripe>,
    pub(super) origin: OriginCounters,
    pub(crate) stale_warnings: Throttle,
    /// The sums over the route's budgets that are in use.
    fill_limit: AtomicU64,
    queued: AtomicU64,
}

/// What one budget adds to its route's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BudgetFigures {
    pub(crate) limit: u64,
    pub(crate) queued: u64,
}

impl Counters {
    pub(crate) fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            stripes: Striped::default(),
            origin: OriginCounters::new(name),
            stale_warnings: Throttle::new(),
            fill_limit: AtomicU64::new(0),
            queued: AtomicU64::new(0),
        })
    }

    pub(crate) fn replace_budget(&self, old: BudgetFigures, new: BudgetFigures) {
        if old != new {
            self.fill_limit.fetch_add(new.limit.wrapping_sub(old.limit), Relaxed);
            self.queued.fetch_add(new.queued.wrapping_sub(old.queued), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.bump(|stripe| stripe.events.get(event as usize));
    }

    pub(crate) fn count_bypass(&self, reason: Reason) {
        self.bump(|stripe| stripe.bypasses.get(reason as usize));
    }

    pub(crate) fn count_not_stored(&self, reason: Reason) {
        self.bump(|stripe| stripe.not_stored.get(reason as usize));
    }

    pub(crate) fn count_verdict(&self, verdict: Verdict) {
        self.bump(|stripe| stripe.verdicts.get(verdict as usize));
    }

    /// For the cache's own answer, which is a 404 or a failure.
    pub(crate) fn count_refusal(&self, reason: Reason) {
        let outcome = if reason == Reason::Absent { Outcome::Absent } else { Outcome::Refused };
        tracing::debug!(
            route = &*self.name,
            outcome = outcome.as_str(),
            reason = reason.as_str(),
            "answered"
        );
        self.count(if reason == Reason::Absent { Event::Absent } else { Event::Refused });
    }

    pub(super) fn total(&self, event: Event) -> u64 {
        self.sum(|stripe| stripe.events.get(event as usize))
    }

    pub(super) fn read(&self) -> RouteStats {
        let hits = self.total(Event::NearHit) + self.total(Event::StoreHit);
        let stale = self.total(Event::Stale);
        let misses = self.total(Event::Miss);
        let collapsed = self.total(Event::Collapsed);
        let absent = self.total(Event::Absent);
        let refused = self.total(Event::Refused);
        let bypasses_by_reason = self.by_reason(|stripe| &stripe.bypasses);
        let bypasses = bypasses_by_reason.iter().map(|(_, count)| count).sum();
        RouteStats {
            name: self.name.to_string(),
            requests: hits + stale + misses + collapsed + bypasses + absent + refused,
            hits,
            stale,
            misses,
            collapsed,
            bypasses,
            absent,
            refused,
            fill_limit: self.fill_limit.load(Relaxed),
            queued: self.queued.load(Relaxed),
            origin_calls: self.total(Event::Fetch) + self.total(Event::Check) + bypasses,
            would_hit: self.total(Event::WouldHit),
            shadowed: self.total(Event::Shadowed),
            checks_by_verdict: Verdict::ALL
                .map(|verdict| (verdict, self.sum(|stripe| stripe.verdicts.get(verdict as usize))))
                .into(),
            bypasses_by_reason,
            not_stored_by_reason: self.by_reason(|stripe| &stripe.not_stored),
            origin: self.origin.read(),
        }
    }

    fn by_reason(&self, pick: fn(&Stripe) -> &[AtomicU64]) -> Vec<(Reason, u64)> {
        let total = |&reason: &Reason| (reason, self.sum(|stripe| pick(stripe).get(reason as usize)));
        Reason::ALL.iter().map(total).filter(|(_, total)| *total > 0).collect()
    }

    #[inline]
    fn bump(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) {
        if let Some(counter) = pick(self.stripes.mine()) {
            counter.fetch_add(1, Relaxed);
        }
    }

    fn sum(&self, pick: impl Fn(&Stripe) -> Option<&AtomicU64>) -> u64 {
        self.stripes.iter().filter_map(pick).map(|counter| counter.load(Relaxed)).sum()
    }
}
