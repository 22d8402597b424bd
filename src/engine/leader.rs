//! The request that leads a fill, and how the fill's task answers it.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{Method, Response};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::answer;
use super::fetch::{Fetched, NoResponse, Panic, Rest};
use super::node::Route;
use super::origin::{Answer, Origin};
use super::progress::{Landing, Pilot};
use super::settle::Settled;
use super::visit::Visit;
use crate::body::{Payload, Relay};
use crate::http::rules::selection::{self, Selection};
use crate::http::rules::validation;
use crate::http::rules::verdict::Class;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Kept, Outcome};
use crate::stats::counters::Event;

/// A request that has not yet used its one call to the origin.
pub(super) struct Caller<E> {
    pub(super) visit: Box<Visit>,
    pub(super) origin: Origin<E>,
}

/// How leading a flight ended for the leader.
pub(super) enum Led<E> {
    Answered(Answer<E>),
    /// It did not call the origin, and carries on as its waiters do.
    Landed(Caller<E>),
}

impl<E> Caller<E> {
    pub(super) fn land(self, pilot: &mut Pilot, landing: Landing) -> Led<E> {
        pilot.land_with(landing);
        Led::Landed(self)
    }
}

pub(super) enum Leader<E> {
    Waiting(oneshot::Sender<Result<Led<E>, Panic>>),
    /// It has the head of the response, and gets the body as it arrives.
    Reading(Relay),
    /// It was given the stale entry, and this is a background refresh.
    Answered {
        _refresh_permit: OwnedSemaphorePermit,
    },
}

pub(super) async fn reply<E>(route: &Route, replied: oneshot::Receiver<Result<Led<E>, Panic>>) -> Led<E> {
    match replied.await {
        Ok(Ok(led)) => led,
        // The handler's panic belongs to its request, where a layer outside may catch it.
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(_runtime_is_stopping) => Led::Answered(Ok(answer::refuse(route, Reason::OriginFailed))),
    }
}

impl<E> Leader<E> {
    pub(super) fn is_answered(&self) -> bool {
        matches!(self, Self::Answered { .. })
    }

    pub(super) fn relay(&self) -> Option<&Relay> {
        match self {
            Self::Reading(relay) => Some(relay),
            _ => None,
        }
    }

    /// Sends the head now, if the leader wants the body and there is one to come.
    pub(super) fn start_relay(&mut self, visit: &Visit, fetched: &Fetched) {
        let head = &fetched.head;
        let wants_body = visit.head.method == Method::GET && needs_body(visit, head);
        if wants_body && fetched.class() != Class::Failure && fetched.has_body_to_read() {
            let (relay, body) = Relay::open(fetched.length);
            count_miss(visit);
            let (kept, reason) = match fetched.reason_not_stored() {
                None => (Kept::InStore, None),
                reason => (Kept::Nowhere, reason),
            };
            let response = missed(visit, Response::from_parts(head.clone(), body), kept, reason);
            std::mem::replace(self, Self::Reading(relay)).hand_back(Led::Answered(Ok(response)));
        }
    }

    pub(super) fn hand_back(self, led: Led<E>) {
        self.send(Ok(led));
    }

    pub(super) fn answer(self, visit: &Visit, fetched: Result<Fetched, NoResponse<E>>, settled: Settled) {
        match (self, fetched) {
            (Self::Reading(relay), Ok(fetched)) => {
                finish_relay(relay, &fetched.data, fetched.relayed, fetched.rest)
            }
            (leader @ Self::Waiting(_), fetched) => {
                leader.send(whole_answer(visit, fetched, settled).map(Led::Answered))
            }
            (Self::Reading(_) | Self::Answered { .. }, _) => {}
        }
    }

    /// If the client has gone, this drops the rest of the origin's body.
    fn send(self, led: Result<Led<E>, Panic>) {
        if let Self::Waiting(reply) = self {
            let _ = reply.send(led);
        }
    }
}

/// For a leader that has been sent nothing so far.
fn whole_answer<E>(
    visit: &Visit,
    fetched: Result<Fetched, NoResponse<E>>,
    settled: Settled,
) -> Result<Answer<E>, Panic> {
    let reason = settled.reason;
    if reason == Some(Reason::Timeout) {
        return Ok(Ok(visit.cover_or_refuse(Reason::Timeout)));
    }
    if let Some(stale) =
        reason.filter(|reason| *reason == Reason::OriginFailed).and_then(|it| visit.cover(it))
    {
        return Ok(Ok(stale));
    }
    let fetched = match fetched {
        Ok(fetched) => Ok(Ok(fetched)),
        Err(NoResponse::Error(error)) => Ok(Err(error)),
        Err(NoResponse::Panic(panic)) => Err(panic),
        Err(NoResponse::TimedOut | NoResponse::Aborted | NoResponse::WrongValidator) => {
            return Ok(Ok(answer::refuse(&visit.route, Reason::OriginFailed)));
        }
    };
    count_miss(visit);
    Ok(fetched?.map(|fetched| {
        let response = match &settled.landing {
            Landing::Found(cached) => {
                let mut response = answer::present(&cached.entry, &visit.head, &visit.ask);
                (*response.version_mut(), *response.extensions_mut()) =
                    (fetched.head.version, fetched.head.extensions);
                response
            }
            _ => as_fetched(visit, fetched),
        };
        missed(visit, response, settled.kept, reason)
    }))
}

fn as_fetched(visit: &Visit, Fetched { mut head, length, data, rest, .. }: Fetched) -> Response<Payload> {
    let body = match rest {
        // The fill dropped the client's validators, so the origin had no chance to answer them.
        _ if validation::has_validator(&head.headers) && !needs_body(visit, &head) => {
            selection::shape(&Selection::NotModified, &mut head.status, &mut head.headers, 0);
            Payload::empty()
        }
        _ if visit.head.method == Method::HEAD => {
            if let Some(length) = length {
                let _ = head.headers.try_insert(CONTENT_LENGTH, length.into());
            }
            Payload::empty()
        }
        Rest::Nothing { trailers } => Payload::whole(data, trailers),
        Rest::Unread(body) if data.is_empty() => body,
        rest => {
            let (relay, body) = Relay::open(length);
            finish_relay(relay, &data, 0, rest);
            body
        }
    };
    Response::from_parts(head, body)
}

/// False if the request's conditions show that its client has this response already.
fn needs_body(visit: &Visit, head: &Parts) -> bool {
    let request = &visit.head;
    !visit.ask.conditional
        || selection::select(&request.method, &request.headers, head.status, &head.headers, 0)
            != Selection::NotModified
}

/// From here on the body runs at its client's pace, and ends with that client.
fn finish_relay(relay: Relay, data: &Bytes, relayed: usize, rest: Rest) {
    let unsent = data.slice(relayed.min(data.len())..);
    match rest {
        Rest::Nothing { trailers } => relay.finish(Payload::whole(unsent, trailers)),
        Rest::Unread(body) => {
            relay.send(&unsent);
            relay.finish(body);
        }
        // The bytes that were held back stay back: with them, a cut body could pass for a whole one.
        Rest::Cut(error) => relay.finish(error),
        Rest::TimedOut => relay.finish(Payload::cut("the origin did not finish the body in time")),
    }
}

fn missed(
    visit: &Visit,
    mut response: Response<Payload>,
    kept: Kept,
    reason: Option<Reason>,
) -> Response<Payload> {
    let status = match visit.passed {
        Some(reason) => CacheStatus { kept, ..CacheStatus::bypass(reason) },
        None => {
            CacheStatus { forward: Some(visit.forward()), kept, reason, ..CacheStatus::new(Outcome::Miss) }
        }
    };
    status.attach_to(&mut response);
    response
}

/// A request that went alone has been counted as that.
fn count_miss(visit: &Visit) {
    if visit.passed.is_none() {
        visit.node().counters.count(Event::Miss);
    }
}
