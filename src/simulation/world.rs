//! What the processes of a run share: the store, the clock and the history.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, sleep};

use super::history::{Fault, History, Moment, Pid, Trouble, Under};
use super::ms;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, LogPosition};
use crate::store::{MemoryStore, Push};

/// Picks keys by their first byte.
pub(super) type Slots = fn(u8) -> bool;

pub(super) struct World {
    pub(super) store: MemoryStore,
    pub(super) history: Mutex<History>,
    /// One for each process, in the order of their ids.
    pub(super) subscribers: Mutex<Vec<mpsc::UnboundedSender<(Instant, Push)>>>,
    /// The end of the log, as last read.
    pub(super) log_end: Mutex<LogPosition>,
    /// The lease that each fill's task last sought, and the key that it is for.
    pub(super) leases: Mutex<HashMap<tokio::task::Id, (Under, Digest)>>,
    /// Each chunk that was stored, in order. Their names are random, so a seed chooses one by its place here.
    pub(super) chunks: Mutex<Vec<(BodyId, u32)>>,
    /// How long the origin takes, unless that is left to chance.
    pub(super) origin_latency: Mutex<Option<Duration>>,
    /// The keys that the store gives no lease for and does not write.
    pub(super) refused_slots: Mutex<Option<Slots>>,
    /// One command in so many loses its reply with its connection, and is sent again.
    pub(super) resend_odds: Mutex<Option<u32>>,
    /// One page in so many sets a cookie.
    pub(super) cookie_odds: Mutex<Option<u32>>,
    /// The origin cuts one file in so many.
    pub(super) cut_odds: Mutex<Option<u32>>,
    /// One load in so many finds its item missing.
    #[cfg(feature = "values")]
    pub(super) missing_odds: Mutex<Option<u32>>,
    pushes: Mutex<broadcast::Receiver<Push>>,
    start: Instant,
}

impl World {
    pub(super) fn new() -> Arc<Self> {
        let store = MemoryStore::new(64 << 20);
        Arc::new(Self {
            pushes: Mutex::new(store.subscribe()),
            store,
            history: Mutex::default(),
            subscribers: Mutex::default(),
            log_end: Mutex::default(),
            leases: Mutex::default(),
            chunks: Mutex::default(),
            origin_latency: Mutex::default(),
            refused_slots: Mutex::default(),
            resend_odds: Mutex::default(),
            cookie_odds: Mutex::default(),
            cut_odds: Mutex::default(),
            #[cfg(feature = "values")]
            missing_odds: Mutex::default(),
            start: Instant::now(),
        })
    }

    pub(super) fn record<T>(&self, write: impl FnOnce(&mut History, Moment) -> T) -> T {
        let mut history = self.history.lock();
        let now = history.tick(self.start);
        write(&mut history, now)
    }

    pub(super) fn now(&self) -> Moment {
        self.record(|_, now| now)
    }

    pub(super) fn lease_of_this_task(&self) -> (Under, Option<Digest>) {
        let lease = tokio::task::try_id().and_then(|task| self.leases.lock().get(&task).copied());
        lease.map_or((Under::Nothing, None), |(under, key)| (under, Some(key)))
    }

    pub(super) fn inflict(&self, trouble: Trouble, length: Duration) {
        self.record(|history, now| history.faults.push(Fault { trouble, during: now..now + length }));
    }

    /// The spell of this trouble that is under way, if any.
    pub(super) fn suffering(&self, trouble: Trouble) -> Option<Fault> {
        self.record(|history, now| {
            history.faults_in(now..now).find(|fault| fault.trouble == trouble).cloned()
        })
    }

    /// All that a process sends or receives passes here, so holding it up stops the process as far as
    /// anyone can tell.
    pub(super) async fn until_running(&self, pid: Pid) {
        while let Some(fault) = self.suffering(Trouble::Frozen(pid)) {
            sleep(ms(fault.during.end.saturating_sub(self.now()).as_millis() as u64 + 1)).await;
        }
        if self.suffering(Trouble::Dead(pid)).is_some() {
            std::future::pending().await
        }
    }

    /// Sends on what the store has pushed.
    pub(super) fn publish_pushes(&self) {
        while let Ok(push) = self.pushes.lock().try_recv() {
            self.publish(push);
        }
    }

    pub(super) fn publish(&self, push: Push) {
        for subscriber in &*self.subscribers.lock() {
            // The process may have ended.
            let _ = subscriber.send((Instant::now(), push.clone()));
        }
    }
}
