//! What a request's headers mean for the cache.

use http::header::{HeaderMap, HeaderValue};

use super::credentials::{Credential, Credentials};
use super::{cache_control, syntax};
use crate::common::header_names::{METHOD_OVERRIDES, is_routine, read_alike};
use crate::common::lists;
use crate::model::reason::Reason;

/// All that the cache needs to know of a request's headers, apart from its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    /// Why only the origin can answer.
    pub bypass: Option<Reason>,
    pub credential: Credential,
    /// It has `If-None-Match` or `If-Modified-Since`.
    pub conditional: bool,
    pub range: bool,
    /// The client asks for a response that the origin has just confirmed (RFC 9111 5.2.1, 5.4).
    pub reload: bool,
}

/// Reads the traits in one pass, without allocating.
pub(crate) fn traits(headers: &HeaderMap, credentials: &Credentials) -> Traits {
    let mut traits = Traits::default();
    let (mut cache_control_reloads, mut pragma_reloads) = (None, false);
    for (name, value) in headers {
        traits.credential = traits.credential.max(credentials.in_header(name, value));
        if is_routine(name) {
            continue;
        }
        match name.as_str() {
            "if-none-match" | "if-modified-since" => traits.conditional = true,
            // The cache can cut one range of bytes from a whole response. Any other may choose the response.
            "range" if traits.range || !is_one_byte_range(value) => {
                let earlier = traits.bypass.filter(|reason| *reason != Reason::RequestBody);
                traits.bypass = earlier.or(Some(Reason::Partial));
            }
            "range" => traits.range = true,
            "cache-control" => *cache_control_reloads.get_or_insert(false) |= asks_for_reload(value),
            "pragma" => pragma_reloads |= cache_control::says_no_cache(value),
            "upgrade" if only_offers_transport(value) => {}
            "upgrade" => traits.bypass = Some(Reason::Upgrade),
            "content-length" if syntax::number(value.as_bytes().trim_ascii()) == Some(0) => {}
            // The body is not in the key, and some origins read it.
            "content-length" | "transfer-encoding" => {
                traits.bypass = traits.bypass.or(Some(Reason::RequestBody))
            }
            // These are for the origin alone (RFC 9111 4.3.2).
            "if-match" | "if-unmodified-since" => traits.bypass = Some(Reason::Precondition),
            // A resumable upload's HEAD asks for its offset, which the answer to a GET does not have.
            "tus-resumable" | "upload-draft-interop-version" => traits.bypass = Some(Reason::Method),
            // The other method's answer would be stored as the GET's.
            other if overrides_method(other) => traits.bypass = Some(Reason::Method),
            _ => {}
        }
    }
    traits.reload = cache_control_reloads.unwrap_or(pragma_reloads);
    traits
}

/// Whether a line of `Upgrade` only offers another way to carry the same response, which a server may decline
/// (RFC 9110 7.8).
pub(crate) fn only_offers_transport(line: &HeaderValue) -> bool {
    lists::members(line.as_bytes()).all(|offer| {
        let protocol = syntax::cut(offer, b'/').0;
        [&b"tls"[..], b"h2c", b"h2"].iter().any(|known| known.eq_ignore_ascii_case(protocol))
    })
}

/// RFC 9110 14.1.2.
fn is_one_byte_range(line: &HeaderValue) -> bool {
    let (unit, ranges) = syntax::cut(line.as_bytes().trim_ascii(), b'=');
    let mut ranges = lists::members(ranges.unwrap_or_default());
    let is_valid = match syntax::cut(ranges.next().unwrap_or_default(), b'-') {
        (_, None) => false,
        ([], Some(offset)) | (offset, Some([])) => syntax::number(offset).is_some(),
        (first, Some(last)) => {
            syntax::number(first).zip(syntax::number(last)).is_some_and(|(first, last)| first <= last)
        }
    };
    is_valid && unit.eq_ignore_ascii_case(b"bytes") && ranges.next().is_none()
}

fn overrides_method(name: &str) -> bool {
    METHOD_OVERRIDES.iter().any(|known| read_alike(known.as_bytes(), name.as_bytes()))
}

fn asks_for_reload(line: &HeaderValue) -> bool {
    cache_control::parse(line).any(|(name, argument)| {
        name.eq_ignore_ascii_case(b"no-cache")
            || (name.eq_ignore_ascii_case(b"max-age") && syntax::number(argument) == Some(0))
    })
}
