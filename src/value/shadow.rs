//! Shadow mode for functions. Each call runs its own load, and a rehearsal behind it stores a checksum of the value.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::key;
use super::settings::Settings;
use super::stored::StoredValue;
use crate::engine::{
    Caller, Context, Ending, Fill, Held, Identity, Loaded, Needs, Observation, Rehearsed, Source, Stage,
    Upstream,
};
use crate::model::entry::Entry;
use crate::model::expiry::Class;
use crate::model::fingerprint::{BodySum, Fingerprint};
use crate::model::ids::Digest;
use crate::model::key::Field;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::purge::inherit::{self, Inherited};

type Sum = StoredValue<u64>;

/// A load that runs in its caller, because the cache is disabled or in shadow mode.
pub(super) struct Uncached(Option<Observation>);

impl Uncached {
    pub(super) fn begin<K, V>(settings: &Settings<K, V>) -> Self {
        let is_shadow = settings.stage.is_some() && !settings.node.is_disabled();
        settings.counters.count_bypass(if is_shadow { Reason::Shadow } else { Reason::Disabled });
        Self(is_shadow.then(|| Observation::begin(&settings.node, &settings.counters)))
    }

    /// `value` is `None` if the load has failed. `inherited` is what the values that it used hand down.
    pub(super) fn end<K, V>(
        self,
        settings: &Arc<Settings<K, V>>,
        id: K,
        value: Option<Option<Arc<V>>>,
        inherited: &Arc<Inherited>,
    ) where
        K: Serialize + Send + Sync + 'static,
        V: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        if settings.is_inherited {
            inherit::hand_down(inherited.targets(), inherited.fresh_until);
        }
        let Some((observation, stage)) = self.0.zip(settings.stage.clone()) else { return };
        let (Some(value), Ok(mut key)) = (value, settings.key(&id)) else {
            return observation.end_unrehearsed();
        };
        if settings.is_inherited {
            // A page that is really cached must be reached by the same purges as after the switch.
            let own = settings.tag_targets(&id, value.as_deref()).into_iter().chain([settings.target(&key)]);
            inherit::hand_down(own, Some(observation.start.at + settings.policy.lifetimes.ttl));
        }
        if settings.is_absent(&id) {
            return observation.end_unrehearsed();
        }
        let start = observation.start;
        let node = Arc::clone(&settings.node);
        let settings = Arc::clone(settings);
        let inherited = Arc::clone(inherited);
        let prepare = move || {
            let new =
                settings.entry(&id, Digest::of(key.base()), settings.target(&key), value, start, &inherited);
            let Entry { mut meta, content, .. } = new.entry;
            settings.node.log.mirror.apply_holds(&mut meta);
            let sum = Sum::new(content.value.as_deref().map(|value| key::checksum(value).into()), usize::MAX);
            let answer = answer_of(&sum);
            key.put(Field::Shadow, &[]);
            key.end_base();
            let source = Rehearsal { stage, name: settings.name.clone() };
            let caller = Caller::new(source, key, Needs::default(), Held::default(), Instant::now());
            meta.key = caller.place.key;
            let entry = Arc::new(Entry::filled(meta, sum, start.known_purges.version));
            let ending = if new.has_ttl { Ending::Entry(entry) } else { Ending::Unstored(entry) };
            (caller, ending, Some((Identity::default(), answer)))
        };
        observation.end(&node, prepare, answer_of);
    }
}

fn answer_of(stored: &Sum) -> Fingerprint {
    fingerprint(stored.value.as_deref().copied())
}

/// `None` is a missing item.
pub(super) fn fingerprint(sum: Option<u64>) -> Fingerprint {
    Fingerprint {
        status: if sum.is_some() { 200 } else { 404 },
        body: sum.map(|sum| BodySum { coding: 0, sum }),
    }
}

struct Rehearsal {
    stage: Arc<Stage>,
    name: String,
}

impl Source for Rehearsal {
    type Content = Sum;
    type Origin = Ending<Sum>;
    type Fetched = ();
    type Answer = Rehearsed<Sum>;

    fn context(&self) -> Context<'_> {
        self.stage.context()
    }

    fn label(&self) -> &str {
        &self.name
    }

    fn class(stored: &Sum) -> Class {
        stored.class()
    }

    fn may_use(&self, _: &Entry<Sum>) -> bool {
        true
    }

    fn answer(&self, entry: &Arc<Entry<Sum>>, status: CacheStatus) -> Self::Answer {
        Rehearsed::new(Some(entry), status)
    }

    fn answer_leader(&self, (): (), entry: Option<&Arc<Entry<Sum>>>, status: CacheStatus) -> Self::Answer {
        Rehearsed::new(entry, status)
    }

    fn refuse(reason: Reason, _: Option<Duration>) -> Self::Answer {
        Rehearsed::new(None, CacheStatus::refusal(reason))
    }
}

impl Upstream for Rehearsal {
    async fn load(_: &Caller<Self>, ending: Ending<Sum>, _: &Fill<Self>) -> Loaded<Self> {
        Loaded { supersedes_stale: true, ..Loaded::new(ending, Some(())) }
    }

    async fn pass(_: Box<Caller<Self>>, _: Ending<Sum>, reason: Reason) -> Self::Answer {
        Rehearsed::new(None, CacheStatus::bypass(reason))
    }
}
