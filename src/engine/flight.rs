//! Single flight within a process: for each name one caller works, and the rest watch its progress.
//! It knows nothing of caching.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::model::ids::Digest;

/// What a leader tells its waiters.
pub(crate) trait Progress: Default + Send + Sync + 'static {
    /// The leader was dropped before the flight had ended.
    fn leader_left(&mut self);
}

/// By name and by the type of the progress.
type Table = Mutex<HashMap<(Digest, TypeId), Arc<dyn Any + Send + Sync>, foldhash::fast::RandomState>>;

const SHARDS: usize = 64;

/// Holds one flight for each leader that is alive.
pub(crate) struct Flights([Arc<Table>; SHARDS]);

impl Default for Flights {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }
}

pub(crate) struct Flight<P> {
    name: Digest,
    progress: watch::Sender<P>,
    retry: OnceLock<Arc<Self>>,
    urged: Notify,
}

impl Flights {
    /// The first to join a flight leads it.
    ///
    /// All who retry one `failed` flight join the same new one, even if it is over by the time that
    /// they wake. Otherwise an origin that fails at once would be called for each of them.
    pub(crate) fn join<P: Progress>(
        &self,
        name: Digest,
        failed: Option<&Flight<P>>,
    ) -> (Arc<Flight<P>>, Option<Leader<P>>) {
        let [first, ..] = &self.0;
        let shard = self.0.get(usize::from(name.0[0]) % SHARDS).unwrap_or(first);
        let (mut table, id) = (shard.lock(), (name, TypeId::of::<P>()));
        let mut leader = None;
        let mut current = || {
            table.get(&id).and_then(|flight| Arc::clone(flight).downcast().ok()).unwrap_or_else(|| {
                let (progress, retry, urged) = Default::default();
                let flight = Arc::new(Flight { name, progress, retry, urged });
                table.insert(id, Arc::clone(&flight) as _);
                leader = Some(Leader { table: Arc::clone(shard), flight: Some(Arc::clone(&flight)) });
                flight
            })
        };
        let flight = match failed.filter(|failed| failed.name == name) {
            Some(failed) => Arc::clone(failed.retry.get_or_init(current)),
            None => current(),
        };
        (flight, leader)
    }
}

impl<P> Flight<P> {
    pub(crate) fn watch(&self) -> watch::Receiver<P> {
        self.progress.subscribe()
    }

    /// Most flights have no waiter to wake. One that comes later reads the progress first.
    fn update(&self, update: impl FnOnce(&mut P)) {
        self.progress.send_if_modified(|progress| {
            update(progress);
            self.progress.receiver_count() > 0
        });
    }

    /// Tells the leader to stop queueing.
    pub(crate) fn urge(&self) {
        self.urged.notify_one();
    }
}

/// The right to report on a flight. Dropping it frees the waiters.
pub(crate) struct Leader<P: Progress> {
    table: Arc<Table>,
    flight: Option<Arc<Flight<P>>>,
}

impl<P: Progress> Leader<P> {
    pub(crate) fn report(&self, update: impl FnOnce(&mut P)) {
        if let Some(flight) = &self.flight {
            flight.update(update);
        }
    }

    pub(crate) async fn urged(&self) {
        match &self.flight {
            Some(flight) => flight.urged.notified().await,
            None => std::future::pending().await,
        }
    }

    /// Leaves the table before it reports, so that a waiter who tries again starts a new flight.
    pub(crate) fn end(&mut self, update: impl FnOnce(&mut P)) {
        if let Some(flight) = self.flight.take() {
            self.table.lock().remove(&(flight.name, TypeId::of::<P>()));
            flight.update(update);
        }
    }
}

impl<P: Progress> Drop for Leader<P> {
    fn drop(&mut self) {
        self.end(P::leader_left);
    }
}
