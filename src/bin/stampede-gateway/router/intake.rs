//! Settles what a request means before the cache sees it, so that the key and the upstream agree.
//!
//! This is on the path of every hit: an ordinary request costs one pass over its headers.

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};
use tower_stampede::internal::header_names::{FORWARDED_HOST, FORWARDED_PROTO, is_routine};
use tower_stampede::internal::{hop_by_hop, lists};

use super::host;
use crate::message::{MAX_REQUEST_HEAD, has_token};
use crate::upstream::claims::{self, Claim};

pub type Refusal = (StatusCode, &'static str);

const BAD_HOST: Refusal = (StatusCode::BAD_REQUEST, "a request needs exactly one valid host");
const BAD_TARGET: Refusal = (StatusCode::BAD_REQUEST, "the request target must start with /");
const LARGE_HEAD: Refusal =
    (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the request's head is over 64 KiB");

/// What the pass over the headers found, for the decisions that depend on the route or the connection.
#[derive(Default)]
pub struct Findings {
    /// Some header is a [`Claim`].
    pub has_claims: bool,
    /// The request says that a proxy has passed it on.
    pub was_forwarded: bool,
    /// The credentials sign in the connection that carries them, and not just this request.
    pub signs_in: bool,
}

/// RFC 9112 §3.2 asks for `Host` even beside an absolute target. [`admit`] checks the other targets.
pub fn require_host_header<B>(request: &Request<B>) -> Result<(), Refusal> {
    let is_absolute = request.version() == Version::HTTP_11 && request.uri().authority().is_some();
    if is_absolute && !request.headers().contains_key(HOST) { Err(BAD_HOST) } else { Ok(()) }
}

pub fn admit<B>(request: &mut Request<B>) -> Result<Findings, Refusal> {
    if request.method() == Method::CONNECT {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not supported"));
    }
    let mut hosts = 0;
    let mut hop_by_hop = false;
    let mut findings = Findings::default();
    // hyper's limit on its buffer lets a longer head through if that arrives in few reads.
    let mut head_length = length_without_headers(request);
    for (name, value) in request.headers() {
        head_length += name.as_str().len() + value.len() + ": \r\n".len();
        match *name {
            HOST if !host::is_valid(value.as_bytes()) => return Err(BAD_HOST),
            HOST => hosts += 1,
            CONNECTION => hop_by_hop |= !value.as_bytes().eq_ignore_ascii_case(b"keep-alive"),
            UPGRADE | TRANSFER_ENCODING => hop_by_hop = true,
            AUTHORIZATION => findings.signs_in |= is_connection_based(value),
            VIA => findings.was_forwarded = true,
            _ if is_routine(name) => {}
            _ if Claim::of(name.as_ref()).is_some() => {
                findings.has_claims = true;
                findings.was_forwarded = findings.was_forwarded || claims::tells_of_a_proxy(name);
            }
            _ => {}
        }
    }
    if head_length > MAX_REQUEST_HEAD {
        return Err(LARGE_HEAD);
    }
    if hop_by_hop {
        settle_hop_by_hop(request)?;
    }
    settle_host(request, hosts)?;
    if request.version() == Version::HTTP_2 {
        move_scheme_to_header(request);
    }
    if findings.has_claims {
        drop_implied_forwarding(request);
    }
    Ok(findings)
}

/// The bytes of the request line and of the blank line, as HTTP/1 writes them.
fn length_without_headers<B>(request: &Request<B>) -> usize {
    let authority = request.uri().authority().map_or(0, |authority| authority.as_str().len());
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    request.method().as_str().len() + authority + target + "  HTTP/1.1\r\n\r\n".len()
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
    // A proxy may pass on its visitor's `Connection`, which must not undo what the proxy says of that visitor.
    let is_claim = |name: &HeaderName| Claim::of(name.as_ref()).is_some();
    for name in named.into_iter().filter(|name| !frames_the_request(name) && !is_claim(name)) {
        headers.remove(name);
    }
    if !upgrades {
        headers.remove(UPGRADE);
    }
    Ok(())
}

/// An offer of TLS or HTTP/2 is declined (RFC 9110 §7.8). Java's clients make one on every request, and such a tunnel
/// would carry requests past these checks.
fn asks_for_upgrade(headers: &HeaderMap) -> bool {
    let is_declined = |protocol: &[u8]| {
        let name = protocol.split(|byte| *byte == b'/').next().unwrap_or_default();
        ["tls", "h2c", "h2", "http"].iter().any(|declined| name.eq_ignore_ascii_case(declined.as_bytes()))
    };
    has_token(headers, CONNECTION, "upgrade") && !lists::tokens(headers, UPGRADE).any(is_declined)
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
    if !host::is_valid(authority.as_str().as_bytes()) {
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
    let same_host = host.is_some_and(|host| only(&FORWARDED_HOST, host));
    let plain = only(&FORWARDED_PROTO, b"http");
    if same_host {
        request.headers_mut().remove(&FORWARDED_HOST);
    }
    if plain {
        request.headers_mut().remove(&FORWARDED_PROTO);
    }
}
