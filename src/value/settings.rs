//! What the calls of one [`ValueCache`](crate::ValueCache) share.

use std::sync::Arc;

use serde::Serialize;

use crate::engine::{Budget, FillPolicy, Node};
use crate::model::ids::{Digest, Target};
use crate::model::key::{Buffer, Field, Key};
use crate::purge::tags::Tags;
use crate::purge::targets::value_target;
use crate::release::{self, Release};
use crate::stats::counters::Counters;

/// A longer key is replaced by its digest.
const LONGEST_PLAIN_KEY: usize = 1 << 10;

type TagsOf<K, V> = dyn Fn(&K, Option<&V>) -> Tags + Send + Sync;
type TtlOf<K, V> = dyn Fn(&K, &V) -> std::time::Duration + Send + Sync;
type Predicate<K> = dyn Fn(&K) -> bool + Send + Sync;

pub(super) struct Settings<K, V> {
    pub(super) node: Arc<Node>,
    pub(super) name: String,
    pub(super) release: Option<Release>,
    pub(super) counters: Arc<Counters>,
    pub(super) policy: FillPolicy,
    pub(super) budget: Arc<Budget>,
    pub(super) max_size: usize,
    pub(super) tags: Vec<Arc<TagsOf<K, V>>>,
    pub(super) ttl_of: Option<Arc<TtlOf<K, V>>>,
    pub(super) absent_if: Vec<Arc<Predicate<K>>>,
    pub(super) is_inherited: bool,
}

impl<K, V> Clone for Settings<K, V> {
    fn clone(&self) -> Self {
        Self {
            node: Arc::clone(&self.node),
            name: self.name.clone(),
            counters: Arc::clone(&self.counters),
            budget: Arc::clone(&self.budget),
            tags: self.tags.clone(),
            ttl_of: self.ttl_of.clone(),
            absent_if: self.absent_if.clone(),
            ..*self
        }
    }
}

impl<K, V> Settings<K, V> {
    pub(super) fn is_absent(&self, id: &K) -> bool {
        self.absent_if.iter().any(|is_absent| is_absent(id))
    }

    /// What a put or a purge of the key reaches, in every release.
    pub(super) fn target(&self, key: &Key) -> Target {
        value_target(release::common_key(key, self.release.as_slice()))
    }
}

impl<K, V> Settings<K, V> {
    /// No URL's key starts with these fields, and CBOR tells `1` from `"1"` and `("a", "bc")` from `("ab", "c")`.
    #[inline]
    pub(super) fn key(&self, id: &(impl Serialize + ?Sized)) -> Result<Key, String> {
        let named = || {
            let mut key = Key::default();
            key.put(Field::ValueName, self.name.as_bytes());
            key
        };
        let mut key = named();
        key.write(Field::ValueKey, |out| ciborium::into_writer(&id, Appending(out)))
            .map_err(|error| format!("the key cannot be serialized: {error}"))?;
        if key.bytes().len() > LONGEST_PLAIN_KEY {
            let digest = Digest::of(key.bytes());
            key = named();
            key.put(Field::ValueKeyDigest, &digest.0);
        }
        if let Some(release) = self.release {
            release.add_to(&mut key);
        }
        key.end_base();
        Ok(key)
    }
}

struct Appending<'a>(&'a mut Buffer);

impl std::io::Write for Appending<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
