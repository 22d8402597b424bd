//! One key's way: the near cache, and then the engine.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::ancestry::Ancestry;
use super::error::{LoadError, Loaded};
use super::settings::Settings;
use super::source::{Call, Loader, ValueEntry};
use crate::engine::{self, Caller, Held, Needs};
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Outcome};
use crate::model::time::Timestamp;
use crate::purge::inherit;
use crate::release;
use crate::stats::counters::Event;
use crate::stats::trace;

type ValueCaller<K, V, E> = Caller<Call<K, V, E>>;

pub(super) enum Lookup<K, V, E>
where
    Call<K, V, E>: engine::Source,
{
    Hit(Option<Arc<V>>),
    Miss(Box<ValueCaller<K, V, E>>),
    /// The cache is disabled, or in shadow mode.
    Uncached,
}

/// What the near cache has for a key.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(super) enum Nearby<V> {
    Hit(Option<Arc<V>>),
    Miss(Miss),
}

pub(super) struct Miss {
    key: Key,
    needs: Needs,
    arrived: Instant,
}

#[inline]
pub(super) fn look_up<K, V, E, Q>(
    settings: &Arc<Settings<K, V>>,
    id: &Q,
    needs: Needs,
) -> Result<Lookup<K, V, E>, LoadError<E>>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
    Q: Serialize + ToOwned<Owned = K> + ?Sized,
{
    if settings.policy.shadow && !needs.warm {
        return Ok(Lookup::Uncached);
    }
    Ok(match try_nearby(settings, id, needs)? {
        Nearby::Hit(value) => Lookup::Hit(value),
        Nearby::Miss(_) if settings.node.is_disabled() => Lookup::Uncached,
        Nearby::Miss(miss) => Lookup::Miss(miss.into_caller(settings, id.to_owned())?),
    })
}

#[inline]
pub(super) fn try_nearby<K, V, E, Q>(
    settings: &Settings<K, V>,
    id: &Q,
    mut needs: Needs,
) -> Result<Nearby<V>, LoadError<E>>
where
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    Q: Serialize + ToOwned<Owned = K> + ?Sized,
{
    let Settings { node, policy, counters, .. } = settings;
    if !settings.absent_if.is_empty() && settings.is_absent(&id.to_owned()) {
        counters.count_refusal(Reason::Absent);
        return Ok(Nearby::Hit(None));
    }
    let key = settings.key(id).map_err(LoadError::InvalidKey)?;
    let arrived = Instant::now();
    let now = node.clock.at(arrived);
    needs.proof = settings.is_inherited && inherit::is_collecting();
    if let Some(entry) = node.near.get(&key)
        && !settings.has_outlived_ttl(&entry, || now)
        && engine::is_hit(node, &policy.lifetimes, &entry, &mut needs, now)
    {
        needs.is_observed =
            policy.verify > 0.0 && engine::draws_check(&settings.context(), &key, &settings.name, &needs);
        if !needs.is_observed {
            counters.count(Event::NearHit);
            trace::near_hit(&counters.name, || &settings.name);
            return Ok(Nearby::Hit(value_of(settings, &entry, false)));
        }
    }
    Ok(Nearby::Miss(Miss { key, needs, arrived }))
}

impl Miss {
    pub(super) fn into_caller<K, V, E>(
        self,
        settings: &Arc<Settings<K, V>>,
        id: K,
    ) -> Result<Box<ValueCaller<K, V, E>>, LoadError<E>>
    where
        Call<K, V, E>: engine::Source,
    {
        let Self { key, mut needs, arrived } = self;
        let written = settings.target(&key);
        needs.put_target = Some(written);
        let call = Call::new(Arc::clone(settings), id, written, Ancestry::now());
        let caller = Caller::new(call, key, needs, Held::now(None), arrived);
        if !needs.only_reads && caller.source.ancestry.has(&caller.place.key) {
            return Err(LoadError::Cycle);
        }
        Ok(caller)
    }
}

pub(super) async fn serve<K, V, E>(caller: Box<ValueCaller<K, V, E>>, loader: Loader<V, E>) -> Loaded<V, E>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    let settings = begin(&caller);
    if caller.lifetimes().strategy.is_warmed_only() {
        Box::pin(release::adopt_listing(&caller, caller.source.releases())).await;
    }
    Ok(answer(&settings, engine::serve(caller, loader).await?))
}

/// Reads the store, and calls no loader.
pub(super) async fn read<K, V>(caller: Box<ValueCaller<K, V, Infallible>>) -> Option<Arc<V>>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let settings = begin(&caller);
    answer(&settings, engine::read_only(caller).await?.ok()?)
}

/// What is made without the value, after an error say, is out of date too once the key is written.
fn begin<K, V, E>(caller: &ValueCaller<K, V, E>) -> Arc<Settings<K, V>>
where
    Call<K, V, E>: engine::Source,
{
    let settings = Arc::clone(&caller.source.settings);
    if settings.is_inherited {
        inherit::hand_down(caller.needs.put_target.into_iter(), None);
    }
    settings
}

fn answer<K, V>(
    settings: &Settings<K, V>,
    (entry, status): (Option<ValueEntry<V>>, CacheStatus),
) -> Option<Arc<V>> {
    value_of(settings, &entry?, status.outcome() == Outcome::Stale)
}

/// Each use of an entry goes through here, so that the page or value being made takes on its tags and its life.
#[inline]
fn value_of<K, V>(settings: &Settings<K, V>, entry: &ValueEntry<V>, is_stale: bool) -> Option<Arc<V>> {
    if settings.is_inherited {
        let scope = &entry.meta.scope;
        // A soft purge makes a value stale before its time.
        let fresh_until = if is_stale { Timestamp::default() } else { entry.meta.life.fresh_until };
        inherit::hand_down(scope.targets.iter().copied().chain([scope.written]), Some(fresh_until));
    }
    entry.content.value.clone()
}
