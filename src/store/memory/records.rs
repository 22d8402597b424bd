//! Records and chunks, which expire and are evicted by size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, Weighter};
use uuid::Uuid;

use super::loans::{Lendable, Returns};
use super::pins::Pins;
use crate::error::StoreError;
use crate::model::codec::is_record_of;
use crate::model::ids::Digest;
use crate::model::memory::table_options;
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
    main: Option<Arc<Lendable>>,
    variants: Vec<(Digest, Arc<Lendable>)>,
    pub(super) until: Duration,
    /// As of its last weighing, since it must not change without the table's knowledge.
    weight: u64,
}

impl Group {
    fn record(&self, variant: Option<Digest>) -> Option<&Arc<Lendable>> {
        match variant {
            None => self.main.as_ref(),
            Some(wanted) => self.variants.iter().find(|(name, _)| *name == wanted).map(|(_, record)| record),
        }
    }

    fn weigh(&mut self) {
        let records = self.main.iter().chain(self.variants.iter().map(|(_, record)| record));
        self.weight =
            records.fold(OVERHEAD, |sum, record| sum.saturating_add(record.unlent_len() + OVERHEAD)) as u64;
    }
}

#[derive(Clone)]
pub(super) struct BySize;

impl Weighter<Key, Arc<Group>> for BySize {
    fn weight(&self, _: &Key, group: &Arc<Group>) -> u64 {
        group.weight
    }
}

impl Lifecycle<Key, Arc<Group>> for Pins {
    type RequestState = ();

    fn is_pinned(&self, key: &Key, _: &Arc<Group>) -> bool {
        matches!(key, Key::Chunk(body, _) if self.has(body))
    }
}

/// Not sharded: an item must fit in its shard, and a body may be nearly as large as the store.
type Groups = Cache<Key, Arc<Group>, BySize, DefaultHashBuilder, Pins>;

pub(super) struct RecordTable {
    pub(super) groups: RwLock<Groups>,
    returns: Returns,
}

fn time_of(record: &[u8]) -> Option<Duration> {
    Some(Duration::from_micros(u64::from_be_bytes(*record.get(4..)?.first_chunk()?)))
}

fn insert(groups: &mut Groups, key: Key, mut group: Group) {
    group.weigh();
    groups.insert(key, Arc::new(group));
}

fn weigh_again(groups: &mut Groups, url: Digest) {
    if let Some(mut group) = groups.peek_mut(&Key::Url(url)) {
        Arc::make_mut(&mut group).weigh();
    }
}

impl RecordTable {
    pub(super) fn new(capacity: u64, pins: Pins) -> Self {
        let hasher = DefaultHashBuilder::default();
        let groups = match table_options(capacity).build() {
            Ok(options) => Cache::with_options(options, BySize, hasher, pins),
            Err(_) => Cache::with(0, capacity, BySize, hasher, pins),
        };
        Self { groups: RwLock::new(groups), returns: Returns::default() }
    }

    pub(super) fn read(&self, place: &Place, now: Duration) -> Option<Bytes> {
        Some(self.live(Key::Url(place.key), now)?.record(place.variant)?.bytes.clone())
    }

    /// It does not count as a use.
    pub(super) fn lend(&self, place: &Place) -> Option<Bytes> {
        let mut groups = self.groups.write();
        let loan = self.returns.lend(place.key, groups.peek(&Key::Url(place.key))?.record(place.variant)?);
        weigh_again(&mut groups, place.key);
        self.count_returns(&mut groups);
        Some(loan)
    }

    /// The next insertion makes room for them.
    fn count_returns(&self, groups: &mut Groups) {
        while let Some(url) = self.returns.take() {
            weigh_again(groups, url);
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
        variants.push((variant, Lendable::new(put.record.clone())));
        self.put(key, Group { main: Some(Lendable::new(put.index.clone())), variants, until, weight: 0 })
            .map(|()| true)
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
        self.groups.write().remove(&key);
        Ok(())
    }

    pub(super) fn remove_lasting(&self, url: &Digest) {
        self.groups.write().remove_if(&Key::Url(*url), |group| group.until == Duration::MAX);
    }

    pub(super) fn put_one(&self, key: Key, record: Bytes, until: Duration) -> StoreResult<()> {
        self.put(key, Group { main: Some(Lendable::new(record)), until, ..Group::default() })
    }

    pub(super) fn one(&self, key: Key, now: Duration) -> Option<Bytes> {
        Some(self.live(key, now)?.main.as_ref()?.bytes.clone())
    }

    /// Returns whether it was there.
    pub(super) fn keep_one(&self, key: Key, keep: Keep, now: Duration) -> bool {
        let Some(group) = self.live(key, now) else { return false };
        let until = match keep {
            Keep::AtLeast(stay) => now.saturating_add(stay).max(group.until),
            Keep::Exactly(stay) => now.saturating_add(stay),
        };
        if until <= now {
            self.groups.write().remove(&key);
        } else if until != group.until {
            insert(&mut self.groups.write(), key, Group { until, ..Arc::unwrap_or_clone(group) });
        }
        true
    }

    fn live(&self, key: Key, now: Duration) -> Option<Arc<Group>> {
        self.groups.read().get(&key).filter(|group| group.until > now).cloned()
    }

    fn put(&self, key: Key, group: Group) -> StoreResult<()> {
        let mut groups = self.groups.write();
        self.count_returns(&mut groups);
        insert(&mut groups, key, group);
        // All the rest is pinned.
        if groups.weight() > groups.capacity() {
            groups.remove(&key);
        }
        let refusal = || StoreError::refusal("the response does not fit in the in-memory store");
        groups.contains_key(&key).then_some(()).ok_or_else(refusal)
    }
}
