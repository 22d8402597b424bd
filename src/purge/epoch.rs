//! What a node can see of one epoch of the purge log. It has no lock and no clock.
//!
//! A node sees every mark since some point. All before that is **unseen**: it came before the node started, or the
//! node fell behind and skipped it, or has forgotten it. An entry whose stamp lies there is void until the node has
//! read the buckets of its targets.

use std::collections::HashMap;

use super::table::{Purges, Table, Validity, targets_of};
use super::targets::{DISTRUST, EVERYTHING};
use crate::model::entry::{MANY_TARGETS, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::log::{Bucket, BucketId, Logged, Stretch};
use crate::model::time::Timestamp;

/// With more targets than this in view, the older half become unseen.
pub(crate) const MOST_SEEN: usize = 50_000;

/// At least this many of the latest marks are also kept in order.
const RECENT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Epoch {
    /// It ends at this node's position.
    recent: Stretch,
    seen: Table,
    unseen: Unseen,
}

#[derive(Debug, Default)]
struct Unseen {
    /// Its last sequence number.
    through: u64,
    /// None of its marks is later than this.
    until: Timestamp,
    /// Each was read when the log had reached `through`, or later.
    buckets: HashMap<BucketId, Bucket, foldhash::fast::RandomState>,
}

/// How a stretch of the log lies to a node's position.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fit<'a> {
    /// These marks come next. There are none if the node is as far already.
    Next(&'a [Logged]),
    /// There are marks between them, or it is of another epoch.
    Apart,
    /// They have different ids for one sequence number, so the log was rolled back.
    Forked,
}

impl Epoch {
    pub(super) fn position(&self) -> LogPosition {
        self.recent.end
    }

    pub(super) fn fit<'a>(&self, stretch: &'a Stretch) -> Fit<'a> {
        let (own, other) = (self.position().stamp, stretch.end.stamp);
        let common = own.sequence.min(other.sequence);
        match stretch.since(common).filter(|_| own.epoch == other.epoch) {
            None => Fit::Apart,
            Some(_) if self.recent.id_at(common).is_some_and(|id| Some(id) != stretch.id_at(common)) => {
                Fit::Forked
            }
            Some(next) => Fit::Next(next),
        }
    }

    /// Moves to the start of a stretch that lies apart. What it skips came no later than `until`.
    pub(super) fn skip_to(&mut self, stretch: &Stretch, until: Timestamp) {
        let stamp = Stamp { sequence: stretch.after(), ..stretch.end.stamp };
        let id = stretch.id_at(stamp.sequence).unwrap_or_default();
        self.recent = Stretch { end: LogPosition { stamp, id }, marks: Vec::new() };
        self.unseen = Unseen { through: stamp.sequence, until, ..Unseen::default() };
    }

    /// `marks` lead from its position to `end`.
    pub(super) fn follow(&mut self, marks: &[Logged], end: LogPosition, now: Timestamp) {
        for (logged, sequence) in marks.iter().zip(self.position().stamp.sequence + 1..) {
            // A time that lies ahead is from before the clock was set back.
            self.seen.insert(logged.mark, sequence, logged.at.min(now));
        }
        self.recent.extend(marks, end, RECENT);
        if self.seen.0.len() > MOST_SEEN {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        let mut ages: Vec<_> = self.seen.0.values().map(|purges| (purges.last(), purges.at)).collect();
        let (_, &mut (through, until), _) = ages.select_nth_unstable(MOST_SEEN / 2);
        self.seen.0.retain(|_, purges| purges.last() > through);
        if through > self.unseen.through {
            self.unseen = Unseen { through, until, ..Unseen::default() };
        }
    }

    /// By the purges that came after this sequence number.
    pub(super) fn judge(&self, scope: &Scope, after: u64) -> Validity {
        let seen = self.seen.judge(scope, after);
        if after >= self.unseen.through {
            return seen;
        }
        targets_of(scope).map(|target| self.unseen.judge(target, scope, after)).fold(seen, Validity::max)
    }

    /// A short cut for an entry, whose targets are sorted if they are many, so that it need not look up each of them
    /// after every purge. `false` proves nothing.
    pub(super) fn has_lately_spared(&self, scope: &Scope, stamp: Stamp) -> bool {
        let reaches = |target: Target| {
            [scope.written, *EVERYTHING, *DISTRUST].contains(&target)
                || scope.targets.binary_search_by_key(&target.0, |own| own.0).is_ok()
        };
        scope.targets.len() > MANY_TARGETS
            && stamp.epoch == self.position().stamp.epoch
            && self
                .recent
                .since(stamp.sequence)
                .is_some_and(|since| !since.iter().any(|it| reaches(it.mark.target)))
    }

    /// The buckets that [`judge`](Self::judge) lacks.
    pub(super) fn unread_buckets(&self, scope: &Scope, after: u64) -> Vec<BucketId> {
        if after >= self.unseen.through {
            return Vec::new();
        }
        let ids = targets_of(scope).map(BucketId::of);
        let mut unread: Vec<_> = ids.filter(|id| !self.unseen.buckets.contains_key(id)).collect();
        unread.sort_unstable();
        unread.dedup();
        unread
    }

    /// The buckets are as they stood when the log ended at `end`.
    pub(super) fn take_buckets(&mut self, end: Stamp, buckets: impl Iterator<Item = (BucketId, Bucket)>) {
        if end.epoch == self.position().stamp.epoch && end.sequence >= self.unseen.through {
            self.unseen.buckets.extend(buckets);
        }
    }

    /// What has been seen of the target. An unseen purge counts as the one before.
    #[cfg(feature = "values")]
    pub(super) fn purges_of(&self, target: Target) -> Purges {
        let purges = self.seen.0.get(&target).copied().unwrap_or_default();
        let until = self.unseen.until;
        Purges { at: purges.at.max(until), previous_at: purges.previous_at.max(until), ..purges }
    }
}

impl Unseen {
    fn judge(&self, target: Target, scope: &Scope, after: u64) -> Validity {
        let Some(bucket) = self.buckets.get(&BucketId::of(target)) else { return Validity::Void };
        let [hard, soft] = [false, true].map(|soft| bucket.last(Mark { target, soft }));
        let known = Purges { hard, soft, at: self.until, ..Purges::default() }.judge(target, scope, after);
        if after < bucket.floor { known.max(Validity::Void) } else { known }
    }
}
