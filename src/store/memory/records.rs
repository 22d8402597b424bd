//! Records, notes and chunks, which expire and are evicted by size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};
use uuid::Uuid;

use super::pins::Pins;
use crate::error::StoreError;
use crate::model::ids::Digest;
use crate::store::{CLOCK_SLACK, Change, Commit, Keep, Lease, MAX_VARIANTS, Place, StoreResult};

/// What a shelf, and each record on it, costs beyond the bytes of the record.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Url(Digest),
    Note(Digest),
    Pause(Digest),
    Head(Digest),
    Chunk(Uuid, u32),
}

/// The records of one URL, which expire together as the fields of a Redis hash do.
#[derive(Clone, Default)]
pub(super) struct Shelf {
    main: Option<Bytes>,
    variants: Vec<(Digest, Bytes)>,
    until: Duration,
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<Key, Arc<Shelf>> for BySize {
    fn weight(&self, _: &Key, shelf: &Arc<Shelf>) -> u64 {
        let records = shelf.main.iter().chain(shelf.variants.iter().map(|(_, record)| record));
        records.fold(OVERHEAD, |sum, record| sum.saturating_add(record.len()).saturating_add(OVERHEAD)) as u64
    }
}

impl Lifecycle<Key, Arc<Shelf>> for Pins {
    type RequestState = ();

    fn is_pinned(&self, key: &Key, _: &Arc<Shelf>) -> bool {
        matches!(key, Key::Chunk(body, _) if self.has(body))
    }
}

/// Not sharded: an item must fit in its shard, and a body may be nearly as large as the store.
pub(super) struct Records(pub(super) RwLock<Cache<Key, Arc<Shelf>, BySize, DefaultHashBuilder, Pins>>);

fn time_of(record: &[u8]) -> Option<Duration> {
    Some(Duration::from_micros(u64::from_be_bytes(*record.get(4..)?.first_chunk()?)))
}

impl Records {
    pub(super) fn new(capacity: u64, pins: Pins) -> Self {
        let expected_items = (capacity / 2048).clamp(64, 1 << 22) as usize;
        Self(RwLock::new(Cache::with(expected_items, capacity, BySize, DefaultHashBuilder::default(), pins)))
    }

    pub(super) fn read(&self, place: &Place, now: Duration) -> Option<Bytes> {
        let shelf = self.live(Key::Url(place.key), now)?;
        match place.variant {
            None => shelf.main.clone(),
            Some(wanted) => shelf.variants.iter().find(|(name, _)| *name == wanted).map(|(_, it)| it.clone()),
        }
    }

    pub(super) fn variants(&self, url: &Digest, now: Duration) -> Vec<Digest> {
        self.live(Key::Url(*url), now)
            .iter()
            .flat_map(|shelf| &shelf.variants)
            .map(|(name, _)| *name)
            .collect()
    }

    pub(super) fn keep(&self, url: &Digest, keep_for: Duration, now: Duration) {
        self.keep_one(Key::Url(*url), Keep::AtLeast(keep_for), now);
    }

    /// Whether the change would replace a record that was fetched later.
    pub(super) fn have_newer(&self, place: &Place, change: &Change, now: Duration) -> bool {
        let (variant, record) = match change {
            Change::Put { record, .. } => (None, record),
            Change::PutVariant { variant, record, .. } => (Some(*variant), record),
            Change::Nothing | Change::Remove => return false,
        };
        let present = self.read(&Place { variant, ..*place }, now).and_then(|present| time_of(&present));
        present
            .zip(time_of(record))
            .is_some_and(|(present, new)| new < present && present <= now + CLOCK_SLACK)
    }

    pub(super) fn change(&self, place: &Place, change: &Change, now: Duration) -> StoreResult<()> {
        let key = Key::Url(place.key);
        let end = |keep_for: &Option<Duration>| now.saturating_add(keep_for.unwrap_or(Duration::MAX));
        let current = || self.live(key, now).map(Arc::unwrap_or_clone).unwrap_or_default();
        match change {
            Change::Nothing => Ok(()),
            Change::Remove => {
                let mut shelf = current();
                shelf.main.take_if(|_| place.variant.is_none());
                shelf.variants.retain(|(name, _)| Some(*name) != place.variant);
                if shelf.main.is_none() && shelf.variants.is_empty() {
                    self.0.write().remove(&key);
                    return Ok(());
                }
                self.put(key, shelf)
            }
            Change::Put { record, keep_for } => self
                .put(key, Shelf { main: Some(record.clone()), variants: Vec::new(), until: end(keep_for) }),
            Change::PutVariant { variant, record, index, keep_for } => {
                let Shelf { mut variants, until, .. } = current();
                variants.retain(|(name, _)| name != variant);
                let until = if variants.is_empty() { end(keep_for) } else { until.max(end(keep_for)) };
                if variants.len() >= MAX_VARIANTS {
                    variants.swap_remove(fastrand::usize(..variants.len()));
                }
                variants.push((*variant, record.clone()));
                self.put(key, Shelf { main: Some(index.clone()), variants, until })
            }
        }
    }

    pub(super) fn remove_lasting(&self, url: &Digest) {
        self.0.write().remove_if(&Key::Url(*url), |shelf| shelf.until == Duration::MAX);
    }

    pub(super) fn put_one(&self, key: Key, record: Bytes, until: Duration) -> StoreResult<()> {
        self.put(key, Shelf { main: Some(record), variants: Vec::new(), until })
    }

    pub(super) fn one(&self, key: Key, now: Duration) -> Option<Bytes> {
        self.live(key, now)?.main.clone()
    }

    /// Returns whether it was there.
    pub(super) fn keep_one(&self, key: Key, keep: Keep, now: Duration) -> bool {
        let Some(shelf) = self.live(key, now) else { return false };
        let until = match keep {
            Keep::AtLeast(stay) => now.saturating_add(stay).max(shelf.until),
            Keep::Exactly(stay) => now.saturating_add(stay),
        };
        if until <= now {
            self.0.write().remove(&key);
        } else if until != shelf.until {
            self.0.write().insert(key, Arc::new(Shelf { until, ..Arc::unwrap_or_clone(shelf) }));
        }
        true
    }

    /// Leaves a message that holds for this lease's holder alone.
    pub(super) fn sign(&self, key: Key, lease: &Lease, message: &[u8], until: Duration) -> StoreResult<()> {
        self.put_one(key, [lease.token.as_bytes(), message].concat().into(), until)
    }

    pub(super) fn signed(&self, key: Key, holder: &[u8], now: Duration) -> Option<Bytes> {
        let signed = self.one(key, now)?;
        signed.strip_prefix(holder).map(|message| signed.slice_ref(message))
    }

    pub(super) fn start_pause(&self, name: &Digest, commit: &Commit, now: Duration) -> StoreResult<()> {
        let Some(pause) = commit.pause else { return Ok(()) };
        self.put_one(Key::Pause(*name), commit.note.clone().unwrap_or_default(), now.saturating_add(pause))
    }

    /// Its note, and the time that it has left.
    pub(super) fn pause(&self, name: &Digest, now: Duration) -> Option<(Bytes, Duration)> {
        let shelf = self.live(Key::Pause(*name), now)?;
        Some((shelf.main.clone()?, shelf.until.saturating_sub(now)))
    }

    fn live(&self, key: Key, now: Duration) -> Option<Arc<Shelf>> {
        self.0.read().get(&key).filter(|shelf| shelf.until > now).cloned()
    }

    fn put(&self, key: Key, shelf: Shelf) -> StoreResult<()> {
        let mut shelves = self.0.write();
        shelves.insert(key, Arc::new(shelf));
        // All the rest is pinned.
        if shelves.weight() > shelves.capacity() {
            shelves.remove(&key);
        }
        let refusal = || StoreError::refusal("the response does not fit in the in-memory store");
        shelves.contains_key(&key).then_some(()).ok_or_else(refusal)
    }
}
