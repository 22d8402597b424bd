//! Answers a caller, and counts each answer once.

use std::sync::Arc;
use std::time::Duration;

use super::caller::Caller;
use super::decide::waiter::Phase;
use super::source::Source;
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Forward, Kept, Outcome};
use crate::stats::counters::Event;
use crate::stats::trace;

impl<S: Source> Caller<S> {
    /// For an entry that is [`Reuse::Fresh`] or [`Reuse::WhileRefreshing`].
    pub(super) fn answer_with(&self, entry: &Arc<Entry<S::Content>>, reuse: Reuse) -> S::Answer {
        match reuse {
            Reuse::Fresh if self.waiter.has_waited() => self.answer_as_waiter(entry),
            Reuse::Fresh => self.answer(entry, Event::StoreHit, CacheStatus::new(Outcome::Hit)),
            _ => self.answer(entry, Event::Stale, CacheStatus::new(Outcome::Stale)),
        }
    }

    pub(super) fn answer_from_near(&self, entry: &Arc<Entry<S::Content>>) -> S::Answer {
        self.answer(entry, Event::NearHit, CacheStatus::new(Outcome::Hit))
    }

    pub(super) fn answer_as_waiter(&self, entry: &Arc<Entry<S::Content>>) -> S::Answer {
        self.node().figures.wait_time.record(self.arrived.elapsed());
        self.answer(entry, Event::Collapsed, self.forwarded(Outcome::Collapsed))
    }

    /// The stale entry, if it may stand in for this failure, which may be a response with this status.
    pub(super) fn cover(&self, failure: Reason, status: Option<u16>) -> Option<S::Answer> {
        let stale = self.stale_for(Reuse::OnError)?;
        Some(self.answer(stale, Event::Stale, CacheStatus::covering(failure, status)))
    }

    pub(super) fn refuse(&self, reason: Reason, retry_after: Option<Duration>) -> S::Answer {
        self.counters().count_refusal(reason);
        S::refuse(reason, retry_after)
    }

    /// For a caller that is about to get its own fill. One that went alone has been counted as that.
    pub(crate) fn count_miss(&self, kept: Kept, reason: Option<Reason>) -> CacheStatus {
        if let Some(reason) = self.went_alone() {
            return CacheStatus { kept, ..CacheStatus::bypass(reason) };
        }
        self.count(Event::Miss, Outcome::Miss, reason);
        CacheStatus { kept, reason, ..self.forwarded(Outcome::Miss) }
    }

    /// Notes what a fill has cost the origin, and why. `reason` is why it stored nothing.
    pub(super) fn count_fill(&self, reason: Option<Reason>, fetched: Option<&S::Fetched>) {
        match reason {
            Some(Reason::InnerLayer) => return,
            Some(reason) => self.counters().count_not_stored(reason),
            None => {}
        }
        let cause = reason.or(self.went_alone()).map_or_else(|| self.cause_of_miss(), Reason::as_str);
        let is_split = reason.is_some() || self.forward() == Forward::VaryMiss || cause == "partition";
        self.count_cost(cause, || {
            if is_split { self.source.names_at_fault(&self.key, reason, fetched) } else { Vec::new() }
        });
    }

    /// The same for a call that went alone, and whose response was not kept.
    pub(crate) fn count_pass(&self, reason: Reason, names_at_fault: impl FnOnce() -> Vec<String>) {
        if reason != Reason::InnerLayer {
            self.counters().count_not_stored(reason);
            self.count_cost(reason.as_str(), names_at_fault);
        }
    }

    /// For a waiter that gets the error of another's fill.
    pub(super) fn count_shared_error(&self) {
        self.count(Event::Collapsed, Outcome::Collapsed, Some(Reason::OriginFailed));
    }

    fn count(&self, event: Event, outcome: Outcome, reason: Option<Reason>) {
        let took = || self.arrived.elapsed();
        trace::answered(&self.counters().name, || self.source.label(), outcome, reason, took);
        if !self.needs.uncounted {
            self.counters().count(event);
        }
    }

    fn answer(&self, entry: &Arc<Entry<S::Content>>, event: Event, status: CacheStatus) -> S::Answer {
        self.count(event, status.outcome, status.reason);
        self.source.answer(entry, status)
    }

    fn went_alone(&self) -> Option<Reason> {
        if let Phase::Alone(reason) = self.waiter.phase() { Some(reason) } else { None }
    }

    fn count_cost(&self, cause: &'static str, names_at_fault: impl FnOnce() -> Vec<String>) {
        self.node().figures.costs.count(&self.counters().name, self.source.label(), cause, names_at_fault);
    }

    fn cause_of_miss(&self) -> &'static str {
        match self.forward() {
            _ if self.found.was_purged => "purged",
            Forward::UriMiss if self.key.has_query() => "query",
            Forward::UriMiss if self.key.cookies().next().is_some() => "partition",
            forward => forward.as_str(),
        }
    }

    fn forwarded(&self, outcome: Outcome) -> CacheStatus {
        CacheStatus {
            forward: Some(self.forward()),
            was_purged: self.found.was_purged,
            ..CacheStatus::new(outcome)
        }
    }

    fn forward(&self) -> Forward {
        match self.stale() {
            _ if self.needs.reload => Forward::Request,
            Some(_) if self.found.reuse < Reuse::Fresh || !self.waiter.has_waited() => Forward::Stale,
            _ if self.key.is_varied() && !self.found.was_purged => Forward::VaryMiss,
            _ => Forward::UriMiss,
        }
    }
}
