//! One caller on the slow path: what it wants, how long it has waited, and how it is answered.

use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::fill::outcome::FlightLeader;
use super::limits::{GroupMember, Held, QueuePlace};
use super::node::Node;
use super::source::Source;
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::{Class, Lifetimes, Reuse};
use crate::model::ids::Digest;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Forward, Kept, Outcome};
use crate::purge::mirror::Snapshot;
use crate::stats::counters::Event;
use crate::store::Place;

/// What a caller wants, beyond its key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// It has credentials that the key does not account for.
    pub(crate) credentials: bool,
    /// It takes only what was fetched after it arrived.
    pub(crate) reload: bool,
    pub(crate) warm: bool,
    /// It is a part of a request that has been counted.
    pub(crate) uncounted: bool,
    /// Something will be made from its entry and shared as proven, so an entry that is only trusted will not do.
    pub(crate) proof: bool,
    /// It drew the lot to refresh this entry before it expires.
    pub(crate) refresh_early: Option<Uuid>,
}

/// Why a fill was of no use to a waiter.
#[derive(Clone, Copy)]
pub(super) enum Setback {
    OtherVariant,
    /// An answer that may have been for its own caller alone.
    Stray,
    Failure,
    /// Purged, say, or not for a caller with credentials.
    Unusable,
}

pub(crate) struct Caller<S: Source> {
    pub(crate) source: S,
    pub(crate) key: Key,
    pub(crate) place: Place,
    pub(crate) needs: Needs,
    pub(crate) held: Held,
    pub(crate) group: Option<Arc<dyn GroupMember>>,
    pub(super) arrived: Instant,
    /// The purges that were known when it arrived.
    pub(super) known_purges: Snapshot,
    /// When its wait for other callers' fills runs out.
    pub(super) deadline: Instant,
    pub(super) stale: Option<Arc<Entry<S::Content>>>,
    /// What the store had, usable or not.
    pub(super) found: Option<Arc<Entry<S::Content>>>,
    /// Its key has had an entry that could be shared.
    pub(super) was_shared: bool,
    /// A purge had passed that entry.
    pub(super) was_purged: bool,
    pub(super) has_awaited_fill: bool,
    /// Those that it has borne.
    setbacks: [bool; 4],
    /// Its variant comes from the store or from a fill, not just from the near cache's memory.
    pub(super) vary_confirmed: bool,
    /// The variant whose flight it joins, where only an unshareable response has told of variants.
    pub(super) split: Option<Digest>,
    /// The head of a fill that it cannot use, whose successor's flight it joins.
    pub(super) outlasted: Option<Uuid>,
    /// Why it went to the origin alone, if it did.
    pub(super) passed: Option<Reason>,
    /// Its flight, and the record that was found in place of a lease.
    pub(super) handed_back: Option<(FlightLeader<S::Content>, Bytes)>,
}

impl<S: Source> Caller<S> {
    pub(crate) fn new(source: S, key: Key, needs: Needs, held: Held, arrived: Instant) -> Box<Self> {
        Box::new(Self {
            place: Place::of(&key),
            deadline: arrived + source.policy().wait,
            known_purges: source.node().log.mirror.snapshot(),
            source,
            key,
            needs,
            held,
            group: None,
            arrived,
            stale: None,
            found: None,
            was_shared: false,
            was_purged: false,
            has_awaited_fill: false,
            setbacks: [false; 4],
            vary_confirmed: false,
            split: None,
            outlasted: None,
            passed: None,
            handed_back: None,
        })
    }

    pub(crate) fn node(&self) -> &Node {
        self.source.node()
    }

    pub(crate) fn lifetimes(&self) -> &Lifetimes {
        &self.source.policy().lifetimes
    }

    /// Names its flight and its lease. Callers with credentials have their own, so that one signed-in
    /// user's private page cannot turn single flight off for everyone.
    pub(super) fn lease_name(&self) -> Digest {
        let name = self.lease_name_of(self.split);
        self.outlasted.map_or(name, |head| Digest::of(&[&name.0[..], head.as_bytes()].concat()))
    }

    /// A split divides the callers of a place further. It never brings two stored variants together.
    pub(super) fn lease_name_of(&self, split: Option<Digest>) -> Digest {
        let name = match (self.place.variant, split) {
            (Some(variant), Some(split)) if variant != split => {
                Digest::of([variant.0, split.0].as_flattened())
            }
            (variant, split) => variant.or(split).unwrap_or(self.place.key),
        };
        if self.needs.credentials { Digest::of(&name.0) } else { name }
    }

    /// A waiter bears each kind of setback once. Returns whether this is the first of its kind.
    pub(super) fn bears(&mut self, setback: Setback) -> bool {
        self.setbacks.get_mut(setback as usize).is_some_and(|borne| !std::mem::replace(borne, true))
    }

    /// Ends when it is time to take the stale entry, if that is allowed, and wait no longer. That may be never.
    pub(super) async fn soft_timeout(&self) {
        match self.source.policy().soft_timeout.filter(|_| self.stale.is_some()) {
            Some(patience) => sleep_until(self.arrived + patience).await,
            None => pending().await,
        }
    }

    /// `None` refuses a fill under `warmed_only`. Otherwise, whether its entry counts as warmed.
    pub(super) async fn admit_to_fill(&self, found: Option<&Entry<S::Content>>) -> Option<bool> {
        let strategy = self.lifetimes().strategy;
        if self.needs.warm {
            return Some(strategy.is_logical());
        }
        self.node().warmed_list().admit(&self.place.key, strategy, found.map(|found| &found.meta)).await
    }

    pub(super) fn holds_permit(&self) -> bool {
        self.node().permits.are_in(&self.held)
    }

    /// `None` if too many are waiting already.
    pub(super) fn queue(&self) -> Option<QueuePlace<'_>> {
        self.node().permits.queue(self.group.as_deref())
    }

    pub(super) fn vary_by(&mut self, vary: &Vary) {
        self.source.vary_by(&mut self.key, vary);
        (self.place.variant, self.split) = (self.key.variant_digest(), None);
    }

    /// Its key, if its URL were to vary by these names.
    pub(crate) fn key_by(&self, vary: &Vary) -> Key {
        let mut key = self.key.clone();
        self.source.vary_by(&mut key, vary);
        key
    }

    /// Takes on the entry's `Vary`, and says whether the entry is this caller's variant.
    pub(super) fn follow(&mut self, meta: &Metadata) -> bool {
        if meta.variant_digest() != self.place.variant {
            self.vary_by(&meta.vary());
        }
        self.vary_confirmed = true;
        meta.variant_digest() == self.place.variant
    }

    pub(super) fn is_failure(&self, entry: &Entry<S::Content>) -> bool {
        S::class(&entry.content) == Class::Failure
    }
}

/// Each answer is counted here, once.
impl<S: Source> Caller<S> {
    /// For an entry that is [`Reuse::Fresh`] or [`Reuse::WhileRefreshing`].
    pub(super) fn answer_with(&self, entry: &Arc<Entry<S::Content>>, reuse: Reuse) -> S::Answer {
        match reuse {
            Reuse::Fresh if self.has_awaited_fill => self.answer_as_waiter(entry),
            Reuse::Fresh => self.answer(entry, Event::StoreHit, CacheStatus::new(Outcome::Hit)),
            _ => self.answer(entry, Event::Stale, CacheStatus::new(Outcome::Stale)),
        }
    }

    pub(super) fn answer_as_waiter(&self, entry: &Arc<Entry<S::Content>>) -> S::Answer {
        self.node().figures.wait_time.record(self.arrived.elapsed());
        let status = self.forwarded(Outcome::Collapsed);
        self.answer(entry, Event::Collapsed, status)
    }

    /// The stale entry, if it may stand in for this failure.
    pub(crate) fn stale_if_error(&self, failure: Reason) -> Option<S::Answer> {
        self.stale_in_place_of(failure, None)
    }

    /// The same for a response with this status.
    pub(super) fn stale_in_place_of(&self, failure: Reason, status: Option<u16>) -> Option<S::Answer> {
        let stale = self.stale_for(Reuse::OnError)?;
        Some(self.answer(stale, Event::Stale, CacheStatus::covering(failure, status)))
    }

    pub(crate) fn stale_or_refuse(&self, failure: Reason) -> S::Answer {
        self.stale_if_error(failure).unwrap_or_else(|| self.refuse(failure))
    }

    pub(crate) fn refuse(&self, reason: Reason) -> S::Answer {
        self.source.counters().count_refusal(reason);
        S::refuse(reason, None)
    }

    /// For a caller that is about to get its own fill. One that went alone has been counted as that.
    pub(crate) fn count_miss(&self, kept: Kept, reason: Option<Reason>) -> CacheStatus {
        if let Some(reason) = self.passed {
            return CacheStatus { kept, ..CacheStatus::bypass(reason) };
        }
        self.count(Event::Miss);
        CacheStatus { kept, reason, ..self.forwarded(Outcome::Miss) }
    }

    fn answer(&self, entry: &Arc<Entry<S::Content>>, event: Event, status: CacheStatus) -> S::Answer {
        self.count(event);
        self.source.answer(entry, status)
    }

    fn count(&self, event: Event) {
        if !self.needs.uncounted {
            self.source.counters().count(event);
        }
    }

    /// Notes what a fill has cost the origin, and why. `reason` is why it stored nothing.
    pub(super) fn count_fill(&self, reason: Option<Reason>, fetched: Option<&S::Fetched>) {
        if reason == Some(Reason::InnerLayer) {
            return;
        }
        reason.inspect(|reason| self.source.counters().count_not_stored(*reason));
        let cause = reason.or(self.passed).map_or_else(|| self.cause_of_miss(), Reason::as_str);
        let is_split = reason.is_some() || self.forward() == Forward::VaryMiss || cause == "partition";
        self.count_cost(cause, || {
            if is_split { self.source.culprits(&self.key, reason, fetched) } else { Vec::new() }
        });
    }

    /// The same for a call that went alone, and whose response was not kept.
    pub(crate) fn count_pass(&self, reason: Reason, culprits: impl FnOnce() -> Vec<String>) {
        if reason != Reason::InnerLayer {
            self.source.counters().count_not_stored(reason);
            self.count_cost(reason.as_str(), culprits);
        }
    }

    fn count_cost(&self, cause: &'static str, culprits: impl FnOnce() -> Vec<String>) {
        self.node().figures.costs.count(&self.source.counters().name, self.source.label(), cause, culprits);
    }

    fn cause_of_miss(&self) -> &'static str {
        match self.forward() {
            _ if self.was_purged => "purged",
            Forward::UriMiss if self.key.has_query() => "query",
            Forward::UriMiss if self.key.cookies().next().is_some() => "partition",
            forward => forward.as_str(),
        }
    }

    fn forwarded(&self, outcome: Outcome) -> CacheStatus {
        CacheStatus {
            forward: Some(self.forward()),
            was_purged: self.was_purged,
            ..CacheStatus::new(outcome)
        }
    }

    fn forward(&self) -> Forward {
        match &self.stale {
            _ if self.needs.reload => Forward::Request,
            Some(_) => Forward::Stale,
            None if self.key.is_varied() && !self.was_purged => Forward::VaryMiss,
            None => Forward::UriMiss,
        }
    }
}
