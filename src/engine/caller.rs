//! One caller on the slow path: what it wants, what it has found, and what an entry is worth to it.

use std::future::pending;
use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::budget::Budget;
use super::decide::key_memory::{Advice, Lane, Lesson};
use super::decide::needs::Needs;
use super::decide::reuse::{self, Asker, HeadUse};
use super::decide::waiter::{Action, Event, Facts, Fit, Phase, Waiter};
use super::held::Held;
use super::limits::{GroupMember, QueuePlace};
use super::node::Node;
use super::source::{FillPolicy, Source};
use crate::model::codec::Content;
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::{Lifetimes, Reuse};
use crate::model::ids::Digest;
use crate::model::key::Key;
use crate::model::time::Timestamp;
use crate::purge::mirror::{Snapshot, Validity};
use crate::stats::counters::Counters;
use crate::store::Place;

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
    pub(super) variant: VariantBasis,
    pub(super) found: Found<S::Content>,
    pub(super) waiter: Waiter,
}

/// How the caller knows which variant of its key it wants.
#[derive(Clone, Copy, Default)]
pub(super) struct VariantBasis {
    /// The store or a fill has told it, and not just the near cache's memory.
    pub(super) is_confirmed: bool,
    /// See [`Lane::split`].
    pub(super) split: Option<Digest>,
}

/// What the last read has brought.
pub(super) struct Found<C> {
    /// Usable or not.
    pub(super) entry: Option<Arc<Entry<C>>>,
    /// What it was good for when it was read.
    pub(super) reuse: Reuse,
    /// This read or an earlier one found an entry that the caller could have had, but for its age or a purge.
    pub(super) was_shared: bool,
    /// A purge had passed that entry.
    pub(super) was_purged: bool,
}

impl<S: Source> Caller<S> {
    pub(crate) fn new(source: S, key: Key, needs: Needs, held: Held, arrived: Instant) -> Box<Self> {
        Box::new(Self {
            place: Place::of(&key),
            known_purges: source.context().node.log.mirror.snapshot(),
            source,
            key,
            needs,
            held,
            group: None,
            arrived,
            variant: VariantBasis::default(),
            found: Found { entry: None, reuse: Reuse::Never, was_shared: false, was_purged: false },
            waiter: Waiter::default(),
        })
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        self.source.context().node
    }

    pub(crate) fn policy(&self) -> &FillPolicy {
        self.source.context().policy
    }

    pub(crate) fn lifetimes(&self) -> &Lifetimes {
        &self.policy().lifetimes
    }

    pub(super) fn counters(&self) -> &Counters {
        self.source.context().counters
    }

    /// When its wait for other callers' fills runs out.
    pub(super) fn deadline(&self) -> Instant {
        self.arrived + self.policy().wait
    }

    /// Ends when it is time to take the stale entry and wait no longer. That may be never.
    pub(super) async fn soft_timeout(&self) {
        if let Some(patience) = self.policy().soft_timeout.filter(|_| self.stale().is_some()) {
            sleep_until(self.arrived + patience).await;
            if self.stale_for(Reuse::OnError).is_some() {
                return;
            }
        }
        pending().await
    }

    pub(super) fn step(&mut self, event: Event) -> Action {
        let facts = Facts {
            needs: &self.needs,
            // A fresh entry is served in the step after its read, so it need not be judged again.
            found: if self.found.reuse == Reuse::Fresh { Reuse::Fresh } else { self.reuse_of_found() },
            was_shared: self.found.was_shared,
            advice: self.advice(),
            is_late: !matches!(self.waiter.phase(), Phase::Arrived | Phase::Reading)
                && Instant::now() >= self.deadline(),
        };
        self.waiter.step(event, &facts)
    }

    /// `None` refuses a fill under `warmed_only`. Otherwise, whether its entry counts as warmed.
    pub(super) async fn admit_to_fill(&self, found: Option<&Entry<S::Content>>) -> Option<bool> {
        let strategy = self.lifetimes().strategy;
        if self.needs.warm {
            return Some(strategy.is_logical());
        }
        self.node().warmed_list().admit(&self.place.key, strategy, found.map(|found| &found.meta)).await
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        self.source.context().budget
    }

    /// Whether it is a call within a call that has a place in its budget.
    pub(super) fn holds_place(&self) -> bool {
        self.budget().is_in(&self.held)
    }

    /// `None` if too many are waiting already.
    pub(super) fn queue(&self) -> Option<QueuePlace<'_>> {
        self.node().permits.queue(self.group.as_deref())
    }
}

/// Its lane.
impl<S: Source> Caller<S> {
    pub(super) fn lane(&self) -> Lane {
        let Place { key, variant } = self.place;
        Lane { key, variant, split: self.variant.split, credentials: self.needs.credentials }
    }

    pub(super) fn advice(&self) -> Advice {
        let memory = &self.node().key_memory;
        if memory.is_blank() { Advice::default() } else { memory.advise(self.lane(), Instant::now()) }
    }

    pub(super) fn learn(&self, lesson: Lesson<'_, S::Content>) -> bool {
        let memory = &self.node().key_memory;
        let is_idle = memory.is_blank() && matches!(lesson, Lesson::Hit(_) | Lesson::Shared(_));
        !is_idle && memory.learn(self.lane(), lesson, Instant::now())
    }

    /// Its key, if its URL were to vary by these names.
    pub(crate) fn key_by(&self, vary: &Vary) -> Key {
        let mut key = self.key.clone();
        self.source.vary_by(&mut key, vary);
        key
    }

    pub(super) fn vary_by(&mut self, vary: &Vary) {
        self.source.vary_by(&mut self.key, vary);
        self.place.variant = self.key.variant_digest();
        self.variant.split = None;
    }

    /// Takes on the entry's `Vary`, and says whether the entry is this caller's variant.
    pub(super) fn follow(&mut self, meta: &Metadata) -> bool {
        if meta.variant_digest() != self.place.variant {
            self.vary_by(&meta.vary());
        }
        self.variant.is_confirmed = true;
        meta.variant_digest() == self.place.variant
    }
}

/// What entries are worth to it.
impl<S: Source> Caller<S> {
    /// Takes note of what a read has brought.
    pub(super) fn see(&mut self, entry: Option<Arc<Entry<S::Content>>>) {
        self.found.reuse = entry.as_deref().map_or(Reuse::Never, |entry| self.reuse(entry));
        if let Some(entry) = entry.as_deref().filter(|_| self.found.reuse < Reuse::Fresh) {
            let validity = self.node().log.mirror.judge(entry, self.node().clock.now());
            self.found.was_shared |= self.source.may_use(entry);
            self.found.was_purged |= matches!(validity, Validity::Purged | Validity::SoftlyPurged { .. });
        }
        self.found.entry = entry;
    }

    /// The entry that was read, if it was of any use then.
    pub(crate) fn stale(&self) -> Option<&Arc<Entry<S::Content>>> {
        self.found.entry.as_ref().filter(|_| self.found.reuse > Reuse::Never)
    }

    /// The same, if it is good for at least `least` at this moment.
    pub(crate) fn stale_for(&self, least: Reuse) -> Option<&Arc<Entry<S::Content>>> {
        self.stale().filter(|_| self.reuse_of_found() >= least)
    }

    /// The stale entry, if the origin could confirm it. A waiter may be allowed an entry that was purged after it
    /// arrived, but may not revalidate one. And chunks that Redis lacks get there only with a whole fetch.
    pub(crate) fn stale_to_revalidate(&self) -> Option<&Entry<S::Content>> {
        let stale = self.stale_for(Reuse::AfterRevalidation)?;
        let node = self.node();
        (stale.content.can_be_revalidated()
            && node.log.mirror.judge(stale, node.clock.now()).can_be_revalidated()
            && (stale.content.chunks().is_none() || stale.local.is_in_store() || node.is_store_in_trouble()))
        .then_some(stale)
    }

    fn reuse_of_found(&self) -> Reuse {
        self.stale().map_or(Reuse::Never, |stale| self.reuse(stale).min(self.found.reuse))
    }

    pub(super) fn reuse(&self, entry: &Entry<S::Content>) -> Reuse {
        let is_own_variant = entry.meta.variant_digest() == self.place.variant;
        if is_own_variant { self.reuse_as(entry, self.waiter.has_waited()) } else { Reuse::Never }
    }

    /// For an entry that is known to be of its variant.
    pub(super) fn reuse_as(&self, entry: &Entry<S::Content>, has_waited: bool) -> Reuse {
        if !self.source.may_use(entry) {
            return Reuse::Never;
        }
        let clock = &self.node().clock;
        let lifetimes = self.lifetimes();
        let counts_as_warmed = || {
            (entry.meta.warmed || !lifetimes.strategy.is_logical())
                && entry.local.is_in_store()
                && S::is_for_all(entry)
                && !S::class(&entry.content).is_error()
        };
        let asker = Asker { needs: &self.needs, lifetimes, arrived_at: clock.at(self.arrived), has_waited };
        let now = clock.now();
        reuse::reuse(entry, self.validity_at(entry, has_waited, now), counts_as_warmed, &asker, now)
    }

    pub(super) fn validity(&self, entry: &Entry<S::Content>, has_waited: bool) -> Validity {
        self.validity_at(entry, has_waited, self.node().clock.now())
    }

    /// A waiter is checked only against the purges known when it arrived, or frequent writes would starve it.
    fn validity_at(&self, entry: &Entry<S::Content>, has_waited: bool, now: Timestamp) -> Validity {
        let Node { clock, log, .. } = &**self.node();
        if self.needs.ignores_purges {
            return Validity::Current;
        }
        if has_waited
            && entry.meta.life.is_well_timed(now)
            && self.known_purges.precedes(entry, clock.at(self.arrived), now)
        {
            Validity::Current
        } else {
            log.mirror.judge(entry, now)
        }
    }

    /// The head of another variant is taken too, since it shows the caller its own lane.
    pub(super) fn head_use(&self, head: &Entry<S::Content>) -> HeadUse {
        if self.key_by(&head.meta.vary()).variant_digest() != head.meta.variant_digest() {
            return HeadUse::Take;
        } else if self.needs.warm {
            return HeadUse::Wait(None);
        }
        let lacks_length = self.needs.length && head.content.lacks_length();
        let is_purged = !self.validity(head, true).can_be_revalidated();
        let age = self.node().clock.now().since(head.meta.life.received_at);
        reuse::head_use(self.reuse_as(head, true), lacks_length, is_purged, age)
    }

    /// Follows a fill's entry to its variant, and judges it by `reuse`.
    pub(super) fn fit(
        &mut self,
        entry: &Entry<S::Content>,
        reuse: impl FnOnce(&Self) -> Option<Reuse>,
    ) -> Fit {
        let is_own_variant = self.follow(&entry.meta);
        let was_under_way = entry.meta.life.requested_at <= self.node().clock.at(self.arrived);
        match is_own_variant.then(|| reuse(self)).flatten() {
            Some(Reuse::Fresh) if entry.content.lacks_length() && self.head_use(entry) != HeadUse::Take => {
                Fit::Unfinished
            }
            Some(reuse) => Fit::Usable(reuse),
            None => Fit::Unusable { is_other_variant: !is_own_variant, was_under_way },
        }
    }
}
