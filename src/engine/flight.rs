//! Single flight within a process: for each name one caller works, and the rest watch its progress.
//! It knows nothing of caching.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::model::ids::Digest;

/// What a pilot tells its waiters.
pub(crate) trait Progress: Default {
    /// The pilot was dropped before it had landed.
    fn abandon(&mut self);
}

type Table<P> = Mutex<HashMap<Digest, Arc<Flight<P>>, foldhash::fast::RandomState>>;

/// Holds one flight for each pilot that is alive.
pub(crate) struct Flights<P>(Arc<Table<P>>);

pub(crate) struct Flight<P> {
    name: Digest,
    progress: watch::Sender<P>,
    retry: OnceLock<Arc<Self>>,
    urged: Notify,
}

pub(crate) enum Role<P: Progress> {
    Pilot(Pilot<P>),
    Waiter,
}

impl<P: Progress> Flights<P> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// All who retry one `failed` flight join the same new one, even if it is over by the time that
    /// they wake. Otherwise an origin that fails at once would be called for each of them.
    pub(crate) fn join(&self, name: Digest, failed: Option<&Flight<P>>) -> (Arc<Flight<P>>, Role<P>) {
        let mut table = self.0.lock();
        let mut role = Role::Waiter;
        let mut current = || {
            Arc::clone(table.entry(name).or_insert_with(|| {
                let flight = Arc::new(Flight {
                    name,
                    progress: watch::Sender::default(),
                    retry: OnceLock::new(),
                    urged: Notify::new(),
                });
                role = Role::Pilot(Pilot { table: Arc::clone(&self.0), flight: Some(Arc::clone(&flight)) });
                flight
            }))
        };
        let flight = match failed.filter(|failed| failed.name == name) {
            Some(failed) => Arc::clone(failed.retry.get_or_init(current)),
            None => current(),
        };
        (flight, role)
    }
}

impl<P> Flight<P> {
    pub(crate) fn watch(&self) -> watch::Receiver<P> {
        self.progress.subscribe()
    }

    /// Tells the pilot to stop queueing.
    pub(crate) fn urge(&self) {
        self.urged.notify_one();
    }
}

/// The right to report on a flight. Dropping it frees the waiters.
pub(crate) struct Pilot<P: Progress> {
    table: Arc<Table<P>>,
    flight: Option<Arc<Flight<P>>>,
}

impl<P: Progress> Pilot<P> {
    pub(crate) fn report(&self, update: impl FnOnce(&mut P)) {
        if let Some(flight) = &self.flight {
            flight.progress.send_modify(update);
        }
    }

    pub(crate) async fn urged(&self) {
        match &self.flight {
            Some(flight) => flight.urged.notified().await,
            None => std::future::pending().await,
        }
    }

    /// Leaves the table before it reports, so that a waiter who tries again starts a new flight.
    pub(crate) fn land(&mut self, update: impl FnOnce(&mut P)) {
        if let Some(flight) = self.flight.take() {
            self.table.lock().remove(&flight.name);
            // Most flights have no waiter to wake. One that comes later reads the progress first.
            flight.progress.send_if_modified(|progress| {
                update(progress);
                flight.progress.receiver_count() > 0
            });
        }
    }
}

impl<P: Progress> Drop for Pilot<P> {
    fn drop(&mut self) {
        self.land(P::abandon);
    }
}
