//! One process's way to the shared store, with all that a network does to it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::history::{Commit, Pid, Trouble, Under};
use super::script::one_in;
use super::world::World;
use super::{ms, site};
use crate::model::chunk::BodyId;
use crate::model::codec::Record;
use crate::model::ids::{Digest, Stamp};
use crate::model::log::{Bucket, BucketId};
use crate::model::response::StoredResponse;
use crate::purge::targets::LOST_HOLDS;
use crate::store::{
    ChunkRecords, Claim, Keep, Known, Lease, Leases, Listings, Parting, Place, Purges, Push, Put, Records,
    Renewal, Report, Reports, Signals, Store, StoreResult, SyncReply, SyncRequest, Warmed,
};
use crate::{RedisHealth, RedisState, StoreError};

pub(super) const TIMEOUT: Duration = ms(250);

/// A process that is cut off waits for timeouts this long. Then its breaker opens.
const BREAKER_OPENS: Duration = ms(500);

pub(super) struct Link {
    pub(super) pid: Pid,
    world: Arc<World>,
    pushes: Mutex<mpsc::UnboundedReceiver<(Instant, Push)>>,
}

impl Link {
    pub(super) fn new(world: &Arc<World>) -> Self {
        let (sender, pushes) = mpsc::unbounded_channel();
        let mut subscribers = world.subscribers.lock();
        subscribers.push(sender);
        Self { pid: subscribers.len() - 1, world: Arc::clone(world), pushes: Mutex::new(pushes) }
    }

    fn is(&self, trouble: fn(Pid) -> Trouble) -> bool {
        self.world.suffering(trouble(self.pid)).is_some()
    }

    fn latency(&self) -> Duration {
        ms(fastrand::u64(..=if self.is(Trouble::Flaky) { 120 } else { 3 }))
    }

    fn loses_message(&self) -> bool {
        self.is(Trouble::CutOff) || (self.is(Trouble::Flaky) && fastrand::u8(..5) == 0)
    }

    async fn travel(&self) -> StoreResult<()> {
        let lost = self.loses_message();
        sleep(if lost { TIMEOUT } else { self.latency() }).await;
        if lost { Err(StoreError::in_doubt("timed out")) } else { Ok(()) }
    }

    fn is_breaker_open(&self) -> bool {
        let cut = self.world.suffering(Trouble::CutOff(self.pid));
        cut.is_some_and(|cut| cut.during.start + BREAKER_OPENS < self.world.now())
    }

    /// A command whose reply is lost has still been carried out. If its connection closed, it is sent once more.
    async fn exchange<T, F>(&self, command: impl Fn() -> F) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>>,
    {
        self.world.until_running(self.pid).await;
        if self.is_breaker_open() {
            return Err(StoreError::new("the breaker is open"));
        }
        let round_trip = async {
            self.travel().await?;
            if self.world.resend_odds.lock().is_some_and(one_in) {
                let _lost = command().await;
                self.world.publish_pushes();
                self.travel().await?;
            }
            let reply = command().await;
            self.world.publish_pushes();
            self.travel().await.and(reply)
        };
        let reply = round_trip.await;
        self.world.until_running(self.pid).await;
        reply
    }

    fn admit(&self, place: &Place) -> StoreResult<()> {
        let is_refused = self.world.refused_slots.lock().is_some_and(|refuses| refuses(place.key.0[0]));
        if is_refused { Err(StoreError::new("the shard is full, or lost")) } else { Ok(()) }
    }

    /// The call whose response the store holds at this place.
    async fn call_in(&self, place: &Place) -> StoreResult<Option<usize>> {
        Ok(match self.world.store.read(place).await?.and_then(Record::<StoredResponse>::decode) {
            Some(Record::Entry(_, response)) => site::call_of(&response.headers.to_map()),
            _ => None,
        })
    }

    /// Notes a write by what the store holds afterwards, and not by what it said.
    async fn noting(&self, put: &Put, write: impl Future<Output = StoreResult<bool>>) -> StoreResult<bool> {
        let replaced = self.call_in(&put.place).await?;
        let stored = write.await?;
        if let Some(call) = self.call_in(&put.place).await?.filter(|it| Some(*it) != replaced) {
            self.world.record(|history, at| history.commits.push(Commit { call, replaced, at }));
        }
        Ok(stored)
    }
}

/// Requests with credentials have a lease of their own, whose name is a digest of the other's.
fn kind_of(lease: &Lease) -> Under {
    let url = lease.place.key;
    let mut names =
        [url, Digest::of(&url.0)].into_iter().flat_map(|name| [name, Lease::name_among_sick(name)]);
    if names.any(|name| name == lease.name) { Under::Url } else { Under::Variant }
}

#[async_trait]
impl Store for Link {
    /// It never says "look again", as the Redis store does on reconnecting, so the timers must do.
    async fn run(&self, signals: &Signals) {
        let mut pushes = self.pushes.lock().await;
        while let Some((sent, push)) = pushes.recv().await {
            sleep_until(sent + self.latency()).await;
            self.world.until_running(self.pid).await;
            if !self.is(Trouble::Deaf) && !self.loses_message() {
                signals.deliver(push);
            }
        }
    }

    fn health(&self) -> RedisHealth {
        let state = if self.is_breaker_open() { RedisState::Down } else { RedisState::Healthy };
        RedisHealth { state, problem: None, errors: 0 }
    }
}

impl Reports for Link {}

#[async_trait]
impl Records for Link {
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        if self.is(Trouble::LosesReads) {
            sleep(TIMEOUT).await;
            return Err(StoreError::in_doubt("timed out"));
        }
        self.exchange(|| self.world.store.read(place)).await
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        self.exchange(|| self.world.store.variants(url)).await
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        self.exchange(|| self.world.store.touch(place)).await
    }

    async fn put_if_newer(&self, put: &Put) -> StoreResult<bool> {
        self.admit(&put.place)?;
        self.exchange(|| self.noting(put, self.world.store.put_if_newer(put))).await
    }

    async fn remove(&self, place: &Place, id: Uuid) -> StoreResult<()> {
        self.exchange(|| self.world.store.remove(place, id)).await
    }
}

#[async_trait]
impl Leases for Link {
    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        self.admit(&lease.place)?;
        self.world.leases.lock().insert(tokio::task::id(), (kind_of(lease), lease.place.key));
        self.exchange(|| self.world.store.acquire(lease, known)).await
    }

    async fn renew(&self, lease: &Lease, head: Option<Bytes>) -> StoreResult<Renewal> {
        self.exchange(|| self.world.store.renew(lease, head.clone())).await
    }

    async fn commit(&self, lease: &Lease, put: &Put) -> StoreResult<bool> {
        self.admit(&lease.place)?;
        self.exchange(|| self.noting(put, self.world.store.commit(lease, put))).await
    }

    async fn release(&self, lease: &Lease, parting: &Parting) -> StoreResult<()> {
        self.admit(&lease.place)?;
        self.exchange(|| self.world.store.release(lease, parting)).await
    }
}

#[async_trait]
impl ChunkRecords for Link {
    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes: bool,
    ) -> StoreResult<()> {
        self.exchange(|| async {
            self.world.store.put_chunk(body, index, record.clone(), keep_for, wakes).await?;
            self.world.chunks.lock().push((*body, index));
            Ok(())
        })
        .await
    }

    async fn call_writer(&self, body: &BodyId) {
        let _ = self.exchange(|| self.world.store.call_writer(body).map(Ok)).await;
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        self.exchange(|| self.world.store.read_chunk(body, index)).await
    }

    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool> {
        self.exchange(|| self.world.store.keep_chunks(body, indexes.clone(), keep)).await
    }

    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>> {
        self.exchange(|| self.world.store.attend(body, report, keep_for)).await
    }
}

/// If the sync skips a part of the log or speaks of a lost one, the longest that a hold in there may last.
fn unseen_hold(request: &SyncRequest, reply: &SyncReply) -> Option<Duration> {
    let known = request.position.stamp;
    let seen = if known.epoch == reply.stretch.end.stamp.epoch { known.sequence } else { 0 };
    let has_lost_holds = request.append.iter().any(|append| append.mark.target == *LOST_HOLDS);
    (reply.stretch.after() > seen || has_lost_holds).then_some(reply.longest_hold)
}

#[async_trait]
impl Purges for Link {
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        let is_repeated = AtomicBool::new(false);
        self.exchange(|| async {
            if is_repeated.swap(true, Relaxed) && !request.append.is_empty() {
                self.world.record(|history, now| history.repeated_purges.push(now));
            }
            let reply = self.world.store.sync(request).await?;
            let before = std::mem::replace(&mut *self.world.log_end.lock(), reply.stretch.end);
            let is_new_epoch = reply.stretch.end.stamp.epoch > before.stamp.epoch;
            if is_new_epoch {
                self.world.record(|history, now| history.epochs.push(now));
            }
            if let Some(hold) = unseen_hold(request, &reply) {
                self.world.inflict(Trouble::LogUnseen, hold + TIMEOUT);
            }
            Ok(reply)
        })
        .await
    }

    async fn read_buckets(&self, ids: &[BucketId]) -> StoreResult<(Stamp, Vec<Bucket>)> {
        self.exchange(|| self.world.store.read_buckets(ids)).await
    }
}

#[async_trait]
impl Listings for Link {
    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        self.exchange(|| self.world.store.list_warmed(url, listing.clone())).await
    }

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed> {
        self.exchange(|| self.world.store.find_warmed(url)).await
    }

    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)> {
        self.exchange(|| self.world.store.page_warmed(cursor)).await
    }

    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        let main = self.world.store.read(&Place { key: *url, variant: None }).await?;
        // Variants expire together, so those that were filled since the purge go too.
        if matches!(main.and_then(Record::<StoredResponse>::decode), Some(Record::Index(_))) {
            self.world.inflict(Trouble::RecordEvicted, TIMEOUT);
        }
        self.exchange(|| self.world.store.drop_warmed(url, listing.clone())).await
    }
}
