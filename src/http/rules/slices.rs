//! Asking an origin for a file in slices, and knowing that they are all of one file (RFC 9110 14, 15.3.7.3).

use std::ops::Range;

use http::StatusCode;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderValue, LAST_MODIFIED, RANGE,
};

use super::{date, fields, syntax};

/// No file is this long, and some servers fail on a larger number.
const FURTHEST_SEEK: u64 = 1 << 50;

/// The bytes of the slice in which a request's range begins. Without a range, or with one that counts from the end, it is the
/// first. `slice` is not zero.
pub(crate) fn first_wanted(request: &HeaderMap, slice: u64) -> Range<u64> {
    let range = syntax::single(request, RANGE).and_then(|line| syntax::cut(line, b'=').1);
    let first = range.and_then(|range| syntax::number(syntax::cut(range, b'-').0.trim_ascii()));
    let start = first.filter(|first| *first < FURTHEST_SEEK).map_or(0, |first| first - first % slice);
    start..start + slice
}

/// `bytes` is not empty.
pub(crate) fn ask_for(request: &mut HeaderMap, bytes: &Range<u64>) {
    if let Ok(range) = HeaderValue::try_from(format!("bytes={}-{}", bytes.start, bytes.end.saturating_sub(1)))
    {
        let _ = request.try_insert(RANGE, range);
    }
}

/// Whether a response answers a range of bytes. Some servers, such as rclone's, do so with a 200.
///
/// An API that pages by rows puts another unit, or none, in the `Content-Range` of every response.
pub(crate) fn answers_range(status: StatusCode, response: &HeaderMap) -> bool {
    let is_in_bytes = |line: &HeaderValue| {
        line.as_bytes().trim_ascii().get(..5).is_some_and(|unit| unit.eq_ignore_ascii_case(b"bytes"))
    };
    status == StatusCode::PARTIAL_CONTENT
        || (status.is_success() && response.get_all(CONTENT_RANGE).iter().any(is_in_bytes))
}

/// Whether a response has less than the whole body, or may have.
pub(crate) fn is_partial(status: StatusCode, response: &HeaderMap) -> bool {
    answers_range(status, response)
        && part(status, response).is_none_or(|(bytes, length)| bytes != (0..length))
}

/// The bytes that the answer to a range has, and the length of the whole.
pub(crate) fn part(status: StatusCode, response: &HeaderMap) -> Option<(Range<u64>, u64)> {
    let (unit, rest) = syntax::cut(syntax::single(response, CONTENT_RANGE)?, b' ');
    let (range, length) = syntax::cut(rest?, b'/');
    let (first, last) = syntax::cut(range, b'-');
    let (first, last, length) = (syntax::number(first)?, syntax::number(last?)?, syntax::number(length?)?);
    if !unit.eq_ignore_ascii_case(b"bytes") || first > last || last >= length {
        return None;
    }
    let bytes = first..last + 1;
    let is_part = match status {
        StatusCode::PARTIAL_CONTENT => true,
        // A 200 may also repeat the range that it has ignored, so its length must bear the range out.
        StatusCode::OK => fields::content_length(response) == Some(bytes.end - bytes.start),
        _ => false,
    };
    is_part.then_some((bytes, length))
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
