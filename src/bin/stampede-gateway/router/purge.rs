//! Answers PURGE, BAN and PURGEKEYS on the public port.

use http::header::ALLOW;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode};
use tower_stampede::{Cache, Purge, PurgeError};

use super::bans::{self, Ban};
use super::client;
use super::site::Site;
use crate::common::redact;
use crate::common::throttle::Throttle;
use crate::server::message::{BoxBody, plain};
use crate::upstream::Peer;

pub fn answer<B>(
    cache: Cache,
    site: &Site,
    peer: Peer,
    request: &Request<B>,
) -> impl Future<Output = Response<BoxBody>> + use<B> {
    let sender = client::address(request.headers(), peer, &site.trusted);
    let purges =
        sender.filter(|sender| client::is_in(&site.purge_from, *sender)).map(|_| read(site, peer, request));
    if purges.is_some() && !peer.trusted && request.headers().contains_key("x-forwarded-for") {
        static WARNINGS: Throttle = Throttle::new();
        if let Some(purges) = WARNINGS.admit() {
            tracing::warn!(
                proxy = %peer.address,
                purges,
                "a proxy within purge-from lets all its clients purge; name it as a trusted-proxy"
            );
        }
    }
    let (method, path) = (request.method().clone(), redact::path(request.uri().path()).to_owned());
    async move {
        let Some(purges) = purges else {
            let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this address may not purge");
            refusal
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"));
            return refusal;
        };
        let (status, text) =
            match async { cache.purge_many(purges.map_err(PurgeError::Invalid)?).await }.await {
                Ok(()) => (StatusCode::OK, "Purged".to_owned()),
                Err(PurgeError::Invalid(cause)) => (StatusCode::BAD_REQUEST, cause),
                Err(unconfirmed) => (StatusCode::SERVICE_UNAVAILABLE, unconfirmed.to_string()),
            };
        // Plugins seldom read the answer.
        if status == StatusCode::OK {
            tracing::debug!(%method, path, "purged for an application");
        } else {
            tracing::warn!(%method, path, cause = text, "an application's purge failed");
        }
        plain(status, &text)
    }
}

fn read<B>(site: &Site, peer: Peer, request: &Request<B>) -> Result<Vec<Purge>, String> {
    let (host, target) =
        (client::host(request, peer), request.uri().path_and_query().map_or("/", PathAndQuery::as_str));
    let purge = |ban| match ban {
        Ban::Url => site.purge_for_url(&format!("http://{host}{target}")),
        Ban::Host => Purge::host(host),
        Ban::Prefix(prefix) => Purge::prefix(prefix),
        Ban::Tag { name, soft: false } => Purge::tag(name),
        Ban::Tag { name, soft: true } => Purge::tag(name).soft(),
        Ban::All => Purge::all(),
    };
    Ok(bans::read(request.method(), target, request.headers(), &site.tag_headers)?
        .into_iter()
        .map(purge)
        .collect())
}
