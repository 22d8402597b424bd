//! One call of a cached function, as a source.

use std::any::{Any, type_name};
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::ancestry::Ancestry;
use super::error::{self, LoadError};
use super::settings::Settings;
use super::stored::{StoredValue, Unstorable};
use super::{key, shadow};
use crate::common::throttle::Throttle;
use crate::engine::{
    Caller, Certainty, Context, Ending, Failure, FetchStart, Fill, Loaded, Source, Unshareable, Upstream,
};
use crate::model::entry::{Entry, Life, Metadata, Scope};
use crate::model::expiry::Class;
use crate::model::fingerprint::Fingerprint;
use crate::model::ids::{Digest, Target};
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;
use crate::purge::inherit::{self, Inherited, MAX_INHERITED};
use crate::purge::targets::tag_target;
use crate::release::{self, Release};
use crate::stats::counters::Counters;
use crate::stats::origin::OriginCall;

pub(super) type ValueEntry<V> = Arc<Entry<StoredValue<V>>>;

/// It brings nothing if it was to run in its caller, and that has been dropped.
pub(super) type Loader<V, E> = Box<dyn FnOnce() -> BoxFuture<'static, Option<error::Loaded<V, E>>> + Send>;

/// More of a loader's error is not logged.
const LONGEST_CAUSE: usize = 500;

/// It has no entry if `warmed_only` has refused the call.
pub(super) type Answer<V, E> = Result<(Option<ValueEntry<V>>, CacheStatus), LoadError<E>>;

/// The entry for a value that has just been loaded or put.
pub(super) struct NewEntry<V> {
    pub(super) entry: Entry<StoredValue<V>>,
    /// Without one, it is never stored.
    pub(super) has_ttl: bool,
}

/// `E` is the loader's error.
pub(super) struct Call<K, V, E> {
    pub(super) settings: Arc<Settings<K, V>>,
    id: K,
    /// What a put or a purge of its key reaches.
    written: Target,
    pub(super) ancestry: Ancestry,
    error: PhantomData<fn() -> E>,
}

impl<K, V, E> Call<K, V, E> {
    pub(super) fn new(settings: Arc<Settings<K, V>>, id: K, written: Target, ancestry: Ancestry) -> Self {
        Self { settings, id, written, ancestry, error: PhantomData }
    }

    pub(super) fn releases(&self) -> &[Release] {
        self.settings.release.as_slice()
    }
}

impl<K, V, E> Source for Call<K, V, E>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    type Content = StoredValue<V>;
    type Origin = Loader<V, E>;
    /// `None` where the fill has an entry to store.
    type Fetched = Result<Option<ValueEntry<V>>, LoadError<E>>;
    type Answer = Answer<V, E>;

    fn context(&self) -> Context<'_> {
        self.settings.context()
    }

    fn label(&self) -> &str {
        &self.settings.name
    }

    fn class(stored: &StoredValue<V>) -> Class {
        stored.class()
    }

    fn answer(&self, entry: &ValueEntry<V>, status: CacheStatus) -> Answer<V, E> {
        Ok((Some(Arc::clone(entry)), status))
    }

    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        entry: Option<&ValueEntry<V>>,
        status: CacheStatus,
    ) -> Answer<V, E> {
        match entry {
            Some(entry) => self.answer(entry, status),
            None => Ok((fetched?, status)),
        }
    }

    fn refuse(reason: Reason, _: Option<Duration>) -> Answer<V, E> {
        match reason {
            Reason::Absent => Ok((None, CacheStatus::refusal(reason))),
            Reason::Timeout => Err(LoadError::TimedOut),
            Reason::Overloaded => Err(LoadError::Overloaded),
            _ => Err(LoadError::Failed),
        }
    }

    fn share_error(&self, error: &Arc<dyn Any + Send + Sync>) -> Option<Answer<V, E>> {
        Some(Err(LoadError::Load(Arc::clone(error).downcast().ok()?)))
    }

    fn may_use(&self, entry: &Entry<StoredValue<V>>) -> bool {
        !self.settings.has_outlived_ttl(entry, || self.settings.node.clock.now())
    }

    fn weigh(&self, stored: &mut StoredValue<V>) {
        self.settings.weigh(stored);
    }

    /// A value may have been stored before its cache had these tags, or let it choose its life.
    fn complete(&self, meta: &mut Metadata, stored: &StoredValue<V>) {
        if let Some(ttl) = self.settings.own_ttl(&self.id, stored) {
            meta.life.fresh_until = meta.life.fresh_until.min(self.settings.node.clock.now() + ttl);
        }
        let targets = &mut meta.scope.targets;
        targets.extend(self.settings.tag_targets(&self.id, stored.value.as_deref()));
        targets.sort_unstable_by_key(|target| target.0);
        targets.dedup();
    }
}

impl<K, V, E> Upstream for Call<K, V, E>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    async fn load(caller: &Caller<Self>, loader: Loader<V, E>, _: &Fill<Self>) -> Loaded<Self> {
        let Some(loaded) = caller.source.run(loader, caller.place.key, OriginCall::fill).await else {
            return Loaded::new(Ending::Abandoned, None);
        };
        let NewEntry { entry, has_ttl } = match loaded {
            Ok(new) => new,
            Err(LoadError::TimedOut) => return Loaded::new(Ending::failed(Reason::Timeout), None),
            Err(error) => {
                let shared =
                    if let LoadError::Load(error) = &error { Some(Arc::clone(error) as _) } else { None };
                let failure = Failure { error: shared, ..Failure::new(Reason::OriginFailed) };
                return Loaded::new(Ending::Failed(failure), Some(Err(error)));
            }
        };
        let entry = Arc::new(entry);
        if let Err(cause) = &entry.content.size {
            caller.source.report(cause);
        }
        let (ending, fetched) = if entry.meta.scope.targets.len() > MAX_INHERITED {
            let answer =
                Unshareable { reason: Reason::TooManyTags, certainty: Certainty::Stated, variant: None };
            (Ending::Unshareable(answer), Some(Ok(Some(entry))))
        } else if entry.content.size.is_ok() && !has_ttl {
            (Ending::Unstored(Arc::clone(&entry)), Some(Ok(Some(entry))))
        } else {
            (Ending::Entry(entry), Some(Ok(None)))
        };
        Loaded { supersedes_stale: true, ..Loaded::new(ending, fetched) }
    }

    async fn pass(caller: Box<Caller<Self>>, loader: Loader<V, E>, reason: Reason) -> Answer<V, E> {
        let permit = match caller.pass_permit(reason).await {
            Ok(permit) => permit,
            Err(answer) => return answer,
        };
        let load = async || {
            caller
                .source
                .run(loader, caller.place.key, OriginCall::alone)
                .await
                .unwrap_or(Err(LoadError::Failed))
        };
        let loaded = permit.run(load).await;
        caller.count_pass(if loaded.is_ok() { reason } else { Reason::OriginFailed }, Vec::new);
        match loaded {
            Ok(new) => Ok((Some(Arc::new(new.entry)), CacheStatus::bypass(reason))),
            Err(error) => caller.pass_failed(None, None).unwrap_or(Err(error)),
        }
    }

    async fn warm_aliases(caller: &Caller<Self>, entry: &Entry<StoredValue<V>>) -> bool {
        release::share_listing(caller.node(), &caller.key, caller.source.releases(), &entry.meta).await
    }

    fn may_probe(_: &Caller<Self>, _: &Loader<V, E>, _: &Entry<StoredValue<V>>) -> bool {
        true
    }

    async fn fingerprint(_: &Caller<Self>, entry: &Entry<StoredValue<V>>) -> Option<Fingerprint> {
        Some(shadow::fingerprint(entry.content.value.as_deref().map(key::checksum)))
    }

    async fn probe(caller: &Caller<Self>, loader: Loader<V, E>, _: u8) -> Option<Fingerprint> {
        let loaded = caller.source.run(loader, caller.place.key, OriginCall::fill).await?.ok()?;
        Self::fingerprint(caller, &loaded.entry).await
    }
}

impl<K, V: Serialize + DeserializeOwned, E: Debug> Call<K, V, E> {
    /// A fault of the type would come with every load, so it is reported once.
    fn report(&self, cause: &Unstorable) {
        static TOO_LARGE: Throttle = Throttle::new();
        let Settings { node, name, .. } = &*self.settings;
        let is_due = match cause {
            Unstorable::TooLarge { .. } => TOO_LARGE.admit().is_some(),
            _ => node.is_first_report_of(type_name::<V>()),
        };
        if is_due {
            tracing::warn!(name, %cause, "a value is not shared with other nodes");
        }
    }

    async fn run(
        &self,
        loader: Loader<V, E>,
        key: Digest,
        tally: fn(&Arc<Counters>) -> OriginCall,
    ) -> Option<Result<NewEntry<V>, LoadError<E>>> {
        let settings = &self.settings;
        let start = settings.node.start_fetch();
        let mut call = tally(&settings.counters);
        let loading = self.ancestry.and([key]).during(inherit::collect(async { loader().await }));
        let timed_out = |_| (Some(Err(LoadError::TimedOut)), Inherited::default());
        let (loaded, inherited) =
            timeout(settings.policy.fill_timeout, loading).await.unwrap_or_else(timed_out);
        let value = match loaded {
            Some(Ok(value)) => value,
            Some(Err(error)) => {
                call.fail(&|| cause_of(&error));
                return Some(Err(error));
            }
            None => {
                call.forget();
                return None;
            }
        };
        call.end(Some(if value.is_some() { 200 } else { 404 }));
        let mut new = settings.entry(&self.id, key, self.written, value, start, &inherited);
        settings.node.log.mirror.apply_holds(&mut new.entry.meta);
        settings.counters.count_bytes(new.entry.content.size.as_ref().copied().unwrap_or_default());
        Some(Ok(new))
    }
}

fn cause_of<E: Debug>(error: &LoadError<E>) -> String {
    let cause = error.inner().map_or_else(|| format!("{error:?}"), |own| format!("{own:?}"));
    cause.chars().take(LONGEST_CAUSE).collect()
}

impl<K, V: Serialize + DeserializeOwned> Settings<K, V> {
    pub(super) fn entry(
        &self,
        id: &K,
        key: Digest,
        written: Target,
        value: Option<Arc<V>>,
        start: FetchStart,
        inherited: &Inherited,
    ) -> NewEntry<V> {
        let targets = inherited.targets().chain(self.tag_targets(id, value.as_deref())).collect();
        let scope = Scope { stamp: start.known_purges.stamp, targets, written, writes_are_soft: false };

        let mut stored = StoredValue::new(value, self.max_size);
        self.weigh(&mut stored);
        let now = self.node.clock.now();
        let lifetimes = &self.policy.lifetimes;
        // A token's time runs from when it was issued, which is some moment of the load.
        let (from, ttl) =
            self.own_ttl(id, &stored).map_or((now, self.usual_ttl(&stored)), |ttl| (start.at, ttl));
        let mut life = Life {
            requested_at: start.at,
            received_at: now,
            fresh_until: from + lifetimes.jittered(ttl, fastrand::f64()),
            strict: stored.class() == Class::Missing,
            ..Life::default()
        };
        inherited.shorten(&mut life);
        let entry = Entry::filled(Metadata::new(key, life, scope), stored, start.known_purges.version);
        NewEntry { entry, has_ttl: !ttl.is_zero() }
    }

    pub(super) fn tag_targets(&self, id: &K, value: Option<&V>) -> Vec<Target> {
        let mut targets = Vec::from_iter(self.release.map(Release::tag));
        for tags_of in &self.tags {
            targets.extend(tags_of(id, value).iter().map(tag_target));
        }
        targets
    }

    /// Whether it was stored under a longer TTL than this cache's, and is past this one.
    #[inline]
    pub(super) fn has_outlived_ttl(
        &self,
        entry: &Entry<StoredValue<V>>,
        now: impl FnOnce() -> Timestamp,
    ) -> bool {
        let life = &entry.meta.life;
        let latest = life.received_at + self.usual_ttl(&entry.content);
        let has_own_ttl = || self.ttl_of.is_some() && entry.content.value.is_some();
        latest < life.fresh_until && !has_own_ttl() && latest <= now()
    }

    fn own_ttl(&self, id: &K, stored: &StoredValue<V>) -> Option<Duration> {
        Some(self.ttl_of.as_ref()?(id, stored.value.as_deref()?))
    }

    fn usual_ttl(&self, stored: &StoredValue<V>) -> Duration {
        let lifetimes = &self.policy.lifetimes;
        if stored.value.is_some() { lifetimes.ttl } else { lifetimes.negative_ttl }
    }
}
