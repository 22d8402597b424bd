//! The settings that can differ by route, and the cache layer that they describe.

use std::time::Duration;

use clap::{Args, ValueEnum};
use http::HeaderName;
use http::header::{CACHE_CONTROL, SET_COOKIE, VARY};
use tower_stampede::internal::defaults;
use tower_stampede::internal::limits::MOST_PERMITS;
use tower_stampede::{Cache, CacheLayer, LifetimeHeader, Strategy, WritePurge};

use super::values::{self, Limit, OnWrite};
use super::written;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StrategyName {
    SingleFlight,
    StaleWhileRevalidate,
    LogicalExpiry,
}

#[derive(Clone, Debug, PartialEq, Args)]
pub struct Policy {
    /// What happens after the TTL. single-flight (the default): one request fetches and the rest
    /// wait. stale-while-revalidate: all get the old entry during one refresh, within --stale.
    /// logical-expiry: the same, with no end
    #[arg(long, value_name = "NAME", value_parser = values::choice::<StrategyName>)]
    pub strategy: Option<StrategyName>,
    /// How long a 200, 203 or 204 is fresh if the upstream does not say. 0 stores only what it marks
    /// [default: 0, but 60s for a --grpc-method and under --warmed-only]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub ttl: Option<Duration>,
    /// The longest that an entry is fresh here, whatever the upstream says; or never
    #[arg(long, value_name = "DURATION", value_parser = values::cap, default_value = "never")]
    pub max_ttl: Limit,
    /// The window of stale-while-revalidate
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    pub stale: Duration,
    /// How long a 404 or 410 is remembered if the upstream does not say [default: 30s, or 0 while --ttl is 0]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub negative_ttl: Option<Duration>,
    /// How long a 301 or 308 is fresh if the upstream does not say; 0 stores none
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "0")]
    pub redirect_ttl: Duration,
    /// With Last-Modified and no stated lifetime, keep a response for a tenth of its age, up to this; 0 turns it off
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "0")]
    pub heuristic_ttl: Duration,
    /// Shorten --ttl, --max-ttl, --negative-ttl and --redirect-ttl by up to this share, so that entries do not expire together
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    #[arg(default_value = defaults::JITTER.to_string())]
    pub jitter: f64,
    /// How long an expired entry may stand in for a failing upstream [default: as the upstream says]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub stale_if_error: Option<Duration>,
    /// Answer with an expired entry once a request has waited this long, and let the fill finish. It needs
    /// --stale-if-error, or that directive from the upstream; 0 turns it off
    #[arg(long, value_name = "DURATION", value_parser = values::pause, default_value = "0")]
    pub soft_timeout: Duration,
    /// The most fills and refreshes at once for each route; the rest queue. Below it, a route finds its own limit
    #[arg(long, value_name = "N", value_parser = values::count::<1, MOST_PERMITS>)]
    #[arg(default_value = defaults::MAX_FILLS.to_string())]
    pub max_fills: usize,
    /// Apply --stale and --stale-if-error whatever the upstream's Cache-Control says
    #[arg(long)]
    pub force_stale: bool,
    /// The longest pause in fills of one key that a 503's Retry-After buys; 0 turns it off
    #[arg(long, value_name = "DURATION", value_parser = values::pause)]
    #[arg(default_value = written::duration(defaults::MAX_RETRY_AFTER))]
    pub max_retry_after: Duration,
    /// The same for a 429, for an upstream that limits the gateway as a whole
    #[arg(long)]
    pub pause_on_429: bool,
    /// Refresh hot entries shortly before they expire; 1 is usual, and more is earlier [default: off]
    #[arg(long, value_name = "BETA", value_parser = values::number::<100>)]
    pub early_refresh: Option<f64>,
    /// Answer 404 for any URL that has not been warmed. It implies logical-expiry
    #[arg(long)]
    pub warmed_only: bool,
    /// Under logical-expiry, drop an entry that nobody asks for in this time; or never
    #[arg(long, value_name = "DURATION", value_parser = values::limit)]
    #[arg(default_value = written::duration(defaults::DROP_WHEN_IDLE))]
    pub drop_when_idle: Limit,
    /// The longest wait for another request's fill, or for a turn to fill; then a stale entry, or else 504 or 503
    #[arg(long, value_name = "DURATION", value_parser = values::wait)]
    #[arg(default_value = written::duration(defaults::WAIT))]
    pub wait: Duration,
    /// How long the upstream may take to accept and answer, or stall in a body; then 504
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::timeout)]
    pub upstream_timeout: Duration,
    /// The largest body that is stored, up to 256MiB; larger ones stream through
    #[arg(long, value_name = "SIZE", value_parser = values::body_size)]
    #[arg(default_value = written::size(defaults::MAX_BODY as u64))]
    pub max_body: usize,
    /// Fetch and store files over --max-body in slices of this size, such as 1MiB; 0 turns it off
    #[arg(long, value_name = "SIZE", value_parser = values::slice_size, default_value = "0")]
    pub slice: usize,
    /// Answer everything from the upstream, and report at /checks what the cache would have said
    #[arg(long)]
    pub shadow: bool,
    /// Ask the upstream again for this share of hits, such as 0.01 or 1%, to find stale and personal pages
    #[arg(long, value_name = "SHARE", value_parser = values::share, default_value = "0")]
    #[arg(allow_hyphen_values = true)]
    pub verify: f64,
    /// Cache nothing
    #[arg(long)]
    pub bypass: bool,
    /// What a write such as POST, PUT or DELETE purges. true: its path. url: only the same host, query and
    /// partition. soft: its path, softly. false: only the groups that its answer names
    #[arg(long, value_name = "WHAT", value_parser = values::on_write, default_value = defaults::PURGE_ON_WRITE.to_string())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub purge_on_write: OnWrite,
    /// Let a client's Cache-Control: no-cache reach the upstream. Anyone can then load it
    #[arg(long)]
    pub honor_client_no_cache: bool,
    /// The version or commit of the app behind this gateway. Releases share purges and no entries
    #[arg(long, value_name = "NAME", value_parser = values::release)]
    pub release: Option<String>,
    /// Leave the host out of the key. Only for an app whose responses never depend on Host
    #[arg(long)]
    pub ignore_host: bool,
    /// A query parameter to leave out of the key; utm_* matches a prefix (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub ignore_query_param: Vec<String>,
    /// A query parameter to keep in the key, leaving out all others (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub only_query_param: Vec<String>,
    /// A header whose value joins the key, such as a tenant's name (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::header_name)]
    pub partition_header: Vec<HeaderName>,
    /// A header that identifies a user, as Authorization, Cookie and X-Api-Key do (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::header_name)]
    pub credential_header: Vec<HeaderName>,
    /// A cookie that identifies a user. Once one is named, other cookies do not stop sharing (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub identity_cookie: Vec<String>,
    /// Share responses between all users, signed in or not. Only for pages that are the same for all
    #[arg(long)]
    pub ignore_credentials: bool,
    /// A cookie that the app needs. All others, such as those of analytics, are removed (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub keep_cookie: Vec<String>,
    /// A cookie to remove; _ga* matches a prefix (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub strip_cookie: Vec<String>,
    /// A cookie, such as an editor's, whose requests go round the cache (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub bypass_cookie: Vec<String>,
    /// A cookie whose value joins the key, such as a currency (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub partition_cookie: Vec<String>,
    /// A query parameter to remove from requests that may be cached; utm_* matches a prefix (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::name)]
    pub strip_query_param: Vec<String>,
    /// Sort the query by name in requests that may be cached
    #[arg(long)]
    pub sort_query: bool,
    /// Reduce Accept-Encoding to those of these that the client accepts, as in br,gzip
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::coding)]
    pub encodings: Vec<String>,
    /// A name in Vary, or a request header of a page that states no lifetime, that makes no variants (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::vary_name)]
    pub ignore_vary: Vec<HeaderName>,
    /// A header to remove before a response is judged. Set-Cookie, Cache-Control and Vary only in a [[route]] (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::header_name)]
    pub strip_response_header: Vec<HeaderName>,
    /// A response header that the cache reads and clients do not get (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::header_name)]
    pub hide_header: Vec<HeaderName>,
    /// Surrogate-Control or X-Accel-Expires, whose lifetime then outranks Cache-Control (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::lifetime_header)]
    pub lifetime_header: Vec<LifetimeHeader>,
    /// A response header that carries tags, beside Surrogate-Key and Cache-Groups (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::header_name)]
    pub tag_header: Vec<HeaderName>,
}

/// Two settings that exclude each other: the key to blame, and why.
pub type Conflict = (&'static str, &'static str);

impl Policy {
    pub fn conflict(&self) -> Option<Conflict> {
        if self.warmed_only && self.strategy.is_some_and(|name| name != StrategyName::LogicalExpiry) {
            return Some(("warmed-only", "it needs the strategy logical-expiry"));
        }
        if !self.ignore_query_param.is_empty() && !self.only_query_param.is_empty() {
            return Some(("only-query-param", "it cannot be used together with ignore-query-param"));
        }
        if self.pause_on_429 && self.max_retry_after.is_zero() {
            return Some(("pause-on-429", "it has no effect while max-retry-after is 0"));
        }
        if self.encodings.len() > defaults::MAX_CODINGS {
            return Some(("encodings", "it takes up to six codings"));
        }
        None
    }

    /// The same for the policy that holds outside every route.
    pub fn general_conflict(&self) -> Option<Conflict> {
        let is_risky =
            self.strip_response_header.iter().any(|name| [SET_COOKIE, CACHE_CONTROL, VARY].contains(name));
        let cause = "without Set-Cookie, Cache-Control or Vary a personal page may be shared, so strip them only in a [[route]] that has no such page";
        self.conflict().or(is_risky.then_some(("strip-response-header", cause)))
    }

    pub fn layer(&self, cache: &Cache) -> CacheLayer {
        let mut layer = CacheLayer::new(cache)
            .strategy(self.strategy())
            .ttl(self.page_ttl())
            .jitter(self.jitter)
            .max_retry_after(self.max_retry_after)
            .pause_on_429(self.pause_on_429)
            .wait(self.wait)
            .fill_timeout(self.fill_timeout())
            .max_fills(self.max_fills)
            .max_body(self.max_body)
            .slice(self.slice)
            .heuristic_ttl(self.heuristic_ttl)
            .redirect_ttl(self.redirect_ttl)
            .force_stale(self.force_stale)
            .purge_on_write(self.purge_on_write.0.is_some())
            .write_purge(self.purge_on_write.0.unwrap_or(WritePurge::Path))
            .strip_cookies(&self.strip_cookie)
            .bypass_cookies(&self.bypass_cookie)
            .partition_headers(self.partition_header.iter().cloned())
            .partition_cookies(&self.partition_cookie)
            .strip_query_params(&self.strip_query_param)
            .sort_query(self.sort_query)
            .encodings(&self.encodings)
            .honor_client_no_cache(self.honor_client_no_cache)
            .shadow(self.shadow)
            .verify(self.verify)
            .ignore_host(self.ignore_host)
            .ignore_credentials(self.ignore_credentials);
        if let Some(name) = &self.release {
            layer = layer.release(name);
        }
        if let Some(longest) = self.max_ttl.0 {
            layer = layer.max_ttl(longest);
        }
        if let Some(ttl) = self.negative_ttl {
            layer = layer.negative_ttl(ttl);
        }
        if let Some(window) = self.stale_if_error {
            layer = layer.stale_if_error(window);
        }
        if !self.soft_timeout.is_zero() {
            layer = layer.soft_timeout(self.soft_timeout);
        }
        if let Some(beta) = self.early_refresh {
            layer = layer.early_refresh(beta);
        }
        if self.bypass {
            layer = layer.bypass_if(|_| true);
        }
        if !self.ignore_query_param.is_empty() {
            layer = layer.ignore_query_params(self.ignore_query_param.clone());
        }
        if !self.only_query_param.is_empty() {
            layer = layer.only_query_params(self.only_query_param.clone());
        }
        if !self.identity_cookie.is_empty() {
            layer = layer.identity_cookies(self.identity_cookie.clone());
        }
        if !self.keep_cookie.is_empty() {
            layer = layer.keep_cookies(&self.keep_cookie);
        }
        layer = self.ignore_vary.iter().cloned().fold(layer, CacheLayer::ignore_vary);
        layer = self.strip_response_header.iter().cloned().fold(layer, CacheLayer::strip_response_header);
        layer = self.hide_header.iter().cloned().fold(layer, CacheLayer::hide_header);
        layer = self.lifetime_header.iter().copied().fold(layer, CacheLayer::lifetime_header);
        layer = self.tag_header.iter().cloned().fold(layer, CacheLayer::tag_header);
        self.credential_header.iter().cloned().fold(layer, CacheLayer::credential_header)
    }

    /// Makes a layer of this policy fit for gRPC. Listing a method is the operator's word that it may be stored.
    pub fn for_grpc(&self, layer: CacheLayer) -> CacheLayer {
        layer.ttl(self.ttl.unwrap_or(defaults::TTL))
    }

    /// For a page that states no lifetime. The gateway cannot know whether that may be stored, unless it was warmed.
    pub fn page_ttl(&self) -> Duration {
        self.ttl.unwrap_or(if self.warmed_only { defaults::TTL } else { Duration::ZERO })
    }

    /// Whether pages that state no lifetime go unstored although nobody has chosen that.
    pub fn lacks_ttl(&self) -> bool {
        self.ttl.is_none() && !self.warmed_only && !self.bypass && self.heuristic_ttl.is_zero()
    }

    pub fn has_stale_window(&self) -> bool {
        self.warmed_only
            || self.stale_if_error.is_some()
            || self.strategy.is_some_and(|name| name != StrategyName::SingleFlight)
    }

    fn strategy(&self) -> Strategy {
        let idle = self.drop_when_idle.0;
        match self.strategy {
            _ if self.warmed_only => Strategy::warmed_only().drop_when_idle(idle),
            None | Some(StrategyName::SingleFlight) => Strategy::single_flight(),
            Some(StrategyName::StaleWhileRevalidate) => Strategy::stale_while_revalidate(self.stale),
            Some(StrategyName::LogicalExpiry) => Strategy::logical_expiry().drop_when_idle(idle),
        }
    }

    /// Above the upstream's timeout, so that the proxy's 504 ends a hung fill and waiters share it.
    fn fill_timeout(&self) -> Duration {
        self.upstream_timeout.saturating_mul(2).max(defaults::FILL_TIMEOUT)
    }
}
