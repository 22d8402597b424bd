//! Records and chunks, which expire and are evicted by size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};
use uuid::Uuid;

use super::pins::Pins;
use crate::error::StoreError;
use crate::model::codec::is_record_of;
use crate::model::ids::Digest;
use crate::model::time::CLOCK_SLACK;
use crate::store::{Keep, MAX_VARIANTS, Place, Put, StoreResult};

/// What a group, and each record in it, costs beyond the bytes of the record.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Url(Digest),
    Chunk(Uuid, u32),
}

/// The records of one URL, which expire together as the fields of a Redis hash do.
#[derive(Clone, Default)]
pub(super) struct Group {
    main: Option<Bytes>,
    variants: Vec<(Digest, Bytes)>,
    pub(super) until: Duration,
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<Key, Arc<Group>> for BySize {
    fn weight(&self, _: &Key, group: &Arc<Group>) -> u64 {
        let records = group.main.iter().chain(group.variants.iter().map(|(_, record)| record));
        records.fold(OVERHEAD, |sum, record| sum.saturating_add(record.len()).saturating_add(OVERHEAD)) as u64
    }
}

impl Lifecycle<Key, Arc<Group>> for Pins {
    type RequestState = ();

    fn is_pinned(&self, key: &Key, _: &Arc<Group>) -> bool {
        matches!(key, Key::Chunk(body, _) if self.has(body))
    }
}

/// Not sharded: an item must fit in its shard, and a body may be nearly as large as the store.
pub(super) struct RecordTable(pub(super) RwLock<Cache<Key, Arc<Group>, BySize, DefaultHashBuilder, Pins>>);

fn time_of(record: &[u8]) -> Option<Duration> {
    Some(Duration::from_micros(u64::from_be_bytes(*record.get(4..)?.first_chunk()?)))
}

impl RecordTable {
    pub(super) fn new(capacity: u64, pins: Pins) -> Self {
        let expected_items = (capacity / 2048).clamp(64, 1 << 22) as usize;
        Self(RwLock::new(Cache::with(expected_items, capacity, BySize, DefaultHashBuilder::default(), pins)))
    }

    pub(super) fn read(&self, place: &Place, now: Duration) -> Option<Bytes> {
        let group = self.live(Key::Url(place.key), now)?;
        match place.variant {
            None => group.main.clone(),
            Some(wanted) => group.variants.iter().find(|(name, _)| *name == wanted).map(|(_, it)| it.clone()),
        }
    }

    pub(super) fn variants(&self, url: &Digest, now: Duration) -> Vec<Digest> {
        self.live(Key::Url(*url), now)
            .iter()
            .flat_map(|group| &group.variants)
            .map(|(name, _)| *name)
            .collect()
    }

    pub(super) fn put_if_newer(&self, put: &Put, now: Duration) -> StoreResult<bool> {
        let present = self.read(&put.place, now).and_then(|present| time_of(&present));
        if present
            .zip(time_of(&put.record))
            .is_some_and(|(present, new)| new < present && present <= now + CLOCK_SLACK)
        {
            return Ok(false);
        }
        let key = Key::Url(put.place.key);
        let end = now.saturating_add(put.keep_for.unwrap_or(Duration::MAX));
        let Some(variant) = put.place.variant else {
            return self.put_one(key, put.record.clone(), end).map(|()| true);
        };
        let Group { mut variants, until, .. } =
            self.live(key, now).map(Arc::unwrap_or_clone).unwrap_or_default();
        variants.retain(|(name, _)| *name != variant);
        let until = if variants.is_empty() { end } else { until.max(end) };
        if variants.len() >= MAX_VARIANTS {
            variants.swap_remove(fastrand::usize(..variants.len()));
        }
        variants.push((variant, put.record.clone()));
        self.put(key, Group { main: Some(put.index.clone()), variants, until }).map(|()| true)
    }

    pub(super) fn remove(&self, place: &Place, id: Uuid, now: Duration) -> StoreResult<()> {
        let key = Key::Url(place.key);
        if !self.read(place, now).is_some_and(|record| is_record_of(&record, id)) {
            return Ok(());
        }
        if let (Some(variant), Some(group)) = (place.variant, self.live(key, now)) {
            let mut group = Arc::unwrap_or_clone(group);
            group.variants.retain(|(name, _)| *name != variant);
            return self.put(key, group);
        }
        self.0.write().remove(&key);
        Ok(())
    }

    pub(super) fn remove_lasting(&self, url: &Digest) {
        self.0.write().remove_if(&Key::Url(*url), |group| group.until == Duration::MAX);
    }

    pub(super) fn put_one(&self, key: Key, record: Bytes, until: Duration) -> StoreResult<()> {
        self.put(key, Group { main: Some(record), variants: Vec::new(), until })
    }

    pub(super) fn one(&self, key: Key, now: Duration) -> Option<Bytes> {
        self.live(key, now)?.main.clone()
    }

    /// Returns whether it was there.
    pub(super) fn keep_one(&self, key: Key, keep: Keep, now: Duration) -> bool {
        let Some(group) = self.live(key, now) else { return false };
        let until = match keep {
            Keep::AtLeast(stay) => now.saturating_add(stay).max(group.until),
            Keep::Exactly(stay) => now.saturating_add(stay),
        };
        if until <= now {
            self.0.write().remove(&key);
        } else if until != group.until {
            self.0.write().insert(key, Arc::new(Group { until, ..Arc::unwrap_or_clone(group) }));
        }
        true
    }

    fn live(&self, key: Key, now: Duration) -> Option<Arc<Group>> {
        self.0.read().get(&key).filter(|group| group.until > now).cloned()
    }

    fn put(&self, key: Key, group: Group) -> StoreResult<()> {
        let mut groups = self.0.write();
        groups.insert(key, Arc::new(group));
        // All the rest is pinned.
        if groups.weight() > groups.capacity() {
            groups.remove(&key);
        }
        let refusal = || StoreError::refusal("the response does not fit in the in-memory store");
        groups.contains_key(&key).then_some(()).ok_or_else(refusal)
    }
}
