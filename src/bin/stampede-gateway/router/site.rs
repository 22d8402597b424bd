//! The routes and their cache layers, as one reading of the settings has made them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderName, Request, Uri};
use ipnet::IpNet;
use parking_lot::RwLock;
use tower_stampede::internal::defaults::ROUTE_NAME;
use tower_stampede::{Cache, CacheLayer, GrpcCacheLayer, Purge};

use super::bans::TAG_HEADERS;
use super::client;
use super::table::{Choice, Table};
use crate::config::pattern::Pattern;
use crate::config::{Config, Policy};
use crate::upstream::claims::Keyed;
use crate::upstream::{Forwarding, Peer, Pool, Proxy};

pub struct Route {
    pub name: Arc<str>,
    pub cached: Layers,
    /// For a client that signs in its connection. They share nothing, but its writes still purge.
    pub bypassing: Layers,
    pub forwarding: Arc<Forwarding>,
    /// Its TTL is 0, so a page that states no lifetime is not stored.
    pub stores_only_marked: bool,
    /// No two routes share a pattern, so a reload knows a route by it.
    first_pattern: Option<Pattern>,
    policy: Policy,
}

impl Route {
    /// Whether its layers compare callers.
    pub fn is_checked(&self) -> bool {
        self.policy.shadow || self.policy.verify > 0.0
    }

    pub fn proxy(&self, peer: Peer, tied: Option<Arc<Pool>>) -> Proxy {
        Proxy::new(self.forwarding.clone(), peer, tied)
    }
}

#[derive(Clone)]
pub struct Layers {
    pub http: CacheLayer,
    pub grpc: GrpcCacheLayer,
}

pub struct Site {
    table: Table,
    routes: Vec<Route>,
    general: Route,
    /// For a path whose route cannot be known.
    uncached: Route,
    pub trusted: Vec<IpNet>,
    pub purge_from: Vec<IpNet>,
    /// Those that any policy names.
    pub tag_headers: Vec<HeaderName>,
    pub generation: u64,
}

impl Site {
    pub fn route<'a>(&self, host: impl FnOnce() -> &'a str, path: &str) -> &Route {
        match self.table.choose(host, path) {
            Choice::General => &self.general,
            Choice::Route(index) => self.routes.get(index).unwrap_or(&self.uncached),
            Choice::Unclear => &self.uncached,
        }
    }

    /// For a request that the admin port has made.
    pub fn route_of<B>(&self, request: &Request<B>) -> &Route {
        self.route(|| client::host(request, client::ADMIN), request.uri().path())
    }

    /// For figures, which know a route by a name that several may share, and have no host.
    pub fn route_named(&self, name: &str, path: &str) -> Option<&Route> {
        let by_path = std::iter::once(self.route(|| "", path));
        by_path.chain(&self.routes).find(|route| *route.name == *name)
    }

    /// Whether any route of this name stores only what the app marks.
    pub fn stores_only_marked(&self, name: &str) -> bool {
        self.routes
            .iter()
            .chain([&self.general])
            .any(|route| *route.name == *name && route.stores_only_marked)
    }

    /// Whether any route of this name is in shadow mode.
    pub fn is_shadowed(&self, name: &str) -> bool {
        self.routes.iter().chain([&self.general]).any(|route| *route.name == *name && route.policy.shadow)
    }

    pub fn is_trusted(&self, address: IpAddr) -> bool {
        client::is_in(&self.trusted, address.to_canonical())
    }

    /// Without the parameters that the URL's route leaves out of its keys. A `*` stands for itself.
    pub fn purge_for_url(&self, url: &str) -> Purge {
        let uri =
            url::Url::parse(url).ok().and_then(|url| url.as_str().parse::<Uri>().ok()).unwrap_or_default();
        let route = self.route(|| uri.host().unwrap_or_default(), uri.path());
        route.cached.http.purge_for_url(&with_literal_stars(url))
    }
}

/// The cache refuses a `*` in a path as a wildcard, and takes `%2A` for the character.
fn with_literal_stars(url: &str) -> String {
    let (before_query, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let path_start = before_query.match_indices('/').nth(2).map_or(before_query.len(), |(start, _)| start);
    let (origin, path) = before_query.split_at(path_start);
    format!("{origin}{}{query}", path.replace('*', "%2A"))
}

/// What survives a reload, and the site in force.
pub struct Router {
    pub cache: Cache,
    upstream: Upstream,
    site: RwLock<Arc<Site>>,
    /// That of `site`. A request reads only this, which no other request writes.
    generation: AtomicU64,
}

struct Upstream {
    pool: Arc<Pool>,
    always_http2: bool,
    client_timeout: Duration,
    grpc_methods: Vec<String>,
}

impl Router {
    pub fn new(config: &Config, cache: Cache, pool: Arc<Pool>) -> Arc<Self> {
        let flags = &config.flags.proxy;
        let upstream = Upstream {
            pool,
            always_http2: flags.upstream_http2,
            client_timeout: flags.client_timeout,
            grpc_methods: flags.grpc_method.clone(),
        };
        let site = RwLock::new(Arc::new(build(config, &cache, &upstream, None)));
        Arc::new(Self { cache, upstream, site, generation: AtomicU64::new(0) })
    }

    /// Requests under way keep the old site. The next one on each connection gets the new.
    pub fn reload(&self, config: &Config) {
        let site = Arc::new(build(config, &self.cache, &self.upstream, Some(&self.site())));
        let generation = site.generation;
        let _old = std::mem::replace(&mut *self.site.write(), site);
        self.generation.store(generation, Relaxed);
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub fn site(&self) -> Arc<Site> {
        self.site.read().clone()
    }
}

/// A route that is as it was in the `old` site keeps its layers. New ones would have new budgets, which know nothing
/// of the origin's limit or of the fills under way.
fn build(config: &Config, cache: &Cache, upstream: &Upstream, old: Option<&Site>) -> Site {
    let flags = &config.flags;
    let old_routes: HashMap<_, _> = old
        .into_iter()
        .flat_map(|site| site.routes.iter().chain([&site.general]))
        .map(|route| (route.first_pattern.as_ref(), route))
        .collect();
    // Otherwise a purge by tag would succeed and reach nothing, for want of one setting.
    let tag_headers =
        TAG_HEADERS.into_iter().filter(|_| !flags.proxy.purge_from.is_empty()).map(HeaderName::from_static);
    let route = |name: &str, first_pattern: Option<&Pattern>, policy: &Policy| {
        let mut policy = policy.clone();
        let further: Vec<_> = tag_headers.clone().filter(|name| !policy.tag_header.contains(name)).collect();
        policy.tag_header.extend(further);
        let named = policy.partition_header.iter().chain(&policy.credential_header).cloned();
        let forwarding = Forwarding {
            pool: upstream.pool.clone(),
            always_http2: upstream.always_http2,
            upstream_timeout: policy.upstream_timeout,
            client_timeout: upstream.client_timeout,
            keyed: Keyed { headers: named.collect(), host: !policy.ignore_host },
        };
        let layers = |http: CacheLayer| Layers {
            grpc: policy.for_grpc(http.clone()).grpc(&upstream.grpc_methods),
            http,
        };
        let cached = match old_routes.get(&first_pattern) {
            Some(old) if *old.name == *name && old.policy == policy => old.cached.clone(),
            _ => layers(policy.layer(cache).name(name)),
        };
        Route {
            name: name.into(),
            bypassing: layers(cached.http.clone().bypass_if(|_| true)),
            cached,
            stores_only_marked: policy.page_ttl().is_zero() && !policy.bypass,
            forwarding: Arc::new(forwarding),
            first_pattern: first_pattern.cloned(),
            policy,
        }
    };
    let mut table = Table::default();
    for (index, route) in config.routes.iter().enumerate() {
        for pattern in &route.patterns {
            table.insert(pattern, index, route.policy.bypass);
        }
    }
    let named: HashSet<_> = config.policies().flat_map(|policy| &policy.tag_header).collect();
    Site {
        table,
        routes: config
            .routes
            .iter()
            .map(|it| route(it.name.as_deref().unwrap_or(ROUTE_NAME), it.patterns.first(), &it.policy))
            .collect(),
        general: route(ROUTE_NAME, None, &flags.policy),
        // The path may be that of a route whose app needs other cookies.
        uncached: route(
            ROUTE_NAME,
            None,
            &Policy { bypass: true, keep_cookie: Vec::new(), ..flags.policy.clone() },
        ),
        trusted: flags.proxy.trusted_proxy.clone(),
        purge_from: flags.proxy.purge_from.clone(),
        tag_headers: named.into_iter().cloned().collect(),
        generation: old.map_or(0, |site| site.generation + 1),
    }
}
