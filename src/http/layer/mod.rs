//! The Tower layer: a policy over a [`Cache`].

mod checks;
mod requests;
mod responses;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use tower::Layer;

use crate::cache::Cache;
use crate::common::limits::{LARGEST_RECORD, LONGEST_WAIT};
use crate::common::name_pattern;
use crate::http::key::Partition;
use crate::http::policy::{Policy, Route, WritePurge};
use crate::http::rules::query::QueryFilter;
use crate::http::service::CacheService;
use crate::model::strategy::Strategy;
use crate::purge::Purge;
use crate::release::Release;

/// Caches the GET responses of the service that it wraps, with one origin call for the whole fleet.
///
/// A layer is cheap to make, so each route can have its own. Where layers are nested, the innermost
/// one caches, and the partitions, releases, credentials and `bypass_if` of those outside it still hold. The origin's
/// `Cache-Control`, `Expires` and `Vary` outrank these settings, unless one says otherwise.
///
/// **A hit skips everything inside the layer, so put authentication outside it.**
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use tower_stampede::{Cache, CacheLayer, Strategy};
///
/// let cache = Cache::in_memory();
/// let app: Router = Router::new().route("/shops/{id}", get(|| async { "Corner shop" })).layer(
///     CacheLayer::new(&cache)
///         .ttl(Duration::from_secs(60))
///         .strategy(Strategy::stale_while_revalidate(Duration::from_secs(300))),
/// );
/// ```
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct CacheLayer {
    pub(crate) route: Arc<Route>,
}

impl CacheLayer {
    /// Single flight, a TTL of 60 s, and nothing shared between callers with credentials.
    pub fn new(cache: &Cache) -> Self {
        let node = Arc::clone(&cache.node);
        let counters = Arc::clone(&node.figures.unnamed);
        let budget = node.budget(None, &counters);
        Self {
            route: Arc::new(Route {
                node,
                policy: Policy::default(),
                counters,
                budget,
                streak: Arc::default(),
                rehearsal: None,
            }),
        }
    }

    /// Labels this layer's figures and spans, in place of `default`. Layers with one name share their figures, and a
    /// cache has up to 1,024 names.
    pub fn name(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.route).counters = self.route.node.figures.route(name);
        self.with(|_| {})
    }

    /// The result is another layer, with a budget of its own.
    fn with(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        let route = Arc::make_mut(&mut self.route);
        change(&mut route.policy);
        route.policy.take_new_id();
        route.budget = route.node.budget(route.policy.fill.max_fills, &route.counters);
        route.streak = Arc::default();
        route.renew_rehearsal();
        self
    }
}

/// # Lifetimes
impl CacheLayer {
    /// How long a 200, 203 or 204 is fresh if the origin does not say. Such a response is shared only between
    /// requests that differ in no header that could choose a page. The default is 60 s, and zero shares only what
    /// the origin marks.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|policy| {
            policy.fill.lifetimes.ttl = ttl;
            policy.settle_negative_ttl();
        })
    }

    /// The longest that an entry is fresh in this cache, whatever the origin, a handler or another setting says. It
    /// also binds entries that are already stored. There is none by default.
    ///
    /// The origin's `stale-while-revalidate` does not reach past it. The [`strategy`](Self::strategy)'s own window and
    /// stale-if-error follow it, as they follow any expiry. Clients get the origin's `Cache-Control` as it is.
    pub fn max_ttl(self, longest: Duration) -> Self {
        self.with(|policy| policy.max_ttl = Some(longest))
    }

    /// How long a 404 or 410 is remembered if the origin does not say. Zero turns it off. The default is 30 s, or
    /// zero if the [`ttl`](Self::ttl) is.
    pub fn negative_ttl(self, ttl: Duration) -> Self {
        self.with(|policy| {
            policy.negative_ttl = Some(ttl);
            policy.settle_negative_ttl();
        })
    }

    /// Guesses the lifetime of a response that has `Last-Modified` and states none: a tenth of the time since that
    /// change, up to `longest` (RFC 9111 §4.2.2). The guess outranks the TTLs. The default is zero, which is off.
    pub fn heuristic_ttl(self, longest: Duration) -> Self {
        self.with(|policy| policy.heuristic_ttl = longest)
    }

    /// Shortens each of the layer's own TTLs by a random part of this share, so that entries filled
    /// together do not expire together. The default is 0.1; it is clamped to `0.0..=1.0`.
    pub fn jitter(self, share: f64) -> Self {
        self.with(|policy| policy.fill.lifetimes.set_jitter(share))
    }

    /// What callers get once an entry has expired. The default is [`Strategy::single_flight`].
    pub fn strategy(self, strategy: Strategy) -> Self {
        self.with(|policy| policy.fill.lifetimes.strategy = strategy)
    }

    /// For this long after its expiry, an entry stands in for an error, a timeout, a 5xx, a 408 or a 429.
    /// Meanwhile each node retries after 1 s, doubling up to 32 s. The default is zero: only the
    /// origin's own `stale-if-error` applies.
    pub fn stale_if_error(self, window: Duration) -> Self {
        self.with(|policy| policy.fill.lifetimes.stale_if_error = window)
    }

    /// Answers with the stale entry once a request has waited this long, and lets the fill finish. It takes only
    /// an entry that [`stale_if_error`](Self::stale_if_error) or the origin's `stale-if-error` allows, so set one
    /// of those too. It is off by default.
    pub fn soft_timeout(self, patience: Duration) -> Self {
        self.with(|policy| policy.fill.soft_timeout = Some(patience.min(LONGEST_WAIT)))
    }

    /// The longest pause that a 503's `Retry-After` buys the origin. Until it ends, no node fills that
    /// key, and callers get the stale entry if allowed, or else that 503. The default is 5 s, the most
    /// is a day, and zero turns it off.
    pub fn max_retry_after(self, longest: Duration) -> Self {
        self.with(|policy| policy.pauses.longest = longest.min(LONGEST_WAIT))
    }

    /// Treats a 429 as a 503, for an origin that limits the cache as a whole. It is off by default,
    /// since one caller over their own limit could then pause a key for all.
    pub fn pause_on_429(self, pause: bool) -> Self {
        self.with(|policy| policy.pauses.on_429 = pause)
    }

    /// Refreshes a hot entry in the background shortly before it expires (XFetch), so that nobody
    /// waits and nobody gets stale data. `1.0` suits most; more refreshes earlier. The default is
    /// zero, which is off.
    pub fn early_refresh(self, beta: f64) -> Self {
        self.with(|policy| policy.fill.lifetimes.early_refresh = beta)
    }

    /// Lets a request's `Cache-Control: no-cache` or `max-age=0` force a fetch. It is off by default,
    /// since anyone could then keep the origin busy.
    pub fn honor_client_no_cache(self, honor: bool) -> Self {
        self.with(|policy| policy.honor_client_no_cache = honor)
    }

    /// How long a 301 or 308 is fresh if the origin does not say. The default is zero: only its waiters share it.
    pub fn redirect_ttl(self, ttl: Duration) -> Self {
        self.with(|policy| policy.redirect_ttl = ttl)
    }

    /// Applies the strategy's window and [`stale_if_error`](Self::stale_if_error) whatever the origin says:
    /// `must-revalidate`, `s-maxage`, `no-cache` or a window of its own. It is off by default.
    pub fn force_stale(self, force: bool) -> Self {
        self.with(|policy| policy.force_stale = force)
    }
}

/// # Purges
impl CacheLayer {
    /// Whether a POST, PUT, DELETE or other unsafe request purges its path, its same-origin `Location` and
    /// `Content-Location`, and the `Destination` of a MOVE or a COPY. It is on by default, and
    /// [`write_purge`](Self::write_purge) narrows it.
    ///
    /// A write that ends in a 5xx, a 408 or an error may have committed, so it purges softly, at once and again after
    /// 5 s. One that gets any other 4xx purges nothing.
    ///
    /// What a write's answer names in `Cache-Group-Invalidation` or [`Purges`](crate::Purges) is purged either way.
    pub fn purge_on_write(self, purge: bool) -> Self {
        self.with(|policy| policy.purge_on_write = purge)
    }

    /// Chooses what a write purges while [`purge_on_write`](Self::purge_on_write) is on. The default is [`WritePurge::Path`].
    ///
    /// With [`WritePurge::Url`], `POST /?action=count` leaves `/` alone, and so does one user's write for the other partitions.
    pub fn write_purge(self, reach: WritePurge) -> Self {
        self.with(|policy| policy.write_purge = reach)
    }

    /// A [`Purge::url`] without the parameters that this layer strips or leaves out of its key.
    pub fn purge_for_url(&self, url: &str) -> Purge {
        Purge::filtered_url(url, |query| self.route.policy.keyed_query(query))
    }
}

/// # Limits
impl CacheLayer {
    /// How long a request waits for other requests' fills, or for its turn to fill. Then it gets the
    /// stale entry if allowed, or 504. The default is 30 s, and the most is a day.
    pub fn wait(self, longest: Duration) -> Self {
        self.with(|policy| policy.fill.wait = longest.min(LONGEST_WAIT))
    }

    /// How long a fill or a refresh may take. Then its callers get the stale entry if allowed, or
    /// 504. A body that is still flowing goes on for its readers, and is not stored. The default is 60 s, and the
    /// most is a day.
    pub fn fill_timeout(self, longest: Duration) -> Self {
        self.with(|policy| policy.fill.fill_timeout = longest.min(LONGEST_WAIT))
    }

    /// The most fills and refreshes that await the inner service's head at once, in this process. Below it, the layer
    /// finds its own limit. Its clones share both, so build a layer once. The default is the cache's
    /// [`max_fills`](crate::CacheBuilder::max_fills), and the least is 1.
    pub fn max_fills(self, fills: usize) -> Self {
        self.with(|policy| policy.fill.max_fills = Some(fills.max(1)))
    }

    /// The largest body to store, in bytes. A larger one streams through. The default is 8 MiB, and
    /// the most is 256 MiB.
    pub fn max_body(self, bytes: usize) -> Self {
        self.with(|policy| policy.max_body = bytes.min(LARGEST_RECORD))
    }

    /// Fetches and stores a file over [`max_body`](Self::max_body) in slices of this many bytes, each when a client
    /// first needs it. The origin must answer ranges, with a strong validator. The default is zero, which is off.
    ///
    /// Each slice needs a request of its own, so the request's body must be of a type that can be made empty:
    /// axum's, a boxed one, `Empty`, `Full` or `String`. Box hyper's `Incoming` outside the layer.
    pub fn slice(self, bytes: usize) -> Self {
        self.with(|policy| policy.slice = bytes.min(LARGEST_RECORD))
    }
}

/// # Keys
impl CacheLayer {
    /// Names this build of the app, as by its version or commit. Releases share purges and no entries, so old and new
    /// nodes do not serve each other's pages during a deploy. It holds for the layers inside this one too.
    ///
    /// Each entry has the tag `release:NAME`. A blank name is logged, and is no release.
    ///
    /// ```
    /// # use tower_stampede::{Cache, CacheLayer};
    /// let layer = CacheLayer::new(&Cache::in_memory()).release(env!("CARGO_PKG_VERSION"));
    /// ```
    pub fn release(self, name: impl AsRef<str>) -> Self {
        self.with(|policy| policy.release = Release::named(name.as_ref()))
    }

    /// Leaves the host out of the key, for replicas of one site that are reached by different names
    /// or ports. The response must then not depend on the host.
    pub fn ignore_host(self, ignore: bool) -> Self {
        self.with(|policy| policy.key.ignore_host = ignore)
    }

    /// Leaves these query parameters out of the key; `utm_*` names all with that prefix. The origin
    /// still gets them. This replaces any earlier choice of parameters.
    pub fn ignore_query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.key.query = QueryFilter::Except(strings(names)))
    }

    /// Keeps only these query parameters in the key; with none, the whole query is left out. This
    /// replaces any earlier choice of parameters. A malformed name, such as `"a, b"`, is logged, and keeps all.
    pub fn only_query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.key.query = QueryFilter::Only(well_formed_or_all(names)))
    }

    /// Adds to the key, so that each tenant, say, has its own entries. The rules for credentials
    /// still apply within a partition. Several partitions combine. For a header, use
    /// [`partition_headers`](Self::partition_headers).
    ///
    /// ```
    /// # use tower_stampede::{Cache, CacheLayer};
    /// #[derive(Clone)]
    /// struct Tenant(String);
    ///
    /// let layer = CacheLayer::new(&Cache::in_memory())
    ///     .partition_by(|request| request.extensions.get::<Tenant>().map(|tenant| tenant.0.clone()));
    /// ```
    pub fn partition_by<P: AsRef<[u8]>>(
        self,
        of: impl Fn(&Parts) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        self.with(|policy| policy.key.partitions.push(Partition::new(false, of)))
    }

    /// Adds the values of these headers to the key, such as a tenant's name. A header then does not count as a
    /// credential by its name alone, unless it is a usual token such as `Authorization`. Several calls combine.
    ///
    /// ```
    /// # use http::HeaderName;
    /// # use tower_stampede::{Cache, CacheLayer};
    /// let layer = CacheLayer::new(&Cache::in_memory()).partition_headers([HeaderName::from_static("x-tenant")]);
    /// ```
    pub fn partition_headers(self, names: impl IntoIterator<Item = HeaderName>) -> Self {
        let names = Vec::from_iter(names);
        if names.is_empty() {
            return self;
        }
        self.with(|policy| {
            policy.credentials.keyed_headers.extend_from_slice(&names);
            policy.key.partitions.push(Partition::of_headers(names));
        })
    }

    /// Adds these cookies to the key, such as a currency; `pref_*` names all with that prefix. They then do not count as
    /// credentials, unless they are [`identity_cookies`](Self::identity_cookies). Several calls combine.
    pub fn partition_cookies(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| {
            policy.key.cookies.extend(well_formed_or_all(names));
            policy.credentials.keyed_cookies.clone_from(&policy.key.cookies);
        })
    }

    /// Gives each user their own entries. Where `of` names a user, the request's credentials do not
    /// keep it from the cache, so the name must be verified, as by an authentication layer outside.
    ///
    /// ```
    /// # use tower_stampede::{Cache, CacheLayer};
    /// #[derive(Clone)]
    /// struct UserId(u64);
    ///
    /// let layer = CacheLayer::new(&Cache::in_memory())
    ///     .partition_by_user(|request| request.extensions.get::<UserId>().map(|id| id.0.to_be_bytes()));
    /// ```
    pub fn partition_by_user<P: AsRef<[u8]>>(
        self,
        of: impl Fn(&Parts) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        self.with(|policy| policy.key.partitions.push(Partition::new(true, of)))
    }
}

/// # Who may share
///
/// A request with credentials stores and gets only responses marked `public` or `s-maxage`. Credentials are any cookie
/// but those of well-known analytics, a header whose name speaks of a user or a secret, such as `Authorization` or
/// `X-Remote-User`, and a request extension whose type is named like a user, such as `CurrentUser` or `Claims`.
impl CacheLayer {
    /// Counts one more header as a credential.
    pub fn credential_header(self, name: HeaderName) -> Self {
        self.with(|policy| policy.credentials.headers.push(name))
    }

    /// Names the cookies that identify a user; `sess_*` names all with that prefix. Other cookies,
    /// such as a choice of theme, then do not count as credentials. Several calls combine.
    ///
    /// With no name, or with a malformed one such as `"a, b"` or a regular expression, which is logged,
    /// every cookie still counts.
    pub fn identity_cookies(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.credentials.cookies.extend(well_formed_or_all(names)))
    }

    /// Shares responses between callers whatever their credentials. Use it only where every caller
    /// who gets this far may see the same response.
    pub fn ignore_credentials(self, ignore: bool) -> Self {
        self.with(|policy| policy.ignore_credentials = ignore)
    }

    /// Stores `private` responses too, for requests whose user [`partition_by_user`](Self::partition_by_user)
    /// names. They still leave as `private`. It is off by default, since they then lie in Redis.
    pub fn store_private(self, store: bool) -> Self {
        self.with(|policy| policy.store_private = store)
    }

    /// Sends the requests that `chosen` picks straight to the origin. Several predicates combine.
    pub fn bypass_if(self, chosen: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.with(|policy| policy.bypass_if.add(chosen))
    }

    /// Sends the requests that have one of these cookies straight to the origin, as for a site's editors. Several calls combine.
    pub fn bypass_cookies(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.bypass_cookies.extend(well_formed_or_all(names)))
    }

    /// Answers 404, without Redis or the origin, where `cannot_exist` says so. With a Bloom filter of
    /// the real ids, this stops a flood of made-up ones. Several predicates combine.
    pub fn absent_if(self, cannot_exist: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.with(|policy| policy.absent_if.add(cannot_exist))
    }
}

impl<S> Layer<S> for CacheLayer {
    type Service = CacheService<S>;

    fn layer(&self, inner: S) -> CacheService<S> {
        CacheService { inner, route: Arc::clone(&self.route) }
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheLayer").field("policy", &self.route.policy).finish_non_exhaustive()
    }
}

fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(|name| name.into().trim().to_owned()).collect()
}

fn well_formed_or_all(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut names = strings(names);
    for name in names.iter_mut().filter(|name| name_pattern::check(name).is_err()) {
        tracing::warn!(name, "this is not the name of one cookie or query parameter, so all of them count");
        "*".clone_into(name);
    }
    names
}
