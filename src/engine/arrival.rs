//! The synchronous start of every request: classify it, and try the near cache.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response};
use tokio::time::Instant;

use super::answer;
use super::node::Route;
use super::visit::{Ask, Visit, Warming};
use crate::body::Payload;
use crate::counters::Event;
use crate::ids::Digest;
use crate::key::Key;
use crate::mirror::Standing;
use crate::reason::Reason;
use crate::rules::expiry;
use crate::rules::request::{self, Traits};
use crate::status::{CacheStatus, Outcome};

pub(crate) enum Arrival {
    Answered(Response<Payload>),
    Bypass(Parts, Reason),
    Slow(Box<Visit>),
}

pub(crate) fn arrive(route: &Arc<Route>, head: Parts) -> Arrival {
    if head.method != Method::GET && head.method != Method::HEAD {
        return Arrival::Bypass(head, Reason::Method);
    }
    let traits = request::traits(&head.headers, &route.policy.credentials);
    try_nearby(route, head, traits, None)
}

/// For a listed unary call. Its message is in the key, and gRPC has no conditions or ranges.
#[cfg(feature = "tonic")]
pub(crate) fn arrive_by_grpc(route: &Arc<Route>, head: Parts, message: Digest) -> Arrival {
    let Traits { credentials, reload, .. } = request::traits(&head.headers, &route.policy.credentials);
    try_nearby(route, head, Traits { credentials, reload, ..Traits::default() }, Some(message))
}

#[inline]
fn try_nearby(route: &Arc<Route>, head: Parts, traits: Traits, message: Option<Digest>) -> Arrival {
    let Route { node, policy } = &**route;
    if let Some(reason) = traits.bypass.or_else(|| policy.bypass_if.any(&head).then_some(Reason::Predicate)) {
        return Arrival::Bypass(head, reason);
    }
    if policy.absent_if.any(&head) {
        return Arrival::Answered(answer::refuse(route, Reason::Absent));
    }
    let mut key = Key::of(&head, &policy.key);
    if let Some(message) = message {
        key.add_call(&head.headers, message);
    }
    if key.is_too_long() {
        return Arrival::Bypass(head, Reason::KeyTooLong);
    }
    let mut ask = Ask {
        protocol: policy.protocol,
        credentials: traits.credentials && !policy.ignore_credentials && !key.is_per_user(),
        conditional: traits.conditional,
        range: traits.range,
        reload: traits.reload && policy.honor_client_no_cache,
        warm: head.extensions.get::<Warming>().is_some(),
        refresh_early: None,
    };

    let arrived = Instant::now();
    if let Some(cached) = node.near.find(&mut key, &head.headers) {
        let (entry, now) = (&cached.entry, node.clock.at(arrived));
        let is_hit = now < entry.life.fresh_until
            && ask.may_see(entry)
            && !(ask.reload || ask.warm)
            && node.log.mirror.judge(&cached, now) == Standing::Current;
        if is_hit && expiry::is_due_early(&entry.life, &policy.lifetimes, now, fastrand::f64) {
            ask.refresh_early = Some(entry.id);
        } else if is_hit {
            node.counters.count(Event::NearHit);
            return Arrival::Answered(answer::reuse(entry, &head, &ask, CacheStatus::new(Outcome::Hit), now));
        }
    }
    Arrival::Slow(Box::new(Visit::new(Arc::clone(route), head, key, ask, arrived)))
}
