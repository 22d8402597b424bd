//! Ends a fill: tells the store, the near cache, the hit-for-pass marks and the back-offs what it brought.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::lease::{self, HeldLease};
use super::outcome::FillOutcome;
use crate::engine::caller::Caller;
use crate::engine::node::Node;
use crate::engine::read;
use crate::engine::source::{Loaded, Source};
use crate::model::chunk::{CHUNK_LEN, Chunks};
use crate::model::codec::{self, Content};
use crate::model::entry::{Entry, Metadata};
use crate::model::expiry::{self, Class, Lifetimes};
use crate::model::ids::Digest;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::Kept;
use crate::stats::counters::Event;
use crate::store::{Change, Commit, Lease, Place};

/// A larger one, such as a large value's, goes in chunks, where it delays no other command.
const LARGEST_INLINE_RECORD: usize = 2 * CHUNK_LEN;

/// How long its first chunks wait for its last.
const TIME_TO_SPILL: Duration = Duration::from_secs(60);

/// Without a lease, the store is told nothing.
pub(super) async fn commit<S: Source>(
    caller: &Caller<S>,
    lease: Option<HeldLease>,
    loaded: &mut Loaded<S>,
    warmed: bool,
    refreshing: bool,
) -> Kept {
    let reason = loaded.outcome.reason(S::class);
    let (mut kept, mut removes_stale) = (Kept::Nowhere, false);
    let mut has_failed = matches!(reason, Some(Reason::OriginFailed | Reason::Timeout));
    if let FillOutcome::Entry(entry) = &mut loaded.outcome {
        let class = S::class(&entry.content);
        if let Some(entry) = Arc::get_mut(entry) {
            entry.meta.warmed = warmed && !class.is_error();
        }
        has_failed = class == Class::Failure;
        kept = store_entry(caller, lease, entry, class).await;
    } else {
        removes_stale = leave_note(caller, lease, &loaded.outcome, loaded.supersedes_stale).await;
    }
    if has_failed {
        caller.source.counters().count(Event::OriginError);
    }
    caller.count_fill(reason, loaded.fetched.as_ref());
    tracing::debug!(?kept, reason = reason.map(Reason::as_str), "filled");
    if removes_stale || kept == Kept::InStore {
        retire_replaced(caller, &loaded.outcome);
    }
    if kept == Kept::Nowhere {
        retire_overtaken(caller, &loaded.outcome);
    }
    if !removes_stale {
        remember(caller, &loaded.outcome, refreshing);
    }
    kept
}

/// A 304 keeps the chunks, and so does a fill for another variant.
fn retire_replaced<S: Source>(caller: &Caller<S>, outcome: &FillOutcome<S::Content>) {
    let Some((found, old)) = caller.found.as_ref().and_then(|found| Some((found, found.chunks()?.clone())))
    else {
        return;
    };
    let is_kept = matches!(outcome, FillOutcome::Entry(new) if new.chunks() == Some(&old)
        || (new.meta.variant.is_some() && found.meta.variant.is_some() && new.meta.variant != found.meta.variant));
    if !is_kept {
        retire(caller.node(), old);
    }
}

/// Its chunks were given the stay of an entry that the store then turned down.
fn retire_overtaken<S: Source>(caller: &Caller<S>, outcome: &FillOutcome<S::Content>) {
    let FillOutcome::Entry(entry) = outcome else { return };
    let confirmed = caller.stale.as_ref().and_then(|stale| stale.chunks());
    if let Some(chunks) = entry.chunks().filter(|chunks| Some(*chunks) != confirmed) {
        retire(caller.node(), chunks.clone());
    }
}

fn retire(node: &Node, chunks: Chunks) {
    let bodies = Arc::clone(&node.bodies);
    node.fills.spawn(async move { bodies.chunks.retire(&chunks).await });
}

async fn store_entry<S: Source>(
    caller: &Caller<S>,
    lease: Option<HeldLease>,
    entry: &Arc<Entry<S::Content>>,
    class: Class,
) -> Kept {
    let is_listed = !caller.needs.warm || list_warmed(caller, entry).await;
    let Some(lease) = lease else { return Kept::Nowhere };
    let key = caller.key_by(&entry.meta.vary());
    match put(caller.node(), lease, &key, entry, class, caller.lifetimes()).await {
        Kept::InStore if !is_listed => Kept::OnThisNode,
        kept => kept,
    }
}

/// Returns whether the stale entry went too.
async fn leave_note<S: Source>(
    caller: &Caller<S>,
    lease: Option<HeldLease>,
    outcome: &FillOutcome<S::Content>,
    mut supersedes_stale: bool,
) -> bool {
    let (node, mut pause) = (caller.node(), None);
    match outcome {
        FillOutcome::Unshareable(answer) => {
            let is_confirmed = node.hit_for_pass.strike(caller, answer);
            // Apps renew a cookie now and then on a page that is the same for all.
            supersedes_stale &= is_confirmed || answer.reason != Reason::SetCookie;
        }
        FillOutcome::Unstored(entry) => entry.local.in_store.store(true, SeqCst),
        FillOutcome::Paused(paused) => {
            paused.failure.iter().for_each(|entry| entry.local.in_store.store(true, SeqCst));
            pause = Some(paused.until.saturating_duration_since(Instant::now()));
        }
        _ => {}
    }
    // After a put, the store has that value in the stale one's place.
    let was_put = |target| node.log.mirror.has_purged_since(target, caller.known_purges);
    let removes_stale =
        supersedes_stale && caller.stale.is_some() && !caller.source.put_target().is_some_and(was_put);
    if let Some(lease) = lease {
        let change = if removes_stale { Change::Remove } else { Change::Nothing };
        let note = || (!matches!(outcome, FillOutcome::LeaderLeft)).then(|| outcome.to_note());
        lease.commit(|| Commit { change, note: note(), pause }).await;
    }
    if removes_stale {
        node.near.remove(&caller.key);
    }
    removes_stale
}

/// For this node's fills and other nodes' alike. While the stale entry is still served, a refresh
/// that brought nothing is retried later, whatever the reason.
pub(super) fn remember<S: Source>(caller: &Caller<S>, outcome: &FillOutcome<S::Content>, refreshing: bool) {
    let Node { back_offs, hit_for_pass, .. } = caller.node();
    let backs_off = match outcome {
        FillOutcome::Unstored(entry) if caller.is_failure(entry) => true,
        FillOutcome::Entry(shared) | FillOutcome::Unstored(shared) => {
            hit_for_pass.clear(caller, &shared.meta);
            return back_offs.forget(&caller.lease_name());
        }
        FillOutcome::Paused(pause) => return back_offs.note_pause(caller.lease_name(), pause),
        FillOutcome::Unshareable(_) => refreshing,
        FillOutcome::Failed(_) | FillOutcome::TimedOut => true,
        _ => false,
    };
    if backs_off && caller.stale.is_some() {
        back_offs.note_failure(caller.lease_name());
    }
}

/// Returns `false` if the store could not be told.
pub(in crate::engine) async fn list_warmed<S: Source>(caller: &Caller<S>, entry: &Entry<S::Content>) -> bool {
    caller.node().warmed_list().add(&entry.meta).await && Box::pin(S::warm_aliases(caller, entry)).await
}

/// Stores an entry that no fill of its key brought. It takes a lease of its own, so it waits for no fill, and
/// the store's order by time keeps an earlier one from replacing it.
pub(crate) async fn put_without_fill<C: Content>(
    node: &Node,
    key: &Key,
    entry: &Arc<Entry<C>>,
    class: Class,
    lifetimes: &Lifetimes,
) -> Kept {
    let is_listed = node.warmed_list().add(&entry.meta).await;
    let lease = own_lease(node, Place::of(key));
    let Some(lease) = lease::claim_over_any_record(node, lease).await else { return Kept::Nowhere };
    match put(node, lease, key, entry, class, lifetimes).await {
        Kept::InStore if !is_listed => Kept::OnThisNode,
        kept => kept,
    }
}

/// Gives the store this node's copy of an entry with a newer stamp, if it still has the record with that id.
pub(in crate::engine) async fn write_back<C: Content>(
    node: &Node,
    entry: &Entry<C>,
    meta: &Metadata,
    record_id: Bytes,
    lifetimes: &Lifetimes,
) {
    if !entry.content.fits_store() || entry.content.weight() > LARGEST_INLINE_RECORD {
        return;
    }
    // An absent variant falls back to its URL's index.
    let index = meta
        .variant
        .as_ref()
        .filter(|_| record_id.is_empty())
        .map(|variant| read::id_of(&codec::encode_index(&variant.vary)));
    let lease = own_lease(node, Place::of_entry(meta));
    let Some(lease) = lease::claim_at_once(node, lease, index.unwrap_or(record_id)).await else { return };
    let keep_for =
        expiry::keep_for(meta, entry.content.can_be_revalidated(), Class::Found, lifetimes, node.clock.now());
    let commit = || Commit {
        change: change(entry, codec::encode_with(meta, &entry.content), keep_for),
        ..Commit::default()
    };
    if lease.commit(commit).await == Kept::InStore {
        entry.local.in_store.store(true, SeqCst);
    }
}

/// Nobody else seeks a lease of this name.
fn own_lease(node: &Node, place: Place) -> Lease {
    let token = Uuid::new_v4();
    Lease { place, name: Digest::of(token.as_bytes()), token, length: node.limits.lease }
}

/// `key` must be narrowed to the entry's variant.
async fn put<C: Content>(
    node: &Node,
    mut lease: HeldLease,
    key: &Key,
    entry: &Arc<Entry<C>>,
    class: Class,
    lifetimes: &Lifetimes,
) -> Kept {
    let keep_for =
        expiry::keep_for(&entry.meta, entry.content.can_be_revalidated(), class, lifetimes, node.clock.now());
    let kept = match lease.hold_during(pin!(record_for(node, entry, keep_for))).await {
        Some(record) => {
            lease.commit(|| Commit { change: change(entry, record, keep_for), ..Commit::default() }).await
        }
        None => lease.commit(Commit::default).await.min(Kept::OnThisNode),
    };
    entry.local.in_store.store(kept == Kept::InStore, SeqCst);
    let is_outdated = || node.near.get::<C>(key).is_some_and(|nearby| nearby.meta.is_newer_than(&entry.meta));
    if kept == Kept::InStore || (kept == Kept::OnThisNode && !is_outdated()) {
        node.near.insert(key, entry);
    }
    kept
}

/// Sees to the entry's chunks first. `None` if the store does not have them all, or cannot take the entry.
async fn record_for<C: Content>(node: &Node, entry: &Entry<C>, keep_for: Option<Duration>) -> Option<Bytes> {
    let mut record = entry.content.fits_store().then(|| codec::encode_entry(entry))?;
    if record.len() > LARGEST_INLINE_RECORD && entry.content.chunks().is_none() {
        let chunks = Box::pin(node.bodies.chunks.write_all(entry.meta.key, &record, TIME_TO_SPILL)).await?;
        record = codec::encode_spilled(entry.meta.id, entry.local.spilled.get_or_init(|| chunks));
    }
    match entry.chunks() {
        Some(chunks) => node.bodies.chunks.keep_with_entry(chunks, keep_for).await.then_some(record),
        None => Some(record),
    }
}

fn change<C>(entry: &Entry<C>, record: Bytes, keep_for: Option<Duration>) -> Change {
    match &entry.meta.variant {
        Some(variant) => Change::PutVariant {
            variant: variant.digest,
            record,
            index: codec::encode_index(&variant.vary),
            keep_for,
        },
        None => Change::Put { record, keep_for },
    }
}
