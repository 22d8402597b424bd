//! Lets tests do to the in-memory store what eviction and failover do to Redis.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::broadcast;

use super::MemoryStore;
use super::log::{Log, LogSizes};
use super::records::Key;
use crate::model::chunk::BodyId;
use crate::model::ids::Digest;
use crate::model::time::micros;
use crate::store::Push;

/// Sorts first, so that the seed alone decides, and not the order of a hash map.
fn choose(rng: &mut Rng, names: impl Iterator<Item = Digest>) -> Option<Digest> {
    let mut names: Vec<_> = names.collect();
    names.sort_by_key(|name| name.0);
    rng.choice(names)
}

impl MemoryStore {
    /// Evicts all the records of one URL.
    pub(crate) fn evict_record(&self, rng: &mut Rng) {
        let mut records = self.records.groups.write();
        let urls = records.iter().filter_map(|(key, _)| match key {
            Key::Url(url) => Some(*url),
            Key::Chunk(..) => None,
        });
        if let Some(url) = choose(rng, urls) {
            records.remove(&Key::Url(url));
        }
    }

    /// Evicts one of `chunks`, and returns whether any was there.
    pub(crate) fn evict_chunk(&self, rng: &mut Rng, chunks: &[(BodyId, u32)]) -> bool {
        let mut records = self.records.groups.write();
        let keys = chunks.iter().map(|(body, index)| Key::Chunk(body.fetch, *index));
        let present: Vec<_> = keys.filter(|key| records.contains_key(key)).collect();
        rng.choice(present).and_then(|key| records.remove(&key)).is_some()
    }

    pub(crate) fn evict_lease(&self, rng: &mut Rng) {
        let mut leases = self.leases.lock();
        leases.drop_expired(self.now());
        if let Some(name) = choose(rng, leases.0.keys().copied()) {
            leases.0.remove(&name);
        }
    }

    pub(crate) fn set_clock_forward(&self, step: Duration) {
        self.created_at.fetch_add(micros(step), Relaxed);
    }

    /// What has expired stays gone, and the rest lasts that much longer.
    pub(crate) fn set_clock_back(&self, step: Duration) {
        let now = self.now();
        self.leases.lock().drop_expired(now);
        self.attendance.lock().drop_expired(now);
        self.records.groups.write().retain(|_, group| group.until > now);
        self.created_at.fetch_sub(micros(step), Relaxed);
    }

    /// Every push that the store sends from here on.
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Push> {
        self.pushes.subscribe()
    }

    pub(crate) fn flush(&self) {
        self.records.groups.write().clear();
        self.evict_log();
    }

    /// They apply from the next epoch on.
    pub(crate) fn set_log_sizes(&self, sizes: LogSizes) {
        *self.log_sizes.lock() = sizes;
    }

    pub(crate) fn evict_log(&self) {
        self.log.lock().take();
    }

    /// What a replica holds now, for [`roll_back_log`](Self::roll_back_log).
    pub(crate) fn copy_log(&self) -> LogCopy {
        LogCopy(self.log.lock().clone())
    }

    pub(crate) fn roll_back_log(&self, copy: LogCopy) {
        *self.log.lock() = copy.0;
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LogCopy(Option<Log>);
