//! The near cache: decoded entries in this process, bounded in bytes.
//!
//! Its eviction policy (S3-FIFO) keeps a scan of cold keys from pushing out the hot ones.

mod hot;

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};
use uuid::Uuid;

use self::hot::{Hot, Shelf};
use crate::model::chunk::BodyId;
use crate::model::codec::Content;
use crate::model::entry::{Entry, Vary};
use crate::model::key::{Field, Key};
use crate::model::memory::{allocated, allocated_in_arc, allocated_with_count, table_options};

/// An item must fit its shard, so shards are at least twice the default for the largest body.
const SHARD_BYTES: u64 = 16 << 20;
const MAX_SHARDS: u64 = 64;

/// An item's slot in the table, and its share of the table's index.
const SLOT_BYTES: usize = 56;

/// An entry, the names that a URL varies by, or a chunk.
trait Item: Any + Send + Sync {
    /// The bytes of memory that it points to. They must stay the same while the table has it.
    fn weight(&self) -> usize;
}

impl<C: Content> Item for Entry<C> {
    fn weight(&self) -> usize {
        self.meta.weight() + self.content.weight()
    }
}

impl Item for Vary {
    /// Its entries count the names.
    fn weight(&self) -> usize {
        0
    }
}

impl Item for Bytes {
    fn weight(&self) -> usize {
        allocated_with_count(self.len())
    }
}

fn downcast<T: Item>(item: Arc<dyn Item>) -> Option<Arc<T>> {
    (item as Arc<dyn Any + Send + Sync>).downcast().ok()
}

fn downcast_ref<T: Item>(item: &dyn Item) -> Option<&T> {
    (item as &dyn Any).downcast_ref()
}

fn weight(key: &[u8], item: &dyn Item) -> usize {
    SLOT_BYTES + allocated(key.len()) + allocated_in_arc(size_of_val(item)) + item.weight()
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Box<[u8]>, Arc<dyn Item>> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, item: &Arc<dyn Item>) -> u64 {
        weight(key, &**item) as u64
    }
}

type Items = Cache<Box<[u8]>, Arc<dyn Item>, ByBytes, foldhash::fast::RandomState>;

pub(crate) struct Near {
    /// `None` when the capacity is 0.
    items: Option<Items>,
    hot: Hot,
}

impl Near {
    pub(crate) fn new(capacity: u64) -> Self {
        // The count is rounded up to a power of two, which would make the shards too small.
        let shards = 1 << (capacity / SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2();
        let options = table_options(capacity).shards(shards).build();
        let items = options.ok().filter(|_| capacity > 0).map(|options| {
            Cache::with_options(options, ByBytes, Default::default(), DefaultLifecycle::default())
        });
        Self { items, hot: Hot::new() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.items.is_some()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.items.as_ref().map_or(0, Cache::weight)
    }

    /// This thread's ready-made responses for a URL.
    pub(crate) fn shelf(&self, key: &Key) -> Option<Shelf<'_>> {
        self.items.as_ref().and_then(|_| self.hot.shelf(key))
    }

    /// Looks up a URL's key, and narrows it to the request's variant if the URL is known to vary.
    pub(crate) fn find<C: Content>(
        &self,
        key: &mut Key,
        vary_by: impl FnOnce(&mut Key, &Vary),
    ) -> Option<Arc<Entry<C>>> {
        let item = self.item(key)?;
        let Some(vary) = downcast_ref(&*item) else { return downcast(item) };
        vary_by(key, vary);
        self.get(key)
    }

    pub(crate) fn get<C: Content>(&self, key: &Key) -> Option<Arc<Entry<C>>> {
        downcast(self.item(key)?)
    }

    fn item(&self, key: &Key) -> Option<Arc<dyn Item>> {
        self.items.as_ref()?.get(key.bytes())
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        self.items.as_ref().is_some_and(|items| items.contains_key(key.bytes()))
    }

    pub(crate) fn index(&self, key: &Key) -> Option<Vary> {
        downcast_ref(&*self.item(key)?).cloned()
    }

    /// `key` must be narrowed to the entry's variant.
    pub(crate) fn insert<C: Content>(&self, key: &Key, entry: &Arc<Entry<C>>) {
        let Some(items) = &self.items else { return };
        if let Some(variant) = &entry.meta.variant {
            items.insert(key.base().into(), Arc::new(Arc::clone(&variant.vary)));
        }
        items.insert(key.bytes().into(), Arc::clone(entry) as _);
        self.hot.forget(key);
    }

    /// Removes the key's entry, if it is the one with this id.
    pub(crate) fn remove<C: Content>(&self, key: &Key, id: Uuid) {
        if let Some(items) = &self.items {
            items.remove_if(key.bytes(), |item| {
                downcast_ref::<Entry<C>>(&**item).is_some_and(|it| it.meta.id == id)
            });
            self.hot.forget(key);
        }
    }
}

/// Each chunk is an item of its own, so a stalled reader keeps no whole body alive.
impl Near {
    pub(crate) fn chunk(&self, body: &BodyId, index: u32) -> Option<Bytes> {
        downcast_ref(&*self.item(&chunk_key(body, index))?).cloned()
    }

    pub(crate) fn has_chunk(&self, body: &BodyId, index: u32) -> bool {
        self.items.as_ref().is_some_and(|items| items.contains_key(chunk_key(body, index).bytes()))
    }

    pub(crate) fn insert_chunk(&self, body: &BodyId, index: u32, data: Bytes) {
        if let Some(items) = &self.items {
            items.insert(chunk_key(body, index).bytes().into(), Arc::new(data));
        }
    }

    pub(crate) fn remove_chunk(&self, body: &BodyId, index: u32) {
        if let Some(items) = &self.items {
            items.remove(chunk_key(body, index).bytes());
        }
    }
}

fn chunk_key(body: &BodyId, index: u32) -> Key {
    let mut key = Key::default();
    key.put(Field::Chunk, body.fetch.as_bytes());
    key.put(Field::Chunk, &index.to_be_bytes());
    key
}
