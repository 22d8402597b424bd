//! One call to the origin on behalf of a flight: ask for the whole resource, and read what may be shared.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_LENGTH, DATE, ORIGIN};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::origin::Origin;
use super::visit::Visit;
use crate::body::{Payload, Relay};
use crate::http::key::{self, Key};
use crate::http::policy::{Policy, Protocol};
use crate::http::rules::expiry::Reuse;
use crate::http::rules::verdict::{self, Admission, Class, Exchange};
use crate::http::rules::{fields, grpc, provenance, validation, vary};
use crate::model::entry::{Entry, Provenance, Scope, Variant};
use crate::model::ids::Target;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;
use crate::purge::mirror::Horizon;
use crate::purge::{self, MAX_TAGS, Tags};

/// A body that takes longer than this is a stream, and its waiters go to the origin themselves.
pub(super) const STREAM_AFTER: Duration = Duration::from_secs(5);

/// Each 304 adds to an entry's provenance. Past this many bytes, the entry is fetched whole.
const LONGEST_RENEWABLE_PROVENANCE: usize = 8 << 10;

pub(super) type Panic = Box<dyn Any + Send>;

/// The origin gave no response at all.
pub(super) enum NoResponse<E> {
    Error(E),
    Panic(Panic),
    TimedOut,
    /// The cache is shutting down.
    Aborted,
    /// Its 304 is for another representation, and the request cannot be sent again.
    WrongValidator,
}

/// A response from the origin, as far as it has been read.
pub(super) struct Fetched {
    pub(super) head: Parts,
    /// Its status or, for gRPC, the one that it stands for.
    pub(super) meaning: StatusCode,
    pub(super) admission: Result<Admission, Reason>,
    pub(super) length: Option<u64>,
    pub(super) data: Bytes,
    /// How much of `data` the client has been sent.
    pub(super) relayed: usize,
    pub(super) rest: Rest,
    /// What the mirror knew before the origin was called.
    pub(super) began: Horizon,
    requested_at: Timestamp,
    targets: Vec<Target>,
    /// That of the entry that a 304 renewed.
    inherited: Option<Provenance>,
}

pub(super) enum Rest {
    Unread(Payload),
    Nothing { trailers: Option<HeaderMap> },
    Cut(Payload),
    TimedOut,
}

/// Calls the origin and judges the head of its response.
pub(super) async fn fetch_head<E>(
    visit: &Visit,
    origin: Origin<E>,
    deadline: Instant,
) -> Result<Fetched, NoResponse<E>> {
    // The stamp comes first. A purge after it fails the new entry; one before it fails the stale one.
    let began = visit.node().log.mirror.horizon();
    let renewable = visit.stale_for(Reuse::AfterRenewal).filter(|stale| {
        let (entry, node) = (&stale.entry, visit.node());
        // A waiter may be allowed an entry that was purged after it arrived, but may not renew one.
        visit.ask.protocol == Protocol::Http
            && entry.status.is_success()
            && validation::has_validator(&entry.headers)
            && entry.provenance.0.len() <= LONGEST_RENEWABLE_PROVENANCE
            && node.log.mirror.judge(stale, node.clock.now()).can_be_renewed()
    });
    let renewable = renewable.map(|stale| &stale.entry);
    let spare = renewable.and_then(|_| origin.spare());
    let requested_at = visit.node().clock.now();
    let mut response = ask(visit, origin, renewable, deadline).await?;
    let mut renewed = renewable.filter(|_| response.status() == StatusCode::NOT_MODIFIED);
    if renewed.take_if(|stale| !validation::confirms(&stale.headers, response.headers())).is_some() {
        response = ask(visit, spare.ok_or(NoResponse::WrongValidator)?, None, deadline).await?;
    }
    Ok(judge_head(visit, response, renewed, began, requested_at))
}

async fn ask<E>(
    visit: &Visit,
    origin: Origin<E>,
    stale: Option<&Entry>,
    deadline: Instant,
) -> Result<Response<Payload>, NoResponse<E>> {
    let mut request = visit.head.clone();
    match visit.ask.protocol {
        Protocol::Http => request.method = Method::GET,
        // One caller's deadline must not end a fill that others wait for.
        Protocol::Grpc => drop(request.headers.remove(&grpc::TIMEOUT)),
    }
    validation::ask_for_whole(&mut request.headers);
    if let Some(stale) = stale {
        validation::ask_if_changed(&mut request.headers, &stale.headers);
    }
    match timeout_at(deadline, AssertUnwindSafe(origin.call(&visit.route, request)).catch_unwind()).await {
        Ok(Ok(response)) => response.map_err(NoResponse::Error),
        Ok(Err(panic)) => Err(NoResponse::Panic(panic)),
        Err(_) => Err(NoResponse::TimedOut),
    }
}

/// `renewed` is the entry that the response, a 304, confirms.
pub(super) fn judge_head(
    visit: &Visit,
    response: Response<Payload>,
    renewed: Option<&Entry>,
    began: Horizon,
    requested_at: Timestamp,
) -> Fetched {
    let (mut head, body) = response.into_parts();
    let inherited = renewed.map(|stale| stale.provenance.clone());
    let (data, length, rest, mut targets) = match renewed {
        Some(stale) => {
            head.status = stale.status;
            head.headers = if visit.ask.credentials {
                let now = visit.node().clock.now().to_system_time();
                validation::renewed_with_credentials(&stale.headers, &head.headers, now)
            } else {
                validation::renewed(&stale.headers, &head.headers)
            };
            // The old targets stay, since a 304 need not repeat the tags.
            (
                stale.body.clone(),
                None,
                Rest::Nothing { trailers: stale.trailers.clone() },
                stale.scope.targets.clone(),
            )
        }
        None => {
            let targets = purge::targets_of_path(key::full_uri(&visit.head).path());
            (Bytes::new(), length_of(&head, &body), Rest::Unread(body), targets)
        }
    };
    let (meaning, admission) = match visit.ask.protocol {
        Protocol::Http => (head.status, admit_with_tags(visit, &head, length, requested_at, &mut targets)),
        // The status comes last, so the body is read in any case, and `judge_trailers` decides.
        Protocol::Grpc => (grpc::meaning_of_head(&head), Ok(Admission::default())),
    };
    // Here, so that the leader's client sees the same headers as everyone after it.
    if admission.is_ok() {
        fields::strip_hop_by_hop(&mut head.headers);
    }
    Fetched {
        head,
        meaning,
        admission,
        length,
        data,
        relayed: 0,
        rest,
        began,
        requested_at,
        targets,
        inherited,
    }
}

pub(super) fn length_of(head: &Parts, body: &Payload) -> Option<u64> {
    let has_body = head.status != StatusCode::NO_CONTENT;
    fields::content_length(&head.headers).filter(|_| has_body).or_else(|| body.size_hint().exact())
}

/// Whether the head of a response lets it go to other callers. For gRPC, it takes [`grpc::as_http`].
pub(super) fn admit(
    visit: &Visit,
    head: &Parts,
    length: Option<u64>,
    requested_at: Timestamp,
) -> Result<Admission, Reason> {
    if head.extensions.get::<CacheStatus>().is_some() {
        return Err(Reason::InnerLayer);
    }
    let received_at = visit.node().clock.now();
    let exchange =
        Exchange { credentials: visit.ask.credentials, requested_at, received_at, draw: fastrand::f64() };
    let policy = visit.policy();
    let class = Class::of(head.status);
    let mut admission = verdict::admit(class, head.status, &head.headers, exchange, &policy.lifetimes)?;
    if vary::redirects_by_query(
        head.status,
        &head.headers,
        key::full_uri(&visit.head).query(),
        &policy.key.query,
    ) {
        vary::add(&mut admission.vary, vary::WHOLE_QUERY.clone());
    }
    // An app that echoes `Origin` shows no sign of it to a request without one.
    if visit.key.varies_by_origin() && !head.headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
        vary::add(&mut admission.vary, ORIGIN);
    }
    if length.is_some_and(|length| length > policy.max_body as u64) {
        Err(Reason::TooLarge)
    } else if policy.protocol == Protocol::Grpc {
        grpc::restrict(class, admission)
    } else {
        Ok(admission)
    }
}

fn admit_with_tags(
    visit: &Visit,
    head: &Parts,
    length: Option<u64>,
    requested_at: Timestamp,
    targets: &mut Vec<Target>,
) -> Result<Admission, Reason> {
    let admission = admit(visit, head, length, requested_at)?;
    let attached = head.extensions.get::<Tags>().into_iter().flat_map(Tags::iter);
    let tags = fields::surrogate_keys(&head.headers).chain(attached);
    let tags: Vec<Target> = tags.take(MAX_TAGS + 1).map(purge::tag_target).collect();
    targets.extend(&tags);
    targets.sort_unstable_by_key(|target| target.0);
    targets.dedup();
    // Renewals add to the old tags, so the sum is bounded too.
    if tags.len() > MAX_TAGS || targets.len() > 2 * MAX_TAGS {
        Err(Reason::TooManyTags)
    } else {
        Ok(admission)
    }
}

impl Fetched {
    pub(super) fn class(&self) -> Class {
        Class::of(self.meaning)
    }

    /// For a response that may go to its waiters and no further.
    pub(super) fn reason_not_stored(&self) -> Option<Reason> {
        let reason = if self.class() == Class::Other { Reason::Status } else { Reason::NoLifetime };
        self.admission.as_ref().is_ok_and(|admission| !admission.storable).then_some(reason)
    }

    pub(super) fn has_body_to_read(&self) -> bool {
        self.admission.is_ok()
            && self.length != Some(0)
            && matches!(&self.rest, Rest::Unread(body) if !body.is_end_stream())
    }

    /// Reads a shareable body to its end, its limit, `stream_at` or `deadline`.
    pub(super) async fn read_body(
        &mut self,
        relay: Option<&Relay>,
        policy: &Policy,
        stream_at: Instant,
        deadline: Instant,
    ) {
        let (Ok(_), Rest::Unread(body)) = (&self.admission, &mut self.rest) else { return };
        let mut data = Vec::with_capacity(self.length.unwrap_or(0).min(1 << 20) as usize);
        let mut trailers = None;
        let ending = loop {
            // A body that is always ready would otherwise starve the lease's renewal and the timers.
            tokio::task::coop::consume_budget().await;
            match timeout_at(stream_at.min(deadline), AssertUnwindSafe(body.frame()).catch_unwind()).await {
                Ok(Ok(Some(Ok(frame)))) => match frame.into_data() {
                    Ok(chunk) => data.extend_from_slice(&chunk),
                    Err(frame) => trailers = frame.into_trailers().ok(),
                },
                Ok(Ok(None)) if self.length.is_some_and(|length| length != data.len() as u64) => {
                    break Ok(Rest::Cut(Payload::cut("the body is not as long as its Content-Length")));
                }
                Ok(Ok(None)) => break Ok(Rest::Nothing { trailers }),
                Ok(Ok(Some(Err(error)))) => break Ok(Rest::Cut(Payload::Cut(Some(error)))),
                Ok(Err(_panic)) => break Ok(Rest::Cut(Payload::cut("the body panicked"))),
                Err(_) if stream_at < deadline && trailers.is_none() => break Err(Reason::Stream),
                Err(_) => break Ok(Rest::TimedOut),
            }
            if data.len() > policy.max_body {
                break Err(Reason::TooLarge);
            }
            if policy.protocol == Protocol::Grpc && grpc::has_second_message(&data) {
                break Err(Reason::Stream);
            }
            // The last bytes wait for the commit, so that a client's next request finds the entry.
            if let Some(relay) =
                relay.filter(|_| self.length.is_none_or(|length| (data.len() as u64) < length))
            {
                relay.send(data.get(self.relayed..).unwrap_or_default());
                self.relayed = data.len();
            }
        };
        self.data = data.into_boxed_slice().into();
        match ending {
            Ok(rest) => self.rest = rest,
            Err(reason) => self.admission = Err(reason),
        }
    }

    /// Judges a gRPC response, if it has been read to its end.
    pub(super) fn judge_trailers(&mut self, visit: &Visit) {
        let Rest::Nothing { trailers } = &self.rest else { return };
        self.meaning = grpc::meaning(self.head.status, &self.head.headers, &self.data, trailers.as_ref());
        let head = grpc::as_http(&self.head, self.meaning, trailers.as_ref());
        self.admission = admit_with_tags(visit, &head, None, self.requested_at, &mut self.targets);
    }

    /// The entry for a whole and shareable response, and the key of its variant.
    pub(super) fn to_entry(&self, visit: &Visit, keep_warmed: bool) -> Option<(Entry, Key)> {
        let (Ok(admission), Rest::Nothing { trailers }) = (&self.admission, &self.rest) else { return None };
        let mut key = visit.key.clone();
        key.vary_by(&admission.vary, &visit.head);
        let (request, filter) = (&visit.head, &visit.policy().key.query);
        let ignored =
            filter.ignored(key::full_uri(request).query()).chain(filter.ignored(request.uri.query()));
        let headers = Some(&request.headers).filter(|_| !admission.public && !key.is_per_user());
        let entry = Entry {
            id: Uuid::from_u64_pair(self.requested_at.0, Uuid::new_v4().as_u64_pair().1),
            url: visit.place.url,
            variant: key.variant_digest().map(|digest| Variant { vary: Arc::from(&*admission.vary), digest }),
            life: admission.life,
            scope: Scope {
                stamp: self.began.stamp,
                targets: self.targets.clone(),
                written: purge::write_target(key::full_uri(&visit.head).path()),
                writes_are_soft: visit.policy().lifetimes.strategy.is_warmed_only(),
            },
            public: admission.public,
            warmed: keep_warmed && self.meaning.as_u16() < 400,
            status: self.head.status,
            headers: match visit.ask.protocol {
                Protocol::Http => self.headers_to_store(trailers.is_some(), admission.life.received_at),
                // Clients would see any added field as metadata.
                Protocol::Grpc => fields::detached(&self.head.headers),
            },
            trailers: trailers.as_ref().map(fields::detached),
            body: self.data.clone(),
            provenance: provenance::of(headers, ignored, self.inherited.as_ref()),
        };
        Some((entry, key))
    }

    fn headers_to_store(&self, has_trailers: bool, received_at: Timestamp) -> HeaderMap {
        let mut headers = fields::detached(&self.head.headers);
        // A HEAD has no body to take the length from.
        if !has_trailers && self.head.status != StatusCode::NO_CONTENT {
            let _ = headers.try_insert(CONTENT_LENGTH, self.data.len().into());
        }
        // RFC 9110 §6.6.1.
        if !headers.contains_key(DATE)
            && let Ok(date) = HeaderValue::try_from(httpdate::fmt_http_date(received_at.to_system_time()))
        {
            let _ = headers.try_insert(DATE, date);
        }
        headers
    }
}
