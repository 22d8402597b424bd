//! Settles what a request means before the cache sees it, so that the key and the upstream agree.
//!
//! This is on the path of every hit: an ordinary request costs one pass over its headers.

use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};

use crate::common::header_names::{FORWARDED_HOST, FORWARDED_PROTO};
use crate::common::{hop_by_hop, lists};
use crate::server::message::has_token;
use crate::upstream::is_address_claim;

pub type Refusal = (StatusCode, &'static str);

const BAD_HOST: Refusal = (StatusCode::BAD_REQUEST, "a request needs exactly one valid host");
const BAD_TARGET: Refusal = (StatusCode::BAD_REQUEST, "the request target must start with /");

/// What the pass over the headers found, for the decisions that depend on the route or the connection.
#[derive(Default)]
pub struct Findings {
    /// There is a `Forwarded` header.
    pub forwarded: bool,
    /// The credentials sign in the connection that carries them, and not just this request.
    pub signs_in: bool,
}

pub fn admit<B>(request: &mut Request<B>) -> Result<Findings, Refusal> {
    if request.method() == Method::CONNECT {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not supported"));
    }
    let (mut hosts, mut hop_by_hop, mut x_forwarded) = (0, false, false);
    let mut findings = Findings::default();
    for (name, value) in request.headers() {
        match *name {
            HOST => hosts += 1,
            CONNECTION => hop_by_hop |= !value.as_bytes().eq_ignore_ascii_case(b"keep-alive"),
            UPGRADE | TRANSFER_ENCODING => hop_by_hop = true,
            AUTHORIZATION => findings.signs_in |= is_connection_based(value),
            FORWARDED => findings.forwarded = true,
            _ => x_forwarded |= name.as_str().starts_with("x-forwarded-"),
        }
    }
    if hop_by_hop {
        settle_hop_by_hop(request)?;
    }
    settle_host(request, hosts)?;
    if request.version() == Version::HTTP_2 {
        move_scheme_to_header(request);
    }
    if x_forwarded {
        drop_implied_forwarding(request);
    }
    Ok(findings)
}

/// RFC 4559 §6. Only the start is compared, since some servers ask for no space after the scheme.
fn is_connection_based(credentials: &HeaderValue) -> bool {
    let credentials = credentials.as_bytes().trim_ascii_start();
    ["ntlm", "negotiate", "kerberos"].iter().any(|scheme| {
        credentials.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    })
}

fn settle_hop_by_hop<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    let upgrades = request.version() == Version::HTTP_11 && asks_for_upgrade(request.headers());
    let headers = request.headers_mut();
    if lists::tokens(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked")) {
        return Err((StatusCode::NOT_IMPLEMENTED, "the only transfer coding is chunked"));
    }
    // RFC 9110 §7.6.1. Dropped behind the cache, a named header would be in the key but not at the upstream.
    let named = hop_by_hop::named_in_connection(headers);
    let frames_the_request =
        |name: &HeaderName| matches!(*name, HOST | CONTENT_LENGTH | TRANSFER_ENCODING | TE | UPGRADE);
    // A proxy may pass on its visitor's `Connection`, who would then be taken for the proxy itself.
    let names_the_client = |name: &HeaderName| name == FORWARDED || is_address_claim(name);
    for name in named.into_iter().filter(|name| !frames_the_request(name) && !names_the_client(name)) {
        headers.remove(name);
    }
    if !upgrades {
        headers.remove(UPGRADE);
    }
    Ok(())
}

/// An offer of HTTP/2 is declined: Java's client makes it on every request, and a tunnel that
/// speaks HTTP/2 would carry requests past these checks.
fn asks_for_upgrade(headers: &HeaderMap) -> bool {
    has_token(headers, CONNECTION, "upgrade")
        && !["h2c", "h2"].iter().any(|name| has_token(headers, UPGRADE, name))
}

/// Leaves the host in one place: the URI on HTTP/2, and `Host` otherwise (RFC 9112 §3.2).
fn settle_host<B>(request: &mut Request<B>, hosts: usize) -> Result<(), Refusal> {
    if hosts > 1 {
        return Err(BAD_HOST);
    }
    let path = request.uri().path();
    if !(path.starts_with('/') || path == "*" && request.method() == Method::OPTIONS) {
        return Err(BAD_TARGET);
    }
    let Some(authority) = request.uri().authority() else {
        return if hosts == 1 || request.version() == Version::HTTP_10 { Ok(()) } else { Err(BAD_HOST) };
    };
    if authority.as_str().contains('@') {
        return Err(BAD_HOST);
    }
    if request.version() != Version::HTTP_2 {
        let host = HeaderValue::from_str(authority.as_str()).map_err(|_| BAD_HOST)?;
        *request.uri_mut() = origin_form(request.uri()).ok_or(BAD_TARGET)?;
        request.headers_mut().insert(HOST, host);
    } else if hosts == 1 {
        request.headers_mut().remove(HOST);
    }
    Ok(())
}

/// The path and query alone. `http://host?query` gets its slash.
pub fn origin_form(uri: &Uri) -> Option<Uri> {
    uri.path_and_query()?.to_string().parse().ok()
}

/// A TLS terminator that speaks HTTP/2 then shares entries with one that speaks HTTP/1.
fn move_scheme_to_header<B>(request: &mut Request<B>) {
    if request.uri().scheme() != Some(&Scheme::HTTPS) {
        return;
    }
    let mut parts = request.uri().clone().into_parts();
    parts.scheme = Some(Scheme::HTTP);
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
        request.headers_mut().entry(&FORWARDED_PROTO).or_insert(HeaderValue::from_static("https"));
    }
}

/// Load balancers often send just what the proxy adds anyway. Left in the key, that would keep
/// their requests from the entries that direct requests and warm-ups make.
fn drop_implied_forwarding<B>(request: &mut Request<B>) {
    let headers = request.headers();
    let only = |name, implied: &[u8]| headers.get_all(name).iter().map(HeaderValue::as_bytes).eq([implied]);
    let authority = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let host = authority.or_else(|| headers.get(HOST).map(HeaderValue::as_bytes));
    let (same_host, plain) =
        (host.is_some_and(|host| only(&FORWARDED_HOST, host)), only(&FORWARDED_PROTO, b"http"));
    if same_host {
        request.headers_mut().remove(&FORWARDED_HOST);
    }
    if plain {
        request.headers_mut().remove(&FORWARDED_PROTO);
    }
}
