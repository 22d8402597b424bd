//! The synchronous start of every request: classify it, and try the near cache.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::uri::Scheme;
use http::{Method, Response, Version};
use tokio::time::Instant;

use super::nesting::Nesting;
use super::policy::{Policy, Route};
use super::request::{self, BodyDigest, CacheRequest, Profile};
use super::respond::{self, Present};
use super::rules::credentials::Credential;
use super::rules::request::{Traits, traits};
use super::vetting::{self, Term};
use super::{key, twin};
use crate::body::Payload;
use crate::common::redact;
use crate::engine::{self, Caller, Needs, Source};
use crate::model::entry::Entry;
use crate::model::expiry;
use crate::model::ids::Digest;
use crate::model::key::{Field, Key};
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::status::{CacheStatus, Outcome};
use crate::model::time::Timestamp;
use crate::stats::counters::Event;
use crate::stats::trace;
use crate::warm::Warming;

#[expect(clippy::large_enum_variant, reason = "it is unpacked as soon as it is returned")]
pub(crate) enum Arrival {
    Hit(Response<Payload>),
    /// `absent_if` has chosen it.
    Absent,
    Bypass(Parts, Reason),
    Miss(Miss),
}

/// A request that the near cache could not answer.
pub(crate) struct Miss {
    pub(super) request: CacheRequest,
    pub(super) key: Key,
    pub(super) needs: Needs,
    pub(super) arrived: Instant,
}

impl Miss {
    pub(crate) fn into_caller<S: Source>(self, source: impl FnOnce(CacheRequest) -> S) -> Box<Caller<S>> {
        let held = Nesting::held_by(&self.request.head);
        Caller::new(source(self.request), self.key, self.needs, held, self.arrived)
    }
}

pub(super) fn arrive(route: &Arc<Route>, head: Parts, body_is_empty: bool) -> Arrival {
    if head.method != Method::GET && head.method != Method::HEAD {
        return match head.extensions.get() {
            Some(&BodyDigest(body)) => arrive_by_body(route, head, body),
            None => Arrival::Bypass(head, Reason::Method),
        };
    }
    // From HTTP/2 on, no header need announce a body.
    if head.version >= Version::HTTP_2 && !body_is_empty {
        return Arrival::Bypass(head, Reason::RequestBody);
    }
    let traits = traits(&head.headers, &route.policy.credentials);
    try_nearby(route, head, traits, |_, _| (), respond::present_with_age)
}

/// Its conditions and range are ignored, as a server may for these methods.
fn arrive_by_body(route: &Arc<Route>, head: Parts, body: Digest) -> Arrival {
    let traits = traits(&head.headers, &route.policy.credentials);
    let bypass = traits.bypass.filter(|reason| *reason != Reason::RequestBody);
    let add_body = |key: &mut Key, request: &Parts| {
        key.put(Field::Method, request.method.as_str().as_bytes());
        key::put_header(key, Field::ContentType, request, CONTENT_TYPE);
        key::put_header(key, Field::ContentEncoding, request, CONTENT_ENCODING);
        key.put(Field::BodyDigest, &body.0);
    };
    let traits = Traits { bypass, conditional: false, range: false, ..traits };
    try_nearby(route, head, traits, add_body, respond::present_with_age)
}

/// `extend_key` adds what tells apart requests for one URL, such as their bodies.
#[inline]
pub(crate) fn try_nearby(
    route: &Arc<Route>,
    head: Parts,
    traits: Traits,
    extend_key: impl FnOnce(&mut Key, &Parts),
    present: Present,
) -> Arrival {
    let Route { node, policy, counters, .. } = &**route;
    let nesting = head.extensions.get::<Nesting>();
    let is_chosen = || policy.bypasses(&head) || nesting.is_some_and(Nesting::is_bypassed);
    if let Some(reason) = traits.bypass.or_else(|| is_chosen().then_some(Reason::Predicate)) {
        return Arrival::Bypass(head, reason);
    }
    if policy.absent_if.any(&head) {
        counters.count_refusal(Reason::Absent);
        return Arrival::Absent;
    }
    if node.is_disabled() {
        return Arrival::Bypass(head, Reason::Disabled);
    }
    let path = || redact::path(key::full_uri(&head).path());
    if node.personal.has(path) {
        return Arrival::Bypass(head, Reason::Personal);
    }
    let own_credential = match traits.credential {
        Credential::Named => Nesting::unkeyed_credential(policy, &head),
        other => other,
    };
    let (mut key, per_user, credential) = identify(policy, &head, own_credential, extend_key);
    if key::is_too_long(&key) {
        return Arrival::Bypass(head, Reason::KeyTooLong);
    }
    let has_credentials = || credential != Credential::None || request::has_user_extension(policy, &head);
    let profile = Profile {
        credentials: !policy.ignore_credentials && !per_user && has_credentials(),
        signed: credential == Credential::Header,
        per_user,
        conditional: traits.conditional,
        range: traits.range,
    };
    let mut needs = Needs {
        credentials: profile.credentials,
        reload: traits.reload && policy.honor_client_no_cache,
        warm: head.extensions.get::<Warming>().is_some(),
        ..Needs::default()
    };

    let arrived = Instant::now();
    let hit = hit(route, &head, &mut key, profile, &mut needs, node.clock.at(arrived), present);
    needs.is_observed = hit.is_some()
        && (policy.key.is_rehearsal
            || (policy.fill.verify > 0.0 && engine::draws_check(&route.context(), &key, path(), &needs)));
    match hit {
        Some(response) if !needs.is_observed => {
            counters.count(Event::NearHit);
            trace::near_hit(&counters.name, path);
            Arrival::Hit(response)
        }
        _ => {
            let request = CacheRequest { route: Arc::clone(route), head, profile };
            Arrival::Miss(Miss { request, key, needs, arrived })
        }
    }
}

/// A request's key, whether that is one user's, and the credential that it has here or in an outer layer.
#[inline]
pub(super) fn identify(
    policy: &Policy,
    head: &Parts,
    mut credential: Credential,
    extend_key: impl FnOnce(&mut Key, &Parts),
) -> (Key, bool, Credential) {
    let mut key = key::of_url(head, &policy.key);
    let mut per_user = key::partition(&mut key, head, &policy.key);
    let nesting = head.extensions.get::<Nesting>();
    if let Some(nesting) = nesting {
        per_user |= nesting.narrow(&mut key);
        credential = credential.max(policy.credentials.inherited(nesting.credential));
    }
    extend_key(&mut key, head);
    if policy.key.is_rehearsal {
        key.put(Field::Shadow, &[]);
    }
    if nesting.is_some() || policy.release.is_some() {
        for release in Nesting::releases(policy, head) {
            release.add_to(&mut key);
        }
    }
    key.end_base();
    if twin::has_twin(head).is_some() {
        key = key::with_scheme(&key, &Scheme::HTTP, true);
    }
    (key, per_user, credential)
}

/// Narrows the key to the request's variant, if the URL is known to vary.
fn hit(
    route: &Arc<Route>,
    head: &Parts,
    key: &mut Key,
    profile: Profile,
    needs: &mut Needs,
    now: Timestamp,
    present: Present,
) -> Option<Response<Payload>> {
    let Route { node, policy, .. } = &**route;
    let vary_by = |key: &mut Key, vary: &_| key::vary_by(key, vary, head);
    let mut is_hit = |entry: &Arc<Entry<StoredResponse>>| {
        // Its slices need the origin at hand, which only the slow path has.
        !matches!(entry.content.body, StoredBody::Sliced { .. })
            && request::may_use(entry, policy, head, profile)
            && match vetting::term(route, &entry.meta, now) {
                Term::Running => engine::is_hit(node, &policy.fill.lifetimes, entry, needs, now),
                Term::Overdue => {
                    needs.refresh_early = Some(entry.meta.id);
                    false
                }
                Term::Over => false,
            }
    };
    let wants_whole = !(profile.conditional || profile.range || head.method == Method::HEAD);
    let mut shelf = node.near.shelf(key).filter(|_| wants_whole);
    if let Some(ready) = shelf.as_ref().and_then(|shelf| shelf.find(key, vary_by, now)) {
        return is_hit(&ready.entry)
            .then(|| ready.response().map(|(data, trailers)| Payload::whole(data, trailers)));
    }

    let entry = node.near.find(key, vary_by).filter(|entry| is_hit(entry))?;
    let mut response = present(&entry, route, head, profile, now);
    CacheStatus::new(Outcome::Hit).with_ttl(&entry.meta.life, now).attach_to(&mut response);
    let Some(shelf) = shelf.as_mut().and_then(|shelf| shelf.vote().then_some(shelf)) else {
        return Some(response);
    };
    let (response, body) = response.into_parts();
    shelf.keep(key, &entry, &response, now..expiry::next_tick(&entry.meta.life, now));
    Some(Response::from_parts(response, body))
}
