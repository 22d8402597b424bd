//! The bodies that this node is filling, following or reading, so that all their readers share one spool.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::chunk_store::{CHUNKS_AT_ONCE, ChunkStore, GRACE, LONGEST_HICCUP};
use super::memory::BodyMemory;
use super::spool::{Download, End, Spool};
use crate::model::chunk::{BodyId, Chunks};
use crate::near::Near;
use crate::store::{ChunkRecords, Keep, Pin, Signals};

pub(crate) struct Bodies {
    pub(crate) chunks: ChunkStore,
    pub(super) signals: Arc<Signals>,
    pub(crate) memory: Arc<BodyMemory>,
    /// How long the fleet waits for a node that has died.
    pub(super) lease: Duration,
    /// Each is held by a fill or a reader.
    open: Mutex<HashMap<BodyId, Weak<Transit>, foldhash::fast::RandomState>>,
}

/// One body. The lock is never held across an await.
pub(super) struct Transit {
    pub(super) id: BodyId,
    pub(super) bodies: Arc<Bodies>,
    pub(super) spool: Mutex<Spool>,
    /// Rings for the readers when there is more to read.
    pub(super) grew: Notify,
    /// Rings for whoever feeds the spool when a reader has moved or left.
    pub(super) was_read: Notify,
    _pin: Option<Pin>,
}

impl Bodies {
    pub(crate) fn new(
        store: Arc<dyn ChunkRecords>,
        near: Arc<Near>,
        signals: Arc<Signals>,
        memory: u64,
        lease: Duration,
    ) -> Arc<Self> {
        let (chunks, memory) = (ChunkStore { store, near }, BodyMemory::new(memory));
        Arc::new(Self { chunks, signals, memory, lease, open: Mutex::default() })
    }

    /// Also returns whether `spool` was called, since the body was not open yet.
    pub(super) fn open(self: &Arc<Self>, id: BodyId, spool: impl FnOnce() -> Spool) -> (Arc<Transit>, bool) {
        let mut open = self.open.lock();
        if let Some(transit) = open.get(&id).and_then(Weak::upgrade) {
            return (transit, false);
        }
        let (bodies, spool) = (Arc::clone(self), Mutex::new(spool()));
        let transit = Arc::new(Transit {
            id,
            bodies,
            spool,
            grew: Notify::new(),
            was_read: Notify::new(),
            _pin: self.chunks.store.pin(&id),
        });
        open.insert(id, Arc::downgrade(&transit));
        drop(open);
        if !transit.spool.lock().is_all_in_memory() {
            spawn(keep_in_store(Arc::downgrade(&transit)));
        }
        (transit, true)
    }

    /// For a body that has a reader.
    pub(crate) fn is_all_in_memory(&self, id: &BodyId) -> bool {
        let transit = self.open.lock().get(id).and_then(Weak::upgrade);
        transit.is_some_and(|transit| transit.spool.lock().is_all_in_memory())
    }

    /// Holds on to what the near cache has of it, which may be evicted while a slow reader needs it.
    pub(super) fn open_whole(
        self: &Arc<Self>,
        chunks: &Chunks,
        trailers: Option<&HeaderMap>,
    ) -> Arc<Transit> {
        let spool = || {
            let mut spool = Spool::new(Some(chunks.total()));
            for length in chunks.lengths.iter().copied().map(u64::from) {
                let index = spool.push(length, true);
                if let Some((slot, data)) = spool.slot(index).zip(self.chunks.near.chunk(&chunks.body, index))
                {
                    slot.hold(Some(data), self.memory.reserve_spare(length));
                }
            }
            spool.end = Some(End::Whole { trailers: trailers.cloned() });
            spool
        };
        self.open(chunks.body, spool).0
    }
}

impl Transit {
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Spool) -> T) -> T {
        let result = change(&mut self.spool.lock());
        self.grew.notify_waiters();
        result
    }

    /// Takes no new readers if `condition` holds while none can come.
    pub(super) fn close_if(&self, condition: impl FnOnce() -> bool) -> bool {
        let mut open = self.bodies.open.lock();
        condition() && open.remove(&self.id).is_some()
    }

    /// A chunk that is not in memory. The next few are sent for too, if there is room for them.
    pub(super) async fn chunk(self: &Arc<Self>, index: u32, last_wanted: u64) -> Option<Bytes> {
        if let Some(data) = self.bodies.chunks.near.chunk(&self.id, index) {
            return Some(data);
        }
        let download = {
            let mut spool = self.spool.lock();
            let (download, last) = (self.download(&mut spool, index, true), spool.index_of(last_wanted));
            (index..=last)
                .skip(1)
                .take(CHUNKS_AT_ONCE - 1)
                .for_each(|next| drop(self.download(&mut spool, next, false)));
            download
        };
        download?.await
    }

    /// It runs in a task, so that a reader which stalls cannot hold its place on the connection to the store.
    fn download(self: &Arc<Self>, spool: &mut Spool, index: u32, is_awaited: bool) -> Option<Download> {
        let slot = spool.slot(index)?;
        if let Some(data) = slot.data.clone() {
            return Some(async { Some(data) }.boxed().shared());
        }
        if slot.download.is_none() && (is_awaited || !self.bodies.chunks.near.has_chunk(&self.id, index)) {
            let (transit, length) = (Arc::clone(self), slot.len());
            let reservation = self.bodies.memory.reserve_spare(length);
            if reservation.is_none() && !is_awaited {
                return None;
            }
            let task = Handle::try_current().ok()?.spawn(async move {
                let chunks = &transit.bodies.chunks;
                let data = chunks.read_data(LONGEST_HICCUP, &transit.id, index, length).await;
                data.iter().for_each(|data| chunks.near.insert_chunk(&transit.id, index, data.clone()));
                if let Some(slot) = transit.spool.lock().slot(index) {
                    slot.hold(data.clone(), reservation);
                    slot.download = None;
                }
                data
            });
            slot.download = Some(task.map(|data| data.ok().flatten()).boxed().shared());
        }
        slot.download.clone()
    }
}

impl Drop for Transit {
    fn drop(&mut self) {
        let mut open = self.bodies.open.lock();
        if open.get(&self.id).is_some_and(|transit| transit.strong_count() == 0) {
            open.remove(&self.id);
        }
    }
}

/// For as long as the body is open, its chunks do not expire, even if its entry does.
async fn keep_in_store(transit: Weak<Transit>) {
    loop {
        sleep(GRACE / 3).await;
        let Some(open) = transit.upgrade() else { return };
        let (id, bodies, indexes) = (open.id, Arc::clone(&open.bodies), open.spool.lock().indexes());
        let is_in_store = open.spool.lock().slots().any(|slot| slot.in_store);
        drop(open);
        if is_in_store {
            bodies.chunks.keep(&id, indexes, Keep::AtLeast(GRACE)).await;
        }
    }
}

/// A hit may be answered outside a runtime, and then does without its helper.
pub(super) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}
