//! Asking an origin for a file in slices, and knowing that they are all of one file (RFC 9110 14, 15.3.7.3).

use std::ops::Range;

use http::StatusCode;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderValue, LAST_MODIFIED, RANGE,
};

use super::{date, syntax};

/// `bytes` is not empty.
pub(crate) fn ask_for(request: &mut HeaderMap, bytes: &Range<u64>) {
    if let Ok(range) = HeaderValue::try_from(format!("bytes={}-{}", bytes.start, bytes.end.saturating_sub(1)))
    {
        let _ = request.try_insert(RANGE, range);
    }
}

/// The bytes that a 206 has, and the length of the whole.
pub(crate) fn part(status: StatusCode, response: &HeaderMap) -> Option<(Range<u64>, u64)> {
    let (unit, rest) = syntax::cut(syntax::single(response, CONTENT_RANGE)?, b' ');
    let (range, length) = syntax::cut(rest?, b'/');
    let (first, last) = syntax::cut(range, b'-');
    let (first, last, length) = (syntax::number(first)?, syntax::number(last?)?, syntax::number(length?)?);
    (status == StatusCode::PARTIAL_CONTENT
        && unit.eq_ignore_ascii_case(b"bytes")
        && first <= last
        && last < length)
        .then(|| (first..last + 1, length))
}

/// Makes the head of a 206 that of a 200 with a body of `length`.
pub(crate) fn as_whole(status: &mut StatusCode, headers: &mut HeaderMap, length: u64) {
    *status = StatusCode::OK;
    for name in [CONTENT_RANGE.as_str(), "content-digest", "content-md5"] {
        headers.remove(name);
    }
    let _ = headers.try_insert(CONTENT_LENGTH, length.into());
}

/// What names the exact bytes of a file, if anything does (RFC 9110 8.8.1).
pub(crate) fn strong_validator(response: &HeaderMap) -> Option<&[u8]> {
    if response.contains_key(ETAG) {
        return syntax::single(response, ETAG).filter(|tag| tag.starts_with(b"\""));
    }
    // A file that is sent in the second of its change may change again in it (RFC 9110 8.8.2.2).
    let is_settled = date::field(response, DATE)? > date::field(response, LAST_MODIFIED)?;
    syntax::single(response, LAST_MODIFIED).filter(|_| is_settled)
}

pub(crate) fn are_of_one_file(file: &HeaderMap, slice: &HeaderMap) -> bool {
    strong_validator(file).is_some_and(|validator| strong_validator(slice) == Some(validator))
        && file.get_all(CONTENT_ENCODING) == slice.get_all(CONTENT_ENCODING)
}

/// Whether the request's range, if it is one that can be served, starts with the first byte.
pub(crate) fn starts_at_zero(request: &HeaderMap) -> bool {
    syntax::single(request, RANGE)
        .and_then(|range| syntax::cut(range, b'=').1)
        .is_some_and(|range| range.starts_with(b"0-"))
}
