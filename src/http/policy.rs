//! A layer's settings, as plain data. `layer/` documents each.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;

use super::key::KeyRules;
use super::rules::credentials::Credentials;
use super::rules::failure::Pauses;
use super::rules::response::ResponseRules;
use super::rules::rewrite::Rewrites;
use super::rules::{cookies, max_ttl};
use crate::common::{defaults, redact};
use crate::engine::{Budget, Context, FillPolicy, Node, RouteStreak, Stage};
use crate::model::entry::Life;
use crate::model::reason::Reason;
use crate::release::Release;
use crate::stats::counters::Counters;
use crate::warm::Warming;

/// A policy over a node: what a layer is.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) node: Arc<Node>,
    pub(crate) policy: Policy,
    pub(crate) counters: Arc<Counters>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) streak: Arc<RouteStreak>,
    /// In shadow mode, the route that each request takes after it has been answered.
    pub(crate) rehearsal: Option<Arc<Route>>,
}

impl Route {
    /// Call it after each change.
    pub(crate) fn renew_rehearsal(&mut self) {
        self.rehearsal = Stage::of(&self.context()).map(|Stage { node, policy: fill, counters, budget }| {
            let mut policy = Policy { fill, ..self.policy.clone() };
            policy.key.is_rehearsal = true;
            policy.take_new_id();
            Arc::new(Self { node, policy, counters, budget, streak: Arc::default(), rehearsal: None })
        });
    }

    /// A warm-up is an order and not a client, so it stores real entries in shadow mode too.
    #[inline]
    pub(crate) fn rehearsal_for(&self, request: &Parts) -> Option<&Arc<Self>> {
        self.rehearsal.as_ref().filter(|_| request.extensions.get::<Warming>().is_none())
    }

    pub(crate) fn context(&self) -> Context<'_> {
        Context {
            node: &self.node,
            policy: &self.policy.fill,
            counters: &self.counters,
            budget: &self.budget,
        }
    }

    /// For a request that may not be cached at all.
    pub(crate) fn count_bypass(&self, path: &str, reason: Reason) {
        let name = &self.counters.name;
        tracing::trace!(%reason, route = &**name, path = redact::path(path), "bypassing the cache");
        self.counters.count_bypass(reason);
        // Its rehearsal counts what it would have cost.
        if reason != Reason::Shadow {
            self.node.figures.costs.count(name, path, reason.as_str(), Vec::new);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Two policies with one id have the same settings. It is never 0.
    pub(crate) id: u64,
    pub(crate) fill: FillPolicy,
    /// As the user has set it. Otherwise it depends on the TTL.
    pub(crate) negative_ttl: Option<Duration>,
    pub(crate) max_ttl: Option<Duration>,
    pub(crate) release: Option<Release>,
    pub(crate) pauses: Pauses,
    pub(crate) key: KeyRules,
    pub(crate) credentials: Credentials,
    pub(crate) ignore_credentials: bool,
    pub(crate) store_private: bool,
    pub(crate) honor_client_no_cache: bool,
    pub(crate) purge_on_write: bool,
    pub(crate) write_purge: WritePurge,
    pub(crate) rewrites: Rewrites,
    pub(crate) responses: ResponseRules,
    pub(crate) redirect_ttl: Duration,
    pub(crate) force_stale: bool,
    pub(crate) bypass_cookies: Vec<String>,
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
            negative_ttl: None,
            max_ttl: None,
            release: None,
            pauses: Pauses { longest: defaults::MAX_RETRY_AFTER, on_429: false },
            key: KeyRules::default(),
            credentials: Credentials::default(),
            ignore_credentials: false,
            store_private: false,
            honor_client_no_cache: false,
            purge_on_write: defaults::PURGE_ON_WRITE,
            write_purge: WritePurge::Path,
            rewrites: Rewrites::default(),
            responses: ResponseRules::default(),
            redirect_ttl: Duration::ZERO,
            force_stale: false,
            bypass_cookies: Vec::new(),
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

    /// A TTL of zero shares nothing unmarked, so a 404 then needs a setting of its own.
    pub(crate) fn settle_negative_ttl(&mut self) {
        let usual = if self.fill.lifetimes.ttl.is_zero() { Duration::ZERO } else { defaults::NEGATIVE_TTL };
        self.fill.lifetimes.negative_ttl = self.negative_ttl.unwrap_or(usual);
    }

    /// The life of an entry that may have been stored under a longer `max_ttl`, or none.
    pub(crate) fn capped(&self, life: Life) -> Life {
        max_ttl::cap(life, self.max_ttl, &self.fill.lifetimes, 0.0)
    }

    /// The most bytes of a body in one entry.
    pub(crate) fn largest_body(&self) -> usize {
        self.max_body.max(self.slice)
    }

    /// Whether a layer inside this one has anything to take from it.
    pub(crate) fn binds_inner_layers(&self) -> bool {
        let partitions = !self.key.partitions.is_empty() || !self.key.cookies.is_empty();
        partitions
            || !self.bypass_if.0.is_empty()
            || !self.bypass_cookies.is_empty()
            || self.credentials.names_any()
    }

    #[inline]
    pub(crate) fn bypasses(&self, request: &Parts) -> bool {
        let has_cookie =
            || cookies::pairs(&request.headers).any(|pair| cookies::may_hold(&self.bypass_cookies, pair));
        (!self.bypass_cookies.is_empty() && has_cookie()) || self.bypass_if.any(request)
    }

    pub(crate) fn keeps_cookie(&self, name: &[u8]) -> bool {
        self.rewrites.keeps_cookie(name, self.heeded_cookies())
    }

    #[inline]
    pub(super) fn heeded_cookies(&self) -> [&[String]; 3] {
        [&self.bypass_cookies, &self.key.cookies, &self.credentials.cookies]
    }

    /// The pairs of a query that would be in the key.
    pub(crate) fn keyed_query<'a>(&self, query: &'a str) -> Vec<&'a str> {
        let mut pairs = self.rewrites.query(query);
        pairs.retain(|pair| self.key.query.keeps(pair));
        pairs
    }
}

/// What a write purges. One that has failed, and yet may have committed, purges the same entries softly. See
/// [`CacheLayer::write_purge`](crate::CacheLayer::write_purge).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WritePurge {
    /// The path, with all its hosts, queries and partitions.
    Path,
    /// The same, but the entries are only marked as expired.
    SoftPath,
    /// Only the entries with the same host, path, query and partition.
    Url,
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
