//! Shadow mode for HTTP and gRPC. A request goes to the origin as it came, and its response's body is summed as it
//! passes to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode, response};
use http_body::{Body, Frame, SizeHint};
use pin_project::{pin_project, pinned_drop};
use tower::BoxError;

use super::arrival::{Arrival, Miss};
use super::origin::{Answer, Reply};
use super::policy::Route;
use super::rehearsal::{self, Rehearsal, Seen};
use super::rules::checksum::{self, Checksum};
use super::rules::fields;
use super::{key, probe, tidy};
use crate::body::Payload;
use crate::engine::{Fills, Identity, Observation};
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::purge::inherit::{self, Inherited};

/// Makes the head that the rules of HTTP judge, once the trailers are known.
pub(crate) type AsHttp = fn(response::Parts, Option<&HeaderMap>) -> response::Parts;

/// One request in shadow mode.
pub(crate) struct Shadow {
    observation: Observation,
    /// The error is why the cache would have let it through. It has no identity if its answer cannot be compared.
    miss: Result<(Miss, Option<Identity>), Reason>,
}

impl Shadow {
    /// `None` unless the layer is in shadow mode. `arrive` is how the request would have arrived.
    #[inline]
    pub(crate) fn begin(
        route: &Route,
        request: &Parts,
        arrive: impl FnOnce(&Arc<Route>, Parts) -> Arrival,
    ) -> Option<Box<Self>> {
        let rehearsal = route.rehearsal_for(request)?;
        let mut copy = request.clone();
        tidy::tidy(&rehearsal.policy, &mut copy);
        // A page may repeat the parameters that the cache would have kept from the origin.
        let is_comparable = key::full_uri(&copy) == key::full_uri(request);
        let miss = match arrive(rehearsal, copy) {
            Arrival::Miss(miss) => Ok((miss, is_comparable.then(|| probe::identity(request)))),
            Arrival::Bypass(_, reason) => Err(reason),
            Arrival::Hit(_) | Arrival::Absent => Err(Reason::Shadow),
        };
        Some(Box::new(Self { observation: Observation::begin(&route.node, &route.counters), miss }))
    }

    /// Why the request goes to the origin alone.
    pub(crate) fn reason(&self) -> Reason {
        self.miss.as_ref().err().copied().unwrap_or(Reason::Shadow)
    }

    pub(crate) async fn observe<B, E>(
        self: Box<Self>,
        call: impl Future<Output = Result<Response<B>, E>>,
        as_http: AsHttp,
    ) -> Answer<E>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { observation, miss } = *self;
        let (answer, inherited) = inherit::collect(call).await;
        // What a layer inside this one has handled is left to that layer.
        let is_own = |response: &Response<B>| {
            response.extensions().get::<CacheStatus>() == Some(&CacheStatus::bypass(Reason::Shadow))
                && response.extensions().get::<Observed>().is_none()
        };
        let (miss, identity, mut head, body) = match (miss, answer) {
            (Ok((miss, identity)), Ok(response)) if is_own(&response) => {
                let (head, body) = response.into_parts();
                (miss, identity, head, body)
            }
            (_, answer) => {
                observation.end_unrehearsed();
                return Ok(answer?.map(Payload::arriving));
            }
        };
        let sum = Checksum::default();
        let stated_length = fields::content_length(&head.headers);
        let watch = Watch { observation, miss, identity, head: head.clone(), inherited, as_http, sum };
        let mut body = Watched { watch: Some(Box::new(watch)), stated_length, body };
        if let Some(watch) = body.watch.take_if(|_| body.body.is_end_stream()) {
            watch.end(true, None);
        }
        head.extensions.insert(Observed);
        Ok(Response::from_parts(head, Payload::arriving(body)))
    }
}

/// A response extension.
#[derive(Clone)]
struct Observed;

struct Watch {
    observation: Observation,
    miss: Miss,
    identity: Option<Identity>,
    head: response::Parts,
    inherited: Inherited,
    as_http: AsHttp,
    sum: Checksum,
}

impl Watch {
    fn end(self, is_whole: bool, trailers: Option<&HeaderMap>) {
        let Self { observation, miss, identity, mut head, inherited, as_http, sum } = self;
        let request = &miss.request;
        let node = Arc::clone(&request.route.node);
        head.extensions.remove::<CacheStatus>();
        let mut head = as_http(head, trailers);
        request.route.policy.responses.strip(&mut head);

        let is_part = matches!(head.status, StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED);
        let has_body = !is_part && request.head.method != Method::HEAD;
        let length = fields::content_length(&head.headers).or((is_whole && has_body).then(|| sum.length()));
        let body = (is_whole && has_body && identity.is_some()).then(|| sum.finish(&head.headers));
        // The cache would have asked for the whole, and got this.
        if is_part {
            head.status = StatusCode::OK;
        }
        // Any other answer to a HEAD or a range may speak of that, and not of the page.
        let speaks_of_page = head.status == StatusCode::OK || (has_body && !request.profile.range);
        let answer = checksum::fingerprint(head.status, body).filter(|_| speaks_of_page);
        // A fill would have gone on without its client, but a body of no stated length may be a live feed.
        let fills =
            if speaks_of_page && (length.is_some() || !has_body) { Fills::Always } else { Fills::Never };
        let reply = Reply { head, body: Payload::empty(), start: observation.start, inherited };
        let prepare = move || {
            let mut caller = miss.into_caller(Rehearsal);
            caller.needs.fills = fills;
            (caller, Seen { reply, length, body }, identity.zip(answer))
        };
        observation.end(&node, prepare, rehearsal::answer_of);
    }
}

#[pin_project(PinnedDrop)]
struct Watched<B> {
    watch: Option<Box<Watch>>,
    stated_length: Option<u64>,
    #[pin]
    body: B,
}

impl<B: Body<Data = Bytes>> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let polled = ready!(this.body.as_mut().poll_frame(cx));
        let Some(mut watch) = this.watch.take() else { return Poll::Ready(polled) };
        match &polled {
            None => watch.end(true, None),
            // The cache would have stored nothing.
            Some(Err(_)) => watch.observation.end_unrehearsed(),
            Some(Ok(frame)) => {
                watch.sum.add(frame.data_ref().map_or(&[], |data| data));
                // A server does not ask for the end of a body that has its stated length.
                let is_full = *this.stated_length == Some(watch.sum.length());
                if frame.is_trailers() || is_full || this.body.is_end_stream() {
                    watch.end(true, frame.trailers_ref());
                } else {
                    *this.watch = Some(watch);
                }
            }
        }
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[pinned_drop]
impl<B> PinnedDrop for Watched<B> {
    fn drop(self: Pin<&mut Self>) {
        if let Some(watch) = self.project().watch.take() {
            watch.end(false, None);
        }
    }
}
