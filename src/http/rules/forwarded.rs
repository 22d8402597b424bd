//! What proxies report of a request, in `Forwarded` (RFC 7239) and in the `X-Forwarded-*` headers.

use http::Uri;
use http::header::{FORWARDED, HOST, HeaderMap, HeaderName};
use smallvec::SmallVec;

use super::syntax;
use crate::common::header_names::{FORWARDED_HOST, FORWARDED_PROTO, read_alike};
use crate::common::lists;

/// A part of the field that an origin may build links from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim<'a> {
    /// The start of one proxy's element. Servers differ on which element they believe.
    Hop,
    Host(&'a [u8]),
    Proto(&'a [u8]),
    /// A parameter in which a parser that ignores quotes could find others.
    Ambiguous(&'a [u8]),
}

/// Leaves out `for` and `by`, which differ for each client.
pub(crate) fn claims(request: &HeaderMap) -> impl Iterator<Item = Claim<'_>> {
    let elements =
        request.get_all(FORWARDED).into_iter().flat_map(|line| lists::split(line.as_bytes(), b","));
    elements.flat_map(|element| [Claim::Hop].into_iter().chain(lists::split(element, b";").filter_map(claim)))
}

fn claim(parameter: &[u8]) -> Option<Claim<'_>> {
    let (name, value) = syntax::cut(parameter, b'=');
    let value = syntax::unquoted(value.unwrap_or_default().trim_ascii());
    match name.trim_ascii() {
        _ if name.iter().chain(value).any(|byte| b",;=".contains(byte)) => Some(Claim::Ambiguous(parameter)),
        name if name.eq_ignore_ascii_case(b"host") => Some(Claim::Host(value)),
        name if name.eq_ignore_ascii_case(b"proto") => Some(Claim::Proto(value)),
        _ => None,
    }
}

/// Whether this is an `X-Forwarded-*` header, however an origin may read it.
pub(crate) fn is_x_forwarded(name: &[u8]) -> bool {
    const PREFIX: &[u8] = b"x-forwarded-";
    name.get(..PREFIX.len()).is_some_and(|start| read_alike(start, PREFIX))
}

/// Whether a key may hold something of this header.
#[inline]
pub(crate) fn may_be_keyed(name: &HeaderName) -> bool {
    let text = name.as_str();
    name == FORWARDED || (is_x_forwarded(text.as_bytes()) && text != "x-forwarded-for")
}

/// Whether it is in the key whatever its value, unlike those that proxies add to every request.
pub(crate) fn is_always_keyed(name: &[u8]) -> bool {
    let usual = ["for", "host", "proto", "server", "port", "scheme", "protocol", "ssl"];
    let rest = name.strip_prefix(b"x-forwarded-");
    is_x_forwarded(name) && !usual.iter().any(|usual| rest == Some(usual.as_bytes()))
}

/// The `X-Forwarded-*` headers that say more than the scheme and the host do, sorted by name.
///
/// Load balancers send some with every request, and a warm-up sends none. Both must get one key.
pub(crate) fn keyed_names<'a>(
    request: &'a HeaderMap,
    uri: &Uri,
    ignore_host: bool,
) -> SmallVec<[&'a HeaderName; 8]> {
    let says_more = |name: &&HeaderName| match name.as_str() {
        // The first differs for each client, and the others have fields of their own.
        "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto" => false,
        // It names the proxy. The few servers that take it for the host prefer `X-Forwarded-Host`.
        "x-forwarded-server" => !(ignore_host || request.contains_key(&FORWARDED_HOST)),
        "x-forwarded-port" => !(ignore_host || agree(syntax::single(request, *name), port(request, uri))),
        "x-forwarded-scheme" | "x-forwarded-protocol" => {
            !agree(syntax::single(request, *name), scheme(request, uri))
        }
        "x-forwarded-ssl" => !agree(syntax::single(request, *name), by_scheme(request, uri, [b"off", b"on"])),
        other => is_x_forwarded(other.as_bytes()),
    };
    let mut names: SmallVec<[&HeaderName; 8]> = request.keys().filter(says_more).collect();
    names.sort_unstable_by_key(|name| name.as_str());
    names
}

fn agree(stated: Option<&[u8]>, implied: Option<&[u8]>) -> bool {
    stated.is_some() && stated == implied
}

/// The scheme that the visitor used.
fn scheme<'a>(request: &'a HeaderMap, uri: &'a Uri) -> Option<&'a [u8]> {
    if request.contains_key(&FORWARDED_PROTO) {
        return syntax::single(request, &FORWARDED_PROTO);
    }
    Some(uri.scheme_str().unwrap_or("http").as_bytes())
}

fn by_scheme(request: &HeaderMap, uri: &Uri, [plain, secure]: [&'static [u8]; 2]) -> Option<&'static [u8]> {
    match scheme(request, uri)? {
        b"http" => Some(plain),
        b"https" => Some(secure),
        _ => None,
    }
}

/// The port in the visitor's host, or else that of the scheme.
fn port<'a>(request: &'a HeaderMap, uri: &'a Uri) -> Option<&'a [u8]> {
    let host = if request.contains_key(&FORWARDED_HOST) {
        syntax::single(request, &FORWARDED_HOST)?
    } else {
        let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
        authority.or_else(|| syntax::single(request, HOST)).unwrap_or_default()
    };
    // The last piece of an IPv6 address ends in a bracket, so it is no number.
    let stated = host.rsplit(|byte| *byte == b':').next().filter(|last| last.len() < host.len());
    let stated = stated.filter(|last| syntax::number(last).is_some());
    stated.or_else(|| by_scheme(request, uri, [b"80", b"443"]))
}
