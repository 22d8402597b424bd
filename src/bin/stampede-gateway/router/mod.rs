//! The public port's stack: intake, then the route's cache layer, then the proxy.

pub mod intake;
pub mod pattern;

use std::cmp::Reverse;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use http::header::FORWARDED;
use http::{HeaderName, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::Either;
use ipnet::IpNet;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_stampede::{Cache, CacheBody, CacheLayer, CacheService, GrpcCacheLayer};

use self::pattern::{Decoded, Pattern};
use crate::common::grpc;
use crate::config::{Config, Policy};
use crate::server::Place;
use crate::server::message::{BoxBody, boxed, plain, with_boxed_body};
use crate::upstream::{Forwarding, Peer, Pool, Proxy, Tie, keyed_by_default, reserved};

pub type SiteBody = Either<CacheBody<BoxBody>, BoxBody>;

struct Route {
    cached: Layers,
    /// For a client that signs in its connection. They share nothing, but its writes still purge.
    bypassing: Layers,
    forwarding: Arc<Forwarding>,
    /// Headers that only a trusted peer may send.
    reserved: Vec<HeaderName>,
}

impl Route {
    fn proxy(&self, peer: Peer, tied: Option<Arc<Pool>>) -> Proxy {
        Proxy { forwarding: self.forwarding.clone(), peer, tied }
    }
}

struct Layers {
    http: CacheLayer,
    grpc: GrpcCacheLayer,
}

pub struct Site {
    /// The most specific first.
    routes: Vec<(Pattern, Route)>,
    general: Route,
    /// For a path whose route cannot be known. A lax policy must not reach a page outside its prefix.
    uncached: Route,
    trusted: Vec<IpNet>,
}

impl Site {
    pub fn new(config: &Config, cache: &Cache, pool: &Arc<Pool>) -> Arc<Self> {
        let flags = &config.flags;
        let route = |policy: &Policy| {
            let named = policy.partition_header.iter().chain(&policy.credential_header).cloned();
            let forwarding = Forwarding {
                pool: pool.clone(),
                always_http2: flags.proxy.upstream_http2,
                upstream_timeout: policy.upstream_timeout,
                client_timeout: flags.proxy.client_timeout,
                keyed: named.chain(keyed_by_default(policy.ignore_host)).collect(),
            };
            let layers =
                |http: CacheLayer| Layers { grpc: http.clone().grpc(&flags.proxy.grpc_method), http };
            let layer = policy.layer(cache);
            Route {
                cached: layers(layer.clone()),
                bypassing: layers(layer.bypass_if(|_| true)),
                reserved: reserved(&forwarding.keyed),
                forwarding: Arc::new(forwarding),
            }
        };
        let mut routes: Vec<_> =
            config.routes.iter().map(|(pattern, policy)| (pattern.clone(), route(policy))).collect();
        routes.sort_by_key(|(pattern, _)| Reverse(pattern.rank()));
        Arc::new(Self {
            routes,
            general: route(&flags.policy),
            uncached: route(&Policy { bypass: true, ..flags.policy.clone() }),
            trusted: flags.proxy.trusted_proxy.clone(),
        })
    }

    pub fn visit(self: &Arc<Self>, address: IpAddr, place: Arc<Place>) -> Visit {
        let address = address.to_canonical();
        let trusted = self.trusted.iter().any(|range| range.contains(&address));
        Visit { place: Some(place), ..self.visit_as(Peer { address, trusted }) }
    }

    pub fn visit_as(self: &Arc<Self>, peer: Peer) -> Visit {
        Visit { site: self.clone(), peer, place: None, tie: Tie::default(), last: None }
    }

    fn route(&self, path: &str) -> &Route {
        if self.routes.is_empty() {
            return &self.general;
        }
        let decoded = Decoded::of(path);
        if decoded.may_climb() {
            return &self.uncached;
        }
        let exact = self.routes.iter().find(|(pattern, _)| pattern.matches(path));
        let rank = exact.map(|(pattern, _)| pattern.rank());
        let mut narrower = self.routes.iter().take_while(|(pattern, _)| Some(pattern.rank()) > rank);
        if narrower.any(|(pattern, _)| pattern.may_match(&decoded)) {
            return &self.uncached;
        }
        exact.map_or(&self.general, |(_, route)| route)
    }
}

/// One connection's view of the site. It knows the client's address, so no request has to carry it.
pub struct Visit {
    site: Arc<Site>,
    peer: Peer,
    /// A warm-up has none.
    place: Option<Arc<Place>>,
    tie: Tie,
    /// The service for the route last used, kept so that a hit touches no shared count.
    last: Option<(Arc<Forwarding>, CacheService<Proxy>)>,
}

impl Visit {
    pub fn answer<B>(&mut self, mut request: Request<B>) -> impl Future<Output = Response<SiteBody>> + use<B>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let findings = match intake::admit(&mut request) {
            Ok(findings) => findings,
            Err((status, cause)) => return future::Either::Right(aside(future::ready(plain(status, cause)))),
        };
        let route = self.site.route(request.uri().path());
        if !self.peer.trusted {
            for name in &route.reserved {
                request.headers_mut().remove(name);
            }
        }
        // The cache keys on this header, which would split entries for nothing if the app never saw it.
        if findings.forwarded && !route.forwarding.keyed.contains(&FORWARDED) {
            request.headers_mut().remove(FORWARDED);
        }
        let tied = self.tie.pool_for(request.version(), findings.signs_in, &route.forwarding.pool);
        let layers = if tied.is_some() { &route.bypassing } else { &route.cached };
        if grpc::is_call(request.method(), request.headers()) {
            let proxy = route.proxy(self.peer, tied).map_request(with_boxed_body);
            let call = layers.grpc.layer(proxy).oneshot(request);
            return future::Either::Right(aside(call.map(|Ok(response)| response.map(boxed))));
        }
        let (is_write, request) = (!request.method().is_safe(), with_boxed_body(request));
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
        match &self.place {
            Some(place) if is_write => future::Either::Right(write(place.clone(), answer).boxed()),
            _ => future::Either::Left(answer),
        }
    }
}

/// The app may commit a write after its client has hung up, and the cache purges only on the app's
/// answer. Purging at the hang-up would not do: a read before the commit would store the old page again.
async fn write(
    place: Arc<Place>,
    answer: impl Future<Output = Response<SiteBody>> + Send + 'static,
) -> Response<SiteBody> {
    let lost = || plain(StatusCode::INTERNAL_SERVER_ERROR, "the gateway failed").map(Either::Right);
    place.see_through(answer).await.unwrap_or_else(lost)
}

/// An answer off the path of HTTP hits, boxed so that it does not widen their future.
fn aside(
    answer: impl Future<Output = Response<BoxBody>> + Send + 'static,
) -> BoxFuture<'static, Response<SiteBody>> {
    answer.map(|response| response.map(Either::Right)).boxed()
}
