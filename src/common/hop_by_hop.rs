//! Fields that describe one connection, so that no proxy forwards them and no cache stores them
//! (RFC 9110 7.6.1, RFC 9111 3.1).

use http::header::{CONNECTION, HeaderMap, HeaderName};
use smallvec::SmallVec;

use super::lists;

/// These are hop-by-hop whether or not `Connection` names them.
pub fn is_always(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "http2-settings"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub fn named_in_connection(headers: &HeaderMap) -> SmallVec<[HeaderName; 4]> {
    let tokens = lists::tokens(headers, CONNECTION);
    // Nearly every message says just this, which `is_always` covers.
    let others = tokens.filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
    others.filter_map(|name| HeaderName::from_bytes(name).ok()).collect()
}

pub fn strip(headers: &mut HeaderMap) {
    let mut names = named_in_connection(headers);
    names.extend(headers.keys().filter(|name| is_always(name)).cloned());
    for name in names {
        headers.remove(name);
    }
}
