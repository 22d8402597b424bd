//! Fields that describe one connection, so that no proxy forwards them and no cache stores them
//! (RFC 9110 7.6.1, RFC 9111 3.1).

use http::header::{
    CONNECTION, HeaderMap, HeaderName, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING,
    UPGRADE,
};

use super::lists;

/// These are hop-by-hop whether or not `Connection` names them.
pub(crate) static ALWAYS: [HeaderName; 10] = [
    CONNECTION,
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
    HeaderName::from_static("http2-settings"),
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-authentication-info"),
    HeaderName::from_static("proxy-connection"),
];

pub(crate) fn named_in_connection(headers: &HeaderMap) -> Vec<HeaderName> {
    lists::tokens(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect()
}

pub(crate) fn strip(headers: &mut HeaderMap) {
    for name in named_in_connection(headers).iter().chain(&ALWAYS) {
        headers.remove(name);
    }
}
