//! Makes responses: from an entry, or the cache's own.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AGE, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use super::fetch::{Fetch, Received};
use super::policy::Route;
use super::request::{self, CacheRequest, Profile};
use super::rules::selection::{self, Selection};
use crate::body::Payload;
use crate::model::entry::Entry;
use crate::model::expiry;
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse, has_validator};
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;

/// Makes the response from an entry that another request fetched, without its `Cache-Status`.
pub(crate) type Present =
    fn(&Entry<StoredResponse>, &Arc<Route>, &Parts, Profile, Timestamp) -> Response<Payload>;

/// A response extension for a body that the cache may fail to finish. It has what is needed to ask for the rest, and
/// never leaves the layer.
#[derive(Clone)]
pub(super) struct Resumable {
    pub(super) route: Arc<Route>,
    pub(super) request: Parts,
    pub(super) is_signed: bool,
    pub(super) feed: Feed,
}

/// Where a body's bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// The call that was made for this very client.
    OwnFill,
    OthersFill,
    Slices,
}

impl Resumable {
    pub(super) fn new(route: &Arc<Route>, request: &Parts, profile: Profile, feed: Feed) -> Self {
        let is_signed = request::is_signed(request, profile);
        Self { route: Arc::clone(route), request: request.clone(), is_signed, feed }
    }

    #[inline]
    pub(super) fn take_from(response: &mut Response<Payload>) -> Option<Self> {
        let is_streamed = matches!(response.body(), Payload::Arriving(_));
        is_streamed.then(|| response.extensions_mut().remove()).flatten()
    }
}

/// The stored response, or as much of it as the request asks for.
#[inline]
pub(crate) fn present(
    stored: &StoredResponse,
    route: &Arc<Route>,
    request: &Parts,
    profile: Profile,
) -> Response<Payload> {
    let (mut response, wanted) =
        select(stored.status, stored.headers.to_map(), stored.body.length(), request, profile);
    if let Some(range) = wanted {
        *response.body_mut() = open(route, &stored.body, stored.trailers.as_deref(), range);
        if stored.body.id().is_some_and(|id| !route.node.bodies.is_all_in_memory(id)) {
            response.extensions_mut().insert(Resumable::new(route, request, profile, Feed::OthersFill));
        }
    }
    response
}

/// The head that the request gets. If it gets a body too, then also its range of that, or `None` for the whole.
#[inline]
pub(super) fn select(
    mut status: StatusCode,
    mut headers: HeaderMap,
    length: Option<u64>,
    request: &Parts,
    profile: Profile,
) -> (Response<Payload>, Option<Option<Range<u64>>>) {
    let mut selection = Selection::Whole;
    if profile.conditional || profile.range {
        selection =
            match selection::select(&request.method, &request.headers, status, &headers, length.unwrap_or(0))
            {
                Selection::NotModified if !profile.conditional => Selection::Whole,
                Selection::Range(_) | Selection::Unsatisfiable if length.is_none() => Selection::Whole,
                selection => selection,
            };
        selection::shape(&selection, &mut status, &mut headers, length.unwrap_or(0));
    }
    let wanted = match selection {
        Selection::Whole if request.method != Method::HEAD => Some(None),
        Selection::Range(range) => Some(Some(range)),
        Selection::Whole | Selection::NotModified | Selection::Unsatisfiable => None,
    };
    let mut response = Response::new(Payload::empty());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    (response, wanted)
}

#[inline]
fn open(
    route: &Arc<Route>,
    body: &StoredBody,
    trailers: Option<&HeaderMap>,
    range: Option<Range<u64>>,
) -> Payload {
    match (body, range) {
        (StoredBody::Whole(bytes), None) => Payload::whole(bytes.clone(), trailers.cloned()),
        (StoredBody::Whole(bytes), Some(range)) => {
            Payload::whole(bytes.slice(range.start as usize..range.end as usize), None)
        }
        (StoredBody::Chunked(chunks), range) => route.node.bodies.read(chunks, trailers, range),
        (StoredBody::Arriving { id, length }, range) => route.node.bodies.read_arriving(**id, *length, range),
        (StoredBody::Sliced { .. }, _) => Payload::cut("a sliced file cannot be read without the origin"),
    }
}

pub(super) fn present_with_age(
    entry: &Entry<StoredResponse>,
    route: &Arc<Route>,
    request: &Parts,
    profile: Profile,
    now: Timestamp,
) -> Response<Payload> {
    let mut response = present(&entry.content, route, request, profile);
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
    let mut response = present(entry, &request.route, &request.head, request.profile, now);
    status
        .with_ttl(&entry.meta.life, now)
        .attach_with_vary(&mut response, &request.route.policy.responses.ignored_vary);
    response
}

/// The leader's response: its fill's entry if there is one, or else what was fetched. It has the origin's extensions.
pub(crate) fn to_leader(
    CacheRequest { route, head: request, profile }: &CacheRequest,
    fetch: &mut Fetch,
    stored: Option<&StoredResponse>,
    status: CacheStatus,
) -> Response<Payload> {
    let mut response = stored.map(|stored| present(stored, route, request, *profile)).unwrap_or_else(|| {
        let mut headers = std::mem::take(&mut fetch.head.headers);
        if let Some(length) = fetch.length.filter(|_| request.method == Method::HEAD) {
            let _ = headers.try_insert(CONTENT_LENGTH, length.into());
        }
        // The fill dropped the client's conditions and range, so the origin had no chance to answer them.
        let profile = Profile { conditional: profile.conditional && has_validator(&headers), ..*profile };
        let length =
            if let Received::Whole { body, .. } = &fetch.received { body.length() } else { fetch.length };
        let (response, wanted) = select(fetch.head.status, headers, length, request, profile);
        let unread = std::mem::replace(&mut fetch.body, Payload::empty());
        response.map(|no_body| match (wanted, &fetch.received) {
            (None, _) => no_body,
            (Some(range), Received::Whole { body, trailers }) => open(route, body, trailers.as_ref(), range),
            (Some(Some(range)), _) => unread.part(range),
            (Some(None), _) => unread,
        })
    });
    *response.version_mut() = fetch.head.version;
    let resumable = Resumable::take_from(&mut response).or_else(|| {
        let is_at_risk = stored.is_none() && may_be_in_chunks(fetch, route, status);
        (is_at_risk && matches!(response.body(), Payload::Arriving(_)))
            .then(|| Resumable::new(route, request, *profile, Feed::OwnFill))
    });
    *response.extensions_mut() = std::mem::take(&mut fetch.head.extensions);
    if let Some(resumable) = resumable {
        response.extensions_mut().insert(Resumable { feed: Feed::OwnFill, ..resumable });
    }
    let status = CacheStatus { forward_status: fetch.was_confirmed.then_some(304), ..status };
    status.attach_with_vary(&mut response, &route.policy.responses.ignored_vary);
    response
}

/// Whether a body that made no entry may have gone to the store before that was known.
fn may_be_in_chunks(fetch: &Fetch, route: &Route, status: CacheStatus) -> bool {
    match &fetch.received {
        Received::Whole { body, .. } => body.id().is_some(),
        Received::Start => {
            matches!(status.reason, Some(Reason::TooLarge | Reason::Stream))
                && fetch.length.is_none_or(|length| length <= route.policy.largest_body() as u64)
        }
        Received::Released => true,
        Received::Cut | Received::TimedOut => false,
    }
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
