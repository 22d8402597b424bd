//! Finds a caller's entry, in the near cache and then in the store, and judges what it is good for.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;

use super::caller::{Caller, Needs};
use super::fill::outcome::FillOutcome;
use super::hot_keys;
use super::node::Node;
use super::source::Source;
use crate::model::chunk::Chunks;
use crate::model::codec::{self, Content, Record};
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::{self, Lifetimes, Reuse};
use crate::model::time::Timestamp;
use crate::purge::mirror::Validity;
use crate::stats::RedisState;
use crate::store::{CLOCK_SLACK, Place, RECORD_ID_LEN, StoreResult};

/// Nobody waits for the end of a body whose head is older than this.
const SLOW_BODY: Duration = Duration::from_secs(5);

/// The fast half of [`Caller::reuse`], for an entry of the near cache that the caller may use.
///
/// A caller that draws the lot to refresh early takes the slow path, which answers it at once too.
#[inline]
pub(crate) fn is_hit<C: Content>(
    node: &Arc<Node>,
    lifetimes: &Lifetimes,
    entry: &Arc<Entry<C>>,
    needs: &mut Needs,
    now: Timestamp,
) -> bool {
    let is_usable = now < entry.meta.life.fresh_until
        && !(needs.reload || needs.warm)
        && node.log.mirror.judge(entry, now) == Validity::Current
        && !(needs.proof && entry.local.orphaned.get().is_some())
        && is_all_nearby(node, &entry.content);
    if !is_usable {
        return false;
    }
    if is_due_early(node, entry, lifetimes, now) {
        needs.refresh_early = Some(entry.meta.id);
        return false;
    }
    hot_keys::note_hit(node, entry, lifetimes, now);
    true
}

/// Whether a fresh entry should be refreshed behind: by lot before it expires, or before its trust runs out.
#[inline]
pub(super) fn is_due_early<C>(node: &Node, entry: &Entry<C>, lifetimes: &Lifetimes, now: Timestamp) -> bool {
    expiry::is_due_early(&entry.meta.life, lifetimes, now, fastrand::f64)
        || node.log.mirror.is_due_for_renewal(entry, now)
}

impl<S: Source> Caller<S> {
    /// The one test for hits, waiters and stale fallbacks.
    pub(super) fn reuse(&self, entry: &Entry<S::Content>) -> Reuse {
        let is_own_variant = entry.meta.variant_digest() == self.place.variant;
        if is_own_variant { self.reuse_as(entry, self.has_awaited_fill) } else { Reuse::Never }
    }

    /// How the head of a fill under way ends this caller's wait, if it does so yet.
    pub(super) fn on_head(&self, head: &Arc<Entry<S::Content>>) -> Option<FillOutcome<S::Content>> {
        let take = || FillOutcome::Entry(Arc::clone(head));
        if self.key_by(&head.meta.vary()).variant_digest() != head.meta.variant_digest() {
            Some(take())
        } else if self.needs.warm {
            None
        } else if self.reuse_as(head, true) == Reuse::Fresh {
            (!self.awaits_end_of(head)).then(take)
        } else {
            // After a hard purge, the fill frees its own lease.
            let is_purged = matches!(self.validity(head, true), Validity::Purged | Validity::Void);
            (!is_purged && self.patience_for(head).is_none()).then_some(FillOutcome::Outlasted(head.meta.id))
        }
    }

    /// Whether it does better with the whole of a body that is still arriving.
    pub(super) fn awaits_end_of(&self, head: &Entry<S::Content>) -> bool {
        head.content.arriving().is_some()
            && !self.source.can_use_unfinished(&head.content)
            && self.patience_for(head).is_some()
    }

    /// How much longer the end of a body is worth waiting for.
    pub(super) fn patience_for(&self, head: &Entry<S::Content>) -> Option<Duration> {
        let left = (head.meta.life.received_at + SLOW_BODY).since(self.node().clock.now());
        Some(left.min(SLOW_BODY)).filter(|left| !left.is_zero())
    }

    fn reuse_as(&self, entry: &Entry<S::Content>, is_waiter: bool) -> Reuse {
        if !self.source.may_use(entry) {
            return Reuse::Never;
        }
        let (clock, life, lifetimes) = (&self.node().clock, &entry.meta.life, self.lifetimes());
        let (arrived_at, now) = (clock.at(self.arrived), clock.now());
        let fetched_for_it = is_waiter && self.was_here_before(&entry.meta);
        let reuse = match self.validity(entry, is_waiter) {
            Validity::Purged | Validity::Void => Reuse::Never,
            Validity::Unconfirmed => expiry::reuse_when_unconfirmed(life, lifetimes, now),
            Validity::SoftlyPurged { at } => {
                expiry::reuse_when_stale(life, lifetimes, at.min(life.fresh_until), now)
            }
            Validity::Current if fetched_for_it || arrived_at < life.fresh_until => Reuse::Fresh,
            Validity::Current => expiry::reuse_when_stale(life, lifetimes, life.fresh_until, now),
        };
        let wants_newer = (self.needs.reload && !fetched_for_it)
            || (self.needs.warm && !(reuse == Reuse::Fresh && self.counts_as_warmed(entry)));
        let is_unproven = self.needs.proof && entry.local.orphaned.get().is_some();
        // The store drops an entry when a refresh finds its page gone.
        let may_be_gone = reuse < Reuse::Fresh && entry.local.was_dropped();
        match reuse {
            _ if wants_newer => reuse.min(Reuse::AfterRevalidation),
            _ if is_unproven => reuse.min(expiry::reuse_when_unconfirmed(life, lifetimes, now)),
            _ if may_be_gone => reuse.min(Reuse::OnError),
            _ => reuse,
        }
    }

    /// The same for an entry that has no lifetime, and so is good for its waiters alone.
    pub(super) fn may_share(&self, entry: &Entry<S::Content>) -> bool {
        let wants_newer = self.needs.warm || (self.needs.reload && !self.was_here_before(&entry.meta));
        let ended_before_it_came = entry.meta.life.received_at < self.node().clock.at(self.arrived);
        self.source.may_use(entry)
            && self.validity(entry, true) == Validity::Current
            && (self.is_failure(entry) || !(wants_newer || ended_before_it_came))
    }

    /// The stale entry, if it is good for at least `least` at this moment.
    pub(crate) fn stale_for(&self, least: Reuse) -> Option<&Arc<Entry<S::Content>>> {
        self.stale.as_ref().filter(|stale| self.reuse(stale) >= least)
    }

    /// The stale entry, if the origin could confirm it. A waiter may be allowed an entry that was purged after it
    /// arrived, but may not revalidate one. And chunks that Redis lacks get there only with a whole fetch.
    pub(crate) fn stale_to_revalidate(&self) -> Option<&Entry<S::Content>> {
        let (stale, node) = (self.stale_for(Reuse::AfterRevalidation)?, self.node());
        let is_in_trouble = || !matches!(node.store.health().state, RedisState::Healthy | RedisState::Unused);
        (stale.content.can_be_revalidated()
            && node.log.mirror.judge(stale, node.clock.now()).can_be_revalidated()
            && (stale.content.chunks().is_none() || stale.local.is_in_store() || is_in_trouble()))
        .then_some(stale)
    }

    fn validity(&self, entry: &Entry<S::Content>, is_waiter: bool) -> Validity {
        let (node, now) = (self.node(), self.node().clock.now());
        // A time from before the clock was set back says nothing of when the fill began.
        let is_well_timed = entry.meta.life.requested_at <= now + CLOCK_SLACK;
        if is_waiter && is_well_timed && self.known_purges.precedes(entry, node.clock.at(self.arrived)) {
            Validity::Current
        } else {
            node.log.mirror.judge(entry, now)
        }
    }

    /// Even a `no-cache` entry serves a caller that was here before its fetch began.
    fn was_here_before(&self, meta: &Metadata) -> bool {
        meta.life.requested_at >= self.node().clock.at(self.arrived)
    }

    fn counts_as_warmed(&self, entry: &Entry<S::Content>) -> bool {
        let kept_for_good = entry.meta.warmed || !self.lifetimes().strategy.is_logical();
        entry.local.is_in_store()
            && kept_for_good
            && S::is_for_all(entry)
            && !S::class(&entry.content).is_error()
    }
}

pub(super) struct Found<C> {
    /// The newest entry of the caller's variant, usable or not.
    pub(super) entry: Option<Arc<Entry<C>>>,
    /// What the store had, so that the lease script can tell if it changes.
    pub(super) record_id: Bytes,
}

/// An error means that the caller belongs in another variant's flight.
pub(super) async fn look_up<S: Source>(
    caller: &Caller<S>,
) -> Result<Found<S::Content>, FillOutcome<S::Content>> {
    let node = caller.node();
    // A warm-up often follows a purge on another node, and would be void if it were stamped before that.
    if caller.needs.warm || !node.log.was_read() {
        let _ = node.log.confirm().await;
    }
    weigh(caller, read_record(node, caller.place).await).await
}

/// Weighs what the store has said against this node's own copy.
pub(super) async fn weigh<S: Source>(
    caller: &Caller<S>,
    record: StoreResult<Option<Bytes>>,
) -> Result<Found<S::Content>, FillOutcome<S::Content>> {
    let (node, nearby) = (caller.node(), nearby(caller));

    let Ok(record) = record else {
        return match node.near.index(&caller.key) {
            Some(vary) => Err(FillOutcome::Varies(vary)),
            None => Ok(Found { entry: nearby, record_id: Bytes::new() }),
        };
    };
    // A copy that the store has lost, or never took, is as good as ever if no purge has passed it.
    if let Some(own) = &nearby {
        node.log.vouch_for(own).await;
    }
    let own = nearby.filter(|own| {
        !own.local.is_in_store() || node.log.mirror.judge(own, node.clock.now()).can_be_revalidated()
    });
    let Some(record) = record else {
        let own = own.filter(|own| {
            !(own.local.is_in_store()
                && expiry::was_left_idle(&own.meta, caller.lifetimes(), node.clock.now()))
        });
        if let Some(own) = &own
            && own.local.in_store.swap(false, SeqCst)
        {
            // A store that has lost its log has lost its records for the same reason.
            own.local.dropped.store(own.local.orphaned.get().is_none(), SeqCst);
        }
        if own.is_none() && caller.key.is_varied() && !caller.vary_confirmed {
            return Err(FillOutcome::IndexGone);
        }
        return Ok(Found { entry: own, record_id: Bytes::new() });
    };
    let record_id = id_of(&record);
    match interpret(caller, record).await {
        Some(FillOutcome::Entry(entry)) => Ok(Found { entry: Some(entry), record_id }),
        Some(elsewhere) => Err(elsewhere),
        None => {
            Ok(Found { entry: own.filter(|own| !own.local.is_in_store() || !caller.needs.warm), record_id })
        }
    }
}

/// An absent variant falls back to the key's main place, as it does in the lease script.
async fn read_record(node: &Node, place: Place) -> StoreResult<Option<Bytes>> {
    match node.store.read(&place).await? {
        None if place.variant.is_some() => node.store.read(&Place { variant: None, ..place }).await,
        record => Ok(record),
    }
}

pub(super) fn id_of(record: &Bytes) -> Bytes {
    record.slice(..record.len().min(RECORD_ID_LEN))
}

/// What a record means for this caller. `None` is a miss: damaged bytes, another key's entry, or
/// the index that led here.
pub(super) async fn interpret<S: Source>(
    caller: &Caller<S>,
    record: Bytes,
) -> Option<FillOutcome<S::Content>> {
    let (node, chunks) = (caller.node(), &caller.node().bodies.chunks);
    // A copy of the same entry needs no decoding, and its stamp has been moved up past purges that missed it.
    if let Some(same) = nearby(caller).filter(|it| {
        it.local.is_in_store()
            && codec::is_record_of(&record, it.meta.id)
            && node.log.mirror.judge(it, node.clock.now()) != Validity::Void
    }) {
        node.log.vouch_for(&same).await;
        return Some(FillOutcome::Entry(same));
    }
    let outcome = match decode(caller, record)? {
        Ok(outcome) => outcome,
        Err(spilled) => {
            let outcome = decode(caller, Box::pin(chunks.read_all(&spilled)).await?)?.ok()?;
            if let FillOutcome::Entry(entry) = &outcome {
                entry.local.spilled.get_or_init(|| spilled);
            }
            outcome
        }
    };
    let FillOutcome::Entry(read) = outcome else { return Some(outcome) };
    if let Some(body) = read.content.chunks().filter(|body| !chunks.are_nearby(body))
        && !chunks.are_in_store(body, read.meta.warmed).await
    {
        return damaged();
    }
    Some(FillOutcome::Entry(adopt(caller, read).await))
}

/// The near cache's entry, if it has all of it.
fn nearby<S: Source>(caller: &Caller<S>) -> Option<Arc<Entry<S::Content>>> {
    let node = caller.node();
    node.near.get(&caller.key).filter(|entry: &Arc<Entry<S::Content>>| is_all_nearby(node, &entry.content))
}

#[inline]
fn is_all_nearby(node: &Node, content: &impl Content) -> bool {
    content.chunks().is_none_or(|chunks| node.bodies.chunks.are_nearby(chunks))
}

/// It is not async, so that no future holds a whole entry, to be copied with every request. The error says where
/// the record itself lies.
fn decode<S: Source>(caller: &Caller<S>, record: Bytes) -> Option<Result<FillOutcome<S::Content>, Chunks>> {
    // A reply is a slice of the socket's buffer, all of which the near cache would keep alive.
    let record = if caller.node().near.is_on() { Bytes::copy_from_slice(&record) } else { record };
    let outcome = match Record::decode(record).or_else(damaged)? {
        Record::Spilled(chunks) => return Some(Err(chunks)),
        Record::Index(vary) => {
            (caller.key_by(&vary).bytes() != caller.key.bytes()).then_some(FillOutcome::Varies(vary))
        }
        Record::Entry(meta, _) if meta.key != caller.place.key => damaged(),
        Record::Entry(mut meta, content) => match meta.variant_digest() {
            variant if variant == caller.place.variant => {
                // An entry with no provenance may be of format 1.
                if meta.provenance.0.is_empty() {
                    caller.source.complete(&mut meta.scope);
                }
                Some(FillOutcome::Entry(Arc::new(Entry::from_store(meta, content))))
            }
            None => Some(FillOutcome::Varies(Vary::default())),
            Some(_) => damaged(),
        },
    };
    outcome.map(Ok)
}

fn damaged<T>() -> Option<T> {
    tracing::debug!(
        "a stored record is damaged, incomplete, or of another version or type, so it counts as a miss"
    );
    None
}

/// Keeps the near cache in line with the store.
async fn adopt<S: Source>(caller: &Caller<S>, read: Arc<Entry<S::Content>>) -> Arc<Entry<S::Content>> {
    let node = caller.node();
    node.log.vouch_for(&read).await;
    match node.near.get::<S::Content>(&caller.key) {
        // Another node may have moved the stamp in the store further up than this one has.
        Some(same)
            if same.local.is_in_store()
                && same.meta.id == read.meta.id
                && same.meta.scope.stamp >= read.meta.scope.stamp =>
        {
            return same;
        }
        Some(own) if own.meta.is_newer_than(&read.meta) && is_all_nearby(node, &own.content) => {
            return own;
        }
        Some(old) => old
            .content
            .chunks()
            .filter(|old| Some(*old) != read.content.chunks())
            .iter()
            .for_each(|old| node.bodies.chunks.forget(old)),
        None => {}
    }
    node.near.insert(&caller.key, &read);
    read
}
