//! What a node knows of the purge log, and what that says about an entry's stamp. It has no lock and no clock.

use std::collections::{HashMap, VecDeque};

use super::targets::{DISTRUST, EVERYTHING};
use crate::model::entry::{MANY_TARGETS, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Validity {
    Current,
    SoftlyPurged {
        at: Timestamp,
    },
    /// No known purge reaches it, but this node may have missed one.
    Unconfirmed,
    Purged,
    /// The log cannot speak for its stamp: another epoch, below the floor, or beyond the end.
    Void,
}

impl Validity {
    /// A 304 must not bring back what a hard purge removed.
    pub(crate) fn can_be_revalidated(self) -> bool {
        !matches!(self, Self::Purged | Self::Void)
    }

    fn or_worse(self, other: Self) -> Self {
        let rank = |validity| match validity {
            Self::Current => 0,
            Self::SoftlyPurged { .. } => 1,
            Self::Unconfirmed => 2,
            Self::Void => 3,
            Self::Purged => 4,
        };
        if rank(other) > rank(self) { other } else { self }
    }
}

/// When a target was last purged: by sequence number in the log, and by version while unsent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Purges {
    pub(super) hard: u64,
    pub(super) soft: u64,
    /// When this node heard of the later one.
    pub(super) heard_at: Timestamp,
    /// When it heard of the one before that, or 0.
    pub(super) heard_before: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Table(pub(super) HashMap<Target, Purges, foldhash::fast::RandomState>);

impl Table {
    /// Marks may come in any order.
    pub(super) fn insert(&mut self, mark: Mark, number: u64, now: Timestamp) {
        let purges = self.0.entry(mark.target).or_default();
        let last = if mark.soft { &mut purges.soft } else { &mut purges.hard };
        if number > *last {
            *last = number;
            purges.heard_before = std::mem::replace(&mut purges.heard_at, now);
        }
    }

    pub(super) fn judge(&self, scope: &Scope, after: u64) -> Validity {
        let mut validity = Validity::Current;
        for target in scope.targets.iter().chain([&scope.written, &*EVERYTHING]) {
            let Some(purges) = self.0.get(target) else { continue };
            let is_softened = scope.writes_are_soft && *target == scope.written;
            if purges.hard > after && !is_softened {
                return Validity::Purged;
            } else if purges.hard.max(purges.soft) > after {
                validity = Validity::SoftlyPurged { at: purges.heard_at };
            }
        }
        validity
    }
}

/// A stretch of the log that this node has skipped, and is reading in the background.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    pub(super) after: LogPosition,
    pub(super) until: u64,
}

/// What was known of a log that has been lost, for the entries that are still trusted.
#[derive(Debug)]
pub(super) struct PastEpoch {
    pub(super) epoch: u64,
    pub(super) floor: u64,
    pub(super) marks: Table,
    pub(super) confirmed_at: Timestamp,
    pub(super) ended_at: Timestamp,
}

/// The latest purges in order, so that an entry with many tags need not look up each of them after every purge.
#[derive(Debug, Default)]
pub(super) struct Recent {
    /// It has all that came after this sequence number.
    after: u64,
    targets: VecDeque<(u64, Target)>,
}

impl Recent {
    const MOST: usize = 1024;

    pub(super) fn after(sequence: u64) -> Self {
        Self { after: sequence, targets: VecDeque::new() }
    }

    pub(super) fn extend(&mut self, marks: &[(Mark, u64)]) {
        self.targets.extend(marks.iter().map(|(mark, sequence)| (*sequence, mark.target)));
        let dropped = self.targets.drain(..self.targets.len().saturating_sub(Self::MOST));
        self.after = dropped.map(|(sequence, _)| sequence).fold(self.after, u64::max);
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) position: LogPosition,
    pub(super) floor: u64,
    pub(super) marks: Table,
    pub(super) recent: Recent,
    pub(super) gap: Option<Gap>,
    /// Oldest first.
    pub(super) past: Vec<PastEpoch>,
    /// The present epoch is not to join them.
    pub(super) is_distrusted: bool,
    pub(super) unsent: Table,
    /// The version at which unsent purges overflowed, until the log has been restarted for it.
    pub(super) overflowed: Option<u64>,
}

impl Log {
    /// A short cut for an entry, whose targets are sorted if they are many. `false` proves nothing.
    pub(super) fn has_spared(&self, scope: &Scope, stamp: Stamp) -> bool {
        let (head, Recent { after, targets }) = (self.position.stamp, &self.recent);
        let reaches = |target: &Target| {
            [scope.written, *EVERYTHING].contains(target)
                || scope.targets.binary_search_by_key(&target.0, |own| own.0).is_ok()
        };
        scope.targets.len() > MANY_TARGETS
            && (self.gap.is_none() && self.unsent.0.is_empty() && self.overflowed.is_none())
            && (stamp.epoch == head.epoch
                && (self.floor.max(*after)..=head.sequence).contains(&stamp.sequence))
            && !targets
                .iter()
                .rev()
                .take_while(|(sequence, _)| *sequence > stamp.sequence)
                .any(|(_, target)| reaches(target))
    }

    /// The scope's own marks have been looked up for a gap that ends at `vouched`.
    pub(super) fn judge(&self, scope: &Scope, stamp: Stamp, born: u64, vouched: u64) -> Validity {
        let head = self.position.stamp;
        let mut validity = self.unsent.judge(scope, born);
        let mut is_covered = self.overflowed.is_none_or(|version| born >= version);
        let mut after = stamp.sequence;
        if stamp.epoch != head.epoch {
            let Some(since) = self.since(stamp.epoch) else { return validity.or_worse(Validity::Void) };
            // Every purge of a later epoch came after it.
            for past in since {
                validity = validity.or_worse(past.marks.judge(scope, after));
                is_covered &= after >= past.floor
                    && (past.epoch == stamp.epoch || !past.marks.0.contains_key(&DISTRUST));
                after = 0;
            }
            is_covered &= !self.marks.0.contains_key(&DISTRUST);
        }
        if !(is_covered && (self.floor..=head.sequence).contains(&after)) {
            validity = validity.or_worse(Validity::Void);
        } else if self.gap.is_some_and(|gap| after.max(vouched) < gap.until) {
            validity = validity.or_worse(Validity::Unconfirmed);
        }
        validity.or_worse(self.marks.judge(scope, after))
    }

    /// That past epoch, and those that followed it.
    pub(super) fn since(&self, epoch: u64) -> Option<&[PastEpoch]> {
        self.past.get(self.past.iter().position(|past| past.epoch == epoch)?..)
    }
}
