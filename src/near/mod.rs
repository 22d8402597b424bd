//! The near cache: decoded entries in this process, bounded in bytes.
//!
//! Its eviction policy (S3-FIFO) keeps a scan of cold keys from pushing out the hot ones.

mod hot;

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use uuid::Uuid;

use self::hot::{Hot, Shelf};
use crate::model::chunk::BodyId;
use crate::model::codec::Content;
use crate::model::entry::{Entry, Vary};
use crate::model::key::{Field, Key};

/// An item must fit its shard, so shards are at least twice the default for the largest body.
const SHARD_BYTES: u64 = 16 << 20;
const MAX_SHARDS: u64 = 64;

/// What an item costs beyond its key and its content.
const ITEM_OVERHEAD: usize = 640;

#[derive(Clone)]
enum Item {
    Entry { entry: Arc<dyn Any + Send + Sync>, weight: usize },
    Index(Vary),
    Chunk(Bytes),
}

impl Item {
    fn into_entry<C: Content>(self) -> Option<Arc<Entry<C>>> {
        if let Self::Entry { entry, .. } = self { entry.downcast().ok() } else { None }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Box<[u8]>, Item> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, item: &Item) -> u64 {
        let content = match item {
            Item::Index(vary) => size_of_val(&**vary),
            Item::Entry { weight, .. } => *weight,
            Item::Chunk(data) => data.len(),
        };
        (ITEM_OVERHEAD + key.len() + content) as u64
    }
}

fn weight<C: Content>(Entry { meta, content, .. }: &Entry<C>) -> usize {
    content.weight() + meta.provenance.0.len() + 2 * size_of_val(meta.scope.targets.as_slice())
}

type Items = Cache<Box<[u8]>, Item, ByBytes, foldhash::fast::RandomState>;

pub(crate) struct Near {
    /// `None` when the capacity is 0.
    items: Option<Items>,
    hot: Hot,
}

impl Near {
    pub(crate) fn new(capacity: u64) -> Self {
        // The count is rounded up to a power of two, which would make the shards too small.
        let shards = 1 << (capacity / SHARD_BYTES).clamp(1, MAX_SHARDS).ilog2();
        let options = OptionsBuilder::new()
            .shards(shards)
            .weight_capacity(capacity)
            .estimated_items_capacity((capacity / 2048).clamp(64, 1 << 22) as usize)
            .build();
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
        match self.items.as_ref()?.get(key.bytes())? {
            Item::Index(vary) => {
                vary_by(key, &vary);
                self.get(key)
            }
            item => item.into_entry(),
        }
    }

    pub(crate) fn get<C: Content>(&self, key: &Key) -> Option<Arc<Entry<C>>> {
        self.items.as_ref()?.get(key.bytes())?.into_entry()
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        self.items.as_ref().is_some_and(|items| items.contains_key(key.bytes()))
    }

    pub(crate) fn index(&self, key: &Key) -> Option<Vary> {
        if let Item::Index(vary) = self.items.as_ref()?.get(key.bytes())? { Some(vary) } else { None }
    }

    /// `key` must be narrowed to the entry's variant.
    pub(crate) fn insert<C: Content>(&self, key: &Key, entry: &Arc<Entry<C>>) {
        let Some(items) = &self.items else { return };
        if let Some(variant) = &entry.meta.variant {
            items.insert(key.base().into(), Item::Index(Arc::clone(&variant.vary)));
        }
        items
            .insert(key.bytes().into(), Item::Entry { entry: Arc::clone(entry) as _, weight: weight(entry) });
        self.hot.forget(key);
    }

    /// Removes the key's entry, if it is the one with this id.
    pub(crate) fn remove<C: Content>(&self, key: &Key, id: Uuid) {
        if let Some(items) = &self.items {
            items.remove_if(key.bytes(), |item| {
                item.clone().into_entry::<C>().is_some_and(|it| it.meta.id == id)
            });
            self.hot.forget(key);
        }
    }
}

/// Each chunk is an item of its own, so a stalled reader keeps no whole body alive.
impl Near {
    pub(crate) fn chunk(&self, body: &BodyId, index: u32) -> Option<Bytes> {
        if let Item::Chunk(data) = self.items.as_ref()?.get(chunk_key(body, index).bytes())? {
            Some(data)
        } else {
            None
        }
    }

    pub(crate) fn has_chunk(&self, body: &BodyId, index: u32) -> bool {
        self.items.as_ref().is_some_and(|items| items.contains_key(chunk_key(body, index).bytes()))
    }

    pub(crate) fn insert_chunk(&self, body: &BodyId, index: u32, data: Bytes) {
        if let Some(items) = &self.items {
            items.insert(chunk_key(body, index).bytes().into(), Item::Chunk(data));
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
