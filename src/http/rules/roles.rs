//! What each request header could do to a response that does not say what it depends on.

use http::Method;

use super::forwarded;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It chooses no page, or else the key or the rule for cookies accounts for it.
    Harmless,
    /// `Accept`.
    Type,
    /// `Accept-Language`.
    Language,
    /// `Origin`.
    Origin,
    /// Any value of it may choose another page.
    Unknown,
}

/// Families of fetch metadata, of the client hints that browsers send unasked, and of a mesh's own headers.
const HARMLESS_STARTS: &[&str] =
    &["sec-fetch-", "sec-ch-ua", "x-envoy-downstream-", "x-envoy-peer-metadata", "sec-browsing-topics"];

/// Vendors put their own names before these.
const HARMLESS_ENDS: &[&str] = &[
    "user-agent",
    "client-ip",
    "clientip",
    "real-ip",
    "connecting-ip",
    "connection-ip",
    "remote-ip",
    "remote-addr",
    "forwarded-for",
];

const TRACING_STARTS: &[&str] = &["x-b3-", "x-datadog-", "x-instana-", "ot-tracer-", "sw8", "x-newrelic-"];

const TRACING_ENDS: &[&str] = &[
    "request-id",
    "requestid",
    "correlation-id",
    "correlationid",
    "trace-id",
    "traceid",
    "span-id",
    "traceparent",
    "tracestate",
];

/// `name` is in lower case.
pub(crate) fn of(name: &[u8], method: &Method) -> Role {
    match name {
        b"accept" => Role::Type,
        b"accept-language" => Role::Language,
        b"origin" => Role::Origin,
        // These describe a body, and are in the key with it.
        b"content-type" | b"content-encoding" if !matches!(*method, Method::GET | Method::HEAD) => {
            Role::Harmless
        }
        _ if is_harmless(name) => Role::Harmless,
        _ => Role::Unknown,
    }
}

/// Whether one caller sends other values of it from one request to the next.
pub(crate) fn is_of_one_request(name: &[u8]) -> bool {
    is_of_transport(name) || is_of_tracing(name) || name.starts_with(b"sec-fetch-")
}

/// What browsers send comes first, since every hit asks this of each header.
fn is_harmless(name: &[u8]) -> bool {
    is_of_transport(name)
        || is_of_browser(name)
        || HARMLESS_STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
        || forwarded::is_x_forwarded(name)
        || is_of_proxy(name)
        || is_of_tracing(name)
        || HARMLESS_ENDS.iter().any(|end| name.ends_with(end.as_bytes()))
}

/// A response with a coding varies by `Accept-Encoding` in any case.
#[rustfmt::skip]
fn is_of_transport(name: &[u8]) -> bool {
    matches!(name,
        b"host" | b"accept-encoding" | b"connection" | b"keep-alive" | b"proxy-connection" | b"te" | b"trailer"
        | b"transfer-encoding" | b"content-length" | b"expect" | b"upgrade" | b"http2-settings" | b"priority"
        | b"alt-used" | b"early-data" | b"date" | b"max-forwards"
        | b"cache-control" | b"pragma" | b"if-none-match" | b"if-modified-since" | b"if-range" | b"range"
        | b"grpc-timeout" | b"grpc-encoding" | b"grpc-accept-encoding" | b"grpc-message-type"
        | b"grpc-previous-rpc-attempts"
    )
}

#[rustfmt::skip]
fn is_of_browser(name: &[u8]) -> bool {
    matches!(name,
        b"user-agent" | b"referer" | b"cookie" | b"dnt" | b"sec-gpc" | b"upgrade-insecure-requests"
        | b"purpose" | b"sec-purpose" | b"x-moz" | b"sec-speculation-tags" | b"x-playback-session-id"
    )
}

/// A visitor's country or kind of device is not among these, since apps choose pages by them.
#[rustfmt::skip]
fn is_of_proxy(name: &[u8]) -> bool {
    matches!(name,
        b"via" | b"forwarded" | b"cdn-loop" | b"surrogate-capability" | b"x-real-port" | b"x-client-port"
        | b"cf-connecting-ipv6" | b"cf-pseudo-ipv4" | b"x-appengine-user-ip" | b"cloudfront-viewer-address"
        | b"akamai-origin-hop" | b"fastly-ff" | b"fastly-temp-xff" | b"fastly-orig-accept-encoding" | b"fly-region"
        | b"x-azure-socketip" | b"x-azure-requestchain" | b"x-azure-requestchainv2"
        | b"x-envoy-external-address" | b"x-envoy-attempt-count" | b"x-envoy-expected-rq-timeout-ms"
        | b"x-envoy-decorator-operation"
    )
}

/// The ids and times of one request.
#[rustfmt::skip]
pub(crate) fn is_of_tracing(name: &[u8]) -> bool {
    matches!(name,
        b"baggage" | b"b3" | b"sentry-trace" | b"newrelic" | b"x-dynatrace" | b"x-cloud-trace-context"
        | b"x-ot-span-context" | b"request-context" | b"correlation-context" | b"x-unique-id" | b"postman-token"
        | b"grpc-trace-bin" | b"grpc-tags-bin" | b"amz-sdk-invocation-id" | b"amz-sdk-request" | b"x-goog-api-client"
        | b"cf-ray" | b"x-appengine-request-log-id" | b"x-amz-cf-id" | b"akamai-grn" | b"x-timer" | b"x-varnish"
        | b"x-vercel-id" | b"rndr-id" | b"x-azure-ref" | b"x-arr-log-id"
        | b"x-request-start" | b"x-queue-start" | b"connect-time" | b"total-route-time"
    ) || TRACING_STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
        || TRACING_ENDS.iter().any(|end| name.ends_with(end.as_bytes()))
}
