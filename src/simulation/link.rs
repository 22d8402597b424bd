//! One process's way to the shared store, with all that a network does to it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::history::{self, Pid, Trouble, Under};
use super::world::{Push, World};
use super::{ms, site};
use crate::model::chunk::BodyId;
use crate::model::codec::Record;
use crate::model::ids::{Digest, Mark};
use crate::model::response::StoredResponse;
use crate::store::{
    Change, Claim, Commit, FoundMarks, Keep, Known, Lease, Place, Report, Signals, Store, StoreResult,
    SyncReply, SyncRequest, Warmed,
};
use crate::{RedisHealth, StoreError};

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

    /// A command whose reply is lost has still been carried out.
    async fn exchange<T>(&self, command: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        self.world.until_running(self.pid).await;
        let cut = self.world.suffering(Trouble::CutOff(self.pid));
        if cut.is_some_and(|cut| cut.during.start + BREAKER_OPENS < self.world.now()) {
            return Err(StoreError::new("the breaker is open"));
        }
        let round_trip = async {
            self.travel().await?;
            let reply = command.await;
            self.travel().await.and(reply)
        };
        let reply = round_trip.await;
        self.world.until_running(self.pid).await;
        reply
    }

    fn admit(&self, lease: &Lease) -> StoreResult<()> {
        let is_refused = self.world.refused_slots.lock().is_some_and(|refuses| refuses(lease.place.key.0[0]));
        if is_refused { Err(StoreError::new("the shard is full, or lost")) } else { Ok(()) }
    }

    /// A put's lease has a random name, and names decide which lease is evicted. So it gets a number.
    fn replayable(&self, lease: &Lease) -> Lease {
        if !is_for_a_put(lease) {
            return lease.clone();
        }
        let mut puts = self.world.puts.lock();
        let next = puts.len();
        Lease { name: Digest::of(&puts.entry(lease.token).or_insert(next).to_be_bytes()), ..lease.clone() }
    }

    /// The call whose response the store holds where this change would put its own.
    async fn call_in_place(&self, lease: &Lease, change: &Change) -> StoreResult<Option<usize>> {
        let variant = match change {
            Change::Put { .. } => None,
            Change::PutVariant { variant, .. } => Some(*variant),
            Change::Nothing | Change::Remove => return Ok(None),
        };
        Ok(
            match self
                .world
                .store
                .read(&Place { variant, ..lease.place })
                .await?
                .and_then(Record::<StoredResponse>::decode)
            {
                Some(Record::Entry(_, response)) => site::call_of(&response.headers),
                _ => None,
            },
        )
    }

    /// Notes a commit by what the store holds afterwards, and not by what it said.
    async fn commit_and_note(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool> {
        let replaced = self.call_in_place(lease, &commit.change).await?;
        let stored = self.world.store.commit(lease, commit).await?;
        if let Some(call) =
            self.call_in_place(lease, &commit.change).await?.filter(|it| Some(*it) != replaced)
        {
            let was_taken_over = self.world.winners.lock().get(&lease.name) != Some(&lease.token);
            self.world.history.lock().commits.push(history::Commit {
                lease: lease.name,
                call,
                replaced,
                was_taken_over,
            });
        }
        Ok(stored)
    }
}

fn is_for_a_put(lease: &Lease) -> bool {
    lease.name == Digest::of(lease.token.as_bytes())
}

/// Requests with credentials have a lease of their own, whose name is a digest of the other's.
fn kind_of(lease: &Lease) -> Under {
    let url = lease.place.key;
    if [url, Digest::of(&url.0)].contains(&lease.name) { Under::Url } else { Under::Variant }
}

#[async_trait]
impl Store for Link {
    /// It never says "look again", as the Redis store does on reconnecting, so the timers must do.
    async fn run(&self, signals: &Signals) {
        let mut pushes = self.pushes.lock().await;
        while let Some((sent, push)) = pushes.recv().await {
            sleep_until(sent + self.latency()).await;
            self.world.until_running(self.pid).await;
            match push {
                _ if self.is(Trouble::Deaf) || self.loses_message() => {}
                Push::LeaseEnded(name) => signals.ring(&name),
                Push::LogChanged => signals.log_changed(),
            }
        }
    }

    fn health(&self) -> RedisHealth {
        self.world.store.health()
    }

    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        self.exchange(self.world.store.read(place)).await
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        self.exchange(self.world.store.variants(url)).await
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        self.exchange(self.world.store.touch(place)).await
    }

    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        self.admit(lease)?;
        if !is_for_a_put(lease) {
            self.world.leases.lock().insert(tokio::task::id(), (kind_of(lease), lease.place.key));
        }
        let lease = &self.replayable(lease);
        self.exchange(async {
            let claim = self.world.store.acquire(lease, known).await?;
            if claim == Claim::Won {
                self.world.winners.lock().insert(lease.name, lease.token);
            }
            Ok(claim)
        })
        .await
    }

    async fn renew(&self, lease: &Lease) -> StoreResult<bool> {
        self.exchange(self.world.store.renew(&self.replayable(lease))).await
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool> {
        self.admit(lease)?;
        let lease = &self.replayable(lease);
        self.exchange(async {
            // `commit` alone does not tell a lost lease from an outdated record.
            let held = self.world.store.renew(lease).await?;
            let stored = self.commit_and_note(lease, commit).await?;
            if held {
                self.world.publish(Push::LeaseEnded(lease.name));
            }
            Ok(stored)
        })
        .await
    }

    async fn announce(&self, lease: &Lease, head: Bytes, keep_for: Duration) -> StoreResult<bool> {
        self.exchange(async {
            let is_held = self.world.store.announce(lease, head, keep_for).await?;
            self.world.publish(Push::LeaseEnded(lease.name));
            Ok(is_held)
        })
        .await
    }

    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes: bool,
    ) -> StoreResult<()> {
        self.exchange(async {
            self.world.store.put_chunk(body, index, record, keep_for, false).await?;
            self.world.chunks.lock().push((*body, index));
            if wakes {
                self.world.publish(Push::LeaseEnded(body.digest()));
            }
            Ok(())
        })
        .await
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        self.exchange(self.world.store.read_chunk(body, index)).await
    }

    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool> {
        self.exchange(self.world.store.keep_chunks(body, indexes, keep)).await
    }

    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>> {
        self.exchange(self.world.store.attend(body, report, keep_for)).await
    }

    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        self.exchange(async {
            let reply = self.world.store.sync(request).await?;
            let before = std::mem::replace(&mut *self.world.log_end.lock(), reply.head);
            let is_new_epoch = reply.head.stamp.epoch > before.stamp.epoch;
            if is_new_epoch {
                self.world.record(|history, now| history.epochs.push(now));
            }
            if is_new_epoch || !request.append.is_empty() {
                self.world.publish(Push::LogChanged);
            }
            Ok(reply)
        })
        .await
    }

    async fn find_marks(&self, marks: &[Mark]) -> StoreResult<FoundMarks> {
        self.exchange(self.world.store.find_marks(marks)).await
    }

    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        self.exchange(self.world.store.list_warmed(url, listing)).await
    }

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed> {
        self.exchange(self.world.store.find_warmed(url)).await
    }

    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)> {
        self.exchange(self.world.store.page_warmed(cursor)).await
    }

    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        let main = self.world.store.read(&Place { key: *url, variant: None }).await?;
        // Variants expire together, so those that were filled since the purge go too.
        if matches!(main.and_then(Record::<StoredResponse>::decode), Some(Record::Index(_))) {
            self.world.inflict(Trouble::RecordEvicted, TIMEOUT);
        }
        self.exchange(self.world.store.drop_warmed(url, listing)).await
    }
}
