//! What the calls of one [`ValueCache`](crate::ValueCache) share.

use std::sync::Arc;

use super::stored::StoredValue;
use crate::engine::{Budget, Context, FillPolicy, Node, Stage};
use crate::model::ids::Target;
use crate::model::key::Key;
use crate::purge::tags::Tags;
use crate::purge::targets::value_target;
use crate::release::{self, Release};
use crate::stats::counters::Counters;

type TagsOf<K, V> = dyn Fn(&K, Option<&V>) -> Tags + Send + Sync;
type TtlOf<K, V> = dyn Fn(&K, &V) -> std::time::Duration + Send + Sync;
type Weigher<V> = dyn Fn(&V) -> usize + Send + Sync;
type Predicate<K> = dyn Fn(&K) -> bool + Send + Sync;

pub(super) struct Settings<K, V> {
    pub(super) node: Arc<Node>,
    pub(super) name: String,
    pub(super) release: Option<Release>,
    pub(super) counters: Arc<Counters>,
    pub(super) policy: FillPolicy,
    pub(super) budget: Arc<Budget>,
    /// It has one in shadow mode.
    pub(super) stage: Option<Arc<Stage>>,
    pub(super) max_size: usize,
    pub(super) tags: Vec<Arc<TagsOf<K, V>>>,
    pub(super) ttl_of: Option<Arc<TtlOf<K, V>>>,
    pub(super) absent_if: Vec<Arc<Predicate<K>>>,
    pub(super) weigher: Option<Arc<Weigher<V>>>,
    pub(super) is_inherited: bool,
}

impl<K, V> Clone for Settings<K, V> {
    fn clone(&self) -> Self {
        Self {
            node: Arc::clone(&self.node),
            name: self.name.clone(),
            counters: Arc::clone(&self.counters),
            budget: Arc::clone(&self.budget),
            stage: self.stage.clone(),
            tags: self.tags.clone(),
            ttl_of: self.ttl_of.clone(),
            absent_if: self.absent_if.clone(),
            weigher: self.weigher.clone(),
            ..*self
        }
    }
}

impl<K, V> Settings<K, V> {
    pub(super) fn context(&self) -> Context<'_> {
        Context { node: &self.node, policy: &self.policy, counters: &self.counters, budget: &self.budget }
    }

    pub(super) fn is_absent(&self, id: &K) -> bool {
        self.absent_if.iter().any(|is_absent| is_absent(id))
    }

    pub(super) fn weigh(&self, stored: &mut StoredValue<V>) {
        if let Some(weigher) = &self.weigher {
            stored.weigh_by(&**weigher);
        }
    }

    /// What a put or a purge of the key reaches, in every release.
    pub(super) fn target(&self, key: &Key) -> Target {
        value_target(release::common_key(key, self.release.as_slice()))
    }
}
