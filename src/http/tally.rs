//! What a call to the origin adds to the figures.

use http::header::{COOKIE, HeaderMap, SET_COOKIE};
use http::{Response, StatusCode};

use super::request::CacheRequest;
use super::rules::cookies;
use crate::body::Metered;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::origin::OriginCall;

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
    Ok(Response::from_parts(head, Metered { body, counters }))
}

/// Names, and never values. Without a reason, the response was stored as one more variant or partition.
pub(crate) fn culprits(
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
            key.vary_names().map(text).chain(cookies).collect()
        }
        Some(Reason::Credentials) => {
            let tokens = headers
                .keys()
                .filter(|name| credentials.counts_header(name.as_ref()))
                .map(|name| text(name.as_ref()));
            let counts =
                |name: &&[u8]| credentials.cookies.is_empty() || credentials.is_identity_cookie(name);
            tokens.chain(sent().filter(counts).map(cookie)).collect()
        }
        Some(Reason::SetCookie) => {
            let lines = response.into_iter().flat_map(|response| response.get_all(SET_COOKIE));
            let pairs = lines.filter_map(|line| cookies::pairs_in(line.as_bytes()).next());
            pairs.filter(|pair| pair.contains(&b'=')).map(cookies::name).map(cookie).collect()
        }
        Some(_) => Vec::new(),
    }
}
