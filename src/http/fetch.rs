//! A fill's response, and the reading of its body.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{HeaderMap, Method, Response};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::admit::Verdict;
use super::origin::{Answer, Reply};
use super::request::{CacheRequest, ResponseSource};
use super::respond;
use super::rules::selection::{self, Selection};
use crate::body::{Payload, Relay};
use crate::engine::fill::Fill;
use crate::engine::{Caller, FetchStart, FillOutcome};
use crate::model::entry::Entry;
use crate::model::expiry::{Class, Reuse};
use crate::model::reason::Reason;
use crate::model::response::{StoredResponse, has_validator};
use crate::model::status::{CacheStatus, Kept};
use crate::purge::inherit::Inherited;

/// A body that takes longer than this is a stream, and its waiters go to the origin themselves.
const STREAM_AFTER: Duration = Duration::from_secs(5);

/// A response from the origin, as far as it has been read. Dropping it ends the body of a client that was
/// answered early, so that comes after the commit, and the client's next request finds the entry.
pub(crate) struct Fetch {
    pub(crate) head: Parts,
    pub(crate) data: Bytes,
    pub(crate) rest: Rest,
    pub(super) length: Option<u64>,
    pub(super) start: FetchStart,
    pub(super) inherited: Inherited,
    /// Otherwise the fill was stopped, and the bytes that it had read are lost.
    was_read: bool,
    /// With how much of `data` it has been sent.
    relay: Option<(Relay, usize)>,
}

pub(crate) enum Rest {
    Unread(Payload),
    Nothing { trailers: Option<HeaderMap> },
    Cut(Payload),
    TimedOut,
}

impl Fetch {
    pub(crate) fn new(reply: Reply) -> Self {
        let length = reply.length();
        let Reply { head, body, start, inherited } = reply;
        Self {
            head,
            data: Bytes::new(),
            rest: Rest::Unread(body),
            length,
            start,
            inherited,
            was_read: false,
            relay: None,
        }
    }

    pub(super) fn revalidated(reply: Reply, stale: &Entry<StoredResponse>) -> Self {
        let mut fetch = Self::new(reply);
        let trailers = stale.content.trailers.clone();
        (fetch.data, fetch.rest, fetch.length) =
            (stale.content.body.clone(), Rest::Nothing { trailers }, None);
        fetch
    }

    /// Reads a shareable body to its end, its limit or `deadline`, or until it shows itself to be a stream.
    pub(crate) async fn read_body<E, S: ResponseSource<Answer = Answer<E>>>(
        &mut self,
        caller: &Caller<S>,
        fill: &Fill<S>,
        verdict: &mut Verdict,
        deadline: Instant,
        is_stream: fn(&[u8]) -> bool,
    ) {
        // With a stale entry on hand, a body that stalls is a failure to cover, not a stream to let through.
        let wants_whole =
            fill.is_refresh() || caller.needs.warm || caller.stale_for(Reuse::OnError).is_some();
        if S::IS_JUDGED_BY_HEAD && !wants_whole {
            fill.answer(|| self.start_relay(caller, verdict).map(Ok));
        }
        let stream_at = if wants_whole { deadline } else { Instant::now() + STREAM_AFTER };
        let (Ok(_), Rest::Unread(body)) = (&verdict.admission, &mut self.rest) else { return };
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
            if data.len() > caller.source.request().route.policy.max_body {
                break Err(Reason::TooLarge);
            }
            if is_stream(&data) {
                break Err(Reason::Stream);
            }
            let is_last = self.length.is_some_and(|length| data.len() as u64 >= length);
            if let Some((relay, relayed)) = self.relay.as_mut().filter(|_| !is_last) {
                relay.send(data.get(*relayed..).unwrap_or_default());
                *relayed = data.len();
            }
        };
        (self.data, self.was_read) = (data.into_boxed_slice().into(), true);
        match ending {
            Ok(rest) => self.rest = rest,
            Err(reason) => verdict.admission = Err(reason),
        }
    }

    /// The leader's response, if it wants the body and there is one to come.
    fn start_relay(
        &mut self,
        caller: &Caller<impl ResponseSource>,
        verdict: &Verdict,
    ) -> Option<Response<Payload>> {
        let request = caller.source.request();
        let has_body =
            self.length != Some(0) && matches!(&self.rest, Rest::Unread(body) if !body.is_end_stream());
        let wants_body = request.head.method != Method::HEAD && !is_not_modified(request, &self.head);
        if !(has_body && wants_body && verdict.admission.is_ok() && verdict.class() != Class::Failure) {
            return None;
        }
        let (relay, body) = Relay::open(self.length);
        self.relay = Some((relay, 0));
        let reason = verdict.is_for_waiters_only().then(|| verdict.class().reason_not_stored());
        let mut response = Response::from_parts(self.head.clone(), body);
        caller
            .count_miss(if reason.is_none() { Kept::InStore } else { Kept::Nowhere }, reason)
            .attach_to(&mut response);
        Some(response)
    }

    /// For a leader that has been sent nothing so far.
    pub(crate) fn into_response(
        mut self,
        request: &CacheRequest,
        outcome: &FillOutcome<StoredResponse>,
        status: CacheStatus,
    ) -> Response<Payload> {
        let mut head = std::mem::replace(&mut self.head, Response::new(()).into_parts().0);
        let mut response = match outcome {
            FillOutcome::Entry(entry) => {
                let mut response = respond::present(&entry.content, &request.head, request.profile);
                (*response.version_mut(), *response.extensions_mut()) = (head.version, head.extensions);
                response
            }
            // The fill dropped the client's validators, so the origin had no chance to answer them.
            _ if has_validator(&head.headers) && is_not_modified(request, &head) => {
                selection::shape(&Selection::NotModified, &mut head.status, &mut head.headers, 0);
                Response::from_parts(head, Payload::empty())
            }
            _ if request.head.method == Method::HEAD => {
                if let Some(length) = self.length {
                    let _ = head.headers.try_insert(CONTENT_LENGTH, length.into());
                }
                Response::from_parts(head, Payload::empty())
            }
            _ => Response::from_parts(head, self.into_body()),
        };
        status.attach_to(&mut response);
        response
    }

    fn into_body(mut self) -> Payload {
        match std::mem::replace(&mut self.rest, Rest::TimedOut) {
            Rest::Nothing { trailers } => Payload::whole(self.data.clone(), trailers),
            Rest::Unread(body) if self.data.is_empty() => body,
            rest => {
                let (relay, body) = Relay::open(self.length);
                (self.relay, self.rest) = (Some((relay, 0)), rest);
                body
            }
        }
    }
}

/// From here on the body runs at its client's pace, and ends with that client.
impl Drop for Fetch {
    fn drop(&mut self) {
        let Some((relay, relayed)) = self.relay.take() else { return };
        let unsent = self.data.slice(relayed.min(self.data.len())..);
        match std::mem::replace(&mut self.rest, Rest::TimedOut) {
            Rest::Nothing { trailers } => relay.finish(Payload::whole(unsent, trailers)),
            Rest::Unread(body) if self.was_read => {
                relay.send(&unsent);
                relay.finish(body);
            }
            // The bytes that were held back stay back: with them, a cut body could pass for a whole one.
            Rest::Cut(error) => relay.finish(error),
            _ => relay.finish(Payload::cut("the origin did not finish the body in time")),
        }
    }
}

/// Whether the request's conditions show that its client has this response already.
fn is_not_modified(CacheRequest { head: request, profile, .. }: &CacheRequest, head: &Parts) -> bool {
    profile.conditional
        && selection::select(&request.method, &request.headers, head.status, &head.headers, 0)
            == Selection::NotModified
}
