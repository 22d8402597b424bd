//! One request on the slow path, and its judgement of the entries that it is offered.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;
use http::{HeaderName, Method, StatusCode};
use tokio::time::Instant;
use uuid::Uuid;

use super::limits::Held;
use super::nesting::Nesting;
use super::node::{Node, Route};
use crate::http::key::{self, Key};
use crate::http::policy::{Policy, Protocol};
use crate::http::rules::expiry::{self, Reuse};
use crate::http::rules::verdict::Class;
use crate::http::rules::{grpc, provenance};
use crate::model::entry::Entry;
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::model::status::Forward;
use crate::purge::mirror::{Cached, Horizon, Standing};
use crate::store::Place;

/// A request extension that marks a warm-up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Warming {
    /// The `X-Forwarded-Proto` of its `https` URL is not the user's own.
    pub(crate) added_proto: bool,
}

/// What a request wants, beyond its key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    pub(super) protocol: Protocol,
    /// It has credentials that the key does not account for.
    pub(super) credentials: bool,
    /// It has a credential that may cover its method, whether or not that keeps it from sharing.
    pub(super) signed: bool,
    pub(super) conditional: bool,
    pub(super) range: bool,
    /// It takes only what was fetched after it arrived.
    pub(super) reload: bool,
    pub(super) warm: bool,
    /// It drew the lot to refresh this entry before it expires.
    pub(super) refresh_early: Option<Uuid>,
}

impl Ask {
    pub(super) fn may_see(&self, cached: &Cached, policy: &Policy, request: &Parts) -> bool {
        (cached.entry.public || !self.credentials) && !was_shared_laxly(cached, policy, request)
    }
}

/// Whether the entry was stored under settings that shared more than these do.
fn was_shared_laxly(cached: &Cached, policy: &Policy, request: &Parts) -> bool {
    let Entry { provenance, public, .. } = &cached.entry;
    let heeds_credentials = !(*public || policy.ignore_credentials);
    if heeds_credentials
        && request.extensions.get::<Nesting>().is_some_and(|it| it.finds_credentials_in(provenance))
    {
        return true;
    }
    if cached.vetted_by.load(Relaxed) == policy.id {
        return false;
    }
    let was_lax = (heeds_credentials && provenance::had_credentials(provenance, &policy.credentials))
        || provenance::ignored_too_much(provenance, &policy.key.query);
    if !was_lax {
        cached.vetted_by.store(policy.id, Relaxed);
    }
    was_lax
}

pub(crate) struct Visit {
    pub(super) route: Arc<Route>,
    pub(super) head: Parts,
    pub(super) key: Key,
    pub(super) place: Place,
    pub(super) ask: Ask,
    pub(super) arrived: Instant,
    /// When its wait for other requests' fills runs out.
    pub(super) deadline: Instant,
    pub(super) stale: Option<Arc<Cached>>,
    pub(super) fills_awaited: u8,
    /// Its variant comes from the store or from a fill, not just from the near cache's memory.
    pub(super) vary_confirmed: bool,
    /// The variant whose flight it joins, where only an unshareable response has told of variants.
    pub(super) split: Option<Digest>,
    /// Why it went to the origin alone, if it did.
    pub(super) passed: Option<Reason>,
    pub(super) held: Held,
    horizon: Horizon,
}

impl Visit {
    pub(super) fn new(route: Arc<Route>, head: Parts, key: Key, ask: Ask, arrived: Instant) -> Self {
        Self {
            place: Place { url: Digest::of(key.url_bytes()), variant: key.variant_digest() },
            deadline: arrived + route.policy.wait,
            horizon: route.node.log.mirror.horizon(),
            held: Held::by(&head),
            split: None,
            passed: None,
            route,
            head,
            key,
            ask,
            arrived,
            stale: None,
            fills_awaited: 0,
            vary_confirmed: false,
        }
    }

    pub(super) fn node(&self) -> &Node {
        &self.route.node
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.route.policy
    }

    /// Names its flight, lease and memo. Requests with credentials have their own, so that one
    /// signed-in user's private page cannot turn single flight off for everyone.
    pub(super) fn lane(&self) -> Digest {
        self.lane_of(self.split)
    }

    pub(super) fn lane_of(&self, variant: Option<Digest>) -> Digest {
        let place = variant.or(self.place.variant).unwrap_or(self.place.url);
        if self.ask.credentials { Digest::of(&place.0) } else { place }
    }

    pub(super) fn holds_permit(&self) -> bool {
        self.node().permits.are_in(&self.held)
    }

    pub(super) fn vary_by(&mut self, names: &[HeaderName]) {
        self.key.vary_by(names, &self.head);
        (self.place.variant, self.split) = (self.key.variant_digest(), None);
    }

    /// The request's variant, if its URL were to vary by these names.
    pub(super) fn variant_by(&self, names: &[HeaderName]) -> Option<Digest> {
        let mut key = self.key.clone();
        key.vary_by(names, &self.head);
        key.variant_digest()
    }

    /// Takes on the entry's `Vary`, and says whether the entry is this request's variant.
    pub(super) fn follow(&mut self, entry: &Entry) -> bool {
        let variant = entry.variant.as_ref();
        if variant.map(|variant| variant.digest) != self.place.variant {
            self.vary_by(variant.map_or(&[], |variant| &variant.vary));
        }
        self.vary_confirmed = true;
        variant.map(|variant| variant.digest) == self.place.variant
    }

    /// Inside an axum router a HEAD may have a handler of its own, whose empty answer would be stored
    /// as the GET's. And a signature for a HEAD does not hold for a GET.
    pub(super) fn can_fetch(&self) -> bool {
        self.head.method != Method::HEAD
            || !(self.ask.signed || self.ask.credentials || key::uri_before_routing(&self.head).is_some())
    }

    /// A request for a range does not wait for the whole, which may be huge.
    pub(super) fn can_wait(&self) -> bool {
        self.can_fetch() && !self.ask.range
    }

    /// The one test for hits, waiters and fallbacks. The entry must be of this request's variant.
    pub(super) fn reuse(&self, cached: &Cached) -> Reuse {
        let (node, entry, lifetimes) = (self.node(), &cached.entry, &self.policy().lifetimes);
        if !self.ask.may_see(cached, self.policy(), &self.head) {
            return Reuse::Never;
        }
        let (life, arrived_at, now) = (&entry.life, node.clock.at(self.arrived), node.clock.now());
        let fetched_for_it = self.was_fetched_for_it(entry);
        let reuse = match self.standing(cached) {
            Standing::Purged | Standing::Void => Reuse::Never,
            Standing::Unconfirmed => expiry::reuse_when_unconfirmed(life, lifetimes, now),
            Standing::SoftlyPurged { at } => {
                expiry::reuse_when_stale(life, lifetimes, at.min(life.fresh_until), now)
            }
            Standing::Current if fetched_for_it || arrived_at < life.fresh_until => Reuse::Fresh,
            Standing::Current => expiry::reuse_when_stale(life, lifetimes, life.fresh_until, now),
        };
        let wants_newer = (self.ask.reload && !fetched_for_it)
            || (self.ask.warm && !(reuse == Reuse::Fresh && self.counts_as_warmed(cached)));
        if wants_newer { reuse.min(Reuse::AfterRenewal) } else { reuse }
    }

    /// The same test for a response that has no lifetime, and so is good for its waiters alone.
    pub(super) fn may_share(&self, response: &Cached) -> bool {
        self.ask.may_see(response, self.policy(), &self.head)
            && self.standing(response) == Standing::Current
            && (self.is_failure(&response.entry)
                || !(self.ask.warm || (self.ask.reload && !self.was_fetched_for_it(&response.entry))))
    }

    fn standing(&self, cached: &Cached) -> Standing {
        let node = self.node();
        if self.fills_awaited > 0 && self.horizon.is_behind(cached, node.clock.at(self.arrived)) {
            Standing::Current
        } else {
            node.log.mirror.judge(cached, node.clock.now())
        }
    }

    /// Even a `no-cache` entry serves a request that was here before its fetch began.
    fn was_fetched_for_it(&self, entry: &Entry) -> bool {
        self.fills_awaited > 0 && entry.life.requested_at >= self.node().clock.at(self.arrived)
    }

    pub(super) fn is_failure(&self, entry: &Entry) -> bool {
        Class::of(self.meaning(entry)) == Class::Failure
    }

    /// The entry's status or, for gRPC, the one that it stands for.
    pub(super) fn meaning(&self, Entry { status, headers, body, trailers, .. }: &Entry) -> StatusCode {
        match self.ask.protocol {
            Protocol::Http => *status,
            Protocol::Grpc => grpc::meaning(*status, headers, body, trailers.as_ref()),
        }
    }

    /// The stale entry, if it is good for at least `least` at this moment.
    pub(super) fn stale_for(&self, least: Reuse) -> Option<&Arc<Cached>> {
        self.stale.as_ref().filter(|stale| self.reuse(stale) >= least)
    }

    pub(super) fn forward(&self) -> Forward {
        match &self.stale {
            _ if self.ask.reload => Forward::Request,
            Some(_) => Forward::Stale,
            None if self.key.is_varied() => Forward::VaryMiss,
            None => Forward::UriMiss,
        }
    }

    fn counts_as_warmed(&self, cached: &Cached) -> bool {
        let kept_for_good = cached.entry.warmed || !self.policy().lifetimes.strategy.is_logical();
        cached.in_store && kept_for_good && self.meaning(&cached.entry).as_u16() < 400
    }
}
