//! Asking the origin whether a stored response has changed (RFC 9111 4.3).

use std::time::SystemTime;

use http::StatusCode;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, EXPIRES, HeaderMap, HeaderValue,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE, VARY,
};

use super::selection::opaque_tag;
use super::{date, syntax, terms};
use crate::common::hop_by_hop;
use crate::common::lists;

/// Removes what would make the origin's answer fit this client alone.
pub(crate) fn ask_for_whole(request: &mut HeaderMap) {
    for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, RANGE, IF_RANGE] {
        request.remove(name);
    }
}

/// Puts the stored response's validators in place of the client's (RFC 9111 4.3.1).
pub(crate) fn ask_if_changed(request: &mut HeaderMap, stored: &HeaderMap) {
    ask_for_whole(request);
    for (validator, condition) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
        if let Some(value) = stored.get(validator) {
            // This fails only for a map at its size limit. The origin then sends the whole response.
            let _ = request.try_insert(condition, value.clone());
        }
    }
}

/// False if a 304 speaks of another representation than the stored one (RFC 9111 4.3.4).
///
/// After a rollback to an older file, a server answers `If-Modified-Since` with a 304 that has the older date.
pub(crate) fn confirms(stored: &HeaderMap, not_modified: &HeaderMap) -> bool {
    compare(stored, not_modified).unwrap_or(true)
}

/// The same for a 304 to the client's own conditions, which must name the stored response to speak of it.
pub(crate) fn names(stored: &HeaderMap, not_modified: &HeaderMap) -> bool {
    compare(stored, not_modified).unwrap_or(false)
}

/// Whether the validators that both have agree, or `None` if they have none in common.
fn compare(stored: &HeaderMap, not_modified: &HeaderMap) -> Option<bool> {
    let both = |name| syntax::single(stored, &name).zip(syntax::single(not_modified, &name));
    let same_date = both(LAST_MODIFIED)
        .map(|(old, new)| old == new || date::parse(old).is_some_and(|old| date::parse(new) == Some(old)));
    let Some((old, new)) = both(ETAG) else { return same_date };
    // A compressor may have weakened the stored tag, and not have touched the 304.
    let same_tag = opaque_tag(old) == opaque_tag(new);
    // A strong tag names the exact bytes, whatever date each server gives them.
    let is_strong = !new.starts_with(b"W/");
    Some(same_tag && (is_strong || same_date != Some(false)))
}

/// The stored headers as a 304 updates them (RFC 9111 3.2, 4.3.4).
pub(crate) fn renewed(stored: &HeaderMap, not_modified: &HeaderMap) -> HeaderMap {
    let mut updates = not_modified.clone();
    hop_by_hop::strip(&mut updates);
    // These describe the stored bytes. A compressor may have weakened the tag, and not have touched the 304.
    for name in [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE] {
        updates.remove(name);
    }
    if stored.contains_key(ETAG) {
        updates.remove(ETAG);
    }

    let mut headers = stored.clone();
    // The old response's age would make the renewed one stale on arrival.
    for name in updates.keys().chain(&[DATE, AGE]) {
        headers.remove(name);
    }
    for (name, value) in &updates {
        // This fails only past the size limit of a map, some 24,000 names.
        let _ = headers.try_append(name, value.clone());
    }
    // The stored bytes were chosen by the old `Vary`, of which middleware may repeat only its own part.
    for name in lists::list(stored, VARY) {
        if !lists::list(&headers, VARY).any(|known| known.eq_ignore_ascii_case(name))
            && let Ok(name) = HeaderValue::from_bytes(name)
        {
            let _ = headers.try_append(VARY, name);
        }
    }
    headers
}

/// The same for a 304 to a request with credentials. Its fields may be that user's, so a `public`
/// that only the stored response says does not publish them (RFC 9111 3.5).
pub(crate) fn renewed_with_credentials(
    stored: &HeaderMap,
    not_modified: &HeaderMap,
    now: SystemTime,
) -> HeaderMap {
    let is_public = |headers| terms::read(StatusCode::OK, headers, now, now).is_ok_and(|terms| terms.public);
    let merged = renewed(stored, not_modified);
    if !is_public(&merged) || is_public(not_modified) {
        return merged;
    }
    let impersonal = not_modified.iter().filter(|(name, _)| matches!(**name, AGE | DATE | EXPIRES | VARY));
    renewed(stored, &impersonal.map(|(name, value)| (name.clone(), value.clone())).collect())
}
