//! The public port's stack: intake, then the route's cache layer, then the proxy.

mod bans;
mod client;
mod host;
pub mod intake;
mod purge;
mod site;
mod table;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::Either;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_stampede::internal::grpc;
use tower_stampede::{CacheBody, CacheService};

pub use self::site::{Router, Site};
use crate::message::{BoxBody, boxed, plain, with_boxed_body};
use crate::server::Place;
use crate::upstream::{Forwarding, Peer, Proxy, Tie, claims};

pub type SiteBody = Either<CacheBody<BoxBody>, BoxBody>;

/// One connection's view of the site. It knows the client's address, so no request has to carry it.
pub struct Visit {
    router: Arc<Router>,
    site: Arc<Site>,
    peer: Peer,
    /// A warm-up has none.
    place: Option<Arc<Place>>,
    tie: Tie,
    /// The service for the route last used, kept so that a hit touches no shared count.
    last: Option<(Arc<Forwarding>, CacheService<Proxy>)>,
}

impl Visit {
    pub fn new(router: &Arc<Router>, address: IpAddr, place: Arc<Place>) -> Self {
        let visit = Self::of_admin(router);
        let address = address.to_canonical();
        Self {
            peer: Peer { address, trusted: client::is_in(&visit.site.trusted, address) },
            place: Some(place),
            ..visit
        }
    }

    pub fn of_admin(router: &Arc<Router>) -> Self {
        Self {
            router: router.clone(),
            site: router.site(),
            peer: client::ADMIN,
            place: None,
            tie: Tie::default(),
            last: None,
        }
    }

    /// The real client's address and the route's name, for the access log.
    pub fn describe<B>(&mut self, request: &Request<B>) -> (IpAddr, Arc<str>) {
        self.follow_reload();
        let client =
            client::address(request.headers(), self.peer, &self.site.trusted).unwrap_or(self.peer.address);
        (client, self.site.route(|| client::host(request, self.peer), request.uri().path()).name.clone())
    }

    /// Asks the upstream, and not the cache.
    pub fn fetch(&self, request: Request<()>) -> impl Future<Output = Response<BoxBody>> + use<> {
        let proxy = self.site.route_of(&request).proxy(self.peer, None);
        proxy.oneshot(request.map(|()| BoxBody::default())).map(|Ok(response)| response)
    }

    fn follow_reload(&mut self) {
        if self.site.generation != self.router.generation() {
            self.site = self.router.site();
            self.peer.trusted = self.place.is_none() || client::is_in(&self.site.trusted, self.peer.address);
        }
    }

    pub fn answer<B>(&mut self, mut request: Request<B>) -> impl Future<Output = Response<SiteBody>> + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        // The admin port's own requests name their host in the URL alone.
        let framed = if self.place.is_some() { intake::require_host_header(&request) } else { Ok(()) };
        let findings = match framed.and_then(|()| intake::admit(&mut request)) {
            Ok(findings) => findings,
            Err((status, cause)) => return future::Either::Right(aside(future::ready(plain(status, cause)))),
        };
        self.follow_reload();
        let is_write = !request.method().is_safe();
        if is_write && !self.site.purge_from.is_empty() && bans::is_purge(request.method()) {
            let cache = self.router.cache.clone();
            let purge = purge::answer(cache, &self.site, self.peer, &request, findings.was_forwarded);
            return future::Either::Right(self.see_through(aside(purge)));
        }
        let route = self.site.route(|| client::host(&request, self.peer), request.uri().path());
        if findings.has_claims
            && let Some(header) = claims::screen(&mut request, self.peer.trusted, &route.forwarding.keyed)
        {
            client::warn_of_untrusted_proxy(self.peer.address, &header);
        }
        // The proxy adds the client's address behind the cache, where a check could not see it.
        if route.is_checked() {
            let client = client::address(request.headers(), self.peer, &self.site.trusted);
            request.extensions_mut().insert(client.unwrap_or(self.peer.address));
        }
        let tied = self.tie.pool_for(request.version(), findings.signs_in, &route.forwarding.pool);
        let layers = if tied.is_some() { &route.bypassing } else { &route.cached };
        if grpc::is_call(request.method(), request.headers()) {
            let proxy = route.proxy(self.peer, tied).map_request(with_boxed_body);
            let call = layers.grpc.layer(proxy).oneshot(request);
            return future::Either::Right(aside(call.map(|Ok(response)| response.map(boxed))));
        }
        let request = with_boxed_body(request);
        // The cache is always ready.
        let call = if tied.is_some() {
            layers.http.layer(route.proxy(self.peer, tied)).call(request)
        } else {
            self.last.take_if(|(forwarding, _)| !Arc::ptr_eq(forwarding, &route.forwarding));
            let fresh = || (route.forwarding.clone(), layers.http.layer(route.proxy(self.peer, None)));
            self.last.get_or_insert_with(fresh).1.call(request)
        };
        let answer = call.map(|answer: Result<_, Infallible>| {
            let Ok(response) = answer;
            response.map(Either::Left)
        });
        if is_write { future::Either::Right(self.see_through(answer)) } else { future::Either::Left(answer) }
    }

    /// The app may commit a write after its client has hung up, and the cache purges only on the app's
    /// answer. Purging at the hang-up would not do: a read before the commit would store the old page again.
    fn see_through(
        &self,
        answer: impl Future<Output = Response<SiteBody>> + Send + 'static,
    ) -> BoxFuture<'static, Response<SiteBody>> {
        let Some(place) = &self.place else { return answer.boxed() };
        let lost = || plain(StatusCode::INTERNAL_SERVER_ERROR, "the gateway failed").map(Either::Right);
        place.see_through(answer).map(move |response| response.unwrap_or_else(lost)).boxed()
    }
}

/// An answer off the path of HTTP hits, boxed so that it does not widen their future.
fn aside(
    answer: impl Future<Output = Response<BoxBody>> + Send + 'static,
) -> BoxFuture<'static, Response<SiteBody>> {
    answer.map(|response| response.map(Either::Right)).boxed()
}
