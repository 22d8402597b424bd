//! Who may use the admin port.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{Request, StatusCode};

use super::fault::Fault;
use crate::upstream::claims;

/// A request extension: the peer is a `--trusted-proxy`.
#[derive(Clone, Copy)]
pub struct FromTrustedProxy;

#[derive(Clone, Copy)]
pub struct Guard {
    /// A `Hash` compares in constant time.
    token: Option<blake3::Hash>,
    metrics_token: Option<blake3::Hash>,
}

impl Guard {
    pub fn new(token: Option<&str>, metrics_token: Option<&str>) -> Self {
        let [token, metrics_token] =
            [token, metrics_token].map(|token| token.map(|token| blake3::hash(token.as_bytes())));
        Self { token, metrics_token }
    }

    pub(super) fn check<B>(self, request: &Request<B>) -> Result<(), Fault> {
        let host = request.uri().authority().map(Authority::as_str).or_else(|| text(request, HOST.as_str()));
        if !request.method().is_safe() && is_cross_site(request, host) {
            return Err(Fault(
                StatusCode::FORBIDDEN,
                "a page on another site cannot use the admin port".into(),
            ));
        }
        // The page holds no data until its script sends the token, and probes have none to send.
        let is_open = matches!(request.uri().path(), "/" | "/healthz" | "/readyz");
        let is_scraper = request.uri().path() == "/metrics"
            && self.metrics_token.is_some()
            && bearer(request) == self.metrics_token;
        match self.token {
            _ if is_scraper => Ok(()),
            None if host.is_some_and(may_be_rebound) => Err(Fault(
                StatusCode::FORBIDDEN,
                "without a token, the admin port answers only to localhost or an IP address".into(),
            )),
            None if !request.method().is_safe() && may_be_a_visitors(request) => Err(Fault(
                StatusCode::FORBIDDEN,
                "a forwarded order needs --admin-token, or its proxy must be a --trusted-proxy".into(),
            )),
            Some(token) if !is_open && bearer(request) != Some(token) => Err(Fault(
                StatusCode::UNAUTHORIZED,
                "the admin token is missing or wrong; send it as Authorization: Bearer TOKEN".into(),
            )),
            _ => Ok(()),
        }
    }
}

/// A value that is not text reads as empty, which no check accepts.
fn text<'a, B>(request: &'a Request<B>, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

fn bearer<B>(request: &Request<B>) -> Option<blake3::Hash> {
    let (scheme, token) = text(request, AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| blake3::hash(token.trim().as_bytes()))
}

/// Browsers put one of these headers on every POST, and a page cannot forge them. curl sends neither.
fn is_cross_site<B>(request: &Request<B>, host: Option<&str>) -> bool {
    match (text(request, "sec-fetch-site"), text(request, ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, authority)| Some(authority) != host),
        (None, None) => false,
    }
}

/// A proxy on this machine opens a loopback port to all its visitors.
fn may_be_a_visitors<B>(request: &Request<B>) -> bool {
    request.headers().keys().any(claims::tells_of_a_proxy)
        && request.extensions().get::<FromTrustedProxy>().is_none()
}

/// Another site can point its own name at loopback, and its pages then count as same-origin.
fn may_be_rebound(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return true };
    let name = authority.host();
    !name.eq_ignore_ascii_case("localhost") && name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
}
