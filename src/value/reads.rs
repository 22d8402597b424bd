//! The ways to read values, with and without loading them.
//!
//! Each names its future as `Send`. The compiler cannot work that out for an `async fn` once a type has a lifetime in
//! it, as `BoxError` and `&'static str` do.

use std::convert::Infallible;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::batch::Batch;
use super::cache::ValueCache;
use super::error::{LoadError, Loaded};
use super::in_caller;
use super::lookup::{self, Lookup, Nearby};
use super::shadow::Uncached;
use super::source::Loader;
use crate::common::throttle::Throttle;
use crate::engine::{self, Caller, Needs};
use crate::purge::inherit;
use crate::warm::{self, WarmOutcome};

/// A longer list is handled in parts of this many keys, which keeps it within the limit on Redis commands.
const MOST_KEYS_AT_ONCE: usize = 4096;

/// # Reads
///
/// A key may be given in its borrowed form, such as `&str` for a `String`.
#[expect(clippy::manual_async_fn, reason = "the module's comment says why")]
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
    pub fn get_or_load<Q, E, F>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> impl Future<Output = Result<Option<Arc<V>>, LoadError<E>>> + Send
    where
        Q: Serialize + ToOwned<Owned = K> + Sync + ?Sized,
        E: fmt::Debug + Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        async move {
            match lookup::look_up(&self.0, key, Needs::default())? {
                Lookup::Hit(value) => Ok(value),
                Lookup::Miss(caller) => Box::pin(lookup::serve(caller, loader(load))).await,
                Lookup::Uncached => {
                    Box::pin(self.load_uncached(key.to_owned(), async { load().await })).await
                }
            }
        }
    }

    /// The same with a future that may borrow, such as `self.fetch(id)`. It is polled only if a load is needed.
    ///
    /// It runs in this caller, and a waiter takes over if this caller is dropped. So the caller that starts a refresh
    /// waits for it, while the others get the stale value. What it reads is cached for everyone: inside a transaction,
    /// that includes rows that are not committed.
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    pub fn get_or_run<Q, E>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<Option<V>, E>> + Send,
    ) -> impl Future<Output = Result<Option<Arc<V>>, LoadError<E>>> + Send
    where
        Q: Serialize + ToOwned<Owned = K> + Sync + ?Sized,
        E: fmt::Debug + Send + Sync + 'static,
    {
        async move {
            match lookup::look_up(&self.0, key, Needs::default())? {
                Lookup::Hit(value) => Ok(value),
                Lookup::Miss(caller) => Box::pin(in_caller::serve(caller, load.map(shared))).await,
                Lookup::Uncached => Box::pin(self.load_uncached(key.to_owned(), load)).await,
            }
        }
    }

    /// The key's value if it is cached, here or in Redis. It starts no load and waits for none. A stale value counts
    /// if the strategy would serve it. A key that cannot be serialized is logged, and has no value.
    pub fn get<Q>(&self, key: &Q) -> impl Future<Output = Option<Arc<V>>> + Send
    where
        Q: Serialize + ToOwned<Owned = K> + Sync + ?Sized,
    {
        async move {
            static BAD_KEYS: Throttle = Throttle::new();
            let needs = Needs { only_reads: true, ..Needs::default() };
            match lookup::look_up::<K, V, Infallible, Q>(&self.0, key, needs) {
                Ok(Lookup::Hit(value)) => value,
                Ok(Lookup::Miss(caller)) => Box::pin(lookup::read(caller)).await,
                Ok(Lookup::Uncached) => None,
                Err(error) => {
                    if BAD_KEYS.admit().is_some() {
                        tracing::warn!(name = self.0.name, %error, "a value cannot be looked up");
                    }
                    None
                }
            }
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
    /// As for [`get_or_load`](Self::get_or_load), if any key has one. [`get_each`](Self::get_each) gives the other keys'
    /// values all the same. A panic in `load` is [`LoadError::Failed`].
    pub fn get_many<E, F, Found>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> F + Clone + Send + 'static,
    ) -> impl Future<Output = Result<Vec<Option<Arc<V>>>, LoadError<E>>> + Send
    where
        K: Eq + Hash,
        E: fmt::Debug + Send + Sync + 'static,
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        self.get_each(keys, load).map(|values| values.into_iter().collect())
    }

    /// The same with a result for each key, so that a failed load does not fail the keys that are cached.
    pub fn get_each<E, F, Found>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> F + Clone + Send + 'static,
    ) -> impl Future<Output = Vec<Result<Option<Arc<V>>, LoadError<E>>>> + Send
    where
        K: Eq + Hash,
        E: fmt::Debug + Send + Sync + 'static,
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        let keys: Vec<K> = keys.into_iter().collect();
        let by_key = |found: Found| found.into_iter().map(|(id, value)| (id, Arc::new(value))).collect();
        let load = Box::new(move |ids| load.clone()(ids).map(move |found| found.map(by_key)).boxed());
        async move {
            let batch = Batch::new(&self.0, load);
            if self.0.node.is_disabled() || self.0.policy.shadow {
                return Box::pin(self.load_each_uncached(keys, &batch)).await;
            }
            let mut values = Vec::with_capacity(keys.len());
            for part in keys.chunks(MOST_KEYS_AT_ONCE) {
                let mut misses = Vec::new();
                for id in part {
                    let index = values.len();
                    let mut join = |mut caller: Box<Caller<_>>| {
                        let (member, loader) = batch.join(id.clone(), caller.place.key);
                        caller.group = Some(member);
                        // Each is large, and would be copied as the list grows and again as it is joined.
                        misses.push(Box::pin(lookup::serve(caller, loader).map(move |value| (index, value))));
                    };
                    values.push(lookup::try_nearby(&self.0, id, Needs::default()).and_then(|nearby| {
                        match nearby {
                            Nearby::Hit(value) => Ok(value),
                            Nearby::Miss(miss) => {
                                join(miss.into_caller(&self.0, id.clone())?);
                                Ok(None)
                            }
                        }
                    }));
                }
                for (index, value) in join_all(misses).await {
                    if let Some(place) = values.get_mut(index) {
                        *place = value;
                    }
                }
            }
            values
        }
    }

    /// Loads `keys`, `concurrency` at a time, and returns their outcomes in order, as [`warm`](crate::warm()) does
    /// for requests. A missing item has the status 404.
    pub fn warm<E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        concurrency: usize,
        load: impl FnOnce(K) -> F + Clone + Send + 'static,
    ) -> impl Future<Output = Vec<WarmOutcome>> + Send
    where
        E: fmt::Debug + fmt::Display + Send + Sync + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        let start = move |id: K| {
            let load = load.clone();
            let warming = self.warm_one(id.clone(), loader(move || load(id)));
            warming
                .map(|outcome| outcome.unwrap_or_else(|error| WarmOutcome::Failed(error.to_string())))
                .boxed()
        };
        warm::in_order(keys.into_iter().collect::<Vec<_>>(), concurrency, start).boxed()
    }

    async fn load_uncached<E>(
        &self,
        id: K,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Loaded<V, E> {
        let call = Uncached::begin(&self.0);
        let (loaded, inherited) = inherit::collect(load.map(shared)).await;
        call.end(&self.0, id, loaded.as_ref().ok().cloned(), &Arc::new(inherited));
        loaded
    }

    async fn load_each_uncached<E>(&self, ids: Vec<K>, batch: &Batch<K, V, E>) -> Vec<Loaded<V, E>>
    where
        K: Eq + Hash,
        E: Send + Sync + 'static,
    {
        let calls: Vec<_> = ids.iter().map(|_| Uncached::begin(&self.0)).collect();
        let is_absent = |id: &K| !self.0.policy.shadow && self.0.is_absent(id);
        let (values, inherited) = inherit::collect(batch.load_uncached(&ids, is_absent)).await;
        let inherited = Arc::new(inherited);
        for ((call, id), loaded) in calls.into_iter().zip(ids).zip(&values) {
            call.end(&self.0, id, loaded.as_ref().ok().cloned(), &inherited);
        }
        values
    }

    async fn warm_one<E>(&self, id: K, loader: Loader<V, E>) -> Result<WarmOutcome, LoadError<E>>
    where
        E: fmt::Debug + Send + Sync + 'static,
    {
        let caller = match lookup::look_up(&self.0, &id, Needs { warm: true, ..Needs::default() })? {
            Lookup::Miss(caller) => caller,
            Lookup::Hit(_) if self.0.is_absent(&id) => {
                return Ok(WarmOutcome::Failed("absent_if chose it".into()));
            }
            Lookup::Hit(_) => return Ok(WarmOutcome::AlreadyCached),
            Lookup::Uncached => return Ok(WarmOutcome::Failed("the cache is disabled".into())),
        };
        let (entry, cache) = engine::serve(caller, loader).await?;
        let stored = entry.as_ref().map(|entry| &entry.content);
        if let Some(Err(cause)) = stored.map(|stored| &stored.size) {
            return Ok(WarmOutcome::Failed(cause.to_string()));
        }
        let is_found = stored.is_some_and(|stored| stored.value.is_some());
        Ok(WarmOutcome::of(if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND }, cache))
    }
}

fn loader<V: 'static, E: 'static, F>(load: impl FnOnce() -> F + Send + 'static) -> Loader<V, E>
where
    F: Future<Output = Result<Option<V>, E>> + Send + 'static,
{
    Box::new(move || load().map(|loaded| Some(shared(loaded))).boxed())
}

fn shared<V, E>(loaded: Result<Option<V>, E>) -> Loaded<V, E> {
    Ok(loaded.map_err(|error| LoadError::Load(Arc::new(error)))?.map(Arc::new))
}
