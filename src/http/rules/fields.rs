//! Fields that describe the framing or the entry, not the resource.

use std::time::SystemTime;

use http::header::{CONTENT_LENGTH, DATE, HeaderMap};

use super::syntax;
use crate::common::lists;

/// The declared length, unless it is malformed or its repeats disagree (RFC 9110 8.6).
pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    syntax::agreed(lists::list(headers, CONTENT_LENGTH).map(syntax::number))?
}

/// How an app tells nginx that each byte is wanted as it comes.
pub(crate) fn forbids_buffering(headers: &HeaderMap) -> bool {
    lists::list(headers, "x-accel-buffering").any(|value| value.eq_ignore_ascii_case(b"no"))
}

/// Adds what a stored response needs: a length, since a HEAD has no body to take it from, and a date (RFC 9110 6.6.1).
pub(crate) fn complete(headers: &mut HeaderMap, length: Option<u64>, received_at: SystemTime) {
    if let Some(length) = length {
        let _ = headers.try_insert(CONTENT_LENGTH, length.into());
    }
    if !headers.contains_key(DATE)
        && let Ok(date) = httpdate::fmt_http_date(received_at).try_into()
    {
        let _ = headers.try_insert(DATE, date);
    }
}
