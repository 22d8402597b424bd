//! Makes responses: from an entry, or the cache's own.

use std::time::Duration;

use http::header::{AGE, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use super::request::{CacheRequest, Profile};
use super::rules::selection::{self, Selection};
use crate::body::Payload;
use crate::model::entry::Entry;
use crate::model::expiry;
use crate::model::reason::Reason;
use crate::model::response::StoredResponse;
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;

/// Makes the response from an entry that another request fetched, without its `Cache-Status`.
pub(crate) type Present = fn(&Entry<StoredResponse>, &Parts, Profile, Timestamp) -> Response<Payload>;

/// The stored response, or as much of it as the request asks for.
pub(crate) fn present(stored: &StoredResponse, request: &Parts, profile: Profile) -> Response<Payload> {
    let (mut status, mut headers) = (stored.status, stored.headers.clone());
    let mut selection = Selection::Whole;
    if profile.conditional || profile.range {
        selection = selection::select(&request.method, &request.headers, status, &headers, stored.body.len());
        selection::shape(&selection, &mut status, &mut headers, stored.body.len());
    }
    let body = match selection {
        _ if request.method == Method::HEAD => Payload::empty(),
        Selection::Whole => Payload::whole(stored.body.clone(), stored.trailers.clone()),
        Selection::Range(range) => Payload::whole(stored.body.slice(range), None),
        Selection::NotModified | Selection::Unsatisfiable => Payload::empty(),
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub(super) fn present_with_age(
    entry: &Entry<StoredResponse>,
    request: &Parts,
    profile: Profile,
    now: Timestamp,
) -> Response<Payload> {
    let mut response = present(&entry.content, request, profile);
    // `HeaderValue::from(u64)` would allocate twice.
    if let Ok(age) = itoa::Buffer::new().format(expiry::age(&entry.meta.life, now).as_secs()).parse() {
        let _ = response.headers_mut().try_insert(AGE, age);
    }
    response
}

pub(crate) fn from_entry(
    request: &CacheRequest,
    entry: &Entry<StoredResponse>,
    status: CacheStatus,
    present: Present,
) -> Response<Payload> {
    let now = request.route.node.clock.now();
    let mut response = present(entry, &request.head, request.profile, now);
    status.with_ttl(&entry.meta.life, now).attach_to(&mut response);
    response
}

/// The cache's own 404, 503 or 504.
pub(super) fn refusal(reason: Reason, retry_after: Option<Duration>) -> Response<Payload> {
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
        let seconds = retry_after.map_or(0, |left| left.as_secs() + u64::from(left.subsec_nanos() > 0));
        headers.insert(RETRY_AFTER, seconds.max(1).into());
    }
    CacheStatus::refusal(reason).attach_to(&mut response);
    response
}
