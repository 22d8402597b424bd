//! What a request's headers mean for the cache.

use http::header::{HeaderMap, HeaderName, HeaderValue};

use super::{cache_control, pattern, syntax};
use crate::reason::Reason;

/// What tells one caller from another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    /// Headers beyond `Authorization`, `Proxy-Authorization`, `X-Api-Key` and `Cookie`.
    pub headers: Vec<HeaderName>,
    /// If there are any, only these cookies count. A trailing `*` matches a prefix.
    pub cookies: Vec<String>,
}

/// All that the cache needs to know of a request's headers, apart from its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    /// Why only the origin can answer.
    pub bypass: Option<Reason>,
    /// It may share only public responses (RFC 9111 3.5).
    pub credentials: bool,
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
        traits.credentials |= credentials.headers.contains(name);
        match name.as_str() {
            "authorization" | "proxy-authorization" | "x-api-key" => traits.credentials = true,
            "cookie" => {
                traits.credentials |=
                    credentials.cookies.is_empty() || has_cookie(value, &credentials.cookies);
            }
            "if-none-match" | "if-modified-since" => traits.conditional = true,
            "range" => traits.range = true,
            "cache-control" => *cache_control_reloads.get_or_insert(false) |= asks_for_reload(value),
            "pragma" => pragma_reloads |= cache_control::says_no_cache(value),
            "upgrade" => traits.bypass = Some(Reason::Upgrade),
            "content-length" if syntax::number(value.as_bytes().trim_ascii()) == Some(0) => {}
            // The body is not in the key, and some origins read it.
            "content-length" | "transfer-encoding" => traits.bypass = Some(Reason::RequestBody),
            // These are for the origin alone (RFC 9111 4.3.2).
            "if-match" | "if-unmodified-since" => traits.bypass = Some(Reason::Precondition),
            // Some frameworks would run another method, whose answer would be stored as the GET's.
            "x-http-method-override" | "x-http-method" | "x-method-override" => {
                traits.bypass = Some(Reason::Method);
            }
            _ => {}
        }
    }
    traits.reload = cache_control_reloads.unwrap_or(pragma_reloads);
    traits
}

fn asks_for_reload(line: &HeaderValue) -> bool {
    cache_control::parse(line).any(|(name, argument)| {
        name.eq_ignore_ascii_case(b"no-cache")
            || (name.eq_ignore_ascii_case(b"max-age") && syntax::number(argument) == Some(0))
    })
}

/// Whether any server could find one of `names` in a `Cookie` line (RFC 6265 4.2).
///
/// Lenient parsers also split at commas and spaces, and trim Unicode spaces from a name. To see a cookie
/// that is not there costs a fill; to miss one gives a user's page away.
fn has_cookie(line: &HeaderValue, names: &[String]) -> bool {
    line.as_bytes().split(|byte| b";, \t\"".contains(byte)).any(|cookie| {
        let (name, _) = syntax::cut(cookie, b'=');
        !name.is_ascii() || pattern::may_be_listed(names, name)
    })
}
