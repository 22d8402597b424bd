//! Finds a caller's entry, in the near cache and then in the store, and judges what it is good for.

use std::sync::Arc;

use bytes::Bytes;

use super::caller::{Caller, Needs};
use super::fill::outcome::FillOutcome;
use super::node::Node;
use super::source::Source;
use crate::model::codec::Record;
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::{self, Lifetimes, Reuse};
use crate::model::time::Timestamp;
use crate::purge::mirror::Validity;
use crate::store::{Place, RECORD_ID_LEN, StoreResult};

/// The fast half of [`Caller::reuse`], for an entry of the near cache that the caller may use.
///
/// A caller that draws the lot to refresh early takes the slow path, which answers it at once too.
#[inline]
pub(crate) fn is_hit<C>(
    node: &Node,
    lifetimes: &Lifetimes,
    entry: &Entry<C>,
    needs: &mut Needs,
    now: Timestamp,
) -> bool {
    let is_usable = now < entry.meta.life.fresh_until
        && !(needs.reload || needs.warm)
        && node.log.mirror.judge(entry, now) == Validity::Current;
    if is_usable && expiry::is_due_early(&entry.meta.life, lifetimes, now, fastrand::f64) {
        needs.refresh_early = Some(entry.meta.id);
    }
    is_usable && needs.refresh_early.is_none()
}

impl<S: Source> Caller<S> {
    /// The one test for hits, waiters and stale fallbacks.
    pub(super) fn reuse(&self, entry: &Entry<S::Content>) -> Reuse {
        if entry.meta.variant_digest() != self.place.variant || !self.source.may_use(entry) {
            return Reuse::Never;
        }
        let (clock, life, lifetimes) = (&self.node().clock, &entry.meta.life, self.lifetimes());
        let (arrived_at, now) = (clock.at(self.arrived), clock.now());
        let fetched_for_it = self.was_fetched_for_it(&entry.meta);
        let reuse = match self.validity(entry) {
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
        if wants_newer { reuse.min(Reuse::AfterRevalidation) } else { reuse }
    }

    /// The same for an entry that has no lifetime, and so is good for its waiters alone.
    pub(super) fn may_share(&self, entry: &Entry<S::Content>) -> bool {
        let wants_newer = self.needs.warm || (self.needs.reload && !self.was_fetched_for_it(&entry.meta));
        self.source.may_use(entry)
            && self.validity(entry) == Validity::Current
            && (self.is_failure(entry) || !wants_newer)
    }

    /// The stale entry, if it is good for at least `least` at this moment.
    pub(crate) fn stale_for(&self, least: Reuse) -> Option<&Arc<Entry<S::Content>>> {
        self.stale.as_ref().filter(|stale| self.reuse(stale) >= least)
    }

    fn validity(&self, entry: &Entry<S::Content>) -> Validity {
        let node = self.node();
        if self.has_awaited_fill && self.known_purges.precedes(entry, node.clock.at(self.arrived)) {
            Validity::Current
        } else {
            node.log.mirror.judge(entry, node.clock.now())
        }
    }

    /// Even a `no-cache` entry serves a caller that was here before its fetch began.
    fn was_fetched_for_it(&self, meta: &Metadata) -> bool {
        self.has_awaited_fill && meta.life.requested_at >= self.node().clock.at(self.arrived)
    }

    fn counts_as_warmed(&self, entry: &Entry<S::Content>) -> bool {
        let kept_for_good = entry.meta.warmed || !self.lifetimes().strategy.is_logical();
        entry.local.is_in_store() && kept_for_good && !S::class(&entry.content).is_error()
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
    let record = read_record(node, caller.place).await;
    let nearby = node.near.get(&caller.key);

    let Ok(record) = record else {
        return match node.near.index(&caller.key) {
            Some(vary) => Err(FillOutcome::Varies(vary)),
            None => Ok(Found { entry: nearby, record_id: Bytes::new() }),
        };
    };
    // The store is the authority, except over an entry that it could not take.
    let unshared = nearby.filter(|nearby| !nearby.local.is_in_store());
    let Some(record) = record else {
        if unshared.is_none() && caller.key.is_varied() && !caller.vary_confirmed {
            return Err(FillOutcome::IndexGone);
        }
        return Ok(Found { entry: unshared, record_id: Bytes::new() });
    };
    let record_id = id_of(&record);
    match interpret(caller, record).await {
        Some(FillOutcome::Entry(entry)) => Ok(Found { entry: Some(entry), record_id }),
        Some(elsewhere) => Err(elsewhere),
        None => Ok(Found { entry: unshared, record_id }),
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
    match decode(caller, record)? {
        FillOutcome::Entry(read) => Some(FillOutcome::Entry(adopt(caller, read).await)),
        elsewhere => Some(elsewhere),
    }
}

/// It is not async, so that no future holds a whole entry, to be copied with every request.
fn decode<S: Source>(caller: &Caller<S>, record: Bytes) -> Option<FillOutcome<S::Content>> {
    // A reply is a slice of the socket's buffer, all of which the near cache would keep alive.
    let record = if caller.node().near.is_on() { Bytes::copy_from_slice(&record) } else { record };
    match Record::decode(record).or_else(damaged)? {
        Record::Index(vary) => {
            (caller.key_by(&vary).bytes() != caller.key.bytes()).then_some(FillOutcome::Varies(vary))
        }
        Record::Entry(meta, _) if meta.key != caller.place.key => damaged(),
        Record::Entry(meta, content) => match meta.variant_digest() {
            variant if variant == caller.place.variant => {
                Some(FillOutcome::Entry(Arc::new(Entry::from_store(meta, content))))
            }
            None => Some(FillOutcome::Varies(Vary::default())),
            Some(_) => damaged(),
        },
    }
}

fn damaged<T>() -> Option<T> {
    tracing::debug!("a stored record is damaged, or of another version or type, so it counts as a miss");
    None
}

/// Keeps the near cache in line with the store.
async fn adopt<S: Source>(caller: &Caller<S>, read: Arc<Entry<S::Content>>) -> Arc<Entry<S::Content>> {
    let node = caller.node();
    node.log.reach(read.meta.scope.stamp).await;
    // A copy of the same entry is kept, since its stamp has been moved up past purges that missed it.
    let is_better = |nearby: &Arc<Entry<S::Content>>| match nearby.local.is_in_store() {
        true => nearby.meta.id == read.meta.id,
        false => nearby.meta.is_newer_than(&read.meta),
    };
    node.near.get(&caller.key).filter(is_better).unwrap_or_else(|| {
        node.near.insert(&caller.key, &read);
        read
    })
}
