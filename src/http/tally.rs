//! What a call to the origin adds to the figures.

use std::hash::BuildHasher;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HeaderMap, HeaderName, SET_COOKIE};
use http::{Response, StatusCode};

use super::admit::Verdict;
use super::fetch::Fetch;
use super::nesting::Nesting;
use super::request::{CacheRequest, ResponseSource};
use super::rules::{cookies, unmarked, vary};
use super::status::ChosenBy;
use super::{key, user_extension};
use crate::body::Metered;
use crate::common::content_type;
use crate::engine::Caller;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::churn::NEW_VALUES;
use crate::stats::origin::{OriginBody, OriginCall, Pauses};

/// The status that a response's head stands for.
pub(crate) type Meaning = fn(&http::response::Parts) -> StatusCode;

pub(crate) fn own_status(head: &http::response::Parts) -> StatusCode {
    head.status
}

/// Counts the end of a call, and from then on the bytes of its body.
pub(crate) fn end_call<B, E>(
    call: &mut OriginCall,
    answer: Result<Response<B>, E>,
    meaning: Meaning,
) -> Result<Response<Metered<B>>, E> {
    let (head, body) = answer.inspect_err(|_| drop(call.end(None)))?.into_parts();
    if head.extensions.get::<CacheStatus>().is_some() {
        call.forget();
    }
    let counters = call.end(Some(meaning(&head).as_u16()));
    let tally = counters.map(|counters| OriginBody::new(counters, pauses_in(&head.headers)));
    Ok(Response::from_parts(head, Metered { body, tally }))
}

fn pauses_in(response: &HeaderMap) -> Pauses {
    let is_grpc =
        || response.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
    if response.contains_key(CONTENT_LENGTH) {
        Pauses::Faults
    } else if content_type::is_endless(response) || is_grpc() {
        Pauses::Usual
    } else {
        Pauses::Stalls
    }
}

/// A `Cache-Status` names no more of a request's unknown headers.
const MOST_NAMED: usize = 16;

/// For a fill that found no variant of its own among those of an unmarked response. It leaves the names that choose one
/// for `Cache-Status`, and warns of a header that is new on each request.
pub(crate) fn explain_variant(caller: &Caller<impl ResponseSource>, verdict: &Verdict, fetch: &mut Fetch) {
    let request = caller.source.request();
    let Ok(admission) = &verdict.admission else { return };
    if !admission.vary.contains(&unmarked::OTHER_HEADERS) || !caller.key.is_varied() {
        return;
    }
    let mut names = unmarked::plain_names(&admission.vary);
    for name in unknown_headers(request) {
        let values: Vec<_> = request.head.headers.get_all(name).iter().collect();
        let hash = foldhash::quality::FixedState::default().hash_one(values);
        if caller.node().figures.churn.is_due_for_report(name, hash) {
            tracing::warn!(
                header = name.as_str(),
                route = &*request.route.counters.name,
                "this request header had a new value on each of {NEW_VALUES} misses, and a response that states no \
                 lifetime is stored apart for each value; if it does not change the page, name it in ignore_vary \
                 (the gateway's --ignore-vary), or have the app send max-age"
            );
        }
        vary::add(&mut names, name.clone());
    }
    fetch.head.extensions.insert(ChosenBy(names));
}

fn unknown_headers(CacheRequest { route, head, .. }: &CacheRequest) -> impl Iterator<Item = &HeaderName> {
    let all = unmarked::other_headers(&[], head).into_iter();
    all.filter(|name| !Nesting::lifted(&route.policy, head).covers(name.as_ref())).take(MOST_NAMED)
}

/// [`names_at_fault`] after a fetch, which may have failed or been another caller's.
pub(crate) fn names_at_fault_after<E>(
    request: &CacheRequest,
    key: &Key,
    reason: Option<Reason>,
    fetched: Option<&Result<Fetch, E>>,
) -> Vec<String> {
    let response = fetched.and_then(|fetched| fetched.as_ref().ok()).map(|fetch| &fetch.head.headers);
    names_at_fault(request, key, reason, response)
}

/// Names, and never values. Without a reason, the response was stored as one more variant or partition.
pub(crate) fn names_at_fault(
    request: &CacheRequest,
    key: &Key,
    reason: Option<Reason>,
    response: Option<&HeaderMap>,
) -> Vec<String> {
    let (headers, credentials) = (&request.head.headers, &request.route.policy.credentials);
    let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
    let cookie = |name: &[u8]| format!("cookie:{}", text(name));
    let sent = || cookies::pairs(headers).filter_map(cookies::safe_name);
    match reason {
        None if !key.is_varied() => {
            key.cookies().flat_map(cookies::pairs_in).filter_map(cookies::safe_name).map(cookie).collect()
        }
        None => {
            let cookies = sent().filter(|_| key.varies_by(COOKIE.as_ref())).map(cookie);
            let listed = key::names_in(key);
            // The unknown ones come first, since the list is cut short.
            let is_unmarked = listed.contains(&unmarked::OTHER_HEADERS);
            let mut names: Vec<_> = unknown_headers(request).filter(|_| is_unmarked).cloned().collect();
            let mut rest = unmarked::plain_names(&listed);
            rest.retain(|name| !names.contains(name));
            names.append(&mut rest);
            names.iter().map(HeaderName::to_string).chain(cookies).collect()
        }
        Some(Reason::Credentials) => {
            let tokens = headers
                .keys()
                .filter(|name| credentials.counts_header(name.as_ref()))
                .map(|name| text(name.as_ref()));
            let counted = cookies::pairs(headers).filter(|pair| credentials.counts_cookie(pair));
            let user =
                user_extension::name_in(&request.head.extensions).map(|name| format!("extension:{name}"));
            tokens.chain(counted.filter_map(cookies::safe_name).map(cookie)).chain(user).collect()
        }
        Some(Reason::SetCookie) => {
            let lines = response.into_iter().flat_map(|response| response.get_all(SET_COOKIE));
            let pairs = lines.filter_map(|line| cookies::pairs_in(line.as_bytes()).next());
            pairs.filter(|pair| pair.contains(&b'=')).map(cookies::name).map(cookie).collect()
        }
        Some(_) => Vec::new(),
    }
}
