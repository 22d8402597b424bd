//! A fill's call to the origin: for the whole resource, for a change to the stale entry, or for a first slice.

use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::fetch::{Fetch, Received};
use super::origin::{Origin, Reply};
use super::request::{CacheRequest, ResponseSource};
use super::rules::{slices, validation};
use super::slices::File;
use super::{admit, stream};
use crate::body::Payload;
use crate::common::hop_by_hop;
use crate::engine::fill::Fill;
use crate::engine::{Caller, FillOutcome, Loaded};
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::response::{StoredBody, StoredResponse};

/// Each 304 adds to an entry's provenance. Past this many bytes, the entry is fetched whole.
const LONGEST_RENEWABLE_PROVENANCE: usize = 8 << 10;

pub(super) async fn load<E, S>(caller: &Caller<S>, origin: Origin<E>, fill: &Fill<S>) -> Loaded<S>
where
    E: Send + 'static,
    S: ResponseSource<Origin = Origin<E>, Fetched = Result<Fetch, E>, Answer = super::origin::Answer<E>>,
{
    let (request, deadline) = (caller.source.request(), Instant::now() + caller.source.policy().fill_timeout);
    let spare = (request.profile.range || request.route.policy.slice > 0).then(|| origin.spare()).flatten();
    let Head { mut fetch, confirmed, first_slice } = match fetch_head(caller, origin, deadline).await {
        Ok(head) => head,
        Err(no_response) => return no_response,
    };
    let mut verdict = admit::judge(caller, &fetch, &fetch.head, confirmed.map(|stale| &stale.meta));
    // Here, so that the leader's client sees the same headers as everyone after it.
    if verdict.admission.is_ok() {
        hop_by_hop::strip(&mut fetch.head.headers);
    }
    stream::read_body(caller, fill, &mut fetch, &mut verdict, deadline).await;

    let needs_own_call = needs_own_call(request, &fetch);
    let mut loaded = admit::conclude(caller, fetch, &verdict);
    let FillOutcome::Entry(entry) = &loaded.outcome else {
        loaded.second_call = spare.filter(|_| needs_own_call);
        return loaded;
    };
    if let Some(file) = File::of(request, entry) {
        if let Some(reply) = first_slice {
            Box::pin(file.clone().keep_first_slice::<E>(reply)).await;
        }
        if let Some(origin) = spare.filter(|_| caller.needs.warm)
            && !is_whole(file.read(origin, None)).await
        {
            return Loaded::new(FillOutcome::failed(), None);
        }
    }
    loaded
}

struct Head<'a> {
    fetch: Fetch,
    /// The stale entry, if a 304 has confirmed it.
    confirmed: Option<&'a Entry<StoredResponse>>,
    first_slice: Option<Reply>,
}

async fn fetch_head<'a, E, S>(
    caller: &'a Caller<S>,
    origin: Origin<E>,
    deadline: Instant,
) -> Result<Head<'a>, Loaded<S>>
where
    S: ResponseSource<Fetched = Result<Fetch, E>>,
{
    let (request, policy) = (caller.source.request(), &caller.source.request().route.policy);
    let is_get = matches!(request.head.method, Method::GET | Method::HEAD);
    // The stamp comes first. A purge after it fails the new entry; one before it fails the stale one.
    let start = caller.node().start_fetch();
    let stale = caller.stale_to_revalidate().filter(|stale| {
        is_get
            && stale.content.status.is_success()
            && stale.meta.provenance.0.len() <= LONGEST_RENEWABLE_PROVENANCE
    });
    let spare = (is_get && (stale.is_some() || policy.slice > 0)).then(|| origin.spare()).flatten();
    // A body that is longer than a slice, and yet was stored in one piece, probably still fits in one.
    let was_in_one_piece = caller.stale_for(Reuse::AfterRevalidation).is_some_and(|stale| {
        let body = &stale.content.body;
        !matches!(body, StoredBody::Sliced { .. }) && body.length() > Some(policy.slice as u64)
    });
    let slice = Some(policy.slice as u64).filter(|slice| *slice > 0 && spare.is_some() && !was_in_one_piece);

    let mut head = fill_request(&request.head, stale);
    slice.iter().for_each(|slice| slices::ask_for(&mut head.headers, &(0..*slice)));
    let mut reply = origin.call_within(deadline, &caller.source, head, start).await?;
    let whole = |reply| Ok(Head { fetch: Fetch::new(reply), confirmed: None, first_slice: None });
    match (reply.head.status.as_u16(), stale, slice) {
        (304, Some(stale), _) if validation::confirms(&stale.content.headers, &reply.head.headers) => {
            return Ok(Head {
                fetch: revalidated(caller, reply, &stale.content),
                confirmed: Some(stale),
                first_slice: None,
            });
        }
        (206, _, Some(slice)) => match slices::part(reply.head.status, &reply.head.headers) {
            Some((bytes, length)) if bytes == (0..length) => {
                slices::as_whole(&mut reply.head.status, &mut reply.head.headers, length);
                return whole(reply);
            }
            Some((bytes, length))
                if bytes == (0..slice)
                    && length > policy.max_body as u64
                    && slices::strong_validator(&reply.head.headers).is_some() =>
            {
                return Ok(Head {
                    fetch: sliced(&reply, length, slice),
                    confirmed: None,
                    first_slice: Some(reply),
                });
            }
            _ => {}
        },
        (304, Some(_), _) | (416, _, Some(_)) => {}
        _ => return whole(reply),
    }

    // A 304 for another representation, or a part of a file that is not to be sliced.
    drop(reply);
    let Some(spare) = spare else {
        return Err(Loaded { supersedes_stale: true, ..Loaded::new(FillOutcome::failed(), None) });
    };
    whole(spare.call_within(deadline, &caller.source, fill_request(&request.head, None), start).await?)
}

fn fill_request(client: &Parts, stale: Option<&Entry<StoredResponse>>) -> Parts {
    let mut request = client.clone();
    if request.method == Method::HEAD {
        request.method = Method::GET;
    }
    match stale {
        Some(stale) => validation::ask_if_changed(&mut request.headers, &stale.content.headers),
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
        validation::renewed_with_credentials(&stale.headers, &head.headers, now)
    } else {
        validation::renewed(&stale.headers, &head.headers)
    };
    let mut fetch = Fetch::with_body(reply, stale.body.clone(), stale.trailers.clone());
    fetch.was_confirmed = true;
    fetch
}

fn sliced(Reply { head, start, inherited, .. }: &Reply, length: u64, slice: u64) -> Fetch {
    let mut reply =
        Reply { head: head.clone(), body: Payload::empty(), start: *start, inherited: inherited.clone() };
    slices::as_whole(&mut reply.head.status, &mut reply.head.headers, length);
    Fetch::with_body(reply, StoredBody::Sliced { length, slice }, None)
}

/// Whether the leader's client could not be served from this response, if it were not stored.
fn needs_own_call(CacheRequest { head, profile, .. }: &CacheRequest, fetch: &Fetch) -> bool {
    match &fetch.received {
        Received::Whole { body, .. } => matches!(body, StoredBody::Sliced { .. }),
        Received::Cut | Received::TimedOut => false,
        // The bytes before its range may be many.
        Received::Start | Received::Released => {
            let is_seek = profile.range && !(fetch.length.is_some() && slices::starts_at_zero(&head.headers));
            is_seek && head.method == Method::GET && fetch.head.status == StatusCode::OK
        }
    }
}

async fn is_whole(mut body: Payload) -> bool {
    while let Some(frame) = body.frame().await {
        if frame.is_err() {
            return false;
        }
    }
    true
}
