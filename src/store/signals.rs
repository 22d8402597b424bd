//! Passes a store's pushes to the tasks that wait for them. A push is a hint: a timer backs each wait.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::ids::Digest;

#[derive(Clone, Copy, Debug)]
pub(super) enum Push {
    /// It has ended, or its holder has announced a head.
    Lease(Digest),
    /// The body has one more.
    Chunk(Digest),
    LogChanged,
}

#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// Holds one bell for each flight that seeks a lease, and one for each body that is followed.
    bells: Mutex<HashMap<Digest, Arc<Notify>>>,
    log: Notify,
}

impl Signals {
    pub(super) fn deliver(&self, push: Push) {
        match push {
            Push::Lease(name) | Push::Chunk(name) => self.ring(&name),
            Push::LogChanged => self.log_changed(),
        }
    }

    pub(crate) fn ring(&self, name: &Digest) {
        if let Some(bell) = self.bells.lock().get(name) {
            bell.notify_one();
        }
    }

    pub(crate) fn log_changed(&self) {
        self.log.notify_one();
    }

    /// Pushes may have been lost, or the store went down or came back: everyone looks again.
    pub(crate) fn wake_all(&self) {
        self.bells.lock().values().for_each(|bell| bell.notify_one());
        self.log_changed();
    }

    pub(crate) async fn next_log_change(&self) {
        self.log.notified().await;
    }

    /// Call this before asking the store, so that a push between the answer and the wait is kept.
    pub(crate) fn watch(&self, name: Digest) -> Watch<'_> {
        let bell = Arc::new(Notify::new());
        self.bells.lock().insert(name, Arc::clone(&bell));
        Watch { signals: self, name, bell }
    }
}

#[derive(Debug)]
pub(crate) struct Watch<'a> {
    signals: &'a Signals,
    name: Digest,
    bell: Arc<Notify>,
}

impl Watch<'_> {
    pub(crate) async fn rung(&self) {
        self.bell.notified().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut bells = self.signals.bells.lock();
        if bells.get(&self.name).is_some_and(|bell| Arc::ptr_eq(bell, &self.bell)) {
            bells.remove(&self.name);
        }
    }
}
