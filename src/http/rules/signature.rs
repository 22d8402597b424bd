//! Signs that a request carries a signature, which any change to the request could break.

use http::header::{HeaderMap, HeaderValue};

use super::syntax;

/// Schemes of `Authorization` whose value is the same for every request.
const PLAIN_SCHEMES: [&str; 4] = ["bearer", "basic", "token", "apikey"];

pub(crate) fn is_in_headers(request: &HeaderMap) -> bool {
    request.iter().any(|(name, value)| match name.as_str() {
        "authorization" => may_sign(value),
        // Browsers send many of these, so they are not searched.
        name if name.starts_with("sec-") || name.starts_with("accept") => false,
        name => name.contains("signature") || name.contains("hmac"),
    })
}

fn may_sign(authorization: &HeaderValue) -> bool {
    let (scheme, parameters) = syntax::cut(authorization.as_bytes().trim_ascii(), b' ');
    parameters.is_some() && !PLAIN_SCHEMES.iter().any(|plain| plain.as_bytes().eq_ignore_ascii_case(scheme))
}

/// Whether one `name=value` piece of a query is named like a signature.
pub(crate) fn is_pair(pair: &str) -> bool {
    let name = syntax::cut(pair.as_bytes(), b'=').0;
    let has = |stem: &[u8]| name.windows(stem.len()).any(|part| part.eq_ignore_ascii_case(stem));
    let is_short_form = |word: &[u8]| word.eq_ignore_ascii_case(b"sig") || word.eq_ignore_ascii_case(b"sign");
    has(b"signature") || has(b"hmac") || name.split(|byte| b"-_.".contains(byte)).any(is_short_form)
}
