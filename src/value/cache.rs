//! The public face of the function cache.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::batch::Batch;
use super::error::{LoadError, PutError};
use super::settings::Settings;
use super::source::{Call, Loader, ValueEntry};
use crate::cache::Cache;
use crate::common::defaults;
use crate::common::limits::{LARGEST_RECORD, LONGEST_WAIT};
use crate::engine::{self, Caller, FillPolicy, Held, Needs, put_without_fill};
use crate::error::{PurgeError, StoreError};
use crate::model::expiry::Class;
use crate::model::ids::Mark;
use crate::model::status::{Kept, Outcome};
use crate::model::strategy::Strategy;
use crate::model::time::Timestamp;
use crate::purge::Purge;
use crate::purge::inherit::{self, Inherited};
use crate::purge::tags::Tags;
use crate::release::{self, Release};
use crate::stats::counters::Event;
use crate::warm::{self, WarmOutcome};

/// A longer list is handled in parts of this many keys, which keeps it within the limit on Redis commands.
const MOST_KEYS_AT_ONCE: usize = 4096;

/// A put that comes this soon after another write of its key may hold the older of the two values.
const TOO_CLOSE_TO_ORDER: Duration = Duration::from_secs(2);

/// How long such a put's value lives before a load settles it.
const CONTESTED_TTL: Duration = Duration::from_secs(1);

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
pub struct ValueCache<K, V>(Arc<Settings<K, V>>);

/// # Settings
///
/// Each means what it does for a [`CacheLayer`](crate::CacheLayer), and has the same default.
impl<K, V> ValueCache<K, V> {
    /// Single flight, a TTL of 60 s, and 30 s for a missing item.
    pub fn new(cache: &Cache, name: impl Into<String>) -> Self {
        let (node, policy) = (Arc::clone(&cache.node), FillPolicy::default());
        Self(Arc::new(Settings {
            counters: Arc::clone(&node.figures.unnamed),
            budget: node.budget(None, &node.figures.unnamed),
            node,
            name: name.into(),
            release: None,
            policy,
            max_size: defaults::MAX_BODY,
            tags: Vec::new(),
        }))
    }

    /// Labels its figures and spans, in place of `default`. Unlike the name given to [`new`](Self::new), it is not in the keys.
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

    /// How long a missing item is remembered. Zero turns it off.
    #[must_use]
    pub fn negative_ttl(self, ttl: Duration) -> Self {
        self.with(|settings| settings.policy.lifetimes.negative_ttl = ttl)
    }

    /// Shortens each of those two TTLs by a random part of this share.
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
        self
    }
}

impl<K, V> ValueCache<K, V>
where
    K: Serialize + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// The key's value, from the cache, from another caller's load or from `load`. `None` is a missing item.
    ///
    /// `load` runs in a task of its own, so it goes on for the others if this caller is dropped. Its panic
    /// reaches this caller, and another one takes over.
    ///
    /// # Errors
    ///
    /// If the load fails or is too slow, and no stale value may stand in. Trouble with Redis is no error.
    pub async fn get_or_load<E, F>(
        &self,
        key: &K,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<V>>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        match self.try_nearby(key, Needs::default())? {
            Lookup::Hit(value) => Ok(value),
            Lookup::Miss(caller) => Box::pin(serve(caller, loader(load))).await,
        }
    }

    /// The values of many keys, in their order. Those that this node lacks are read from Redis together, in
    /// one round trip for each shard and each 4,096 keys.
    ///
    /// `load` gets the keys that are missing or due for a refresh, and that nobody else is loading. A key that it
    /// leaves out is a missing item. It is called again only to take over from a load that has failed.
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load), if any key has one. A panic in `load` is [`LoadError::Failed`].
    pub async fn get_many<E, F, Found>(
        &self,
        keys: impl IntoIterator<Item = K>,
        mut load: impl FnMut(Vec<K>) -> F + Send + 'static,
    ) -> Result<Vec<Option<Arc<V>>>, LoadError<E>>
    where
        K: Eq + Hash,
        E: Send + Sync + 'static,
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        let shared = |found: Found| found.into_iter().map(|(id, value)| (id, Arc::new(value))).collect();
        let load = Box::new(move |ids| load(ids).map(move |found| found.map(shared)).boxed());
        let batch = Batch::new(&self.0, load);
        let keys: Vec<K> = keys.into_iter().collect();
        let mut values = Vec::with_capacity(keys.len());
        for part in keys.chunks(MOST_KEYS_AT_ONCE) {
            let mut misses = Vec::new();
            for id in part {
                let index = values.len();
                match self.try_nearby(id, Needs::default())? {
                    Lookup::Hit(value) => values.push(value),
                    Lookup::Miss(mut caller) => {
                        let (member, loader) = batch.join(id.clone());
                        caller.group = Some(member);
                        misses
                            .push(serve(caller, loader).map(move |value| value.map(|value| (index, value))));
                        values.push(None);
                    }
                }
            }
            for (index, value) in try_join_all(misses).await? {
                if let Some(place) = values.get_mut(index) {
                    *place = value;
                }
            }
        }
        Ok(values)
    }

    /// Replaces the key's value on every node, and purges the pages and values that were made from it.
    /// A load that is under way cannot undo it.
    ///
    /// Two writers may put their values in another order than they committed them. So a value that is put within
    /// 2 s of another put or purge of its key lives for 1 s, and is then loaded. After a write to a database,
    /// [`purge`](Self::purge) is safer, since it needs no order.
    ///
    /// # Errors
    ///
    /// If the key or the value cannot be stored, or if Redis cannot be told.
    pub async fn put(&self, key: &K, value: V) -> Result<(), PutError> {
        let (id, node, lifetimes) = (key, &self.0.node, &self.0.policy.lifetimes);
        let key = self.0.key(id).map_err(PutError::Invalid)?;
        let purged = node.purge_for_put(Mark { target: self.0.target(&key), soft: false }).await;
        let mut start = node.start_fetch();
        // Its own place in the log, so that of two puts at once the later outranks the earlier on every node.
        if let Ok(synced) = purged {
            (start.known_purges.stamp, start.at) = (synced.stamp, synced.at);
        }
        let mut entry = self.0.entry(id, &key, Some(Arc::new(value)), start, &Inherited::default());
        if let Err(cause) = &entry.content.size {
            return Err(PutError::Invalid(cause.to_string()));
        }
        let life = &mut entry.meta.life;
        if life.received_at < node.log.mirror.purged_before(entry.meta.scope.written) + TOO_CLOSE_TO_ORDER {
            life.fresh_until = life.fresh_until.min(life.received_at + CONTESTED_TTL);
            life.strict = true;
        }
        entry.meta.warmed = lifetimes.strategy.is_warmed_only();
        let is_listed = release::share_listing(node, &key, self.0.release.as_slice(), &entry.meta).await;
        let kept = put_without_fill(node, &key, &Arc::new(entry), Class::Found, lifetimes).await;
        match purged {
            Ok(_) if kept == Kept::OnThisNode || !is_listed => {
                Err(PutError::Unconfirmed(StoreError::new("the store did not take it")))
            }
            purged => purged.map(drop).map_err(PutError::Unconfirmed),
        }
    }

    /// Removes the key's value from every node, with the pages and values that were made from it.
    /// A load that is under way cannot undo it.
    ///
    /// # Errors
    ///
    /// As for [`Cache::purge`].
    pub async fn purge(&self, key: &K) -> Result<(), PurgeError> {
        let key = self.0.key(key).map_err(PurgeError::Invalid)?;
        let mark = Mark { target: self.0.target(&key), soft: false };
        self.0.node.purge(&[mark]).await.map_err(PurgeError::Unconfirmed)
    }

    /// The same purge, for [`Cache::writing`] or [`Cache::purge_many`].
    pub fn purge_for(&self, key: &K) -> Purge {
        Purge::value(self.0.key(key).map(|key| self.0.target(&key)))
    }

    /// Loads `keys`, `concurrency` at a time, and returns their outcomes in order, as [`warm`](crate::warm()) does
    /// for requests. A missing item has the status 404.
    pub async fn warm<E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        concurrency: usize,
        load: impl FnOnce(K) -> F + Clone + Send + 'static,
    ) -> Vec<WarmOutcome>
    where
        E: fmt::Display + Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        let start = |id: K| {
            let (lookup, load) =
                (self.try_nearby(&id, Needs { warm: true, ..Needs::default() }), load.clone());
            async move {
                let Lookup::Miss(caller) = lookup? else { return Ok(WarmOutcome::AlreadyCached) };
                let (entry, cache) = engine::serve(caller, loader(move || load(id))).await?;
                let stored = entry.as_ref().map(|entry| &entry.content);
                if let Some(Err(cause)) = stored.map(|stored| &stored.size) {
                    return Ok(WarmOutcome::Failed(cause.to_string()));
                }
                let is_found = stored.is_some_and(|stored| stored.value.is_some());
                Ok(WarmOutcome::of(if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND }, cache))
            }
            .map(|outcome| {
                outcome.unwrap_or_else(|error: LoadError<E>| WarmOutcome::Failed(error.to_string()))
            })
        };
        warm::in_order(keys.into_iter().collect::<Vec<_>>(), concurrency, start).await
    }

    #[inline]
    fn try_nearby<E: Send + Sync + 'static>(
        &self,
        id: &K,
        mut needs: Needs,
    ) -> Result<Lookup<K, V, E>, LoadError<E>> {
        let Settings { node, policy, .. } = &*self.0;
        let (key, arrived) = (self.0.key(id).map_err(LoadError::InvalidKey)?, Instant::now());
        let now = node.clock.at(arrived);
        needs.proof = inherit::is_collecting();
        if let Some(entry) = node.near.get(&key)
            && !self.0.has_outlived_ttl(&entry, || now)
            && engine::is_hit(node, &policy.lifetimes, &entry, &mut needs, now)
        {
            self.0.counters.count(Event::NearHit);
            return Ok(Lookup::Hit(value_of(&entry, false)));
        }
        needs.put_target = Some(self.0.target(&key));
        let call = Call::new(Arc::clone(&self.0), id.clone());
        Ok(Lookup::Miss(Caller::new(call, key, needs, Held::now(None), arrived)))
    }
}

enum Lookup<K, V, E>
where
    Call<K, V, E>: engine::Source,
{
    Hit(Option<Arc<V>>),
    Miss(Box<Caller<Call<K, V, E>>>),
}

async fn serve<K, V, E>(
    caller: Box<Caller<Call<K, V, E>>>,
    loader: Loader<V, E>,
) -> Result<Option<Arc<V>>, LoadError<E>>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    // What is made without the value, after an error say, is out of date too once the key is written.
    inherit::hand_down(caller.needs.put_target.into_iter(), None);
    if caller.lifetimes().strategy.is_warmed_only() {
        Box::pin(release::adopt_listing(&caller, caller.source.releases())).await;
    }
    let (entry, status) = engine::serve(caller, loader).await?;
    Ok(entry.and_then(|entry| value_of(&entry, status.outcome() == Outcome::Stale)))
}

/// Each use of an entry goes through here, so that the page or value being made takes on its tags and its life.
#[inline]
fn value_of<V>(entry: &ValueEntry<V>, is_stale: bool) -> Option<Arc<V>> {
    let scope = &entry.meta.scope;
    // A soft purge makes a value stale before its time.
    let fresh_until = if is_stale { Timestamp::default() } else { entry.meta.life.fresh_until };
    inherit::hand_down(scope.targets.iter().copied().chain([scope.written]), Some(fresh_until));
    entry.content.value.clone()
}

fn loader<V, E, F>(load: impl FnOnce() -> F + Send + 'static) -> Loader<V, E>
where
    F: Future<Output = Result<Option<V>, E>> + Send + 'static,
{
    let shared =
        |loaded: F::Output| Ok(loaded.map_err(|error| LoadError::Load(Arc::new(error)))?.map(Arc::new));
    Box::new(move || load().map(shared).boxed())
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
