//! A download that loses its chunks goes on from a second response, so trouble in the cache cuts nobody.
//!
//! The request is sent through the cache again. So all the readers of a body share one new fill, under the usual rules
//! for sharing, and that fill repairs the entry. If that fails too, the reader calls its origin alone.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{Method, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;
use twox_hash::XxHash3_128;

use super::arrival::{Arrival, arrive};
use super::nesting::Nesting;
use super::origin::{Answer, Origin, Reserve};
use super::policy::Route;
use super::request::{self, ResponseSource};
use super::respond::{self, Feed, Resumable};
use super::rules::resume::{self, Begun, Join, Span};
use super::source::Http;
use super::{key, pass};
use crate::body::Payload;
use crate::common::redact;
use crate::engine::Caller;
use crate::error::BodyError;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::warm::Warming;

/// Once a download has had to start from its first byte this often, it leaves the cache.
const MOST_RESTARTS: u32 = 3;

/// Answers a request that the near cache could not.
pub(crate) async fn serve<E, S>(caller: Box<Caller<S>>, origin: Origin<E>) -> Answer<E>
where
    E: Send + 'static,
    S: ResponseSource<Origin = Origin<E>, Answer = Answer<E>>,
{
    let (origin, reserve) = origin.with_reserve(&caller.source.request().head.method);
    let mut response = request::serve(caller, origin).await?;
    let Some(resumable) = Resumable::take_from(&mut response) else { return Ok(response) };
    let sender = Sender::new(resumable, reserve);
    Box::pin(sender.begin(response)).await
}

/// For a source whose bodies never lie in chunks, so that it has nothing to resume.
#[cfg(feature = "tonic")]
pub(crate) async fn serve_unprotected<E, S>(caller: Box<Caller<S>>, origin: Origin<E>) -> Answer<E>
where
    S: ResponseSource<Origin = Origin<E>, Answer = Answer<E>>,
{
    let mut response = request::serve(caller, origin).await?;
    // A leader's unfinished body is marked whatever its source, and the mark must not leave the layer.
    Resumable::take_from(&mut response);
    Ok(response)
}

/// Protects a hit from the near cache, whose chunks may be evicted while a slow client reads.
pub(crate) fn protect_hit<E: Send + 'static>(
    response: &mut Response<Payload>,
    origin: impl FnOnce() -> Origin<E>,
) {
    if let Some(resumable) = Resumable::take_from(response) {
        let reserve = origin().with_reserve(&resumable.request.method).1;
        Sender::new(resumable, reserve).protect(response);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    ThroughCache,
    Alone,
}

/// Sends a client's request once more.
struct Sender<E> {
    route: Arc<Route>,
    request: Parts,
    feed: Feed,
    may_be_changed: bool,
    reserve: Reserve<E>,
}

impl<E: Send + 'static> Sender<E> {
    fn new(resumable: Resumable, reserve: Reserve<E>) -> Self {
        let Resumable { route, mut request, feed, is_signed } = resumable;
        request.extensions.remove::<Warming>();
        let may_be_changed = request.method == Method::GET && !is_signed;
        Self { route, request, feed, may_be_changed, reserve }
    }

    /// A file may have changed since its head was stored, so the head waits for the first slice. If that shows a change,
    /// the client gets the answer to its request instead, whatever that is now.
    async fn begin(mut self, mut response: Response<Payload>) -> Answer<E> {
        for way in [Way::ThroughCache, Way::ThroughCache, Way::Alone] {
            if self.feed != Feed::Slices {
                break;
            }
            match response.body_mut().until_begun().await {
                Ok(()) => break,
                Err(error) if !error.is_loss() => return Ok(respond::refusal(Reason::OriginFailed, None)),
                Err(_) => {}
            }
            let Some(answer) = self.send(way, self.request.clone()).await else {
                return Ok(respond::refusal(Reason::OriginFailed, None));
            };
            response = answer?;
            let Some(resumable) = Resumable::take_from(&mut response) else { return Ok(response) };
            self.feed = resumable.feed;
        }
        self.protect(&mut response);
        Ok(response)
    }

    fn protect(self, response: &mut Response<Payload>) {
        let Some(span) = Span::of(response.status(), response.headers()) else { return };
        let has_other_parts = resume::has_other_parts(&self.request.headers, span);
        let body = std::mem::replace(response.body_mut(), Payload::empty());
        let length = body.size_hint().exact();
        let download = Download {
            sender: self,
            begun: Begun {
                status: response.status(),
                span,
                headers: response.headers().clone(),
                sent: 0,
                has_other_parts,
            },
            digest: XxHash3_128::new(),
            body,
            last_try: None,
            restarts: 0,
        };
        let frames = stream::unfold(Some(Box::new(download)), |download| async {
            let mut download = download?;
            let frame = download.next().await?;
            let goes_on = frame.as_ref().is_ok_and(Frame::is_data);
            Some((frame, goes_on.then_some(download)))
        });
        *response.body_mut() = Payload::streamed(frames, length);
    }

    /// `None` if it cannot be sent, or gets no answer in time.
    async fn send(&mut self, way: Way, request: Parts) -> Option<Answer<E>> {
        let origin = self.reserve.take()?;
        let route = &self.route;
        if way == Way::Alone {
            return timeout(route.policy.fill.fill_timeout, call_alone(route, request, origin)).await.ok();
        }
        match arrive(route, request, true) {
            Arrival::Hit(response) => Some(Ok(response)),
            Arrival::Miss(mut miss) => {
                miss.needs.uncounted = true;
                Some(request::serve(Http::caller(miss, &origin), origin).await)
            }
            Arrival::Absent | Arrival::Bypass(..) => None,
        }
    }
}

async fn call_alone<E>(route: &Arc<Route>, request: Parts, origin: Origin<E>) -> Answer<E> {
    let call = |mut request| {
        Nesting::descend(route, &mut request);
        origin.call_as_it_is(request, &route.counters)
    };
    let (mut head, body) = match pass::within_max_passes(route, request, call).await {
        Ok(answer) => answer?.into_parts(),
        Err(refusal) => return Ok(respond::refusal(refusal, None)),
    };
    route.policy.responses.strip(&mut head);
    let mut response = Response::from_parts(head, body);
    // A client sees this head only after the cache has offered it files that had changed since they were stored.
    CacheStatus::bypass(Reason::Outrun).attach_to(&mut response);
    Ok(response)
}

/// An attempt to go on.
#[derive(Clone, Copy)]
struct Try {
    way: Way,
    /// How much had been sent by then.
    sent: u64,
    is_after_loss: bool,
}

struct Download<E> {
    sender: Sender<E>,
    begun: Begun,
    /// Of the bytes that were sent.
    digest: XxHash3_128,
    body: Payload,
    last_try: Option<Try>,
    restarts: u32,
}

impl<E: Send + 'static> Download<E> {
    async fn next(&mut self) -> Option<Result<Frame<Bytes>, BodyError>> {
        loop {
            let error = match self.body.frame().await? {
                Ok(frame) => {
                    if let Some(data) = frame.data_ref() {
                        self.begun.sent += data.len() as u64;
                        self.digest.write(data);
                    }
                    return Some(Ok(frame));
                }
                Err(error) => error,
            };
            if Box::pin(self.resume(error.is_loss())).await.is_none() {
                return Some(Err(error));
            }
        }
    }

    /// `is_loss` says that the fault is the cache's, and not the origin's.
    async fn resume(&mut self, mut is_loss: bool) -> Option<()> {
        self.body = Payload::empty();
        loop {
            let way = self.next_way(is_loss)?;
            self.last_try = Some(Try { way, sent: self.begun.sent, is_after_loss: is_loss });
            let path = redact::path(key::full_uri(&self.sender.request).path());
            tracing::debug!(path, ?way, sent = self.begun.sent, "a download goes on from a second response");
            match self.fetch_rest(way).await {
                Ok(Some(body)) => {
                    self.body = body;
                    return Some(());
                }
                Ok(None) => {}
                Err(error) => is_loss |= error.is_loss(),
            }
        }
    }

    /// An origin that has broken a body gets one more call for all its readers, and not one for each. The client whose
    /// own call that was would have got the same with no cache.
    fn next_way(&self, is_loss: bool) -> Option<Way> {
        let fruitless = self.last_try.filter(|it| it.sent == self.begun.sent);
        // A reader that came to a fill after a loss has the same retry as that fill's other readers.
        let failed = fruitless.filter(|it| is_loss || !it.is_after_loss).map(|it| it.way);
        let may_use_cache = self.restarts < MOST_RESTARTS;
        match failed {
            _ if !is_loss && self.sender.feed == Feed::OwnFill => None,
            None if may_use_cache => Some(Way::ThroughCache),
            None | Some(Way::ThroughCache) if is_loss => Some(Way::Alone),
            _ => None,
        }
    }

    /// `None` if no response comes that can be joined. The error is that of a second body which broke before the rest.
    async fn fetch_rest(&mut self, way: Way) -> Result<Option<Payload>, BodyError> {
        let mut request = self.sender.request.clone();
        if self.sender.may_be_changed {
            self.begun.ask_for_rest(&mut request.headers);
        }
        let Some(Ok(mut response)) = self.sender.send(way, request).await else { return Ok(None) };
        let feed = Resumable::take_from(&mut response).map(|resumable| resumable.feed);
        let (head, mut body) = response.into_parts();
        let Some(join) = self.begun.join(head.status, &head.headers) else { return Ok(None) };
        if let Join::Repeats { after } = join {
            self.restarts += 1;
            body.read_past(after, |_| ()).await?;
            let mut digest = XxHash3_128::new();
            body.read_past(self.begun.sent, |data| digest.write(data)).await?;
            if digest.finish_128() != self.digest.finish_128() {
                return Ok(None);
            }
        }
        let is_all_read = Span::of(head.status, &head.headers).is_some_and(|span| span.end.is_none())
            && self.begun.span.reaches_the_end();
        self.begun.headers = head.headers;
        self.sender.feed = feed.unwrap_or(Feed::OwnFill);
        let Span { start, end, .. } = self.begun.span;
        Ok(Some(match end.map(|end| (end - start).saturating_sub(self.begun.sent)) {
            Some(left) if is_all_read => body.of_length(left),
            Some(left) if !self.begun.span.reaches_the_end() => body.part(0..left),
            _ => body,
        }))
    }
}
