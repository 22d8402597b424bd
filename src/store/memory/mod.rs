//! The store of a cache without Redis: the same behaviour within one process, on tokio's clock.

mod attendance;
mod leases;
mod log;
#[cfg(test)]
mod mishaps;
mod pins;
mod records;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

use self::attendance::Attendance;
use self::leases::Leases;
use self::log::Log;
use self::pins::Pins;
use self::records::{Key, Records};
use super::{
    Change, Claim, Commit, FoundMarks, Keep, Known, Lease, PUSH_BACKLOG, Pin, Place, Push, RECORD_ID_LEN,
    Report, Signals, Store, StoreResult, SyncReply, SyncRequest, WARMED_PAGE, Warmed,
};
use crate::error::StoreError;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, Mark};
use crate::stats::{RedisHealth, RedisState};

/// Warmed URLs listed at once. A further one is refused.
const MAX_WARMED: usize = 1_000_000;

/// Several nodes may share one, each running it with its own [`Signals`].
pub(crate) struct MemoryStore {
    created_at: Duration,
    created: Instant,
    records: Records,
    pins: Pins,
    /// Held while records are written too, which makes each method atomic.
    leases: Mutex<Leases>,
    attendance: Mutex<Attendance>,
    log: Mutex<Option<Log>>,
    /// By the first bytes of the digest, which serve as a cursor, then by the whole of it.
    warmed: Mutex<BTreeMap<(u64, [u8; 32]), Bytes>>,
    pushes: broadcast::Sender<Push>,
}

impl MemoryStore {
    pub(crate) fn new(capacity_bytes: u64) -> Self {
        let pins = Pins::default();
        Self {
            created_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            created: Instant::now(),
            records: Records::new(capacity_bytes, pins.clone()),
            pins,
            leases: Mutex::default(),
            attendance: Mutex::default(),
            log: Mutex::default(),
            warmed: Mutex::default(),
            pushes: broadcast::Sender::new(PUSH_BACKLOG),
        }
    }

    fn now(&self) -> Duration {
        self.created_at.saturating_add(self.created.elapsed())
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
        .is_some_and(|(one, other)| one.get(..12) == other.get(..12) && one > other)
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

    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        Ok(self.records.read(place, self.now()))
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        Ok(self.records.variants(url, self.now()))
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        Ok(self.records.read(place, self.now()).is_some())
    }

    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        let mut leases = self.leases.lock();
        let now = self.now();
        let main = Place { variant: None, ..lease.place };
        let record = self.records.read(&lease.place, now).or_else(|| self.records.read(&main, now));
        if let Some(record) = record
            && record.get(..RECORD_ID_LEN).unwrap_or(&record) != known.record_id
        {
            return Ok(Claim::Changed(record));
        }
        if let Some((note, remaining)) = self.records.pause(&lease.name, now) {
            return Ok(Claim::Paused { note, remaining });
        }
        if let Some(note) =
            known.awaited.as_ref().and_then(|by| self.records.signed(Key::Note(lease.name), by, now))
        {
            return Ok(Claim::Noted(note));
        }
        if let Some((holder, remaining)) = leases.rival(lease, now) {
            let is_declined = known.declined.as_ref() == Some(&holder);
            let head = self.records.signed(Key::Head(lease.name), &holder, now).filter(|_| !is_declined);
            return Ok(Claim::Held { holder, remaining, head });
        }
        if known.looks_for.is_some() {
            return Ok(Claim::Free);
        }
        leases.grant(lease, now);
        if let Some(keep_for) = known.keep_for {
            self.records.keep(&lease.place.key, keep_for, now);
        }
        Ok(Claim::Won)
    }

    async fn renew(&self, lease: &Lease) -> StoreResult<bool> {
        Ok(self.leases.lock().renew(lease, self.now()))
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool> {
        let mut leases = self.leases.lock();
        let now = self.now();
        if !leases.release(lease, now) {
            return Ok(false);
        }
        let is_outdated = self.records.have_newer(&lease.place, &commit.change, now);
        let change = if is_outdated { &Change::Nothing } else { &commit.change };
        let changed = self.records.change(&lease.place, change, now);
        let noted = commit.note.as_ref().map_or(Ok(()), |note| {
            self.records.sign(Key::Note(lease.name), lease, note, now.saturating_add(lease.length))
        });
        let noted = noted.and_then(|()| self.records.start_pause(&lease.name, commit, now));
        drop(leases);
        self.push(Push::Lease(lease.name));
        changed.and(noted).map(|()| !is_outdated)
    }

    async fn announce(&self, lease: &Lease, head: Bytes, keep_for: Duration) -> StoreResult<bool> {
        let (leases, now) = (self.leases.lock(), self.now());
        if !leases.is_held(lease, now) {
            return Ok(false);
        }
        self.records.sign(Key::Head(lease.name), lease, &head, now.saturating_add(keep_for))?;
        self.push(Push::Lease(lease.name));
        Ok(true)
    }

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

    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        let now = self.now();
        let mut slot = self.log.lock();
        let old_epoch = slot.as_ref().map_or(0, Log::epoch);
        slot.take_if(|log| !log.can_serve(request));
        let log = slot.get_or_insert_with(|| Log::after(old_epoch, request, now));
        log.append(&request.append, request.append_id);
        log.age(now);
        if log.epoch() != old_epoch || !request.append.is_empty() {
            self.push(Push::LogChanged);
        }
        Ok(log.read_after(request.position.stamp, now))
    }

    async fn find_marks(&self, marks: &[Mark]) -> StoreResult<FoundMarks> {
        Ok(self.log.lock().as_ref().map(|log| log.find(marks)).unwrap_or_default())
    }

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
