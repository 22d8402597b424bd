//! Asking the origin whether a stored response has changed (RFC 9111 4.3).

use http::header::{
    ACCEPT_ENCODING, AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderMap,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE, VARY,
};

use super::{fields, syntax};

/// Whether a 304 could renew the stored response (RFC 9110 8.8).
pub(crate) fn has_validator(stored: &HeaderMap) -> bool {
    stored.contains_key(ETAG) || stored.contains_key(LAST_MODIFIED)
}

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

/// The stored headers as a 304 updates them (RFC 9111 3.2, 4.3.4).
pub(crate) fn renewed(stored: &HeaderMap, not_modified: &HeaderMap) -> HeaderMap {
    let mut updates = not_modified.clone();
    fields::strip_hop_by_hop(&mut updates);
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
    // A compressor adds its `Vary` only to responses with a body.
    let lost_vary = updates.contains_key(VARY) && varies_by_encoding(stored) && !varies_by_encoding(&updates);
    let restored = lost_vary.then(|| (VARY, ACCEPT_ENCODING.into()));
    for (name, value) in updates.iter().map(|(name, value)| (name.clone(), value.clone())).chain(restored) {
        // This fails only past the size limit of a map, some 24,000 names.
        let _ = headers.try_append(name, value);
    }
    headers
}

fn varies_by_encoding(headers: &HeaderMap) -> bool {
    syntax::list(headers, VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
}
