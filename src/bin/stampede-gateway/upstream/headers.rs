//! Which headers cross the proxy, and which it adds.

use std::net::IpAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, TRANSFER_ENCODING, UPGRADE, VARY, VIA,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use tower_stampede::internal::header_names::{
    API_KEY, FORWARDED_HOST, FORWARDED_PROTO, METHOD_OVERRIDES, is_routine, read_alike,
};
use tower_stampede::internal::{hop_by_hop, lists};

use super::claims::{Claim, FORWARDED_FOR, REWRITES};
use crate::message::has_token;

const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Starts of headers that responses often vary by.
const OFTEN_VARIED_BY: [&str; 2] = ["accept-", "user-agent"];

/// Who sent a request.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// It is a load balancer whose forwarding headers are believed.
    pub trusted: bool,
}

/// A peer with its address in writing, which all its requests share.
pub struct Client {
    peer: Peer,
    address: HeaderValue,
}

impl From<Peer> for Client {
    fn from(peer: Peer) -> Self {
        let address = peer.address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self { peer, address }
    }
}

/// Makes a client's headers those for the upstream. Its claims have been screened.
///
/// `keyed` lists the headers that the route's cache tells apart, so that they cannot poison it.
///
/// Returns the names that an upstream may read in headers spelled with `_`, unknown to the cache.
pub fn forward(request: &mut Parts, client: &Client, keyed: &[HeaderName]) -> Vec<String> {
    let Client { peer, address } = client;
    let headers = &mut request.headers;
    let authority = request.uri.authority().and_then(|authority| authority.as_str().parse().ok());
    if let Some(authority) = authority {
        headers.insert(HOST, authority);
    }

    let mut dropped = Vec::new();
    let mut aliases = Vec::new();
    for name in headers.keys().filter(|name| !is_routine(name)) {
        let alias = alias(name);
        // hyper has answered `Expect` itself by the time that the body is read.
        let is_dropped = hop_by_hop::is_always(name)
            || *name == EXPECT
            || *name == REWRITES
            || alias.as_ref().is_some_and(|alias| is_disguised(name, alias, keyed));
        if is_dropped {
            dropped.push(name.clone());
        } else {
            aliases.extend(alias);
        }
    }
    let takes_trailers = dropped.contains(&TE) && has_token(headers, TE, "trailers");
    for name in dropped {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }

    // Room for all that is added, so that the map grows once.
    let _ = headers.try_reserve(5);
    if !peer.trusted || !headers.contains_key(FORWARDED_FOR) {
        headers.entry(REAL_IP).or_insert(address.clone());
    }
    append_to_line(headers, FORWARDED_FOR, address.clone());
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(&FORWARDED_HOST).or_insert(host);
    }
    headers.entry(&FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    append_to_line(headers, VIA, via(request.version));
    // RFC 9113 §8.2.3
    join_lines(headers, COOKIE, b"; ");
    aliases
}

/// Makes the upstream's headers those for the cache and the client.
pub fn relay(headers: &mut HeaderMap) {
    // RFC 9112 §6.3: the coding framed the body, so a length beside it is wrong.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    hop_by_hop::strip(headers);
    // The client's address is added behind the cache, which could not tell these variants apart.
    let is_address = |name: &[u8]| Claim::of(&name.to_ascii_lowercase()) == Some(Claim::Address);
    if lists::tokens(headers, VARY).any(is_address) {
        headers.append(VARY, HeaderValue::from_static("*"));
    }
}

/// Keeps a response from being shared if `X_Device`, say, may have chosen its variant.
pub fn distrust_aliases(response: &mut HeaderMap, aliases: &[String]) {
    if aliases.iter().any(|alias| has_token(response, VARY, alias)) {
        response.append(VARY, HeaderValue::from_static("*"));
    }
}

/// Asks for, or agrees to, a switch of protocols.
pub fn upgrade_to(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// CGI and its heirs read `_` as `-`.
fn alias(name: &HeaderName) -> Option<String> {
    name.as_str()
        .bytes()
        .fold(false, |any, byte| any | (byte == b'_'))
        .then(|| name.as_str().replace('_', "-"))
}

/// Whether an upstream may take the header for one that the cache found absent.
///
/// Credentials other than the API key pass, since clients do sign in with the likes of `Private_Token`
/// and `Remote_User`. The cache counts those in either spelling.
fn is_disguised(name: &HeaderName, alias: &str, keyed: &[HeaderName]) -> bool {
    let mut starts = OFTEN_VARIED_BY.iter().chain(&METHOD_OVERRIDES).chain(&[API_KEY]);
    let is_heeded = starts.any(|start| alias.starts_with(start))
        || keyed.iter().any(|keyed| read_alike(keyed.as_ref(), name.as_ref()));
    is_heeded && !keyed.contains(name)
}

fn via(version: Version) -> HeaderValue {
    HeaderValue::from_static(match version {
        Version::HTTP_10 => "1.0 stampede",
        Version::HTTP_2 => "2 stampede",
        _ => "1.1 stampede",
    })
}

fn append_to_line(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    if headers.append(&name, value) {
        join_lines(headers, name, b", ");
    }
}

/// Many apps read only one line of a header.
fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    if headers.get_all(&name).iter().nth(1).is_none() {
        return;
    }
    let lines: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(joined) = HeaderValue::from_bytes(&lines.join(separator)) {
        headers.insert(name, joined);
    }
}
