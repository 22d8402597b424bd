//! Makes responses: from an entry, or the cache's own.

use http::header::{AGE, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use tokio::time::Instant;

use super::node::Route;
use super::visit::{Ask, Visit};
use crate::body::Payload;
use crate::http::policy::Protocol;
use crate::http::rules::expiry::{self, Reuse};
use crate::http::rules::grpc;
use crate::http::rules::selection::{self, Selection};
use crate::model::entry::Entry;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Outcome};
use crate::model::time::Timestamp;
use crate::stats::counters::Event;

/// The entry, or as much of it as the request asks for.
pub(super) fn present(entry: &Entry, request: &Parts, ask: &Ask) -> Response<Payload> {
    let (mut status, mut headers) = (entry.status, entry.headers.clone());
    let mut selection = Selection::Whole;
    if ask.conditional || ask.range {
        selection = selection::select(&request.method, &request.headers, status, &headers, entry.body.len());
        selection::shape(&selection, &mut status, &mut headers, entry.body.len());
    }
    let body = match selection {
        _ if request.method == Method::HEAD => Payload::empty(),
        Selection::Whole => Payload::whole(entry.body.clone(), entry.trailers.clone()),
        Selection::Range(range) => Payload::whole(entry.body.slice(range), None),
        Selection::NotModified | Selection::Unsatisfiable => Payload::empty(),
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// Answers with an entry that another request fetched.
pub(super) fn reuse(
    entry: &Entry,
    request: &Parts,
    ask: &Ask,
    status: CacheStatus,
    now: Timestamp,
) -> Response<Payload> {
    let mut response = present(entry, request, ask);
    if ask.protocol == Protocol::Http
        // `HeaderValue::from(u64)` would allocate twice.
        && let Ok(age) = itoa::Buffer::new().format(expiry::age(&entry.life, now).as_secs()).parse()
    {
        let _ = response.headers_mut().try_insert(AGE, age);
    }
    let ttl = expiry::seconds_left(&entry.life, now);
    // A softly purged entry is stale whatever its own times say.
    let ttl = if status.outcome == Outcome::Stale { ttl.min(-1) } else { ttl };
    CacheStatus { ttl: Some(ttl), ..status }.attach_to(&mut response);
    response
}

/// The cache's own 404, 503 or 504, or the gRPC status that stands for it.
pub(crate) fn refuse(route: &Route, reason: Reason) -> Response<Payload> {
    let mut response = match route.policy.protocol {
        Protocol::Http => http_refusal(reason),
        Protocol::Grpc => {
            let mut response = Response::new(Payload::empty());
            *response.headers_mut() = grpc::refusal(reason);
            response
        }
    };
    let (outcome, event) = if reason == Reason::Absent {
        (Outcome::Absent, Event::Absent)
    } else {
        (Outcome::Refused, Event::Refused)
    };
    route.node.counters.count(event);
    tracing::debug!(%reason, "answered without the origin");
    CacheStatus::new(outcome).because(reason).attach_to(&mut response);
    response
}

/// The cache's own 503, for an origin that has asked for a pause.
pub(super) fn refuse_until(route: &Route, until: Instant) -> Response<Payload> {
    let mut response = refuse(route, Reason::OriginFailed);
    if let Some(retry_after) = response.headers_mut().get_mut(RETRY_AFTER) {
        let left = until.saturating_duration_since(Instant::now());
        *retry_after = (left.as_secs() + u64::from(left.subsec_nanos() > 0)).max(1).into();
    }
    response
}

fn http_refusal(reason: Reason) -> Response<Payload> {
    let (status, text) = match reason {
        Reason::Absent => (StatusCode::NOT_FOUND, "Not found\n"),
        Reason::Timeout => (StatusCode::GATEWAY_TIMEOUT, "The origin did not answer in time\n"),
        Reason::Overloaded => {
            (StatusCode::SERVICE_UNAVAILABLE, "Too many requests are waiting for the origin\n")
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, "The origin failed\n"),
    };
    let mut response = Response::new(Payload::whole(text.into(), None));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

impl Visit {
    /// For an entry that is [`Reuse::Fresh`] or [`Reuse::WhileRefreshing`].
    pub(super) fn answer_with(&self, entry: &Entry, reuse: Reuse) -> Response<Payload> {
        match reuse {
            Reuse::Fresh if self.fills_awaited > 0 => self.answer_as_waiter(entry),
            Reuse::Fresh => self.count_and_reuse(entry, Event::StoreHit, CacheStatus::new(Outcome::Hit)),
            _ => self.count_and_reuse(entry, Event::Stale, CacheStatus::new(Outcome::Stale)),
        }
    }

    pub(super) fn answer_as_waiter(&self, entry: &Entry) -> Response<Payload> {
        self.node().counters.wait_time.record(self.arrived.elapsed());
        let status = CacheStatus { forward: Some(self.forward()), ..CacheStatus::new(Outcome::Collapsed) };
        self.count_and_reuse(entry, Event::Collapsed, status)
    }

    /// The stale entry, if it may stand in for this failure.
    pub(super) fn cover(&self, failure: Reason) -> Option<Response<Payload>> {
        let stale = self.stale_for(Reuse::OnError)?;
        Some(self.count_and_reuse(
            &stale.entry,
            Event::Stale,
            CacheStatus::new(Outcome::Stale).because(failure),
        ))
    }

    pub(super) fn cover_or_refuse(&self, failure: Reason) -> Response<Payload> {
        self.cover(failure).unwrap_or_else(|| refuse(&self.route, failure))
    }

    fn count_and_reuse(&self, entry: &Entry, event: Event, status: CacheStatus) -> Response<Payload> {
        self.node().counters.count(event);
        reuse(entry, &self.head, &self.ask, status, self.node().clock.now())
    }
}
