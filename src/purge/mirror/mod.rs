//! This node's copy of the purge log, which every use of an entry is checked against.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;

use super::epoch::{Epoch, Fit};
use super::holds::Holds;
pub(crate) use super::table::Validity;
use super::targets::LOST_HOLDS;
use super::unsent::{Backlog, Unsent};
use crate::common::defaults::TRUST_WITHOUT_REDIS as USUAL_TRUST;
use crate::model::entry::{Entry, Metadata, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::log::{Append, Bucket, BucketId, Stretch};
use crate::model::time::Timestamp;
use crate::store::SyncReply;

/// The entries of an older lost epoch are void.
const MAX_LOST_EPOCHS: usize = 4;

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

/// When the node last knew that no purge had passed the entry.
fn last_proof<C>(entry: &Entry<C>, log_confirmed_at: Timestamp, now: Timestamp) -> Timestamp {
    let confirmed_at = entry.local.log_lost().map_or(log_confirmed_at, |lost| lost.start);
    let life = &entry.meta.life;
    if life.is_well_timed(now) { confirmed_at.max(life.requested_at) } else { confirmed_at }
}

/// What was seen of a log that is gone, for the entries that are still trusted.
#[derive(Debug)]
struct LostEpoch {
    epoch: Epoch,
    /// From when it was last confirmed to when it was found gone.
    during: Range<Timestamp>,
}

#[derive(Debug, Default)]
struct Known {
    /// Oldest first.
    lost: Vec<LostEpoch>,
    present: Epoch,
    unsent: Unsent,
    holds: Holds,
}

impl Known {
    fn stamp(&self) -> Stamp {
        self.present.position().stamp
    }

    /// That lost epoch, and those that followed it.
    fn lost_since(&self, number: u64) -> impl Iterator<Item = &LostEpoch> {
        self.lost.iter().skip_while(move |lost| lost.epoch.position().stamp.epoch != number)
    }

    /// Unsent purges count if they came after the version `born`.
    fn judge(&self, scope: &Scope, stamp: Stamp, born: u64) -> Validity {
        let mut validity = self.unsent.0.judge(scope, born);
        let mut after = stamp;
        for lost in self.lost_since(stamp.epoch) {
            validity = validity.max(lost.epoch.judge(scope, after.sequence));
            // Every purge of a later epoch came after the stamp.
            after = Stamp { sequence: 0, ..self.stamp() };
        }
        if after.epoch != self.stamp().epoch || after > self.stamp() {
            return validity.max(Validity::Void);
        }
        validity.max(self.present.judge(scope, after.sequence))
    }
}

#[derive(Debug)]
pub(crate) struct Mirror {
    known: RwLock<Known>,
    /// Rises, under the write lock, with each change that could fail an entry.
    version: AtomicU64,
    /// The version at which the store could no longer check this node's position. A stamp that was moved up before
    /// then may name a place in a log that was rolled back.
    unchecked_at: AtomicU64,
    confirmed_at: AtomicU64,
    /// How long an entry serves after its last proof.
    trust: Duration,
}

impl Mirror {
    pub(crate) fn new(trust: Duration) -> Self {
        let (known, unchecked_at, confirmed_at) = Default::default();
        Self { known, version: AtomicU64::new(1), unchecked_at, confirmed_at, trust }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let known = self.known.read();
        Snapshot {
            stamp: known.stamp(),
            version: self.version.load(SeqCst),
            settled: known.stamp().epoch != 0 && known.unsent.len() == 0,
            confirmed_at: self.confirmed_at(),
            trust: self.trust,
        }
    }

    pub(crate) fn position(&self) -> LogPosition {
        self.known.read().present.position()
    }

    pub(super) fn was_ever_confirmed(&self) -> bool {
        self.confirmed_at() != Timestamp::default()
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
        let known = self.known.read();
        let local = &entry.local;
        let stamp = self.stamp_of(entry);
        if let Some(lost) = known.lost_since(stamp.epoch).next() {
            local.set_log_lost(lost.during.clone());
        }
        let scope = &entry.meta.scope;
        let is_spared = known.unsent.len() == 0 && known.present.has_lately_spared(scope, stamp);
        let validity = if is_spared { Validity::Current } else { known.judge(scope, stamp, local.born) };
        if validity == Validity::Current {
            local.sequence.store(known.stamp().sequence, SeqCst);
            local.epoch.store(known.stamp().epoch, SeqCst);
            local.passed.store(self.version.load(SeqCst), SeqCst);
        }
        validity
    }

    /// Its own stamp, as far as it has been moved up.
    pub(crate) fn stamp_of<C>(&self, Entry { meta, local, .. }: &Entry<C>) -> Stamp {
        if local.passed.load(SeqCst) <= self.unchecked_at.load(SeqCst) {
            return meta.scope.stamp;
        }
        Stamp { epoch: local.epoch.load(SeqCst), sequence: local.sequence.load(SeqCst) }
    }

    /// Whether an entry that is trusted without proof should be refreshed behind. Each has its own moment: in
    /// the rest of its trust if its log was lost, and otherwise in the last quarter, since Redis may come back.
    #[inline]
    pub(crate) fn is_due_for_renewal<C>(&self, entry: &Entry<C>, now: Timestamp) -> bool {
        self.trust > USUAL_TRUST && {
            let proof = last_proof(entry, self.confirmed_at(), now);
            let last_quarter = proof + USUAL_TRUST.max(self.trust - self.trust / 4);
            let from = entry.local.log_lost().map_or(last_quarter, |lost| lost.end);
            now >= from
                && now
                    >= from
                        + (proof + self.trust)
                            .since(from)
                            .mul_f64(RENEWING_SHARE * f64::from(entry.local.draw))
        }
    }

    /// Ends the life of what was fetched while a purge held.
    pub(crate) fn apply_holds(&self, meta: &mut Metadata) {
        self.known.read().holds.shorten(&meta.scope, &mut meta.life);
    }

    pub(super) fn follow_clock(&self, before: Timestamp, after: Timestamp) {
        self.known.write().holds.follow_clock(before, after);
    }

    /// True only if a known hard purge reaches it, and not if the log cannot say.
    pub(crate) fn has_purged(&self, scope: &Scope) -> bool {
        let known = self.known.read();
        let stamp = scope.stamp.max(Stamp { sequence: 0, ..known.stamp() });
        known.judge(scope, stamp, 0) == Validity::Purged
    }

    /// Whether a purge that is still to be sent will remove it.
    pub(crate) fn will_purge(&self, scope: &Scope) -> bool {
        !self.known.read().unsent.0.judge(scope, 0).can_be_revalidated()
    }

    /// The latest that the target's last purge but one can have been.
    #[cfg(feature = "values")]
    pub(crate) fn purged_before(&self, target: Target) -> Timestamp {
        let known = self.known.read();
        let logged = known.present.purges_of(target);
        known.unsent.0.0.get(&target).map_or(logged.previous_at, |unsent| logged.at.max(unsent.previous_at))
    }

    /// Whether any purge, hard or soft, may have reached the scope's targets since then.
    pub(crate) fn has_touched_since(&self, scope: &Scope, then: Snapshot) -> bool {
        self.version.load(SeqCst) != then.version
            && self.known.read().judge(scope, then.stamp, then.version) != Validity::Current
    }

    pub(crate) fn has_purged_since(&self, target: Target, then: Snapshot) -> bool {
        let scope = Scope { stamp: then.stamp, targets: Vec::new(), written: target, writes_are_soft: false };
        self.known.read().judge(&scope, then.stamp, then.version) == Validity::Purged
    }
}

/// Purges that the store has yet to be told of.
impl Mirror {
    pub(super) fn keep_unsent(&self, appends: &[Append], now: Timestamp) {
        if !appends.is_empty() {
            let Known { unsent, holds, .. } = &mut *self.known.write();
            unsent.insert(appends, self.raise_version(), holds, now);
        }
    }

    /// A node that starts from now on cannot learn of the holds in a lost log, so the new one is told how long they last.
    pub(super) fn carry_holds_over(&self, now: Timestamp) {
        let hold = self.known.read().holds.longest_left(now);
        if !hold.is_zero() {
            self.keep_unsent(&[Append { mark: Mark { target: *LOST_HOLDS, soft: false }, hold }], now);
        }
    }

    pub(crate) fn unsent(&self) -> usize {
        self.known.read().unsent.len()
    }

    pub(super) fn backlog(&self, limit: usize, now: Timestamp) -> Backlog {
        let known = self.known.read();
        known.unsent.backlog(limit, self.version.load(SeqCst), &known.holds, now)
    }
}

/// What the store tells.
impl Mirror {
    /// Takes in a push. Returns `false` if it does not fit, so that only a sync can tell what has happened.
    pub(super) fn hear(&self, stretch: &Stretch, now: Timestamp) -> bool {
        self.follow(&mut self.known.write(), stretch, now)
    }

    /// Moves to the log's end as it stood at `asked_at`, and forgets the backlog that is now in it. Returns `false` if
    /// pushes have meanwhile led this node down a branch that the store has lost.
    ///
    /// `is_mistimed` says that this node's clock was fast, so what it has fetched would look fresh for too long.
    pub(super) fn apply(
        &self,
        reply: &SyncReply,
        sent: &Backlog,
        asked_at: Timestamp,
        is_mistimed: bool,
    ) -> bool {
        let SyncReply { stretch, knew_position, longest_hold, .. } = reply;
        let now = Timestamp::default() + reply.now;
        let known = &mut *self.known.write();
        known.lost.retain(|lost| asked_at < lost.during.end + self.trust);
        if stretch.end.stamp.epoch != known.stamp().epoch {
            let epoch = std::mem::take(&mut known.present);
            if self.trust > USUAL_TRUST && !is_mistimed {
                known.lost.push(LostEpoch { epoch, during: self.confirmed_at()..asked_at });
                known.lost.drain(..known.lost.len().saturating_sub(MAX_LOST_EPOCHS));
            }
        } else if !knew_position {
            self.unchecked_at.store(self.raise_version() - 1, SeqCst);
        }
        if known.present.fit(stretch) == Fit::Apart {
            self.raise_version();
            let first_at = stretch.marks.first().map_or(now, |first| first.at.min(now));
            let skipped_until = if stretch.after() > 0 { first_at } else { Timestamp::default() };
            known.present.skip_to(stretch, skipped_until);
            if !longest_hold.is_zero() {
                known.holds.insert_unseen(skipped_until + *longest_hold);
            }
        }
        let fits = self.follow(known, stretch, now);
        if fits {
            known.unsent.forget(sent);
            self.confirmed_at.store(asked_at.0, SeqCst);
        }
        fits
    }

    fn follow(&self, known: &mut Known, stretch: &Stretch, now: Timestamp) -> bool {
        let Fit::Next(marks) = known.present.fit(stretch) else { return false };
        if !marks.is_empty() {
            self.raise_version();
            known.present.follow(marks, stretch.end, now);
        }
        for logged in marks.iter().filter(|logged| !logged.hold.is_zero()) {
            known.holds.insert(logged.mark, logged.at.min(now) + logged.hold, now);
        }
        true
    }

    /// Those that must be read before anything with this scope and stamp can be judged.
    pub(super) fn unread_buckets(&self, scope: &Scope, stamp: Stamp) -> Vec<BucketId> {
        let known = self.known.read();
        let after = if stamp.epoch < known.stamp().epoch { 0 } else { stamp.sequence };
        known.present.unread_buckets(scope, after)
    }

    pub(super) fn take_buckets(&self, end: Stamp, buckets: impl Iterator<Item = (BucketId, Bucket)>) {
        self.known.write().present.take_buckets(end, buckets);
    }

    fn raise_version(&self) -> u64 {
        self.version.fetch_add(1, SeqCst) + 1
    }
}

#[cfg(test)]
mod tests;
