//! What the nodes of a fleet share: records, chunks, leases, the purge log and the list of warmed URLs.
//!
//! A store moves opaque bytes and keeps each method atomic. It knows nothing of HTTP.

mod memory;
pub(crate) mod redis;
mod signals;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

pub(crate) use self::memory::MemoryStore;
pub(crate) use self::redis::{Certificates, LoginSource, RedisSettings, RedisStore};
use self::signals::Push;
pub(crate) use self::signals::Signals;
use crate::error::StoreError;
use crate::model::chunk::BodyId;
use crate::model::entry::Metadata;
use crate::model::ids::{Digest, LogPosition, Mark, Stamp};
use crate::model::key::Key;
use crate::stats::RedisHealth;

/// The leading bytes that tell one record from another. The fifth to the twelfth are its time: when its
/// fetch began, in big-endian microseconds on the store's clock.
pub(crate) const RECORD_ID_LEN: usize = 20;

/// How far ahead of the store's clock a record's time is believed. A damaged or mistimed record must
/// not keep its place for ever.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Variants kept for one URL. A further one replaces another, chosen at random.
pub(crate) const MAX_VARIANTS: usize = 64;

/// Distinct marks in the purge log. Past it the oldest are dropped and the floor rises.
pub(crate) const LOG_CAP: usize = 100_000;

/// The log shrinks to no fewer marks than this, with age or when the store is full.
const LOG_LEAST: usize = 30_000;

/// Beyond the least, a mark is dropped when it is this old, or up to twice as old.
const LOG_AGE: Duration = Duration::from_secs(12 * 60 * 60);

/// How many appends a mirror may fall behind and still have its position confirmed. It is part of the stored format.
pub(crate) const LOG_RING: usize = 250_000;

/// The most marks that one sync sends, and the most that it returns.
pub(crate) const SYNC_PAGE: usize = 2_000;

/// About how many listings one page of the warmed list holds.
const WARMED_PAGE: usize = 500;

/// Pushes that a node may fall behind. Past it they are dropped, and everyone looks again.
const PUSH_BACKLOG: usize = 4_096;

pub(crate) type Pin = Box<dyn Send + Sync>;

pub(crate) type StoreResult<T> = Result<T, StoreError>;

/// Every method but [`run`](Store::run) ends within a bounded time of its turn, and fails at once while the
/// store is known to be down.
#[async_trait]
pub(crate) trait Store: Send + Sync + 'static {
    /// Keeps the store connected and passes its pushes on. Dropping the future disconnects it.
    async fn run(&self, signals: &Signals);

    fn health(&self) -> RedisHealth;

    /// Reads exactly that place. Anything unreadable counts as absent.
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>>;

    /// The variants that a URL has records of.
    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>>;

    /// Counts as a use of that place, and says whether it has a record.
    async fn touch(&self, place: &Place) -> StoreResult<bool>;

    /// Tries, in this order: a record that the caller has not seen, a pause, the note of the fill that
    /// it awaited, and the lease. Repeating a call that won wins again. Only a caller that is left waiting
    /// is sure of a push.
    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim>;

    /// Extends the lease. Returns `false` if the token no longer holds it.
    async fn renew(&self, lease: &Lease) -> StoreResult<bool>;

    /// If the token still holds the lease: applies `commit`, frees the lease and wakes its waiters.
    /// Otherwise changes nothing and returns `false`.
    ///
    /// Several leases can lead to one place, so a record never replaces one with a later time. That
    /// frees the lease and wakes its waiters, and returns `false` too.
    ///
    /// A refused write still frees the lease and wakes the waiters, and then is an error.
    async fn commit(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool>;

    /// If the token still holds the lease: gives `head` to all who find it held, and wakes its waiters.
    async fn announce(&self, lease: &Lease, head: Bytes, keep_for: Duration) -> StoreResult<bool>;

    /// Chunks queue behind each other for as long as the store works, and delay no other call. Only
    /// followers that [attend](Store::attend) are sure to be woken.
    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes_followers: bool,
    ) -> StoreResult<()>;

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>>;

    /// Returns whether all of them were there.
    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool>;

    /// Keeps a body's chunks from eviction while the result is held, if the store can.
    fn pin(&self, _body: &BodyId) -> Option<Pin> {
        None
    }

    /// Replaces a node's report on a body, and returns everyone's. Without `keep_for`, it neither starts the
    /// list nor keeps it alive.
    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>>;

    /// Checks the purge log, appends to it and reads what the caller lacks.
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply>;

    /// Looks these marks up in the purge log.
    async fn find_marks(&self, marks: &[Mark]) -> StoreResult<FoundMarks>;

    /// Replaces a node's report among those of one period. A store that one process has to itself keeps none.
    async fn put_report(
        &self,
        _period: u64,
        _node: Uuid,
        _report: Bytes,
        _keep_for: Duration,
    ) -> StoreResult<()> {
        Ok(())
    }

    async fn reports(&self, _period: u64) -> StoreResult<Vec<(Uuid, Bytes)>> {
        Ok(Vec::new())
    }

    /// Lists a URL as warmed, and declares the list whole again if it was lost. A listing with a later stamp
    /// of the same epoch stays, or a warm-up that a `put` has overtaken would unlist that value.
    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()>;

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed>;

    /// Reads a page of the list. The first cursor is 0, and so is the one after the last page.
    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)>;

    /// If the URL is still listed with these bytes, unlists it and deletes all its records.
    /// Records that expire stay, since they were filled after the warmed ones were purged.
    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()>;
}

/// Where a record lives. A URL's main place holds its entry, or else the headers that it varies by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) key: Digest,
    pub(crate) variant: Option<Digest>,
}

impl Place {
    pub(crate) fn of_entry(meta: &Metadata) -> Self {
        Self { key: meta.key, variant: meta.variant_digest() }
    }

    pub(crate) fn of(key: &Key) -> Self {
        Self { key: Digest::of(key.base()), variant: key.variant_digest() }
    }
}

/// The right to fill one place.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) place: Place,
    /// Names the lease among those of all URLs, and is what a push carries.
    pub(crate) name: Digest,
    pub(crate) token: Uuid,
    pub(crate) length: Duration,
}

impl Lease {
    /// Whether it is the one for a whole URL and for callers without credentials.
    fn is_main(&self) -> bool {
        self.place.variant.is_none() && self.name == self.place.key
    }
}

/// What a node knows already when it asks for a lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Known {
    /// The first [`RECORD_ID_LEN`] bytes of the record that it found and cannot use.
    pub(crate) record_id: Bytes,
    /// The holder that it has been waiting for.
    pub(crate) awaited: Option<Bytes>,
    /// On winning, records of this URL that would expire sooner are kept for this long.
    pub(crate) keep_for: Option<Duration>,
    /// The node could not fill now, so it leaves a free lease to those that can. It awaits them for this long.
    pub(crate) looks_for: Option<Duration>,
    /// The holder whose head it has seen, and cannot use.
    pub(crate) declined: Option<Bytes>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The record at the place, or at the URL's main place if the variant is absent, has another id.
    Changed(Bytes),
    /// The awaited holder ended with this note.
    Noted(Bytes),
    /// The last holder ended with this note, and nobody may fill for a while.
    Paused {
        note: Bytes,
        remaining: Duration,
    },
    /// Nobody holds the lease, and the caller was only looking.
    Free,
    Won,
    Held {
        holder: Bytes,
        remaining: Duration,
        /// What the holder has announced.
        head: Option<Bytes>,
    },
}

/// How long chunks are to stay from now.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keep {
    AtLeast(Duration),
    /// Zero deletes them.
    Exactly(Duration),
}

/// How far one node has come with a body that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) node: u64,
    pub(crate) index: u32,
    /// It changes with each report, which shows that the node lives.
    pub(crate) beat: u32,
}

/// What a leader leaves behind.
#[derive(Debug, Default)]
pub(crate) struct Commit {
    pub(crate) change: Change,
    /// For those who awaited this holder. It lasts for one lease length.
    pub(crate) note: Option<Bytes>,
    /// For this long, all who ask for the lease get the note. It needs one.
    pub(crate) pause: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) enum Change {
    #[default]
    Nothing,
    /// Deletes the record at the lease's place.
    Remove,
    /// Makes this the URL's only record, kept for `keep_for` or without end.
    Put { record: Bytes, keep_for: Option<Duration> },
    /// Adds a variant, and puts `index` at the URL's main place. The URL's records stay for the
    /// longer of `keep_for` and the time that its other variants had left.
    PutVariant { variant: Digest, record: Bytes, index: Bytes, keep_for: Option<Duration> },
}

/// The log starts a new, empty epoch if it is missing or damaged, if `restart` is set, if it is
/// behind `seen`, or if it is in `position`'s epoch and has another id for that position.
/// A new epoch is the store's time in microseconds, or else just above every epoch named here.
#[derive(Debug, Default)]
pub(crate) struct SyncRequest {
    pub(crate) position: LogPosition,
    /// The highest stamp that this node has met, in its mirror or on an entry.
    pub(crate) seen: Stamp,
    pub(crate) restart: bool,
    /// Each takes the next sequence number, and replaces an earlier record of the same mark.
    pub(crate) append: Vec<Mark>,
    /// The random id of these appends.
    pub(crate) append_id: u32,
}

impl SyncRequest {
    /// A log that is behind this has been rolled back.
    fn highest(&self) -> Stamp {
        self.seen.max(self.position.stamp)
    }
}

#[derive(Debug)]
pub(crate) struct SyncReply {
    /// The store's clock, since the Unix epoch.
    pub(crate) now: Duration,
    /// Marks after the request's position (all of them, in another epoch), oldest first.
    pub(crate) marks: Vec<(Mark, u64)>,
    /// Where these marks bring the caller. The id is 0 at sequence 0.
    pub(crate) position: LogPosition,
    /// The end of the log.
    pub(crate) head: LogPosition,
    /// The highest sequence number dropped for the cap.
    pub(crate) floor: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct FoundMarks {
    /// It is 0 if there is no log.
    pub(crate) epoch: u64,
    pub(crate) floor: u64,
    pub(crate) marks: Vec<(Mark, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Warmed {
    Listed(Bytes),
    Never,
    /// There was a list, and the store has lost it.
    Unknown,
}
