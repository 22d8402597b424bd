//! The synchronous start of every request: classify it, and try the near cache.

use std::sync::Arc;

use http::request::Parts;
use http::uri::Scheme;
use http::{Method, Response, Version};
use tokio::time::Instant;

use super::nesting::Nesting;
use super::node::Route;
use super::visit::{Ask, Visit, Warming};
use super::{answer, twin};
use crate::body::Payload;
use crate::http::key::Key;
use crate::http::rules::credentials::Credential;
use crate::http::rules::expiry;
use crate::http::rules::request::{self, Traits};
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Outcome};
use crate::model::time::Timestamp;
use crate::purge::mirror::{Cached, Standing};
use crate::stats::counters::Event;

pub(crate) enum Arrival {
    Answered(Response<Payload>),
    Bypass(Parts, Reason),
    Slow(Box<Visit>),
}

pub(crate) fn arrive(route: &Arc<Route>, head: Parts, body_is_empty: bool) -> Arrival {
    if head.method != Method::GET && head.method != Method::HEAD {
        return Arrival::Bypass(head, Reason::Method);
    }
    // From HTTP/2 on, no header need announce a body.
    if head.version >= Version::HTTP_2 && !body_is_empty {
        return Arrival::Bypass(head, Reason::RequestBody);
    }
    let traits = request::traits(&head.headers, &route.policy.credentials);
    try_nearby(route, head, traits, None)
}

/// For a listed unary call. Its message is in the key, and gRPC has no conditions or ranges.
#[cfg(feature = "tonic")]
pub(crate) fn arrive_by_grpc(route: &Arc<Route>, head: Parts, message: Digest) -> Arrival {
    let Traits { credential, reload, .. } = request::traits(&head.headers, &route.policy.credentials);
    try_nearby(route, head, Traits { credential, reload, ..Traits::default() }, Some(message))
}

#[inline]
fn try_nearby(route: &Arc<Route>, head: Parts, traits: Traits, message: Option<Digest>) -> Arrival {
    let Route { node, policy } = &**route;
    let nesting = head.extensions.get::<Nesting>();
    let is_chosen = || policy.bypass_if.any(&head) || nesting.is_some_and(Nesting::is_bypassed);
    if let Some(reason) = traits.bypass.or_else(|| is_chosen().then_some(Reason::Predicate)) {
        return Arrival::Bypass(head, reason);
    }
    if policy.absent_if.any(&head) {
        return Arrival::Answered(answer::refuse(route, Reason::Absent));
    }
    let mut key = Key::of(&head, &policy.key);
    let mut credential = traits.credential;
    if let Some(nesting) = nesting {
        nesting.narrow(&mut key);
        credential = credential.max(policy.credentials.inherited(nesting.credential));
    }
    if let Some(message) = message {
        key.add_call(&head.headers, message);
    }
    if twin::has_twin(&head).is_some() {
        key.change_scheme(&Scheme::HTTP, true);
    }
    if key.is_too_long() {
        return Arrival::Bypass(head, Reason::KeyTooLong);
    }
    let mut ask = Ask {
        protocol: policy.protocol,
        signed: credential == Credential::Header,
        credentials: credential != Credential::None && !policy.ignore_credentials && !key.is_per_user(),
        conditional: traits.conditional,
        range: traits.range,
        reload: traits.reload && policy.honor_client_no_cache,
        warm: head.extensions.get::<Warming>().is_some(),
        refresh_early: None,
    };

    let arrived = Instant::now();
    match hit(route, &head, &mut key, &mut ask, node.clock.at(arrived)) {
        Some(response) => {
            node.counters.count(Event::NearHit);
            Arrival::Answered(response)
        }
        None => Arrival::Slow(Box::new(Visit::new(Arc::clone(route), head, key, ask, arrived))),
    }
}

/// Narrows the key to the request's variant, if the URL is known to vary.
fn hit(
    route: &Route,
    head: &Parts,
    key: &mut Key,
    ask: &mut Ask,
    now: Timestamp,
) -> Option<Response<Payload>> {
    let near = &route.node.near;
    let wants_whole = !(ask.conditional || ask.range || head.method == Method::HEAD);
    let mut shelf = near.shelf(key).filter(|_| wants_whole);
    if let Some(ready) = shelf.as_ref().and_then(|shelf| shelf.find(key, head, now)) {
        return is_hit(route, head, &ready.cached, ask, now).then(|| ready.response());
    }

    let cached = near.find(key, head).filter(|cached| is_hit(route, head, cached, ask, now))?;
    let response = answer::reuse(&cached.entry, head, ask, CacheStatus::new(Outcome::Hit), now);
    let Some(shelf) = shelf.as_mut().and_then(|shelf| shelf.vote().then_some(shelf)) else {
        return Some(response);
    };
    let (response, body) = response.into_parts();
    shelf.keep(key, &cached, &response, now..expiry::next_tick(&cached.entry.life, now));
    Some(Response::from_parts(response, body))
}

/// A request that draws the lot to refresh early takes the slow path, which answers it at once too.
fn is_hit(
    Route { node, policy }: &Route,
    head: &Parts,
    cached: &Cached,
    ask: &mut Ask,
    now: Timestamp,
) -> bool {
    let entry = &cached.entry;
    let is_usable = now < entry.life.fresh_until
        && ask.may_see(cached, policy, head)
        && !(ask.reload || ask.warm)
        && node.log.mirror.judge(cached, now) == Standing::Current;
    if is_usable && expiry::is_due_early(&entry.life, &policy.lifetimes, now, fastrand::f64) {
        ask.refresh_early = Some(entry.id);
    }
    is_usable && ask.refresh_early.is_none()
}
