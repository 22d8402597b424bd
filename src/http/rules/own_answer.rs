//! A fill asks for what everyone can use, which need not be what its client asked for. These rules say when a
//! request may not be changed, and when the answer to a changed one will do for its client.

use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, RANGE};
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;

/// Whether the query has a signature, which may cover the method, the range and the conditions.
///
/// S3 and GCS call it `X-Amz-Signature`, `X-Goog-Signature` or `Signature`, as CloudFront does. Azure calls it `sig`.
pub(crate) fn is_presigned(query: &str) -> bool {
    query.split('&').filter_map(|pair| pair.split_once('=')).any(|(name, _)| {
        let name = percent_decode_str(name).decode_utf8_lossy();
        let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
        name.eq_ignore_ascii_case("sig") || last_word.eq_ignore_ascii_case("signature")
    })
}

/// Whether a whole response to a changed request shows what the client's own request would have got.
///
/// Such a request is not sent again, since its first answer may have used something up, such as a notice that a
/// page shows once. Browsers make most requests for private pages conditional.
pub(crate) fn follows_from(
    method: &Method,
    request: &HeaderMap,
    status: StatusCode,
    response: &HeaderMap,
) -> bool {
    if method != Method::GET || request.contains_key(RANGE) {
        return false;
    }
    match status.as_u16() {
        200..=299 if request.contains_key(IF_NONE_MATCH) => response.contains_key(ETAG),
        200..=299 if request.contains_key(IF_MODIFIED_SINCE) => response.contains_key(LAST_MODIFIED),
        // Conditions have no bearing on a redirect or on a page that is not there (RFC 9110 13.2.1).
        200..=303 | 307 | 308 | 404 | 410 => true,
        // The change itself may have caused any other refusal or failure.
        _ => false,
    }
}
