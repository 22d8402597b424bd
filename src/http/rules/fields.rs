//! Fields that describe the connection, the framing or the entry, not the resource.

use http::header::{CONNECTION, CONTENT_LENGTH, HeaderMap, HeaderName};

use super::syntax;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Removes the fields that a cache must not store (RFC 9111 3.1, RFC 9110 7.6.1).
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed: Vec<_> =
        syntax::list(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// The declared length, unless it is malformed or its repeats disagree (RFC 9110 8.6).
pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    syntax::agreed(syntax::list(headers, CONTENT_LENGTH).map(syntax::number))?
}

/// The tags in `Surrogate-Key`. CDNs differ on whether spaces or commas separate them, so both do.
pub(crate) fn surrogate_keys(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all("surrogate-key").into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| b", \t".contains(byte))).filter(|tag| !tag.is_empty())
}
