//! Gives an entry to the store and to the near cache.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;

use crate::engine::node::Node;
use crate::model::chunk::{CHUNK_LEN, Chunks};
use crate::model::codec::{self, Content};
use crate::model::entry::{Entry, Metadata};
use crate::model::expiry::{self, Class, Lifetimes};
use crate::model::key::Key;
use crate::model::status::Kept;
use crate::store::{Place, Put, StoreResult};

/// A larger one, such as a large value's, goes in chunks, where it delays no other command.
pub(super) const LARGEST_INLINE_RECORD: usize = 2 * CHUNK_LEN;

/// How long its first chunks wait for its last.
const TIME_TO_SPILL: Duration = Duration::from_secs(60);

/// Stores an entry that no fill of its key brought. The store's order by time keeps an earlier fill from replacing it.
pub(crate) async fn put_without_fill<C: Content>(
    node: &Node,
    key: &Key,
    entry: &Arc<Entry<C>>,
    class: Class,
    lifetimes: &Lifetimes,
) -> Kept {
    let is_listed = node.warmed_list().add(&entry.meta).await;
    let stored = match prepare(node, entry, class, lifetimes).await {
        Some(put) => Some(node.store.put_if_newer(&put).await),
        None => None,
    };
    keep_nearby(node, key, entry, stored, is_listed)
}

/// Sees to the entry's chunks. `None` if the store does not have them all, or cannot take the entry.
pub(super) async fn prepare<C: Content>(
    node: &Node,
    entry: &Entry<C>,
    class: Class,
    lifetimes: &Lifetimes,
) -> Option<Put> {
    let keep_for =
        expiry::keep_for(&entry.meta, entry.content.can_be_revalidated(), class, lifetimes, node.clock.now());
    let mut record = entry.content.fits_store().then(|| codec::encode_entry(entry))?;
    if record.len() > LARGEST_INLINE_RECORD && entry.content.chunks().is_none() {
        let chunks = Box::pin(node.bodies.chunks.write_all(entry.meta.key, &record, TIME_TO_SPILL)).await?;
        record = codec::encode_spilled(entry.meta.id, entry.local.set_spilled(chunks));
    }
    match entry.chunks() {
        Some(chunks) if !node.bodies.chunks.keep_with_entry(chunks, keep_for).await => None,
        _ => Some(put_of(&entry.meta, record, keep_for)),
    }
}

pub(super) fn put_of(meta: &Metadata, record: Bytes, keep_for: Option<Duration>) -> Put {
    let index = meta.variant.as_ref().map(|variant| codec::encode_index(&variant.vary)).unwrap_or_default();
    Put { place: Place::of_entry(meta), record, index, keep_for }
}

/// Where the store is in this process, makes an entry that is bound for the near cache use the bytes of its record.
/// Returns whether it has.
pub(super) fn share_with_store<C: Content>(node: &Node, meta: &Metadata, content: &mut C) -> bool {
    let record = node.store.lend(&Place::of_entry(meta));
    record.is_some_and(|record| codec::share_record(meta, content, &record))
}

/// `stored` is the store's reply, if it was asked. `key` must be narrowed to the entry's variant.
pub(super) fn keep_nearby<C: Content>(
    node: &Node,
    key: &Key,
    entry: &Arc<Entry<C>>,
    stored: Option<StoreResult<bool>>,
    is_listed: bool,
) -> Kept {
    let is_in_store = match stored {
        Some(Ok(false)) => return Kept::Nowhere,
        stored => matches!(stored, Some(Ok(true))),
    };
    entry.local.in_store.store(is_in_store, SeqCst);
    if is_in_store || node.near.get::<C>(key).is_none_or(|nearby| !node.is_newer(&nearby, entry)) {
        node.near.insert(key, entry);
    }
    if is_in_store && is_listed { Kept::InStore } else { Kept::OnThisNode }
}

/// Lets go of chunks that no record names. Those who are reading them can finish.
pub(super) fn retire(node: &Node, chunks: &Chunks) {
    let bodies = Arc::clone(&node.bodies);
    let chunks = chunks.clone();
    node.fills.spawn(async move { bodies.chunks.retire(&chunks).await });
}
