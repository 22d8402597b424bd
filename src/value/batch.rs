//! Lets one call of a loader serve many keys, each of which still takes its own way through the engine.
//!
//! A key is *undecided* until it is answered, waits for another's load, or asks for its own. The loader runs
//! when no key is undecided. It never waits for a key that waits, or two lists could hold each other's leases.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::ancestry::Ancestry;
use super::error::{LoadError, Loaded};
use super::settings::Settings;
use super::source::Loader;
use crate::engine::{Budget, CallEnd, FillPolicy, GroupMember, Held, Node, Weight};
use crate::model::ids::Digest;
use crate::purge::inherit::{self, Inherited};

/// When another's load fails, the keys that waited for it come back one by one within about this long.
const LINGER: Duration = Duration::from_millis(5);

/// The list's own future decides its keys, and may not be polled. A key's waiters are not held up for longer than this.
const LONGEST_INDECISION: Duration = Duration::from_secs(1);

type LoadMany<K, V, E> = dyn FnMut(Vec<K>) -> BoxFuture<'static, Result<HashMap<K, Arc<V>>, E>> + Send;
type Share<V, E> = (Loaded<V, E>, Arc<Inherited>);

pub(super) struct Batch<K, V, E> {
    node: Arc<Node>,
    budget: Arc<Budget>,
    held: Held,
    ancestry: Ancestry,
    policy: FillPolicy,
    load: Mutex<Box<LoadMany<K, V, E>>>,
    state: Mutex<State<K, V, E>>,
}

struct State<K, V, E> {
    undecided: usize,
    waiting: usize,
    /// The whole list's place under `max_waiting`.
    place: Option<OwnedSemaphorePermit>,
    wanted: Vec<Wanted<K, V, E>>,
}

struct Wanted<K, V, E> {
    id: K,
    key: Digest,
    share: oneshot::Sender<Share<V, E>>,
}

/// One key's part in a batch. Dropping it decides the key.
struct Member<K: Id, V: Sendable, E: Sendable> {
    batch: Arc<Batch<K, V, E>>,
    is_undecided: Mutex<bool>,
}

pub(super) trait Sendable: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Sendable for T {}

pub(super) trait Id: Clone + Eq + Hash + Sendable {}
impl<T: Clone + Eq + Hash + Sendable> Id for T {}

impl<K: Id, V: Sendable, E: Sendable> Batch<K, V, E> {
    pub(super) fn new(settings: &Settings<K, V>, load: Box<LoadMany<K, V, E>>) -> Arc<Self> {
        let state = State { undecided: 0, waiting: 0, place: None, wanted: Vec::new() };
        Arc::new(Self {
            node: Arc::clone(&settings.node),
            budget: Arc::clone(&settings.budget),
            held: Held::now(None),
            ancestry: Ancestry::now(),
            policy: settings.policy,
            load: Mutex::new(load),
            state: Mutex::new(state),
        })
    }

    /// Every key must join before any is polled.
    pub(super) fn join(self: &Arc<Self>, id: K, key: Digest) -> (Arc<dyn GroupMember>, Loader<V, E>) {
        self.state.lock().undecided += 1;
        let member = Arc::new(Member { batch: Arc::clone(self), is_undecided: Mutex::new(true) });
        let asking = Arc::clone(&member);
        let load = async move {
            let (sender, mut share) = oneshot::channel();
            asking.batch.state.lock().wanted.push(Wanted { id, key, share: sender });
            asking.set_undecided(false);
            let share = match timeout(LONGEST_INDECISION, &mut share).await {
                Ok(share) => share,
                Err(_) => {
                    asking.batch.start(false);
                    share.await
                }
            };
            let (value, inherited) = share.map_err(|_the_loader_panicked| LoadError::Failed)?;
            inherit::hand_down(inherited.targets(), inherited.fresh_until);
            value
        };
        (member, Box::new(|| load.map(Some).boxed()))
    }

    /// Where nothing is cached: one call for all the keys that are not absent.
    pub(super) async fn load_uncached(&self, ids: &[K], is_absent: impl Fn(&K) -> bool) -> Vec<Loaded<V, E>> {
        let wanted: Vec<K> = ids.iter().filter(|id| !is_absent(id)).cloned().collect();
        let loading = (!wanted.is_empty()).then(|| (self.load.lock())(wanted));
        let found = match loading {
            Some(loading) => loading.await.map_err(|error| LoadError::Load(Arc::new(error))),
            None => Ok(HashMap::new()),
        };
        ids.iter().map(|id| if is_absent(id) { Ok(None) } else { share_of(&found, id) }).collect()
    }

    /// Calls the loader for the keys that want it so far, if there are any.
    fn start(self: &Arc<Self>, lingers: bool) {
        if let Ok(runtime) = Handle::try_current() {
            self.node.fills.spawn_on(Arc::clone(self).run(lingers).in_current_span(), &runtime);
        }
    }

    async fn run(self: Arc<Self>, lingers: bool) {
        if lingers {
            sleep(LINGER).await;
        }
        let wanted = std::mem::take(&mut self.state.lock().wanted);
        if wanted.is_empty() {
            return;
        }
        let loading = self.load_within_budget(wanted.iter().map(|it| it.id.clone()).collect());
        let (found, inherited) = self.ancestry.and(wanted.iter().map(|it| it.key)).during(loading).await;
        let inherited = Arc::new(inherited);
        for Wanted { id, share, .. } in wanted {
            let _ = share.send((share_of(&found, &id), Arc::clone(&inherited)));
        }
    }

    async fn load_within_budget(&self, ids: Vec<K>) -> (Result<HashMap<K, Arc<V>>, LoadError<E>>, Inherited) {
        let permits = &self.node.permits;
        let mut place = None;
        if !self.budget.is_in(&self.held) {
            place = self.budget.try_place();
            if place.is_none() {
                let turn = permits.queue_for(&self.budget, Weight::new(ids.len(), false), self.policy.wait);
                let Ok(granted) = turn.await else {
                    return (Err(LoadError::Overloaded), Inherited::default());
                };
                place = Some(granted);
            }
        }
        let start = || (self.load.lock())(ids);
        let loading = permits.holding(&self.held, &self.budget, inherit::collect(async { start().await }));
        let (end, loaded) = match timeout(self.policy.fill_timeout, loading).await {
            Ok((Ok(found), inherited)) => (CallEnd::Answered, (Ok(found), inherited)),
            Ok((Err(error), inherited)) => {
                (CallEnd::Failed, (Err(LoadError::Load(Arc::new(error))), inherited))
            }
            Err(_) => (CallEnd::TimedOut, (Err(LoadError::TimedOut), Inherited::default())),
        };
        if let Some(place) = place {
            place.end(end);
        }
        loaded
    }
}

fn share_of<K: Id, V, E>(found: &Result<HashMap<K, Arc<V>>, LoadError<E>>, id: &K) -> Loaded<V, E> {
    found.as_ref().map(|found| found.get(id).cloned()).map_err(LoadError::clone)
}

impl<K: Id, V: Sendable, E: Sendable> Member<K, V, E> {
    fn set_undecided(&self, is_undecided: bool) {
        let mut state = self.batch.state.lock();
        let was_undecided = std::mem::replace(&mut *self.is_undecided.lock(), is_undecided);
        state.undecided = state.undecided + usize::from(is_undecided) - usize::from(was_undecided);
        let (is_due, lingers) = (state.undecided == 0 && !state.wanted.is_empty(), state.waiting > 0);
        drop(state);
        if is_due {
            self.batch.start(lingers);
        }
    }
}

impl<K: Id, V: Sendable, E: Sendable> GroupMember for Member<K, V, E> {
    fn start_waiting(&self) -> bool {
        let mut state = self.batch.state.lock();
        if state.place.is_none() {
            let Ok(place) = Arc::clone(&self.batch.node.permits.waiting).try_acquire_owned() else {
                return false;
            };
            state.place = Some(place);
        }
        state.waiting += 1;
        drop(state);
        self.set_undecided(false);
        true
    }

    fn stop_waiting(&self) {
        self.set_undecided(true);
        let mut state = self.batch.state.lock();
        state.waiting -= 1;
        if state.waiting == 0 {
            state.place = None;
        }
    }
}

impl<K: Id, V: Sendable, E: Sendable> Drop for Member<K, V, E> {
    fn drop(&mut self) {
        if *self.is_undecided.get_mut() {
            self.set_undecided(false);
        }
    }
}
