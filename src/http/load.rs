//! A fill's call to the origin: for the whole resource, for a change to the stale entry, or for its client's first slice.
//!
//! Each of these may differ from what the client asked. If the answer then cannot be shared, the client's own
//! request is sent after it.

use std::ops::Range;

use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::admit::{self, Verdict};
use super::fetch::{Fetch, Received};
use super::origin::{Origin, Reply};
use super::request::{CacheRequest, ResponseSource};
use super::rules::{own_answer, slices, unseen_cookie, validation};
use super::slices::File;
use super::source::Http;
use super::{refresh, stream, tally, user_extension};
use crate::body::Payload;
use crate::common::hop_by_hop;
use crate::engine::{CallEnd, Caller, Ending, Fill, Loaded, Source};
use crate::model::entry::Entry;
use crate::model::expiry::{Class, Reuse};
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse, has_validator};

/// Each 304 adds to an entry's provenance. Past this many bytes, the entry is fetched whole.
const LONGEST_RENEWABLE_PROVENANCE: usize = 8 << 10;

pub(super) async fn load<E: Send + 'static>(
    caller: &Caller<Http<E>>,
    origin: Origin<E>,
    fill: &Fill<Http<E>>,
) -> Loaded<Http<E>> {
    let request = caller.source.request();
    let deadline = Instant::now() + caller.policy().fill_timeout;
    let spare = will_change(caller).then(|| origin.spare()).flatten();
    let asking = fetch_head(caller, origin, spare.as_ref().and_then(Origin::spare), deadline);
    let Head { mut fetch, confirmed, first_slice } = match asking.await {
        Ok(head) => head,
        Err(no_response) => return no_response,
    };
    let mut verdict = admit::judge(caller, &fetch, &fetch.head, confirmed.map(|stale| &stale.meta));
    let has_failed = verdict.class() == Class::Failure;
    fill.free_place(if has_failed {
        CallEnd::failure(Some(fetch.head.status.as_u16()))
    } else {
        CallEnd::Answered
    });
    if verdict.admission.is_ok() && slices::is_partial(fetch.head.status, &fetch.head.headers) {
        verdict.admission = Err(Reason::Status);
    }
    // Here, so that the leader's client sees the same headers as everyone after it.
    if verdict.admission.is_ok() {
        hop_by_hop::strip(&mut fetch.head.headers);
    }
    tally::explain_variant(caller, &verdict, &mut fetch);
    stream::read_body(caller, fill, &mut fetch, &mut verdict, deadline).await;
    if may_start_session(request, &fetch, &verdict) {
        verdict.admission = Err(Reason::SetCookie);
    }

    let needs_own_call = needs_own_call(request, &fetch, &verdict);
    let mut loaded = admit::conclude(caller, fetch, &verdict);
    let Ending::Entry(entry) = &loaded.ending else {
        loaded.second_call = spare.filter(|_| needs_own_call && !spares_origin(caller, &loaded.ending));
        return loaded;
    };
    if let Some(file) = File::of(request, entry) {
        if let Some((offset, reply)) = first_slice {
            Box::pin(file.clone().keep_slice::<E>(offset, reply)).await;
        }
        if let Some(origin) = spare.filter(|_| caller.needs.warm)
            && !is_whole(file.read(origin, None)).await
        {
            return Loaded::new(Ending::failed(Reason::OriginFailed), None);
        }
    }
    loaded
}

/// A page that states its lifetime has said that it is for all.
fn may_start_session(request: &CacheRequest, fetch: &Fetch, verdict: &Verdict) -> bool {
    let Received::Whole { body, .. } = &fetch.received else { return false };
    verdict.admission.as_ref().is_ok_and(|admission| !admission.has_stated_lifetime)
        && user_extension::can_set_cookies(&request.head.extensions)
        && unseen_cookie::may_carry_token(body.bytes())
}

/// Whether the fill sends another request than its client's, and could send the client's after it.
fn will_change<E: Send + 'static>(caller: &Caller<Http<E>>) -> bool {
    let CacheRequest { route, head, .. } = caller.source.request();
    let adds_validators = || renewable(caller).is_some_and(|stale| has_validator(&stale.content.headers));
    caller.source.may_be_changed()
        && matches!(head.method, Method::GET | Method::HEAD)
        && (caller.source.is_partial() || route.policy.slice > 0 || adds_validators())
}

/// The stale entry, if a 304 may renew it.
fn renewable<E: Send + 'static>(caller: &Caller<Http<E>>) -> Option<&Entry<StoredResponse>> {
    caller.stale_to_revalidate().filter(|stale| {
        matches!(caller.source.request().head.method, Method::GET | Method::HEAD)
            && stale.content.status.is_success()
            && stale.meta.provenance.bytes().len() <= LONGEST_RENEWABLE_PROVENANCE
    })
}

struct Head<'a> {
    fetch: Fetch,
    /// The stale entry, if a 304 has confirmed it.
    confirmed: Option<&'a Entry<StoredResponse>>,
    /// With the offset where it starts.
    first_slice: Option<(u64, Reply)>,
}

/// Validators and a slice's range are added only with a `spare` call, since their answer may be of no use.
async fn fetch_head<E: Send + 'static>(
    caller: &Caller<Http<E>>,
    origin: Origin<E>,
    spare: Option<Origin<E>>,
    deadline: Instant,
) -> Result<Head<'_>, Loaded<Http<E>>> {
    let source = &caller.source;
    let policy = &source.request().route.policy;
    // The stamp comes first. A purge after it fails the new entry; one before it fails the stale one.
    let start = caller.node().start_fetch();
    let stale = renewable(caller);
    let asked_about = stale.filter(|stale| spare.is_some() && has_validator(&stale.content.headers));
    // A body that is longer than a slice, and yet was stored in one piece, probably still fits in one.
    let was_in_one_piece = caller.stale_for(Reuse::AfterRevalidation).is_some_and(|stale| {
        let body = &stale.content.body;
        !matches!(body, StoredBody::Sliced { .. }) && body.length() > Some(policy.slice as u64)
    });
    let slice = Some(policy.slice as u64).filter(|slice| *slice > 0 && spare.is_some() && !was_in_one_piece);

    let mut wanted = slice.map(|slice| slices::first_wanted(&source.request().head.headers, slice));
    let request_for = |wanted: &Option<Range<u64>>| {
        let mut head = fill_request(caller, asked_about);
        if let Some(bytes) = wanted {
            slices::ask_for(&mut head.headers, bytes);
        }
        head
    };
    let mut reply = origin.call_within(deadline, source, request_for(&wanted), start).await?;
    // One client's seek past the end must not decide how the file is kept for all.
    if wanted.as_ref().is_some_and(|bytes| bytes.start > 0)
        && matches!(reply.head.status, StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::BAD_REQUEST)
        && let Some(again) = spare.as_ref().and_then(Origin::spare)
    {
        drop(reply);
        wanted = slice.map(|slice| 0..slice);
        reply = again.call_within(deadline, source, request_for(&wanted), start).await?;
    }
    let whole = |reply| Ok(Head { fetch: Fetch::new(reply), confirmed: None, first_slice: None });
    let speaks_of = if asked_about.is_some() { validation::confirms } else { validation::names };
    let is_useless = match (reply.head.status.as_u16(), stale, slice) {
        (304, Some(stale), _) if speaks_of(&stale.content.headers.to_map(), &reply.head.headers) => {
            return Ok(Head {
                fetch: revalidated(caller, reply, &stale.content),
                confirmed: Some(stale),
                first_slice: None,
            });
        }
        (304, ..) => asked_about.is_some(),
        (416, ..) => slice.is_some(),
        (.., Some(slice)) if slices::answers_range(reply.head.status, &reply.head.headers) => {
            match slices::part(reply.head.status, &reply.head.headers) {
                Some((bytes, length)) if bytes == (0..length) => {
                    slices::as_whole(&mut reply.head.status, &mut reply.head.headers, length);
                    false
                }
                Some((bytes, length))
                    if wanted.is_some_and(|wanted| bytes == (wanted.start..wanted.end.min(length)))
                        && length > policy.max_body as u64
                        && slices::strong_validator(&reply.head.headers).is_some() =>
                {
                    return Ok(Head {
                        fetch: sliced(&reply, length, slice),
                        confirmed: None,
                        first_slice: Some((bytes.start, reply)),
                    });
                }
                _ => true,
            }
        }
        _ => false,
    };
    let Some(spare) = spare.filter(|_| is_useless) else { return whole(reply) };

    // It is a 304 for another representation, or a part of a file that is not to be sliced.
    drop(reply);
    whole(spare.call_within(deadline, source, fill_request(caller, None), start).await?)
}

fn fill_request<E: Send + 'static>(caller: &Caller<Http<E>>, stale: Option<&Entry<StoredResponse>>) -> Parts {
    let mut request = refresh::request_of(caller);
    if caller.source.is_signed() {
        return request;
    }
    if request.method == Method::HEAD {
        request.method = Method::GET;
    }
    match stale {
        Some(stale) => validation::ask_if_changed(&mut request.headers, &stale.content.headers.to_map()),
        None => validation::ask_for_whole(&mut request.headers),
    }
    request
}

/// The stale response, with its headers as the 304 updates them.
fn revalidated(caller: &Caller<impl ResponseSource>, mut reply: Reply, stale: &StoredResponse) -> Fetch {
    let head = &mut reply.head;
    head.status = stale.status;
    head.headers = if caller.needs.credentials {
        let now = caller.node().clock.now().to_system_time();
        validation::renewed_with_credentials(&stale.headers.to_map(), &head.headers, now)
    } else {
        validation::renewed(&stale.headers.to_map(), &head.headers)
    };
    let mut fetch = Fetch::with_body(reply, stale.body.clone(), stale.trailers.as_deref().cloned());
    fetch.was_confirmed = true;
    fetch
}

fn sliced(Reply { head, start, inherited, .. }: &Reply, length: u64, slice: u64) -> Fetch {
    let mut reply =
        Reply { head: head.clone(), body: Payload::empty(), start: *start, inherited: inherited.clone() };
    slices::as_whole(&mut reply.head.status, &mut reply.head.headers, length);
    Fetch::with_body(reply, StoredBody::Sliced { length, slice }, None)
}

/// Whether the answer to a changed request is of no use to the leader's client, unless it is stored.
fn needs_own_call(CacheRequest { head, .. }: &CacheRequest, fetch: &Fetch, verdict: &Verdict) -> bool {
    match &fetch.received {
        Received::Cut | Received::TimedOut => false,
        Received::Whole { body: StoredBody::Sliced { .. }, .. } => true,
        // A failure may go to every waiter, but a 501 speaks of the method that the fill chose.
        Received::Whole { .. } if verdict.admission.is_ok() => {
            head.method == Method::HEAD && fetch.head.status == StatusCode::NOT_IMPLEMENTED
        }
        // A 304 that is for one caller does not show that the stored body is that caller's.
        _ if fetch.was_confirmed => true,
        _ => !own_answer::follows_from(&head.method, &head.headers, fetch.head.status, &fetch.head.headers),
    }
}

/// Whether a failing origin is left alone, since it has asked for a pause or the stale entry covers for it.
fn spares_origin<S: Source>(caller: &Caller<S>, ending: &Ending<S::Content>) -> bool {
    let Ending::Failed(failure) = ending else { return false };
    failure.paused_until.is_some() || caller.stale_for(Reuse::OnError).is_some()
}

async fn is_whole(mut body: Payload) -> bool {
    while let Some(frame) = body.frame().await {
        if frame.is_err() {
            return false;
        }
    }
    true
}
