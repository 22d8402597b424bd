//! The near cache: decoded entries in this process, bounded in bytes.
//!
//! Its eviction policy (S3-FIFO) keeps a scan of cold keys from pushing out the hot ones.

mod hot;

use std::sync::Arc;

use http::request::Parts;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use self::hot::{Hot, Shelf};
use crate::http::key::Key;
use crate::model::entry::{Entry, Vary};
use crate::purge::mirror::Cached;

/// An item must fit its shard, so shards are at least twice the default for the largest body.
const SHARD_BYTES: u64 = 16 << 20;
const MAX_SHARDS: u64 = 64;

/// What an item and each of its headers cost beyond their text.
const ITEM_OVERHEAD: usize = 640;
const HEADER_OVERHEAD: usize = 160;

#[derive(Clone)]
enum Item {
    Entry(Arc<Cached>),
    Index(Vary),
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Box<[u8]>, Item> for Bytes {
    fn weight(&self, key: &Box<[u8]>, item: &Item) -> u64 {
        let content = match item {
            Item::Index(vary) => vary.len() * HEADER_OVERHEAD,
            Item::Entry(cached) => weight(&cached.entry),
        };
        (ITEM_OVERHEAD + key.len() + content) as u64
    }
}

fn weight(entry: &Entry) -> usize {
    let fields = entry.headers.iter().chain(entry.trailers.iter().flatten());
    let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD);
    entry.body.len()
        + entry.provenance.0.len()
        + fields.sum::<usize>()
        + 2 * size_of_val(entry.scope.targets.as_slice())
}

type Items = Cache<Box<[u8]>, Item, Bytes, foldhash::fast::RandomState>;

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
            Cache::with_options(options, Bytes, Default::default(), DefaultLifecycle::default())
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
    pub(crate) fn find(&self, key: &mut Key, request: &Parts) -> Option<Arc<Cached>> {
        match self.items.as_ref()?.get(key.bytes())? {
            Item::Entry(cached) => Some(cached),
            Item::Index(vary) => {
                key.vary_by(&vary, request);
                self.get(key)
            }
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Cached>> {
        match self.items.as_ref()?.get(key.bytes())? {
            Item::Entry(cached) => Some(cached),
            Item::Index(_) => None,
        }
    }

    pub(crate) fn index(&self, key: &Key) -> Option<Vary> {
        match self.items.as_ref()?.get(key.bytes())? {
            Item::Index(vary) => Some(vary),
            Item::Entry(_) => None,
        }
    }

    /// `key` must be narrowed to the entry's variant.
    pub(crate) fn insert(&self, key: &Key, cached: &Arc<Cached>) {
        let Some(items) = &self.items else { return };
        match &cached.entry.variant {
            Some(variant) => {
                items.insert(key.url_bytes().into(), Item::Index(Arc::clone(&variant.vary)));
                items.insert(key.bytes().into(), Item::Entry(Arc::clone(cached)));
            }
            None => items.insert(key.url_bytes().into(), Item::Entry(Arc::clone(cached))),
        }
        self.hot.forget(key);
    }

    pub(crate) fn remove(&self, key: &Key) {
        if let Some(items) = &self.items {
            items.remove(key.bytes());
            self.hot.forget(key);
        }
    }
}
