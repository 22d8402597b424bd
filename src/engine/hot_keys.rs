//! Keeps the store's copy of an entry alive while the near cache answers for it.
//!
//! To Redis such a key looks idle, so it would evict the hottest first. And its stamp there would fall below
//! the purge log's floor, so that a new node would have to fetch it again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::fill::commit::write_back;
use super::node::Node;
use super::read::id_of;
use crate::model::codec::{self, Content, Record};
use crate::model::entry::{Entry, Metadata};
use crate::model::expiry::Lifetimes;
use crate::model::time::Timestamp;
use crate::purge::mirror::Validity;
use crate::store::{LOG_CAP, Place};

/// An entry in use is touched after this long, or up to twice as long.
const PERIOD: Duration = Duration::from_millis(2500);

/// For a node. A hotter key asks again sooner after a refusal, so it is the likelier to get its turn.
const TOUCHES_A_SECOND: u32 = 100;

/// An entry gets a new stamp in the store when the log is this far ahead of it, or up to twice as far.
const RESTAMP_AFTER: u64 = LOG_CAP as u64 / 8;

const MOST_AT_ONCE: usize = 256;

pub(super) struct HotKeys {
    under_way: Arc<Semaphore>,
    /// The current second, and the touches in it.
    touches: Mutex<(u64, u32)>,
}

impl HotKeys {
    pub(super) fn new() -> Self {
        Self { under_way: Arc::new(Semaphore::new(MOST_AT_ONCE)), touches: Mutex::default() }
    }

    fn may_touch(&self, now: Timestamp) -> bool {
        let (mut touches, second) = (self.touches.lock(), now.0 / 1_000_000);
        *touches = (second, if touches.0 == second { touches.1.saturating_add(1) } else { 1 });
        touches.1 <= TOUCHES_A_SECOND
    }
}

/// Call it for each near hit. Mostly it is two comparisons.
#[inline]
pub(super) fn note_hit<C: Content>(
    node: &Arc<Node>,
    entry: &Arc<Entry<C>>,
    lifetimes: &Lifetimes,
    now: Timestamp,
) {
    let local = &entry.local;
    let lag = local.sequence.load(Relaxed).saturating_sub(local.stored_sequence.load(Relaxed));
    let restamps = lag > RESTAMP_AFTER && lag as f64 > RESTAMP_AFTER as f64 * (1.0 + local.draw);
    if restamps || now.0 >= local.touch_at.load(Relaxed) {
        begin(node, entry, lifetimes, restamps, now);
    }
}

#[cold]
fn begin<C: Content>(
    node: &Arc<Node>,
    entry: &Arc<Entry<C>>,
    lifetimes: &Lifetimes,
    restamps: bool,
    now: Timestamp,
) {
    let (hot_keys, local) = (&node.hot_keys, &entry.local);
    let Ok(permit) = Arc::clone(&hot_keys.under_way).try_acquire_owned() else { return };
    let due = local.touch_at.swap((now + PERIOD.mul_f64(1.0 + local.draw)).0, Relaxed);
    if restamps {
        local.stored_sequence.store(local.sequence.load(Relaxed), Relaxed);
    } else if !(1..=now.0).contains(&due) || !hot_keys.may_touch(now) {
        return;
    }
    if let Ok(runtime) = Handle::try_current() {
        let (node, entry, lifetimes) = (Arc::clone(node), Arc::clone(entry), *lifetimes);
        runtime.spawn(async move {
            if let Some(record_id) = record_to_replace(&node, &entry, restamps).await {
                restore(&node, &entry, record_id, &lifetimes).await;
            }
            drop(permit);
        });
    }
}

/// The id of what the store has, which is empty for nothing, if this node's copy should take its place.
async fn record_to_replace<C: Content>(node: &Node, entry: &Entry<C>, restamps: bool) -> Option<Bytes> {
    let place = Place::of_entry(&entry.meta);
    if let Some(chunks) = entry.chunks() {
        node.bodies.chunks.are_in_store(chunks, entry.meta.warmed).await.then_some(())?;
    }
    if !restamps {
        return (!node.store.touch(&place).await.ok()?).then(Bytes::new);
    }
    let Some(record) = node.store.read(&place).await.ok()? else { return Some(Bytes::new()) };
    let record_id = codec::is_record_of(&record, entry.meta.id).then(|| id_of(&record))?;
    // Another node may have done it.
    let Record::<C>::Entry(stored, _) = Record::decode(record)? else { return None };
    (stored.scope.stamp.sequence + RESTAMP_AFTER < entry.local.sequence.load(SeqCst)).then_some(record_id)
}

/// Only an entry that the log vouches for is shared. One that is merely trusted is not.
async fn restore<C: Content>(node: &Node, entry: &Entry<C>, record_id: Bytes, lifetimes: &Lifetimes) {
    let mirror = &node.log.mirror;
    if mirror.judge(entry, node.clock.now()) == Validity::Current && entry.local.orphaned.get().is_none() {
        let mut meta: Metadata = entry.meta.clone();
        meta.scope.stamp = mirror.stamp_of(entry);
        write_back(node, entry, &meta, record_id, lifetimes).await;
    }
}
