//! Why a response was not cached.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])+ $variant:ident => $label:literal,)+) => {
        /// Why a request went to the origin alone, or its response was not stored.
        ///
        /// Its label is the `detail` in `Cache-Status`, and the `reason` in traces and metrics.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])+ $variant,)+
        }

        impl Reason {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)+];

            /// A short, stable label, such as `set-cookie`.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)+
                }
            }
        }
    };
}

reasons! {
    /// The method is not GET or HEAD, is overridden by a header, or is a gRPC method that is not listed. Or the request
    /// is part of a resumable upload.
    Method => "method",
    /// The layer's `bypass_if` or `bypass_cookies` chose the request.
    Predicate => "predicate",
    /// The cache is [`disabled`](crate::Cache::disabled).
    Disabled => "disabled",
    /// The request or the response switches protocols.
    Upgrade => "upgrade",
    /// A GET has a body, or a gRPC request is too large or is not one message.
    RequestBody => "request-body",
    /// The request has `If-Match` or `If-Unmodified-Since`, which only the origin can judge.
    Precondition => "precondition",
    /// The URL and the other parts of the key are over 16 KiB.
    KeyTooLong => "key-too-long",
    /// A `Range` is not one range of bytes. Or a HEAD, a range or a conditional request found no entry, and a fill may
    /// not change it, as when it is signed.
    Partial => "partial",
    /// The request has credentials, and the response is not marked `public` or `s-maxage`.
    Credentials => "credentials",
    /// The response is marked `private`.
    Private => "private",
    /// The response is marked `no-store`.
    NoStore => "no-store",
    /// The response sets a cookie, or has a form token while a layer outside the cache may set one.
    SetCookie => "set-cookie",
    /// The response has `Vary: *`, or a `Vary` that is malformed or too long.
    Vary => "vary",
    /// The response is an event stream, or a body with no length or lifetime was still arriving after 5 s.
    Stream => "stream",
    /// The status is never stored, or only with a lifetime from the origin.
    Status => "status",
    /// The response has no lifetime left and no validator to renew it with, or states none while the TTL is zero.
    NoLifetime => "no-lifetime",
    /// The body is over the layer's `max_body`.
    TooLarge => "too-large",
    /// The response has over 8,192 tags, or a `Cache-Groups` that cannot be read.
    TooManyTags => "too-many-tags",
    /// A layer further in, over the same cache, handles the route.
    InnerLayer => "inner-layer",
    /// The request waited for two fills, and could use neither.
    Outrun => "outrun",
    /// The origin failed: an error, a panic, a cut body, a 5xx, a 408 or a 429.
    OriginFailed => "origin-failed",
    /// The wait for a fill, or the fill itself, ran out of time.
    Timeout => "timeout",
    /// Too many requests are waiting already, or this one would get no turn at the origin in time.
    Overloaded => "overloaded",
    /// The layer's `absent_if` predicate chose the request, or the URL is not warmed.
    Absent => "absent",
    /// The layer is in [shadow mode](crate::CacheLayer::shadow).
    Shadow => "shadow",
    /// A [check](crate::CacheLayer::verify) has found that callers get different answers for the path.
    Personal => "personal",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
