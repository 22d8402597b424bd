//! Reads a request's place in the store, and keeps the near cache in line with what is there.

use std::sync::Arc;

use bytes::Bytes;

use super::node::Node;
use super::progress::Landing;
use super::visit::Visit;
use crate::model::entry::{Entry, Record, Vary};
use crate::model::time::Timestamp;
use crate::purge::mirror::Cached;
use crate::store::{Place, RECORD_ID_LEN, StoreResult};

#[derive(Default)]
pub(super) struct Sighting {
    /// The newest entry of the request's variant, usable or not.
    pub(super) cached: Option<Arc<Cached>>,
    /// What the store had, so that the lease script can tell if it changes.
    pub(super) record_id: Bytes,
}

pub(super) enum Lookup {
    Here(Sighting),
    /// The request belongs in another variant's flight.
    Elsewhere(Landing),
}

pub(super) async fn look_up(visit: &Visit) -> Lookup {
    let node = visit.node();
    // A warm-up often follows a purge on another node, and would be void if it were stamped before that.
    if visit.ask.warm || !node.log.was_read() {
        let _ = node.log.confirm().await;
    }
    let read = read(node, visit.place).await;
    let nearby = node.near.get(&visit.key);

    let Ok(record) = read else {
        return match node.near.index(&visit.key) {
            Some(vary) => Lookup::Elsewhere(Landing::Varies(vary)),
            None => Lookup::Here(Sighting { cached: nearby, ..Sighting::default() }),
        };
    };
    // The store is the authority, except over an entry that it could not take.
    let unshared = nearby.filter(|nearby| !nearby.in_store);
    let Some(record) = record else {
        if unshared.is_none() && visit.key.is_varied() && !visit.vary_confirmed {
            return Lookup::Elsewhere(Landing::IndexGone);
        }
        return Lookup::Here(Sighting { cached: unshared, ..Sighting::default() });
    };
    let record_id = id_of(&record);
    match interpret(visit, record).await {
        Some(Landing::Found(cached)) => Lookup::Here(Sighting { cached: Some(cached), record_id }),
        Some(landing) => Lookup::Elsewhere(landing),
        None => Lookup::Here(Sighting { cached: unshared, record_id }),
    }
}

/// An absent variant falls back to the URL's main place, as it does in the lease script.
pub(super) async fn read(node: &Node, place: Place) -> StoreResult<Option<Bytes>> {
    match node.store.read(&place).await? {
        None if place.variant.is_some() => node.store.read(&Place { variant: None, ..place }).await,
        record => Ok(record),
    }
}

pub(super) fn id_of(record: &Bytes) -> Bytes {
    record.slice(..record.len().min(RECORD_ID_LEN))
}

/// What a record means for this request. `None` is a miss: damaged bytes, another key's entry, or
/// the index that led here.
pub(super) async fn interpret(visit: &Visit, record: Bytes) -> Option<Landing> {
    match decode(visit, record)? {
        Landing::Found(read) => Some(Landing::Found(adopt(visit, read).await)),
        landing => Some(landing),
    }
}

/// It is not async, so that no future holds a whole entry, to be copied with every request.
fn decode(visit: &Visit, record: Bytes) -> Option<Landing> {
    // A reply is a slice of the socket's buffer, all of which the near cache would keep alive.
    let record = if visit.node().near.is_on() { Bytes::copy_from_slice(&record) } else { record };
    match Record::decode(record).or_else(damaged)? {
        Record::Index(vary) => {
            let mut key = visit.key.clone();
            key.vary_by(&vary, &visit.head);
            (key.bytes() != visit.key.bytes()).then_some(Landing::Varies(vary))
        }
        Record::Entry(entry) if entry.url != visit.place.url => damaged(),
        Record::Entry(entry) => match entry.variant.as_ref().map(|variant| variant.digest) {
            variant if variant == visit.place.variant => {
                Some(Landing::Found(Arc::new(Cached::from_store(entry))))
            }
            None => Some(Landing::Varies(Vary::default())),
            Some(_) => damaged(),
        },
    }
}

fn damaged<T>() -> Option<T> {
    tracing::debug!("a stored record is damaged or of an unknown version, so it counts as a miss");
    None
}

async fn adopt(visit: &Visit, read: Arc<Cached>) -> Arc<Cached> {
    let (node, entry) = (visit.node(), &read.entry);
    node.log.reach(entry.scope.stamp).await;
    // A copy of the same entry is kept, since its stamp has been moved up past purges that missed it.
    let is_better = |nearby: &Arc<Cached>| match nearby.in_store {
        true => nearby.entry.id == entry.id,
        // Times from before the first sync are on this node's own clock, so the epoch comes first.
        false => recency(&nearby.entry) > recency(entry),
    };
    node.near.get(&visit.key).filter(is_better).unwrap_or_else(|| {
        node.near.insert(&visit.key, &read);
        read
    })
}

fn recency(entry: &Entry) -> (u64, Timestamp) {
    (entry.scope.stamp.epoch, entry.life.requested_at)
}
