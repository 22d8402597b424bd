//! gRPC in the terms of HTTP, so that one set of rules serves both (gRPC's PROTOCOL-HTTP2.md).

use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::common::grpc;
use crate::http::rules::syntax;
use crate::http::rules::verdict::{self, Admission};
use crate::model::expiry::Class;
use crate::model::reason::Reason;

pub(super) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// A message starts with a flag for compression and its length.
pub(super) const PREFIX_LEN: usize = 5;

/// Where the first message ends, once its prefix is there.
pub(super) fn end_of_message(body: &[u8]) -> Option<usize> {
    let [_compressed, length @ ..] = *body.first_chunk::<PREFIX_LEN>()?;
    Some(usize::try_from(u32::from_be_bytes(length)).unwrap_or(usize::MAX).saturating_add(PREFIX_LEN))
}

pub(super) fn has_second_message(body: &[u8]) -> bool {
    end_of_message(body).is_some_and(|end| body.len() > end)
}

/// The HTTP status that a whole response stands for. One that breaks the protocol is a failure.
pub(super) fn meaning(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    trailers: Option<&HeaderMap>,
) -> StatusCode {
    let is_whole = body.is_empty() || (trailers.is_some() && end_of_message(body) == Some(body.len()));
    let code = syntax::single(trailers.unwrap_or(headers), &STATUS).and_then(syntax::number);
    match code.filter(|_| status == StatusCode::OK && is_whole) {
        Some(code) => meaning_of_code(code),
        // A proxy, or middleware that knows no gRPC, has turned this one caller away.
        None if !status.is_success() && verdict::class(status) != Class::Failure => StatusCode::FORBIDDEN,
        None => StatusCode::BAD_GATEWAY,
    }
}

/// The same from a head alone. Until its trailers say otherwise, a call is taken to succeed.
pub(super) fn meaning_of_head(head: &Parts) -> StatusCode {
    if head.status == StatusCode::OK && !head.headers.contains_key(&STATUS) {
        return StatusCode::OK;
    }
    meaning(head.status, &head.headers, &[], None)
}

fn meaning_of_code(code: u64) -> StatusCode {
    match code {
        0 => StatusCode::OK,
        // No caller can cancel a fill, so CANCELLED is the origin giving up, as tonic's timeout does.
        1 | 4 => StatusCode::GATEWAY_TIMEOUT,
        // INVALID_ARGUMENT, FAILED_PRECONDITION, OUT_OF_RANGE.
        3 | 9 | 11 => StatusCode::BAD_REQUEST,
        5 => StatusCode::NOT_FOUND,
        // ALREADY_EXISTS, ABORTED.
        6 | 10 => StatusCode::CONFLICT,
        7 => StatusCode::FORBIDDEN,
        8 => StatusCode::TOO_MANY_REQUESTS,
        // UNIMPLEMENTED also answers one caller's choice of compression, so it is no failure.
        12 => StatusCode::METHOD_NOT_ALLOWED,
        14 => StatusCode::SERVICE_UNAVAILABLE,
        16 => StatusCode::UNAUTHORIZED,
        // UNKNOWN, INTERNAL, DATA_LOSS, and codes that are not defined.
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// The head that the rules of HTTP judge. Servers put metadata on either side of the message, so
/// `cache-control`, `vary` and tags count in both.
pub(super) fn as_http(head: &Parts, meaning: StatusCode, trailers: Option<&HeaderMap>) -> Parts {
    let mut head = head.clone();
    head.status = meaning;
    for (name, value) in trailers.into_iter().flatten() {
        // This fails only past the size limit of a map, some 24,000 names.
        let _ = head.headers.try_append(name, value.clone());
    }
    head
}

/// The same for a response whose message has gone by unread.
pub(super) fn passed_as_http(head: Parts, trailers: Option<&HeaderMap>) -> Parts {
    as_http(&head, meaning(head.status, &head.headers, &[], trailers), trailers)
}

/// Only `OK` and `NOT_FOUND` are stored, whatever lifetime the origin states.
pub(super) fn restrict(class: Class, admission: Admission) -> Result<Admission, Reason> {
    match class {
        Class::Found | Class::Missing => Ok(admission),
        Class::Failure => Ok(Admission { storable: false, ..admission }),
        Class::Refusal | Class::Other => Err(Reason::Status),
    }
}

/// The fields of the cache's own trailers-only response.
pub(super) fn refusal(reason: Reason) -> HeaderMap {
    let (code, message) = match reason {
        Reason::Absent => ("5", "not found"),
        Reason::Timeout => ("4", "the origin did not answer in time"),
        Reason::Overloaded => ("14", "too many calls are waiting for the origin"),
        _ => ("14", "the origin failed"),
    };
    [(CONTENT_TYPE, grpc::MEDIA_TYPE), (STATUS.clone(), code), (MESSAGE.clone(), message)]
        .into_iter()
        .map(|(name, value)| (name, HeaderValue::from_static(value)))
        .collect()
}
