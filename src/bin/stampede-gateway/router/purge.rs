//! Answers PURGE, BAN and PURGEKEYS on the public port.

use http::header::ALLOW;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode};
use tower_stampede::internal::redact;
use tower_stampede::internal::throttle::Throttle;
use tower_stampede::{Cache, Purge, PurgeError};

use super::bans::{self, Ban};
use super::client;
use super::site::Site;
use crate::message::{BoxBody, plain};
use crate::upstream::Peer;

const NO_WILDCARD: &str = "* is no wildcard, so only that one URL was purged; for a prefix, send /prefix/.* with x-purge-method: regex";

static FAILURES: Throttle = Throttle::new();

pub fn answer<B>(
    cache: Cache,
    site: &Site,
    peer: Peer,
    request: &Request<B>,
    was_forwarded: bool,
) -> impl Future<Output = Response<BoxBody>> + use<B> {
    let target = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
    let bans = check_sender(site, peer, request, was_forwarded)
        .map(|()| bans::read(request.method(), target, request.headers(), &site.tag_headers));
    let may_be_a_wildcard = request.uri().path().ends_with("/*") && bans == Ok(Ok(vec![Ban::Url]));
    let host = client::host(request, peer);
    let purges = bans.map(|bans| bans.map(|bans| purges_for(bans, site, host, target)));
    let method = request.method().clone();
    let path = redact::path(request.uri().path()).to_owned();
    async move {
        let purges = match purges {
            Ok(purges) => purges,
            Err(cause) => return refusal(cause),
        };
        let (status, text) =
            match async { cache.purge_many(purges.map_err(PurgeError::Invalid)?).await }.await {
                // A wiki has a page of that name, but a sender that meant a wildcard must not be told of a success.
                Ok(()) if may_be_a_wildcard => (StatusCode::BAD_REQUEST, NO_WILDCARD.to_owned()),
                Ok(()) => (StatusCode::OK, "Purged".to_owned()),
                Err(PurgeError::Invalid(cause)) => (StatusCode::BAD_REQUEST, cause),
                Err(unconfirmed) => (StatusCode::SERVICE_UNAVAILABLE, unconfirmed.to_string()),
            };
        // Plugins seldom read the answer.
        if status == StatusCode::OK {
            tracing::debug!(%method, path, "purged for an application");
        } else if let Some(failures) = FAILURES.admit() {
            tracing::warn!(%method, path, cause = text, failures, "an application's purge failed");
        }
        plain(status, &text)
    }
}

fn check_sender<B>(
    site: &Site,
    peer: Peer,
    request: &Request<B>,
    was_forwarded: bool,
) -> Result<(), &'static str> {
    let sender = client::address(request.headers(), peer, &site.trusted);
    if !sender.is_some_and(|sender| client::is_in(&site.purge_from, sender)) {
        return Err("this address may not purge");
    }
    // The address is the proxy's, which all its visitors have.
    if was_forwarded && !peer.trusted {
        static WARNINGS: Throttle = Throttle::new();
        if let Some(purges) = WARNINGS.admit() {
            tracing::warn!(proxy = %peer.address, purges, "refused a forwarded purge, as its proxy is no --trusted-proxy");
        }
        return Err("a forwarded purge needs a trusted proxy");
    }
    Ok(())
}

fn refusal(cause: &str) -> Response<BoxBody> {
    let allowed = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS");
    let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, cause);
    refusal.headers_mut().insert(ALLOW, allowed);
    refusal
}

fn purges_for(bans: Vec<Ban>, site: &Site, host: &str, target: &str) -> Vec<Purge> {
    let purge = |ban| match ban {
        Ban::Url => site.purge_for_url(&format!("http://{host}{target}")),
        Ban::Host => Purge::host(host),
        Ban::Prefix(prefix) => Purge::prefix(prefix),
        Ban::Tag { name, soft: false } => Purge::tag(name),
        Ban::Tag { name, soft: true } => Purge::tag(name).soft(),
        Ban::All => Purge::all(),
    };
    bans.into_iter().map(purge).collect()
}
