//! Declining an offer of TLS or HTTP/2, which Java's clients add to ordinary requests (RFC 9110 7.8).

use http::header::{CONNECTION, HeaderMap, HeaderValue, UPGRADE};

use super::request::only_offers_transport;
use crate::common::lists;

const HTTP2_SETTINGS: &str = "http2-settings";

/// Removes the offer and all that belongs to it. A request for any other protocol stays as it is.
pub(crate) fn decline_offer(request: &mut HeaderMap) {
    if !request.contains_key(UPGRADE) || !request.get_all(UPGRADE).iter().all(only_offers_transport) {
        return;
    }
    let names = [UPGRADE.as_str(), HTTP2_SETTINGS];
    let is_of_offer = |token: &[u8]| names.iter().any(|name| token.eq_ignore_ascii_case(name.as_bytes()));
    let tokens = lists::tokens(request, CONNECTION).filter(|token| !token.is_empty() && !is_of_offer(token));
    let others = tokens.collect::<Vec<_>>().join(&b", "[..]);
    for name in [UPGRADE.as_str(), HTTP2_SETTINGS, CONNECTION.as_str()] {
        request.remove(name);
    }
    if !others.is_empty()
        && let Ok(others) = HeaderValue::try_from(others)
    {
        let _ = request.try_insert(CONNECTION, others);
    }
}
