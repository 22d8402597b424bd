//! A layer's settings, as plain data. `layer.rs` documents each.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;

use super::key::KeyRules;
use super::rules::credentials::Credentials;
use super::rules::failure::Pauses;
use crate::common::defaults;
use crate::engine::{FillPolicy, Node};

/// A policy over a node: what a layer is.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) node: Arc<Node>,
    pub(crate) policy: Policy,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Two policies with one id have the same settings. It is never 0.
    pub(crate) id: u64,
    pub(crate) fill: FillPolicy,
    pub(crate) pauses: Pauses,
    pub(crate) key: KeyRules,
    pub(crate) credentials: Credentials,
    pub(crate) ignore_credentials: bool,
    pub(crate) store_private: bool,
    pub(crate) honor_client_no_cache: bool,
    pub(crate) purge_on_write: bool,
    pub(crate) max_body: usize,
    /// Zero is off.
    pub(crate) slice: usize,
    pub(crate) heuristic_ttl: Duration,
    pub(crate) bypass_if: Predicates,
    pub(crate) absent_if: Predicates,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            id: 1,
            fill: FillPolicy::default(),
            pauses: Pauses { longest: defaults::MAX_RETRY_AFTER, on_429: false },
            key: KeyRules::default(),
            credentials: Credentials::default(),
            ignore_credentials: false,
            store_private: false,
            honor_client_no_cache: false,
            purge_on_write: defaults::PURGE_ON_WRITE,
            max_body: defaults::MAX_BODY,
            slice: 0,
            heuristic_ttl: Duration::ZERO,
            bypass_if: Predicates::default(),
            absent_if: Predicates::default(),
        }
    }
}

impl Policy {
    /// Call it after each change.
    pub(crate) fn take_new_id(&mut self) {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        self.id = NEXT.fetch_add(1, Relaxed);
    }

    /// The most bytes of a body in one entry.
    pub(crate) fn largest_body(&self) -> usize {
        self.max_body.max(self.slice)
    }

    /// Whether a layer inside this one has anything to take from it.
    pub(crate) fn binds_inner_layers(&self) -> bool {
        !self.key.partitions.is_empty() || !self.bypass_if.0.is_empty() || self.credentials.names_any()
    }
}

type Predicate = dyn Fn(&Parts) -> bool + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Predicates(Vec<Arc<Predicate>>);

impl Predicates {
    pub(crate) fn add(&mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) {
        self.0.push(Arc::new(predicate));
    }

    pub(crate) fn any(&self, request: &Parts) -> bool {
        self.0.iter().any(|predicate| predicate(request))
    }
}

impl fmt::Debug for Predicates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} predicates", self.0.len())
    }
}
