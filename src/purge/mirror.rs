//! This node's copy of the purge log, which every use of an entry is checked against.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;

pub(crate) use super::log::Validity;
use super::log::{Gap, Log, PastEpoch, Recent, Table};
use super::targets::DISTRUST;
use crate::common::defaults::TRUST_WITHOUT_REDIS as USUAL_TRUST;
use crate::model::entry::{Entry, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::time::Timestamp;
use crate::store::CLOCK_SLACK;
use crate::store::{LOG_CAP, LOG_RING, SyncReply};

/// Targets held for a Redis that is away. One more voids every entry, which covers them all.
const MAX_UNSENT: usize = 100_000;

/// The entries of an older lost epoch are void.
const MAX_PAST_EPOCHS: usize = 4;

/// Renewals end a little before their entries' trust does.
const RENEWING_SHARE: f64 = 0.95;

/// What the mirror knew when a request arrived, or when a fill began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) stamp: Stamp,
    pub(crate) version: u64,
    /// The stamp says it all: the log has been read, and no purge is unsent.
    settled: bool,
    confirmed_at: Timestamp,
    trust: Duration,
}

impl Snapshot {
    /// Whether the entry's fill began after every purge known at this snapshot. A waiter may then have
    /// it whatever was purged since, or frequent writes would starve it.
    pub(crate) fn precedes<C>(&self, entry: &Entry<C>, arrived_at: Timestamp, now: Timestamp) -> bool {
        let knew_as_much =
            entry.local.born >= self.version || (self.settled && entry.meta.scope.stamp >= self.stamp);
        knew_as_much && arrived_at < last_proof(entry, self.confirmed_at, now) + self.trust
    }
}

/// When the node last knew that no purge had passed the entry. A fetch that lies ahead of `now` is from before the
/// clock was set back, and proves nothing.
fn last_proof<C>(entry: &Entry<C>, log_confirmed_at: Timestamp, now: Timestamp) -> Timestamp {
    let confirmed_at = entry.local.orphaned.get().map_or(log_confirmed_at, |orphaned| orphaned.start);
    let requested_at = entry.meta.life.requested_at;
    if requested_at > now + CLOCK_SLACK { confirmed_at } else { confirmed_at.max(requested_at) }
}

/// The unsent purges that one sync carries.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) marks: Vec<Mark>,
    pub(crate) restart: bool,
    version: u64,
}

#[derive(Debug)]
pub(crate) struct Mirror {
    log: RwLock<Log>,
    /// Rises, under the write lock, with each change that could fail an entry.
    version: AtomicU64,
    /// The version at which this node could no longer tell whether the log had been rolled back.
    lapped_at: AtomicU64,
    confirmed_at: AtomicU64,
    /// How long an entry serves after its last proof.
    trust: Duration,
}

impl Mirror {
    pub(crate) fn new(trust: Duration) -> Self {
        let (log, lapped_at, confirmed_at) = Default::default();
        Self { log, version: AtomicU64::new(1), lapped_at, confirmed_at, trust }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let log = self.log.read();
        Snapshot {
            stamp: log.position.stamp,
            version: self.version.load(SeqCst),
            settled: log.position.stamp.epoch != 0 && log.unsent.0.is_empty() && log.overflowed.is_none(),
            confirmed_at: self.confirmed_at(),
            trust: self.trust,
        }
    }

    pub(crate) fn position(&self) -> LogPosition {
        self.log.read().position
    }

    pub(super) fn was_confirmed_lately(&self, now: Timestamp) -> bool {
        now < self.confirmed_at() + USUAL_TRUST
    }

    fn confirmed_at(&self) -> Timestamp {
        Timestamp(self.confirmed_at.load(SeqCst))
    }

    /// While nothing is being purged, this takes no lock.
    #[inline]
    pub(crate) fn judge<C>(&self, entry: &Entry<C>, now: Timestamp) -> Validity {
        // It is read first, since a sync raises it only after the marks that justify it are in.
        let confirmed_at = self.confirmed_at();
        let unchanged = entry.local.passed.load(SeqCst) == self.version.load(SeqCst);
        match if unchanged { Validity::Current } else { self.recheck(entry) } {
            Validity::Current | Validity::SoftlyPurged { .. }
                if now >= last_proof(entry, confirmed_at, now) + self.trust =>
            {
                Validity::Unconfirmed
            }
            validity => validity,
        }
    }

    fn recheck<C>(&self, entry: &Entry<C>) -> Validity {
        let (log, local, stamp) = (self.log.read(), &entry.local, self.stamp_of(entry));
        if let Some([past, ..]) = log.since(stamp.epoch) {
            local.orphaned.get_or_init(|| past.confirmed_at..past.ended_at);
        }
        let validity = if log.has_spared(&entry.meta.scope, stamp) {
            Validity::Current
        } else {
            log.judge(&entry.meta.scope, stamp, local.born, local.vouched.load(SeqCst))
        };
        if validity == Validity::Current {
            local.sequence.store(log.position.stamp.sequence, SeqCst);
            local.epoch.store(log.position.stamp.epoch, SeqCst);
            local.passed.store(self.version.load(SeqCst), SeqCst);
        }
        validity
    }

    /// Its own stamp, as far as it has been moved up.
    pub(crate) fn stamp_of<C>(&self, Entry { meta, local, .. }: &Entry<C>) -> Stamp {
        if local.passed.load(SeqCst) <= self.lapped_at.load(SeqCst) {
            return meta.scope.stamp;
        }
        Stamp { epoch: local.epoch.load(SeqCst), sequence: local.sequence.load(SeqCst) }
    }

    /// Whether an entry that is trusted without proof should be refreshed behind. Each has its own moment: in
    /// the rest of its trust if its log was lost, and otherwise in the last quarter, since Redis may come back.
    #[inline]
    pub(crate) fn is_due_for_renewal<C>(&self, entry: &Entry<C>, now: Timestamp) -> bool {
        self.trust > USUAL_TRUST && {
            let (proof, orphaned) = (last_proof(entry, self.confirmed_at(), now), entry.local.orphaned.get());
            let from = orphaned
                .map_or(proof + USUAL_TRUST.max(self.trust - self.trust / 4), |orphaned| orphaned.end);
            now >= from
                && now >= from + (proof + self.trust).since(from).mul_f64(RENEWING_SHARE * entry.local.draw)
        }
    }

    /// True only if a known hard purge reaches it, and not if the log cannot say.
    pub(crate) fn has_purged(&self, scope: &Scope) -> bool {
        let log = self.log.read();
        // Every purge of this epoch came after a stamp of an earlier one.
        let stamp = scope.stamp.max(Stamp { epoch: log.position.stamp.epoch, sequence: 0 });
        log.judge(scope, stamp, 0, 0) == Validity::Purged
    }

    /// Whether a hard purge that is still to be sent reaches it.
    pub(crate) fn will_purge(&self, scope: &Scope) -> bool {
        let log = self.log.read();
        log.overflowed.is_some() || log.unsent.judge(scope, 0) == Validity::Purged
    }

    /// When this node heard of the target's last purge but one.
    #[cfg(feature = "values")]
    pub(crate) fn purged_before(&self, target: Target) -> Option<Timestamp> {
        let log = self.log.read();
        let logged = log.marks.0.get(&target);
        match log.unsent.0.get(&target) {
            Some(unsent) => logged.map(|logged| logged.heard_at).max(Some(unsent.heard_before)),
            None => logged.map(|logged| logged.heard_before),
        }
    }

    pub(crate) fn has_purged_since(&self, target: Target, then: Snapshot) -> bool {
        let scope = Scope { stamp: then.stamp, targets: Vec::new(), written: target, writes_are_soft: false };
        self.log.read().judge(&scope, then.stamp, then.version, 0) == Validity::Purged
    }
}

/// Purges that the store has yet to be told of.
impl Mirror {
    /// They hold on this node at once, and are kept for [`Self::backlog`].
    pub(crate) fn hold(&self, marks: &[Mark], now: Timestamp) {
        if marks.is_empty() {
            return;
        }
        let mut log = self.log.write();
        let version = self.version.fetch_add(1, SeqCst) + 1;
        marks.iter().for_each(|mark| log.unsent.insert(*mark, version, now));
        if log.unsent.0.len() > MAX_UNSENT {
            tracing::warn!("over {MAX_UNSENT} purges are waiting for Redis, so every entry is dropped");
            (log.unsent, log.overflowed) = (Table::default(), Some(version));
        }
    }

    pub(crate) fn unsent(&self) -> usize {
        let log = self.log.read();
        log.unsent.0.len() + usize::from(log.overflowed.is_some())
    }

    pub(super) fn backlog(&self, limit: usize) -> Backlog {
        let log = self.log.read();
        let marks = log.unsent.0.iter().flat_map(|(&target, purges)| {
            let kinds = [(false, purges.hard), (true, purges.soft)];
            kinds.into_iter().filter(|(_, version)| *version > 0).map(move |(soft, _)| Mark { target, soft })
        });
        let distrust = log.overflowed.map(|_| Mark { target: *DISTRUST, soft: false });
        Backlog {
            marks: distrust.into_iter().chain(marks).take(limit).collect(),
            restart: log.overflowed.is_some(),
            version: self.version.load(SeqCst),
        }
    }
}

/// What the store tells.
impl Mirror {
    /// Moves to the log's end as it stood at `asked_at`, and forgets the backlog that is now in it. What lies
    /// between the reply's own position and that end becomes a gap.
    pub(super) fn apply(&self, reply: &SyncReply, sent: &Backlog, asked_at: Timestamp) {
        let mut log = self.log.write();
        let (was, head) = (log.position.stamp, reply.head.stamp);
        if reply.head != log.position || reply.floor != log.floor {
            self.version.fetch_add(1, SeqCst);
        }
        log.past.retain(|past| asked_at < past.ended_at + self.trust);
        if head.epoch != was.epoch {
            self.end_epoch(&mut log, asked_at);
        } else if head.sequence.saturating_sub(was.sequence) >= LOG_RING as u64 {
            // The store no longer has the id of this node's last append, so all is read and checked anew.
            self.lapped_at.store(self.version.fetch_add(1, SeqCst), SeqCst);
            log.gap = Some(Gap { after: LogPosition::default(), until: head.sequence });
        }
        if reply.position != reply.head {
            log.gap =
                Some(Gap { after: log.gap.map_or(reply.position, |gap| gap.after), until: head.sequence });
        }
        if head.epoch == was.epoch && log.gap.is_none() {
            log.recent.extend(&reply.marks);
        } else {
            log.recent = Recent::after(head.sequence);
        }
        // Pruning reads the whole table, so it waits until there is much to gain.
        if log.marks.0.len() > LOG_CAP + LOG_CAP / 4 || reply.floor >> 15 != log.floor >> 15 {
            log.marks.0.retain(|_, purges| purges.hard.max(purges.soft) > reply.floor);
        }
        (log.position, log.floor) = (reply.head, reply.floor);
        reply.marks.iter().for_each(|(mark, sequence)| log.marks.insert(*mark, *sequence, asked_at));
        forget(&mut log, sent);
        self.confirmed_at.store(asked_at.0, SeqCst);
    }

    /// For a node whose clock was fast until its first sync. What it has fetched would look fresh for too long.
    pub(super) fn distrust_this_epoch(&self) {
        self.log.write().is_distrusted = true;
    }

    fn end_epoch(&self, log: &mut Log, now: Timestamp) {
        let (marks, gap) = (std::mem::take(&mut log.marks), log.gap.take());
        if !std::mem::take(&mut log.is_distrusted) && self.trust > USUAL_TRUST {
            let (epoch, floor) = (log.position.stamp.epoch, gap.map_or(log.floor, |gap| gap.until));
            log.past.push(PastEpoch {
                epoch,
                floor,
                marks,
                confirmed_at: self.confirmed_at(),
                ended_at: now,
            });
            log.past.drain(..log.past.len().saturating_sub(MAX_PAST_EPOCHS));
        }
    }

    pub(super) fn gap(&self) -> Option<(u64, Gap)> {
        let log = self.log.read();
        Some((log.position.stamp.epoch, log.gap?))
    }

    /// Takes in marks of the gap. `read` is the stretch that they are all of, if they are not just a few.
    pub(super) fn fill_gap(
        &self,
        epoch: u64,
        floor: u64,
        marks: &[(Mark, u64)],
        read: Option<[LogPosition; 2]>,
        now: Timestamp,
    ) {
        let mut log = self.log.write();
        if epoch != log.position.stamp.epoch {
            return;
        }
        // What the store has dropped meanwhile will never be read.
        if !marks.is_empty() || floor > log.floor {
            self.version.fetch_add(1, SeqCst);
        }
        log.floor = log.floor.max(floor);
        marks.iter().for_each(|(mark, sequence)| log.marks.insert(*mark, *sequence, now));
        if let Some((gap, [_, to])) = log.gap.zip(read).filter(|(gap, [from, _])| gap.after == *from) {
            log.gap = (to.stamp.sequence < gap.until).then_some(Gap { after: to, ..gap });
        }
    }
}

/// A purge that was held again after the backlog was taken stays.
fn forget(log: &mut Log, sent: &Backlog) {
    log.overflowed.take_if(|version| sent.restart && *version <= sent.version);
    for mark in &sent.marks {
        let Some(purges) = log.unsent.0.get_mut(&mark.target) else { continue };
        let version = if mark.soft { &mut purges.soft } else { &mut purges.hard };
        if *version <= sent.version {
            *version = 0;
        }
        if purges.hard == 0 && purges.soft == 0 {
            log.unsent.0.remove(&mark.target);
        }
    }
}
