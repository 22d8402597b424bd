//! The public face of the function cache, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::settings::Settings;
use crate::cache::Cache;
use crate::common::defaults;
use crate::common::limits::{LARGEST_RECORD, LONGEST_WAIT};
use crate::engine::{FillPolicy, Stage};
use crate::model::strategy::Strategy;
use crate::purge::tags::Tags;
use crate::release::Release;

/// Caches a function's results, with one call for the whole fleet.
///
/// Keys and values go through serde. Clones share everything, and so do all that have the same name and
/// namespace, on any node. When the value's meaning changes, give it a new [`release`](Self::release).
///
/// A page or a value that uses a cached value takes on its tags, so one purge reaches both, and it expires no
/// later than that value. This holds within the handler's or the loader's own future: not in a task
/// that it spawns, nor in a body that streams after the headers.
///
/// ```
/// use std::time::Duration;
/// use tower_stampede::{Cache, ValueCache};
///
/// async fn shop_name(id: u32) -> Result<Option<String>, std::io::Error> {
///     Ok((id == 1).then(|| "Corner shop".to_owned()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let names: ValueCache<u32, String> = ValueCache::new(&Cache::in_memory(), "shop-name")
///     .ttl(Duration::from_secs(60))
///     .tags(|id: &u32, _name: Option<&String>| [format!("shop-{id}")]);
///
/// let name = names.get_or_load(&1, || shop_name(1)).await?;
/// assert_eq!(name.as_deref().map(String::as_str), Some("Corner shop"));
/// names.purge(&1).await?; // after a write to the shop has been committed
/// # Ok(()) }
/// ```
pub struct ValueCache<K, V>(pub(super) Arc<Settings<K, V>>);

/// # Settings
///
/// Each means what it does for a [`CacheLayer`](crate::CacheLayer), and has the same default.
impl<K, V> ValueCache<K, V> {
    /// Single flight, a TTL of 60 s, and 30 s for a missing item. The name is in each key, and labels its figures.
    pub fn new(cache: &Cache, name: impl Into<String>) -> Self {
        let name = name.into();
        let node = Arc::clone(&cache.node);
        let counters = node.figures.route(&name);
        Self(Arc::new(Settings {
            budget: node.budget(None, &counters),
            counters,
            node,
            name,
            release: None,
            policy: FillPolicy::default(),
            stage: None,
            max_size: defaults::MAX_BODY,
            tags: Vec::new(),
            weigher: None,
            ttl_of: None,
            absent_if: Vec::new(),
            is_inherited: true,
        }))
    }

    /// Labels its figures and spans, in place of the name given to [`new`](Self::new). It is not in the keys.
    #[must_use]
    pub fn name(self, name: &str) -> Self {
        self.with(|settings| settings.counters = settings.node.figures.route(name))
    }

    /// Keeps these values apart from those of other releases, as when their meaning has changed. Purges are shared, and
    /// a [`put`](Self::put) purges the key in the others. A new name in [`new`](Self::new) would share neither.
    #[must_use]
    pub fn release(self, name: impl AsRef<str>) -> Self {
        self.with(|settings| settings.release = Release::named(name.as_ref()))
    }

    /// How long a value is fresh. With zero, callers only share a load that is under way.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.policy.lifetimes.ttl = ttl)
    }

    /// Lets each value choose how long it is fresh, in place of [`ttl`](Self::ttl), as an access token must. The time
    /// counts from the start of its load. With zero, that value is not stored.
    #[must_use]
    pub fn ttl_of(self, ttl: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.ttl_of = Some(Arc::new(ttl)))
    }

    /// Whether a page or a value that uses one of these values takes on its purges and its lifetime. It does by
    /// default. Turn that off for a value that is only a means to fetch others, such as an access token.
    #[must_use]
    pub fn inherit(self, is_inherited: bool) -> Self {
        self.with(|settings| settings.is_inherited = is_inherited)
    }

    /// The keys that it chooses are missing items, with no read of Redis and no load. Several calls combine.
    #[must_use]
    pub fn absent_if(self, is_absent: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.absent_if.push(Arc::new(is_absent)))
    }

    /// How long a missing item is remembered. Zero turns it off.
    #[must_use]
    pub fn negative_ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.policy.lifetimes.negative_ttl = ttl)
    }

    /// Shortens each TTL by a random part of this share.
    #[must_use]
    pub fn jitter(self, share: f64) -> Self {
        self.with(|settings| settings.policy.lifetimes.set_jitter(share))
    }

    /// What callers get once a value has expired. Under [`Strategy::warmed_only`], a key that was neither
    /// [warmed](Self::warm) nor [put](Self::put) is missing.
    #[must_use]
    pub fn strategy(self, strategy: Strategy) -> Self {
        self.with(|settings| settings.policy.lifetimes.strategy = strategy)
    }

    /// For this long after its expiry, a value stands in for an error, a panic or a timeout.
    #[must_use]
    pub fn stale_if_error(self, window: Duration) -> Self {
        self.with(|settings| settings.policy.lifetimes.stale_if_error = window)
    }

    /// Gives callers the stale value after this long, and lets the load finish. It takes only a value that
    /// [`stale_if_error`](Self::stale_if_error) allows, so set that too.
    #[must_use]
    pub fn soft_timeout(self, patience: Duration) -> Self {
        self.with(|settings| settings.policy.soft_timeout = Some(patience.min(LONGEST_WAIT)))
    }

    /// Refreshes a hot value in the background shortly before it expires. `1.0` suits most.
    #[must_use]
    pub fn early_refresh(self, beta: f64) -> Self {
        self.with(|settings| settings.policy.lifetimes.early_refresh = beta)
    }

    /// How long a caller waits for other callers' loads.
    #[must_use]
    pub fn wait(self, longest: Duration) -> Self {
        self.with(|settings| settings.policy.wait = longest.min(LONGEST_WAIT))
    }

    /// How long a load may take. Then its future is dropped.
    #[must_use]
    pub fn fill_timeout(self, longest: Duration) -> Self {
        self.with(|settings| settings.policy.fill_timeout = longest.min(LONGEST_WAIT))
    }

    /// The most loads at once in this process, where a list counts as one. Below it, the cache finds its own limit.
    /// Its clones share both, so build it once. The default is the cache's
    /// [`max_fills`](crate::CacheBuilder::max_fills), and the least is 1.
    #[must_use]
    pub fn max_fills(self, loads: usize) -> Self {
        self.with(|settings| settings.policy.max_fills = Some(loads.max(1)))
    }

    /// The largest value to store, in serialized bytes. A larger one is logged, and serves only the node that
    /// loaded it. The default is 8 MiB, and the most is 256 MiB.
    #[must_use]
    pub fn max_size(self, bytes: usize) -> Self {
        self.with(|settings| settings.max_size = bytes.min(LARGEST_RECORD))
    }

    /// Says how many bytes of memory a value takes, which count against the
    /// [near cache](crate::CacheBuilder::near_cache). The default is an estimate from what serde shows of it.
    #[must_use]
    pub fn weigher(self, bytes: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.weigher = Some(Arc::new(bytes)))
    }

    /// Runs each caller's own load, and works out what the cache would have said. [`get`](Self::get) then finds nothing.
    /// Purges, puts and warm-ups work as usual.
    #[must_use]
    pub fn shadow(self, is_shadow: bool) -> Self {
        self.with(|settings| settings.policy.shadow = is_shadow)
    }

    /// Runs the load of this share of hits, and replaces a value that has changed with no purge. That happens behind
    /// the caller, except under [`get_or_run`](Self::get_or_run), where the caller waits for it.
    #[must_use]
    pub fn verify(self, share: f64) -> Self {
        self.with(|settings| settings.policy.set_verify(share))
    }

    /// Tags each entry for [`Purge::tag`](crate::Purge::tag), a missing item's too. Several calls combine.
    #[must_use]
    pub fn tags<T>(self, of: impl Fn(&K, Option<&V>) -> T + Send + Sync + 'static) -> Self
    where
        T: IntoIterator<Item: Into<String>>,
    {
        self.with(|settings| settings.tags.push(Arc::new(move |id, value| Tags::new(of(id, value)))))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings<K, V>)) -> Self {
        let settings = Arc::make_mut(&mut self.0);
        change(settings);
        settings.budget = settings.node.budget(settings.policy.max_fills, &settings.counters);
        settings.stage = Stage::of(&settings.context()).map(Arc::new);
        self
    }
}

impl<K, V> Clone for ValueCache<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V> fmt::Debug for ValueCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValueCache")
            .field("name", &self.0.name)
            .field("policy", &self.0.policy)
            .finish_non_exhaustive()
    }
}
