//! Headers that the cache goes by, and that the gateway must therefore set, pass on or guard.

use http::HeaderName;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, DNT, HOST, REFERER, UPGRADE_INSECURE_REQUESTS, USER_AGENT,
};

pub static CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// In the key, unless the host is ignored.
pub static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
/// Always in the key.
pub static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// A credential under every policy.
pub const API_KEY: &str = "x-api-key";

/// Some frameworks run the method that one of these names, in place of the request's own.
pub const METHOD_OVERRIDES: [&str; 3] = ["x-http-method", "x-http-method-override", "x-method-override"];

/// Whether an origin may take two lowercase names for one header. CGI and its heirs read `_` as `-`.
pub fn read_alike(one: &[u8], other: &[u8]) -> bool {
    let dashed = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
    one.len() == other.len() && one.iter().map(dashed).eq(other.iter().map(dashed))
}

/// Whether it is one that browsers send with most requests, and that no rule on credentials, conditions, forwarding or
/// connections speaks of. A pass over a request's headers can skip it.
#[inline]
#[rustfmt::skip]
pub fn is_routine(name: &HeaderName) -> bool {
    matches!(*name,
        ACCEPT | ACCEPT_ENCODING | ACCEPT_LANGUAGE | DNT | HOST | REFERER | UPGRADE_INSECURE_REQUESTS | USER_AGENT
    ) || matches!(name.as_str(),
        "priority" | "sec-ch-ua" | "sec-ch-ua-mobile" | "sec-ch-ua-platform"
        | "sec-fetch-dest" | "sec-fetch-mode" | "sec-fetch-site" | "sec-fetch-user"
    )
}
