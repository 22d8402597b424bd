//! Headers in which a proxy speaks of its client, or of the request that the client made.
//!
//! The app acts on them, so each is either removed before the cache sees it, or told apart by the cache.

use http::header::{FORWARDED, HOST, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use smallvec::SmallVec;
use tower_stampede::internal::header_names::{FORWARDED_HOST, FORWARDED_PROTO, read_alike};
use tower_stampede::internal::lists;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The cache keys on each `X-Forwarded-*` header, so this one carries the other claims into the key. The app never
/// gets it.
pub const REWRITES: HeaderName = HeaderName::from_static("x-forwarded-rewrites");

const X_FORWARDED: &str = "x-forwarded-";

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// Who the client is. It differs for each client, so it stays out of the key.
    Address,
    /// `Forwarded` or `X-Forwarded-*`, which the cache knows.
    Forwarding,
    /// Another header that frameworks let overrule the request's scheme, host or path.
    Rewrite,
    /// No peer may send it. CGI turns `Proxy` into the app's own `HTTP_PROXY`.
    Forbidden,
}

const BY_NAME: &[(&str, Claim)] = &[
    ("cf-connecting-ip", Claim::Address),
    ("client-ip", Claim::Address),
    ("fastly-client-ip", Claim::Address),
    ("forwarded-for", Claim::Address),
    ("true-client-ip", Claim::Address),
    ("x-client-ip", Claim::Address),
    ("x-cluster-client-ip", Claim::Address),
    ("x-forwarded", Claim::Address),
    ("x-forwarded-for", Claim::Address),
    ("x-original-forwarded-for", Claim::Address),
    ("x-real-ip", Claim::Address),
    ("forwarded", Claim::Forwarding),
    ("cf-visitor", Claim::Rewrite),
    ("front-end-https", Claim::Rewrite),
    ("script-name", Claim::Rewrite),
    ("x-host", Claim::Rewrite),
    ("x-http-host-override", Claim::Rewrite),
    ("x-rewrite-url", Claim::Rewrite),
    ("x-scheme", Claim::Rewrite),
    ("x-script-name", Claim::Rewrite),
    ("x-url-scheme", Claim::Rewrite),
    ("proxy", Claim::Forbidden),
    ("x-forwarded-rewrites", Claim::Forbidden),
];

const BY_START: &[(&str, Claim)] = &[
    (X_FORWARDED, Claim::Forwarding),
    ("forwarded-", Claim::Rewrite),
    ("x-envoy-original-", Claim::Rewrite),
    ("x-original-", Claim::Rewrite),
];

impl Claim {
    /// For a lowercase name, with `_` read as `-`.
    pub fn of(name: &[u8]) -> Option<Self> {
        let is_named = |(known, _): &&(&str, Self)| read_alike(known.as_bytes(), name);
        let starts = |(known, _): &&(&str, Self)| {
            name.get(..known.len()).is_some_and(|start| read_alike(known.as_bytes(), start))
        };
        BY_NAME.iter().find(is_named).or_else(|| BY_START.iter().find(starts)).map(|(_, claim)| *claim)
    }
}

pub fn is_address(name: &HeaderName) -> bool {
    Claim::of(name.as_ref()) == Some(Claim::Address)
}

/// Whether the header shows that a proxy has passed the request on. Purge plugins send the scheme themselves.
pub fn tells_of_a_proxy(name: &HeaderName) -> bool {
    match Claim::of(name.as_ref()) {
        Some(Claim::Address | Claim::Forwarding) => *name != FORWARDED_PROTO,
        Some(Claim::Rewrite | Claim::Forbidden) | None => name == VIA,
    }
}

/// What a route's key holds.
pub struct Keyed {
    /// Its partition and credential headers.
    pub headers: Vec<HeaderName>,
    pub host: bool,
}

/// Leaves the claims that the app may get. Returns one that was removed because its sender is not trusted.
pub fn screen<B>(request: &mut Request<B>, is_trusted: bool, keyed: &Keyed) -> Option<HeaderName> {
    let mut removed = SmallVec::<[HeaderName; 8]>::new();
    let mut rewrites = SmallVec::<[&HeaderName; 4]>::new();
    for name in request.headers().keys() {
        let Some(claim) = Claim::of(name.as_ref()) else { continue };
        if *name == FORWARDED_PROTO || is_trusted && keyed.headers.contains(name) {
            continue;
        }
        if !is_trusted || !is_passed_on(request, name, claim, keyed) {
            removed.push(name.clone());
        } else if claim == Claim::Rewrite && !only_repeats(request, name) {
            rewrites.push(name);
        }
    }
    let rewrites = summary(request.headers(), rewrites);
    for name in &removed {
        request.headers_mut().remove(name);
    }
    if let Some(rewrites) = rewrites {
        request.headers_mut().insert(REWRITES, rewrites);
    }
    removed.into_iter().next().filter(|_| !is_trusted)
}

/// For a trusted proxy's claim. One that adds nothing must not keep its request from the entry of a warm-up.
fn is_passed_on<B>(request: &Request<B>, name: &HeaderName, claim: Claim, keyed: &Keyed) -> bool {
    let headers = request.headers();
    match name.as_str() {
        // Proxies write dashes, so this is a visitor's header that the proxy did not recognise.
        spelled if spelled.contains('_') => false,
        "x-forwarded-host" | "x-forwarded-port" => keyed.host,
        "forwarded" => keyed.host && !(headers.contains_key(FORWARDED_FOR) && only_repeats(request, name)),
        // It names the proxy, and the cache takes it for the host when there is no other.
        "x-forwarded-server" => headers.contains_key(&FORWARDED_HOST) || !request.method().is_safe(),
        _ => claim != Claim::Forbidden,
    }
}

/// Whether the header says nothing of the URL that the key does not hold already.
fn only_repeats<B>(request: &Request<B>, name: &HeaderName) -> bool {
    let headers = request.headers();
    let scheme = headers.get(&FORWARDED_PROTO).map_or(&b"http"[..], HeaderValue::as_bytes);
    let own_host = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let own_host = own_host.or_else(|| headers.get(HOST).map(HeaderValue::as_bytes));
    let host = headers.get(&FORWARDED_HOST).map(HeaderValue::as_bytes).or(own_host).unwrap_or_default();
    if name == FORWARDED {
        let mut parameters = lists::tokens(headers, name).flat_map(|hop| hop.split(|byte| *byte == b';'));
        return parameters.all(|parameter| repeats_in_forwarded(parameter, scheme, host));
    }
    let implied: &[u8] = match (name.as_str(), scheme) {
        ("x-scheme" | "x-url-scheme", _) => scheme,
        ("front-end-https", b"https") => b"on",
        ("cf-visitor", b"https") => br#"{"scheme":"https"}"#,
        ("cf-visitor", b"http") => br#"{"scheme":"http"}"#,
        ("x-host" | "x-original-host", _) => host,
        ("x-original-uri" | "x-original-url" | "x-rewrite-url" | "x-envoy-original-path", _) => {
            request.uri().path_and_query().map_or("/", |target| target.as_str()).as_bytes()
        }
        _ => return false,
    };
    headers.get_all(name).iter().map(HeaderValue::as_bytes).eq([implied])
}

fn repeats_in_forwarded(parameter: &[u8], scheme: &[u8], host: &[u8]) -> bool {
    let mut parts = parameter.trim_ascii().splitn(2, |byte| *byte == b'=');
    let name = parts.next().unwrap_or_default();
    let value = parts.next().unwrap_or_default();
    let value = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value);
    let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    is("for") || is("by") || is("proto") && value == scheme || is("host") && value == host
}

/// Each value has its length before it, so different headers never give the same bytes.
fn summary(headers: &HeaderMap, mut names: SmallVec<[&HeaderName; 4]>) -> Option<HeaderValue> {
    if names.is_empty() {
        return None;
    }
    names.sort_unstable_by_key(|name| name.as_str());
    let mut bytes = Vec::new();
    for name in names {
        for value in headers.get_all(name) {
            bytes.extend_from_slice(format!("{name}:{}:", value.len()).as_bytes());
            bytes.extend_from_slice(value.as_bytes());
        }
    }
    HeaderValue::from_bytes(&bytes).ok()
}
