//! Passes a store's pushes to the tasks that wait for them. A push is a hint: a timer backs each wait.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::ids::Digest;

#[derive(Clone, Copy, Debug)]
pub(super) enum Push {
    LeaseEnded(Digest),
    LogChanged,
}

#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// Holds one bell for each flight that seeks a lease, so the cap on waiting bounds it.
    leases: Mutex<HashMap<Digest, Arc<Notify>>>,
    log: Notify,
}

impl Signals {
    pub(super) fn deliver(&self, push: Push) {
        match push {
            Push::LeaseEnded(name) => self.lease_ended(&name),
            Push::LogChanged => self.log_changed(),
        }
    }

    pub(crate) fn lease_ended(&self, name: &Digest) {
        if let Some(bell) = self.leases.lock().get(name) {
            bell.notify_one();
        }
    }

    pub(crate) fn log_changed(&self) {
        self.log.notify_one();
    }

    /// Pushes may have been lost, or the store went down or came back: everyone looks again.
    pub(crate) fn wake_all(&self) {
        self.leases.lock().values().for_each(|bell| bell.notify_one());
        self.log_changed();
    }

    pub(crate) async fn next_log_change(&self) {
        self.log.notified().await;
    }

    /// Call this before asking for the lease, so that a push between the answer and the wait is kept.
    pub(crate) fn watch_lease(&self, name: Digest) -> LeaseWatch<'_> {
        let bell = Arc::new(Notify::new());
        self.leases.lock().insert(name, Arc::clone(&bell));
        LeaseWatch { signals: self, name, bell }
    }
}

#[derive(Debug)]
pub(crate) struct LeaseWatch<'a> {
    signals: &'a Signals,
    name: Digest,
    bell: Arc<Notify>,
}

impl LeaseWatch<'_> {
    pub(crate) async fn ended(&self) {
        self.bell.notified().await;
    }
}

impl Drop for LeaseWatch<'_> {
    fn drop(&mut self) {
        let mut leases = self.signals.leases.lock();
        if leases.get(&self.name).is_some_and(|bell| Arc::ptr_eq(bell, &self.bell)) {
            leases.remove(&self.name);
        }
    }
}
