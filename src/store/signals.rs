//! Passes a store's pushes to the tasks that wait for them. A push is a hint: a timer backs each wait.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::model::ids::Digest;
use crate::model::log::Stretch;

/// Pushes that a node may fall behind. Past it they are dropped, and everyone looks again.
pub(super) const PUSH_BACKLOG: usize = 4_096;

/// Stretches of the purge log that await the mirror. One more is dropped, and the mirror syncs instead.
const STRETCH_BACKLOG: usize = 256;

#[derive(Clone, Debug)]
pub(crate) enum Push {
    /// It has ended, or its holder has announced a head.
    Lease(Digest),
    /// A body has one more, or its writer has a follower.
    Chunk(Digest),
    /// The purge log has grown by this, or has started an epoch.
    Log(Arc<Stretch>),
}

#[derive(Debug, Default)]
pub(crate) struct Signals {
    /// Holds one bell for each fill, and one for each body that is followed.
    bells: Mutex<HashMap<Digest, SmallVec<[Arc<Bell>; 1]>>>,
    log: Notify,
    stretches: Mutex<VecDeque<Arc<Stretch>>>,
    has_stretch: Notify,
}

impl Signals {
    pub(crate) fn deliver(&self, push: Push) {
        match push {
            Push::Lease(name) | Push::Chunk(name) => self.ring(&name),
            Push::Log(stretch) => self.queue(stretch),
        }
    }

    fn queue(&self, stretch: Arc<Stretch>) {
        let mut stretches = self.stretches.lock();
        if stretches.len() < STRETCH_BACKLOG {
            stretches.push_back(stretch);
            self.has_stretch.notify_one();
        } else {
            self.log_changed();
        }
    }

    pub(crate) async fn next_stretch(&self) -> Arc<Stretch> {
        loop {
            if let Some(stretch) = self.stretches.lock().pop_front() {
                return stretch;
            }
            self.has_stretch.notified().await;
        }
    }

    fn ring(&self, name: &Digest) {
        for bell in self.bells.lock().get(name).into_iter().flatten() {
            bell.has_push.store(true, SeqCst);
            bell.notify.notify_one();
        }
    }

    /// Asks for a sync.
    pub(crate) fn log_changed(&self) {
        self.log.notify_one();
    }

    /// Pushes may have been lost, or the store went down or came back: everyone looks again.
    pub(crate) fn wake_all(&self) {
        for bell in self.bells.lock().values().flatten() {
            bell.notify.notify_one();
        }
        self.log_changed();
    }

    pub(crate) async fn next_log_change(&self) {
        self.log.notified().await;
    }

    /// Call this before asking the store, so that a push between the answer and the wait is kept.
    pub(crate) fn watch(&self, name: Digest) -> Watch<'_> {
        let bell = Arc::new(Bell::default());
        self.bells.lock().entry(name).or_default().push(Arc::clone(&bell));
        Watch { signals: self, name, bell }
    }
}

#[derive(Debug, Default)]
struct Bell {
    notify: Notify,
    has_push: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Watch<'a> {
    signals: &'a Signals,
    name: Digest,
    bell: Arc<Bell>,
}

impl Watch<'_> {
    /// Returns whether a push has come. Otherwise one may only have been lost.
    pub(crate) async fn rung(&self) -> bool {
        self.bell.notify.notified().await;
        self.bell.has_push.swap(false, SeqCst)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut bells) = self.signals.bells.lock().entry(self.name) {
            bells.get_mut().retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.get().is_empty() {
                bells.remove();
            }
        }
    }
}
