//! A hit in the near cache, and what keeps the store's copy of its entry alive meanwhile.
//!
//! To Redis such a key looks idle, so it would evict the hottest first. And its stamp there would become older
//! than the purge log remembers, so that a new node would have to fetch it again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tokio::runtime::Handle;

use super::put::{LARGEST_INLINE_RECORD, put_of};
use crate::engine::caller::Caller;
use crate::engine::decide::needs::Needs;
use crate::engine::decide::reuse::{Asker, reuse};
use crate::engine::node::Node;
use crate::engine::source::Source;
use crate::model::codec::{self, Content, Record};
use crate::model::entry::Entry;
use crate::model::expiry::{self, Class, Lifetimes, Reuse};
use crate::model::log::{BUCKET_DEPTH, BUCKETS};
use crate::model::time::Timestamp;
use crate::purge::mirror::Validity;
use crate::store::Place;

/// An entry in use is touched after this long, or up to twice as long.
const TOUCH_PERIOD: Duration = Duration::from_millis(2500);

/// An entry gets a new stamp in the store when the log is this far ahead of it, or up to twice as far.
const RESTAMP_AFTER: u64 = (BUCKETS * BUCKET_DEPTH) as u64 / 8;

/// For an entry of the near cache that the caller's source lets it have.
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
    let asker = Asker { needs, lifetimes, arrived_at: now, has_waited: false };
    let validity = node.log.mirror.judge(entry, now);
    if reuse(entry, validity, || false, &asker, now) != Reuse::Fresh || !node.is_all_nearby(&entry.content) {
        return false;
    }
    if is_due_early(node, entry, lifetimes, now) {
        needs.refresh_early = Some(entry.meta.id);
        return false;
    }
    let local = &entry.local;
    let lag = local.sequence.load(Relaxed).saturating_sub(local.stored_sequence.load(Relaxed));
    let restamps = lag > RESTAMP_AFTER && lag as f32 > RESTAMP_AFTER as f32 * (1.0 + local.draw);
    if restamps || now.0 >= local.touch_at.load(Relaxed) {
        begin_upkeep(node, entry, lifetimes, restamps, now);
    }
    true
}

/// Whether a fresh entry should be refreshed behind: by lot before it expires, or before its trust runs out.
#[inline]
fn is_due_early<C>(node: &Node, entry: &Entry<C>, lifetimes: &Lifetimes, now: Timestamp) -> bool {
    expiry::is_due_early(&entry.meta.life, lifetimes, now, fastrand::f64)
        || node.log.mirror.is_due_for_renewal(entry, now)
}

/// The same for a caller on the slow path, which the near cache may have sent there for that very reason.
pub(super) fn is_due_for<S: Source>(caller: &Caller<S>, entry: &Entry<S::Content>) -> bool {
    let node = caller.node();
    caller.needs.refresh_early == Some(entry.meta.id)
        || is_due_early(node, entry, caller.lifetimes(), node.clock.at(caller.arrived))
}

#[cold]
fn begin_upkeep<C: Content>(
    node: &Arc<Node>,
    entry: &Arc<Entry<C>>,
    lifetimes: &Lifetimes,
    restamps: bool,
    now: Timestamp,
) {
    let local = &entry.local;
    let Ok(permit) = Arc::clone(&node.permits.upkeep).try_acquire_owned() else { return };
    let due = local.touch_at.swap((now + TOUCH_PERIOD.mul_f32(1.0 + local.draw)).0, Relaxed);
    if restamps {
        local.stored_sequence.store(local.sequence.load(Relaxed), Relaxed);
    } else if !(1..=now.0).contains(&due) || !node.permits.may_touch(now) {
        return;
    }
    let Ok(runtime) = Handle::try_current() else { return };
    let node = Arc::clone(node);
    let entry = Arc::clone(entry);
    let lifetimes = *lifetimes;
    runtime.spawn(async move {
        if should_write_back(&node, &entry, restamps).await == Some(true) {
            write_back(&node, &entry, &lifetimes).await;
        }
        drop(permit);
    });
}

/// Whether the store lacks the entry, or has it with a stamp that lags. `None` if that cannot be told.
async fn should_write_back<C: Content>(node: &Node, entry: &Entry<C>, restamps: bool) -> Option<bool> {
    let place = Place::of_entry(&entry.meta);
    if let Some(chunks) = entry.chunks() {
        node.bodies.chunks.are_in_store(chunks, entry.meta.warmed).await.then_some(())?;
    }
    if !restamps {
        return Some(!node.store.touch(&place).await.ok()?);
    }
    let Some(record) = node.store.read(&place).await.ok()? else { return Some(true) };
    // Another node may have done it.
    let Record::<C>::Entry(stored, _) = Record::decode(record)? else { return None };
    Some(
        stored.id == entry.meta.id
            && stored.scope.stamp.sequence + RESTAMP_AFTER < entry.local.sequence.load(SeqCst),
    )
}

/// Only an entry that the log proves is shared. One that is merely trusted is not.
async fn write_back<C: Content>(node: &Node, entry: &Entry<C>, lifetimes: &Lifetimes) {
    let Entry { content, local, .. } = entry;
    let mirror = &node.log.mirror;
    let now = node.clock.now();
    let is_proven = mirror.judge(entry, now) == Validity::Current && local.log_lost().is_none();
    if !is_proven || !content.fits_store() || content.encoded_len() > LARGEST_INLINE_RECORD {
        return;
    }
    let mut meta = entry.meta.clone();
    meta.scope.stamp = mirror.stamp_of(entry);
    let keep_for = expiry::keep_for(&meta, content.can_be_revalidated(), Class::Found, lifetimes, now);
    if matches!(
        node.store.put_if_newer(&put_of(&meta, codec::encode_with(&meta, content), keep_for)).await,
        Ok(true)
    ) {
        local.in_store.store(true, SeqCst);
    }
}
