//! The store of a cache without Redis: the same behaviour within one process, on tokio's clock.

mod attendance;
mod leases;
mod loans;
mod log;
#[cfg(test)]
mod mishaps;
mod pins;
mod records;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;
use uuid::Uuid;

use self::attendance::Attendance;
use self::leases::LeaseTable;
use self::log::Log;
pub(crate) use self::log::LogSizes;
use self::pins::Pins;
use self::records::{Key, RecordTable};
use super::{
    ChunkRecords, Claim, Keep, Known, Lease, Leases, Listings, PUSH_BACKLOG, Parting, Pin, Place, Purges,
    Push, Put, RECORD_ID_LEN, Records, Renewal, Report, Reports, Signals, Store, StoreResult, SyncReply,
    SyncRequest, WARMED_PAGE, Warmed,
};
use crate::error::StoreError;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, Stamp};
use crate::model::log::{Bucket, BucketId};
use crate::model::time::micros;
use crate::stats::{RedisHealth, RedisState};

/// Warmed URLs listed at once. A further one is refused.
const MAX_WARMED: usize = 1_000_000;

/// Several nodes may share one, each running it with its own [`Signals`].
pub(crate) struct MemoryStore {
    /// In microseconds since the Unix epoch. Tests move it to step the clock.
    created_at: AtomicU64,
    created: Instant,
    records: RecordTable,
    pins: Pins,
    /// Held while records are written too, which makes each method atomic.
    leases: Mutex<LeaseTable>,
    attendance: Mutex<Attendance>,
    log: Mutex<Option<Log>>,
    log_sizes: Mutex<LogSizes>,
    /// By the first bytes of the digest, which serve as a cursor, then by the whole of it.
    warmed: Mutex<BTreeMap<(u64, [u8; 32]), Bytes>>,
    pushes: broadcast::Sender<Push>,
}

impl MemoryStore {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        let pins = Pins::default();
        Self {
            created_at: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).into(),
            created: Instant::now(),
            records: RecordTable::new(capacity_bytes, pins.clone()),
            pins,
            leases: Mutex::default(),
            attendance: Mutex::default(),
            log: Mutex::default(),
            log_sizes: Mutex::default(),
            warmed: Mutex::default(),
            pushes: broadcast::Sender::new(PUSH_BACKLOG),
        }
    }

    fn now(&self) -> Duration {
        Duration::from_micros(self.created_at.load(Relaxed)).saturating_add(self.created.elapsed())
    }

    fn push(&self, push: Push) {
        // An error means that no node is listening yet.
        let _ = self.pushes.send(push);
    }
}

fn warmed_key(url: &Digest) -> (u64, [u8; 32]) {
    (url.0.first_chunk().copied().map_or(0, u64::from_be_bytes), url.0)
}

/// A listing begins with 12 bytes that end in its epoch, and then has its sequence number.
fn is_later(listing: &[u8], other: &[u8]) -> bool {
    listing
        .get(..20)
        .zip(other.get(..20))
        .is_some_and(|(one, other)| one.get(4..12) == other.get(4..12) && one.get(12..) > other.get(12..))
}

#[async_trait]
impl Store for MemoryStore {
    async fn run(&self, signals: &Signals) {
        let mut pushes = self.pushes.subscribe();
        signals.wake_all();
        loop {
            // The sender lives in `self`, so the only error is a lag.
            match pushes.recv().await {
                Ok(push) => signals.deliver(push),
                Err(_) => signals.wake_all(),
            }
        }
    }

    fn health(&self) -> RedisHealth {
        RedisHealth { state: RedisState::Unused, problem: None, errors: 0 }
    }
}

impl Reports for MemoryStore {}

#[async_trait]
impl Records for MemoryStore {
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        Ok(self.records.read(place, self.now()))
    }

    fn lend(&self, place: &Place) -> Option<Bytes> {
        self.records.lend(place)
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        Ok(self.records.variants(url, self.now()))
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        Ok(self.records.read(place, self.now()).is_some())
    }

    async fn put_if_newer(&self, put: &Put) -> StoreResult<bool> {
        let _writing = self.leases.lock();
        self.records.put_if_newer(put, self.now())
    }

    async fn remove(&self, place: &Place, id: Uuid) -> StoreResult<()> {
        let _writing = self.leases.lock();
        self.records.remove(place, id, self.now())
    }
}

#[async_trait]
impl Leases for MemoryStore {
    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        let mut leases = self.leases.lock();
        let now = self.now();
        let main = Place { variant: None, ..lease.place };
        let record = self.records.read(&lease.place, now).or_else(|| self.records.read(&main, now));
        if let Some(record) = record
            && record.get(..RECORD_ID_LEN).unwrap_or(&record) != known.record_id
            && !leases.is_held_by(lease, now)
        {
            return Ok(Claim::Changed(record));
        }
        let claim = leases.acquire(lease, known, now);
        if let (Claim::Won { .. }, Some(keep_for)) = (&claim, known.keep_for) {
            self.records.keep_one(Key::Url(lease.place.key), Keep::AtLeast(keep_for), now);
        }
        Ok(claim)
    }

    async fn renew(&self, lease: &Lease, head: Option<Bytes>) -> StoreResult<Renewal> {
        let announces = head.is_some();
        let renewal = self.leases.lock().renew(lease, head, self.now());
        if announces && renewal == Renewal::Awaited {
            self.push(Push::Lease(lease.name));
        }
        Ok(renewal)
    }

    async fn commit(&self, lease: &Lease, put: &Put) -> StoreResult<bool> {
        let stored = self.put_if_newer(put).await;
        self.release(lease, &Parting::Nothing).await.and(stored)
    }

    async fn release(&self, lease: &Lease, parting: &Parting) -> StoreResult<()> {
        if self.leases.lock().release(lease, parting, self.now()) {
            self.push(Push::Lease(lease.name));
        }
        Ok(())
    }
}

#[async_trait]
impl ChunkRecords for MemoryStore {
    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes_followers: bool,
    ) -> StoreResult<()> {
        self.records.put_one(Key::Chunk(body.fetch, index), record, self.now().saturating_add(keep_for))?;
        if wakes_followers {
            self.push(Push::Chunk(body.digest()));
        }
        Ok(())
    }

    async fn call_writer(&self, body: &BodyId) {
        self.push(Push::Chunk(body.writer_digest()));
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        Ok(self.records.one(Key::Chunk(body.fetch, index), self.now()))
    }

    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool> {
        let keep_one = |index| self.records.keep_one(Key::Chunk(body.fetch, index), keep, self.now());
        Ok(indexes.clone().filter(|index| keep_one(*index)).count() == indexes.len())
    }

    fn pin(&self, body: &BodyId) -> Option<Pin> {
        Some(Box::new(self.pins.pin(body.fetch)))
    }

    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>> {
        Ok(self.attendance.lock().attend(body, report, keep_for, self.now()))
    }
}

#[async_trait]
impl Purges for MemoryStore {
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        let now = self.now();
        let mut slot = self.log.lock();
        let old_epoch = slot.as_ref().map_or(0, |log| log.end().epoch);
        slot.take_if(|log| !log.can_serve(request));
        let log = slot.get_or_insert_with(|| Log::after(old_epoch, request, *self.log_sizes.lock(), now));
        let (reply, push) = log.sync(request, now);
        if let Some(stretch) = push {
            self.push(Push::Log(Arc::new(stretch)));
        }
        Ok(reply)
    }

    async fn read_buckets(&self, ids: &[BucketId]) -> StoreResult<(Stamp, Vec<Bucket>)> {
        let read = |log: &Log| (log.end(), ids.iter().map(|id| log.bucket(*id)).collect());
        Ok(self.log.lock().as_ref().map(read).unwrap_or_default())
    }
}

#[async_trait]
impl Listings for MemoryStore {
    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        let mut warmed = self.warmed.lock();
        if warmed.len() >= MAX_WARMED && !warmed.contains_key(&warmed_key(url)) {
            return Err(StoreError::new(format!(
                "the in-memory store lists {MAX_WARMED} warmed URLs at most"
            )));
        }
        if !warmed.get(&warmed_key(url)).is_some_and(|present| is_later(present, &listing)) {
            warmed.insert(warmed_key(url), listing);
        }
        Ok(())
    }

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed> {
        Ok(self.warmed.lock().get(&warmed_key(url)).cloned().map_or(Warmed::Never, Warmed::Listed))
    }

    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)> {
        let warmed = self.warmed.lock();
        let mut rest = warmed.range((cursor, [0; 32])..);
        let page = rest.by_ref().take(WARMED_PAGE).map(|((_, url), listing)| (Digest(*url), listing.clone()));
        let page = page.collect();
        Ok((rest.next().map_or(0, |((next, _), _)| *next), page))
    }

    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        let mut warmed = self.warmed.lock();
        if warmed.get(&warmed_key(url)) == Some(&listing) {
            warmed.remove(&warmed_key(url));
            let _writing = self.leases.lock();
            self.records.remove_lasting(url);
        }
        Ok(())
    }
}
