//! Answering conditional and range requests from a stored response (RFC 9111 4.3.2; RFC 9110 13, 14).

use std::ops::Range;

use http::header::{
    CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::{Method, StatusCode};

use super::{date, syntax};
use crate::common::lists;

/// Fields that are true only of a message with the whole body.
const OF_THE_WHOLE: &[&str] = &["content-length", "content-digest", "content-md5", "trailer"];
/// Fields that say how to read a body.
const OF_ANY_BODY: &[&str] = &["content-type", "content-encoding", "content-language"];
/// Fields that would let a cache further out store a 416 in place of the resource.
const OF_THE_LIFETIME: &[&str] = &["cache-control", "cdn-cache-control", "expires"];

/// The part of a stored response that a request gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    Whole,
    NotModified,
    /// Never empty, and within the body.
    Range(Range<u64>),
    Unsatisfiable,
}

/// Evaluates the request's conditions and then its range, in the order of RFC 9110 13.2.2.
pub(crate) fn select(
    method: &Method,
    request: &HeaderMap,
    status: StatusCode,
    stored: &HeaderMap,
    body_len: u64,
) -> Selection {
    // Redirects and errors outrank conditions (RFC 9110 13.2.1).
    if status.is_success() && client_has_it(request, stored) {
        return Selection::NotModified;
    }
    syntax::single(request, RANGE)
        .filter(|_| method == Method::GET && status == StatusCode::OK && if_range_holds(request, stored))
        .and_then(|range| byte_range(range, body_len))
        .unwrap_or(Selection::Whole)
}

/// Turns a copy of the stored head into that of a 304, 206 or 416 (RFC 9110 15.4.5, 15.3.7, 15.5.17).
pub(crate) fn shape(selection: &Selection, status: &mut StatusCode, headers: &mut HeaderMap, body_len: u64) {
    match selection {
        Selection::Whole => {}
        Selection::NotModified => {
            *status = StatusCode::NOT_MODIFIED;
            remove(headers, &[OF_THE_WHOLE, OF_ANY_BODY]);
        }
        Selection::Range(range) => {
            *status = StatusCode::PARTIAL_CONTENT;
            remove(headers, &[OF_THE_WHOLE]);
            let last = range.end.saturating_sub(1);
            describe_part(
                headers,
                format!("bytes {}-{last}/{body_len}", range.start),
                range.end - range.start,
            );
        }
        Selection::Unsatisfiable => {
            *status = StatusCode::RANGE_NOT_SATISFIABLE;
            remove(headers, &[OF_THE_WHOLE, OF_ANY_BODY, OF_THE_LIFETIME]);
            describe_part(headers, format!("bytes */{body_len}"), 0);
        }
    }
}

fn remove(headers: &mut HeaderMap, groups: &[&[&str]]) {
    for name in groups.iter().copied().flatten() {
        headers.remove(*name);
    }
}

fn describe_part(headers: &mut HeaderMap, content_range: String, length: u64) {
    headers.insert(CONTENT_LENGTH, length.into());
    if let Ok(value) = HeaderValue::try_from(content_range) {
        headers.insert(CONTENT_RANGE, value);
    }
}

/// `If-None-Match` by weak comparison, or else `If-Modified-Since` (RFC 9110 13.1.2, 13.1.3).
fn client_has_it(request: &HeaderMap, stored: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let current = syntax::single(stored, ETAG).map(opaque_tag);
        return lists::list(request, IF_NONE_MATCH)
            .any(|tag| tag == b"*" || Some(opaque_tag(tag)) == current);
    }
    date::field(request, IF_MODIFIED_SINCE).is_some_and(|since| {
        let changed = if stored.contains_key(LAST_MODIFIED) { LAST_MODIFIED } else { DATE };
        date::field(stored, changed).is_some_and(|changed_at| changed_at <= since)
    })
}

pub(super) fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// Parts of two bodies must never be joined, so only a strong validator counts (RFC 9110 13.1.5).
fn if_range_holds(request: &HeaderMap, stored: &HeaderMap) -> bool {
    match syntax::single(request, IF_RANGE) {
        None => !request.contains_key(IF_RANGE),
        Some(tag @ [b'"', ..]) => syntax::single(stored, ETAG) == Some(tag),
        Some(text) => date::parse(text).is_some_and(|changed_at| {
            // A body sent in the second of its change may have changed again in it (RFC 9110 8.8.2.2).
            date::field(stored, LAST_MODIFIED) == Some(changed_at)
                && date::field(stored, DATE).is_none_or(|sent_at| sent_at > changed_at)
        }),
    }
}

/// Whether the request's range is `bytes=0-`, as a player's first is.
pub(crate) fn asks_for_all(request: &HeaderMap) -> bool {
    syntax::single(request, RANGE).and_then(|range| byte_range(range, u64::MAX))
        == Some(Selection::Range(0..u64::MAX))
}

/// One range of bytes (RFC 9110 14.1.2). A server may ignore any other `Range` (RFC 9110 14.2).
fn byte_range(value: &[u8], body_len: u64) -> Option<Selection> {
    let (unit, ranges) = syntax::cut(value, b'=');
    let mut ranges = lists::members(ranges?);
    let (first, last) = syntax::cut(ranges.next()?, b'-');
    if !unit.eq_ignore_ascii_case(b"bytes") || ranges.next().is_some() {
        return None;
    }
    let offset = syntax::number;
    let range = match (first, last?) {
        // `Content-Range` cannot describe the end of an empty body.
        ([], _) if body_len == 0 => return None,
        ([], suffix) => body_len.saturating_sub(offset(suffix)?)..body_len,
        (first, []) => offset(first)?..body_len,
        (first, last) => {
            let (first, last) = (offset(first)?, offset(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(body_len))?
        }
    };
    Some(if range.is_empty() { Selection::Unsatisfiable } else { Selection::Range(range) })
}
