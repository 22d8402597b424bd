//! Judges a response from the origin: who may have it, and so how its fill ends.

use std::sync::Arc;

use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, COOKIE, ORIGIN};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::extensions::Lifetime;
use super::fetch::{Fetch, Received};
use super::nesting::Nesting;
use super::policy::Route;
use super::request::{self, CacheRequest, Profile, ResponseSource};
use super::rules::provenance::{self, Circumstances};
use super::rules::roles::{self, Role};
use super::rules::terms::Audience;
use super::rules::verdict::{self, Admission, Basis, Exchange};
use super::rules::{failure, fields, max_ttl, unmarked, vary};
use super::{groups, key, refresh, streak};
use crate::engine::{Blame, Caller, Certainty, Ending, Failure, Loaded, Unshareable};
use crate::model::entry::{Entry, Metadata, Scope, Variant, Vary};
use crate::model::expiry::{Class, Reuse};
use crate::model::ids::Target;
use crate::model::provenance::Provenance;
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;
use crate::purge::inherit::Inherited;
use crate::purge::targets;

pub(crate) struct Verdict {
    /// The response's status or, for gRPC, the one that it stands for.
    pub(crate) meaning: StatusCode,
    pub(crate) admission: Result<Admission, Reason>,
    pub(super) targets: Vec<Target>,
    /// That of the entry that a 304 confirmed.
    provenance: Option<Provenance>,
}

impl Verdict {
    /// For a response that must be read before it can be judged.
    #[cfg(feature = "tonic")]
    pub(crate) fn pending(meaning: StatusCode) -> Self {
        Self { meaning, admission: Ok(Admission::default()), targets: Vec::new(), provenance: None }
    }

    pub(crate) fn class(&self) -> Class {
        verdict::class(self.meaning)
    }
}

/// `head` is the fetch's own or, for gRPC, one that stands for it. `confirmed` is what a 304 has confirmed.
pub(crate) fn judge(
    caller: &Caller<impl ResponseSource>,
    fetch: &Fetch,
    head: &Parts,
    confirmed: Option<&Metadata>,
) -> Verdict {
    let CacheRequest { route, head: request, .. } = caller.source.request();
    // The old targets stay, since a 304 need not repeat the tags.
    let mut targets = match confirmed {
        Some(stale) => stale.scope.targets.clone(),
        None => super::targets::of_request(request, &route.policy),
    };
    // A sliced file's own entry holds none of its bytes.
    let is_sliced = matches!(fetch.received, Received::Whole { body: StoredBody::Sliced { .. }, .. });
    // A check that finds the entry stale purges it alone.
    targets.extend(
        (is_sliced || route.policy.fill.verify > 0.0).then(|| targets::key_target(&caller.place.key)),
    );
    let admission = admit(caller, head, if is_sliced { Some(0) } else { fetch.length }, fetch.start.at)
        .and_then(|mut admission| {
            fetch.inherited.shorten(&mut admission.life);
            add_tags(&mut targets, head, caller.source.request(), &fetch.inherited)
                .then_some(admission)
                .ok_or(Reason::TooManyTags)
        });
    Verdict {
        meaning: head.status,
        admission,
        targets,
        provenance: confirmed.map(|stale| stale.provenance.clone()),
    }
}

/// Whether the head of a response lets it go to other callers.
pub(super) fn admit<S: ResponseSource>(
    caller: &Caller<S>,
    head: &Parts,
    length: Option<u64>,
    requested_at: Timestamp,
) -> Result<Admission, Reason> {
    let CacheRequest { route, head: request, profile } = caller.source.request();
    let admission = by_head(route, *profile, head, requested_at, route.node.clock.now());
    let sign = streak::sign_of(route, head, admission.as_ref().err().copied());
    streak::learn(caller.source.request(), &caller.key, sign);
    let mut admission = admission?;
    // The node may have learnt this while the call was under way.
    if route.node.personal.has(|| key::full_uri(request).path()) {
        return Err(Reason::Personal);
    }
    if vary::redirects_by_query(
        head.status,
        &head.headers,
        key::full_uri(request).query(),
        &route.policy.key.query,
    ) {
        vary::add(&mut admission.vary, vary::WHOLE_QUERY.clone());
    }
    // An app that echoes `Origin` shows no sign of it to a request without one.
    if caller.key.varies_by(ORIGIN.as_ref()) && !head.headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
        vary::add(&mut admission.vary, ORIGIN);
    }
    if caller.key.is_of_slice() {
        // A slice is for whoever may have its file, and keeps to no TTL.
        admission.basis = Basis::Stated;
    } else {
        add_implied_vary(caller, head, &mut admission)?;
    }
    match length {
        Some(length) if length > route.policy.largest_body() as u64 => Err(Reason::TooLarge),
        None if S::IS_JUDGED_BY_HEAD
            && !admission.has_stated_lifetime
            && fields::forbids_buffering(&head.headers) =>
        {
            Err(Reason::Stream)
        }
        _ => Ok(admission),
    }
}

/// The part of it that needs no more of the request than its profile.
pub(super) fn by_head(
    Route { policy, .. }: &Route,
    profile: Profile,
    head: &Parts,
    requested_at: Timestamp,
    received_at: Timestamp,
) -> Result<Admission, Reason> {
    if head.extensions.get::<CacheStatus>().is_some() {
        return Err(Reason::InnerLayer);
    }
    let exchange = Exchange {
        rules: &policy.responses,
        redirect_ttl: policy.redirect_ttl,
        forces_stale: policy.force_stale,
        credentials: profile.credentials,
        audience: if policy.store_private && profile.per_user {
            Audience::OneUser
        } else {
            Audience::Everyone
        },
        lifetime: head.extensions.get().map(|Lifetime(ttl)| ttl.ok_or(Reason::NoStore)).transpose()?,
        heuristic_ttl: policy.heuristic_ttl,
        requested_at,
        received_at,
        draw: fastrand::f64(),
    };
    let lifetimes = &policy.fill.lifetimes;
    let mut admission = verdict::admit(head.status, &head.headers, exchange, lifetimes)?;
    admission.life = max_ttl::cap(admission.life, policy.max_ttl, lifetimes, exchange.draw);
    Ok(admission)
}

/// Adds what the response may depend on without saying so.
fn add_implied_vary(
    caller: &Caller<impl ResponseSource>,
    head: &Parts,
    admission: &mut Admission,
) -> Result<(), Reason> {
    let CacheRequest { route, head: own, .. } = caller.source.request();
    let anonymous = refresh::warmed_entry(caller).map(|_| refresh::request_of(caller));
    if admission.is_unmarked() {
        let is_for_all = caller.needs.warm || anonymous.is_some();
        let add = if is_for_all { unmarked::add_warmed_names } else { unmarked::add_names };
        let sent = anonymous.as_ref().unwrap_or(own);
        add(
            &mut admission.vary,
            &key::names_in(&caller.key),
            sent,
            &head.headers,
            Nesting::lifted(&route.policy, sent),
        );
    }
    if let Some(sent) = anonymous {
        // If the origin has begun to vary by a header that was left out, this is not the caller's variant.
        let vary = Vary::from(&*admission.vary);
        let mut fetched = caller.key.clone();
        key::vary_by(&mut fetched, &vary, &sent);
        if fetched.bytes() != caller.key_by(&vary).bytes() {
            return Err(Reason::Vary);
        }
    }
    Ok(())
}

/// Returns `false` if the entry cannot carry them all.
fn add_tags(targets: &mut Vec<Target>, head: &Parts, request: &CacheRequest, inherited: &Inherited) -> bool {
    let policy = &request.route.policy;
    let Some(tags) = groups::tags_of(head, &request.head, policy) else { return false };
    targets.extend(groups::targets(&tags, &request.head, policy));
    targets.extend(tags);
    targets.extend(inherited.targets());
    targets.sort_unstable_by_key(|target| target.0);
    targets.dedup();
    !inherited.is_too_large() && Inherited::has_room_for(targets.len())
}

/// Ends a load, once the body has been read as far as it will be.
pub(crate) fn conclude<E, S: ResponseSource<Fetched = Result<Fetch, E>>>(
    caller: &Caller<S>,
    fetch: Fetch,
    verdict: &Verdict,
) -> Loaded<S> {
    let meaning = verdict.meaning;
    let pauses = caller.source.request().route.policy.pauses;
    let is_failure =
        verdict.class() == Class::Failure && !matches!(verdict.admission, Err(Reason::InnerLayer));
    let failed = |response, blame| {
        let Parts { status, headers, .. } = &fetch.head;
        let now = caller.node().clock.now().to_system_time();
        let pause = failure::pause(*status, headers, now, pauses).filter(|_| blame != Blame::Caller);
        let status = (S::IS_JUDGED_BY_HEAD && !status.is_success()).then_some(status.as_u16());
        let failure = Failure { response, blame, status, ..Failure::new(Reason::OriginFailed) };
        Ending::Failed(failure.paused_until(pause.map(|pause| Instant::now() + pause)))
    };
    let ending = match (&fetch.received, &verdict.admission) {
        (Received::TimedOut, _) => return Loaded::new(Ending::failed(Reason::Timeout), None),
        (Received::Released, _) => Ending::Abandoned,
        (Received::Whole { body, trailers }, Ok(admission)) => {
            let entry = Arc::new(entry(caller, &fetch, verdict, admission, body.clone(), trailers.as_ref()));
            // Even a failure with a lifetime does not displace an entry that can cover for it.
            if admission.storable && !(is_failure && caller.stale_for(Reuse::OnError).is_some()) {
                Ending::Entry(entry)
            } else if is_failure {
                failed(Some(entry), Blame::Node)
            } else {
                Ending::Unstored(entry)
            }
        }
        (_, Ok(_)) => failed(None, Blame::Node),
        (_, Err(reason)) if is_failure => {
            let may_be_personal =
                failure::may_be_personal(meaning, *reason, caller.needs.credentials, pauses);
            failed(None, if may_be_personal { Blame::Caller } else { Blame::Node })
        }
        (_, Err(reason)) => Ending::Unshareable(unshareable(caller, meaning, &fetch.head, *reason)),
    };
    let supersedes_stale = matches!(ending, Ending::Unstored(_) | Ending::Unshareable(_))
        && verdict::supersedes_stale(meaning, caller.needs.credentials);
    Loaded { supersedes_stale, ..Loaded::new(ending, Some(Ok(fetch))) }
}

pub(super) fn entry<S: ResponseSource>(
    caller: &Caller<S>,
    fetch: &Fetch,
    verdict: &Verdict,
    admission: &Admission,
    body: StoredBody,
    trailers: Option<&HeaderMap>,
) -> Entry<StoredResponse> {
    let status = fetch.head.status;
    let mut headers = fetch.head.headers.clone();
    caller.source.request().route.policy.responses.drop_hidden_tags(&mut headers);
    // gRPC's clients would see any added field as metadata.
    if S::IS_JUDGED_BY_HEAD {
        let length = body.length().filter(|_| trailers.is_none() && status != StatusCode::NO_CONTENT);
        fields::complete(&mut headers, length, admission.life.received_at.to_system_time());
    }
    let response = StoredResponse::new(status, &headers, body, trailers);
    let mut meta = metadata(caller, fetch, verdict, admission);
    caller.node().log.mirror.apply_holds(&mut meta);
    Entry::filled(meta, response, fetch.start.known_purges.version)
}

fn metadata(
    caller: &Caller<impl ResponseSource>,
    fetch: &Fetch,
    verdict: &Verdict,
    admission: &Admission,
) -> Metadata {
    let uri = key::full_uri(&caller.source.request().head);
    let scope = Scope {
        stamp: fetch.start.known_purges.stamp,
        targets: verdict.targets.clone(),
        written: targets::write_target(uri.path()),
        writes_are_soft: caller.lifetimes().strategy.is_warmed_only(),
    };
    Metadata {
        variant: variant(caller, Arc::from(&*admission.vary)).map(Box::new),
        public: admission.public,
        provenance: provenance_of(caller, &fetch.head, admission, verdict.provenance.as_ref()),
        filled_by: Some(caller.node().figures.node_id),
        ..Metadata::new(caller.place.key, admission.life, scope)
    }
}

fn provenance_of(
    caller: &Caller<impl ResponseSource>,
    head: &Parts,
    admission: &Admission,
    revalidated: Option<&Provenance>,
) -> Provenance {
    let CacheRequest { route, head: own, profile } = caller.source.request();
    let policy = &route.policy;
    let warmed = refresh::warmed_entry(caller);
    let anonymous = warmed.map(|_| refresh::request_of(caller));
    let request = anonymous.as_ref().unwrap_or(own);

    let choosers = || unmarked::choosers(request).map(|(name, _)| name.as_str().as_bytes());
    // To take any type or language is to send no such header, so a refresh must not send its visitor's.
    let was_sent = |name: &&[u8]| {
        !matches!(roles::of(name, &request.method), Role::Type | Role::Language)
            || choosers().any(|it| it == *name)
    };
    let warm_up = match warmed {
        Some(warmed) => Some(provenance::headers_of_warm_up(&warmed.provenance).collect()),
        None => {
            caller.needs.warm.then(|| request.headers.keys().map(AsRef::as_ref).filter(was_sent).collect())
        }
    };
    let circumstances = Circumstances {
        basis: admission.basis,
        is_public: admission.public,
        warm_up,
        partition: &super::targets::partition_names(request, policy),
        lifted: choosers()
            .filter(|name| admission.is_unmarked() && Nesting::lifted(policy, request).excepts(name))
            .collect(),
        had_user_extension: policy.ignore_credentials && request::has_user_extension(policy, request),
        forces_stale: policy.force_stale,
        stores_private: policy.store_private && profile.per_user,
    };
    let filter = &policy.key.query;
    let ignored = filter.ignored(key::full_uri(request).query()).chain(filter.ignored(request.uri.query()));
    let headers = Some((&request.headers, &policy.credentials)).filter(|_| !profile.per_user);
    provenance::of(headers, circumstances, ignored, (head, &policy.responses), revalidated)
}

/// What an unshareable response says about the next one.
pub(super) fn unshareable(
    caller: &Caller<impl ResponseSource>,
    meaning: StatusCode,
    head: &Parts,
    reason: Reason,
) -> Unshareable {
    let is_inner = reason == Reason::InnerLayer;
    let is_refusal = !is_inner
        && !meaning.is_success()
        && matches!(verdict::class(meaning), Class::Refusal | Class::Other);
    let policy = &caller.source.request().route.policy;
    let mut names = vary::names(&head.headers, &policy.responses.ignored_vary)
        .ok()
        .filter(|_| !is_refusal && !is_inner)
        .unwrap_or_default();
    if names.contains(&COOKIE) && !caller.needs.credentials {
        vary::add(&mut names, vary::HAS_COOKIE.clone());
    }
    // With these, each user's page would be a variant that was never seen before.
    names.retain(|name| name != COOKIE && !policy.credentials.counts_header(name.as_ref()));
    let certainty = match reason {
        Reason::InnerLayer => Certainty::Certain,
        Reason::SetCookie => Certainty::Occasional,
        _ if is_refusal => Certainty::OfCaller,
        _ => Certainty::Stated,
    };
    Unshareable { reason, certainty, variant: variant(caller, names.into()) }
}

fn variant(caller: &Caller<impl ResponseSource>, vary: Vary) -> Option<Variant> {
    caller.key_by(&vary).variant_digest().map(|digest| Variant { vary, digest })
}
