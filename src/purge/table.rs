//! The last purges of some targets, and what they say about an entry.

use std::collections::HashMap;

use super::targets::{DISTRUST, EVERYTHING};
use crate::model::entry::Scope;
use crate::model::ids::{Mark, Target};
use crate::model::time::Timestamp;

/// Each is worse than the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Validity {
    Current,
    SoftlyPurged {
        at: Timestamp,
    },
    /// No known purge reaches it, but the node has been out of touch with the log for too long.
    Unconfirmed,
    /// A part of the log that came after its stamp cannot be seen.
    Void,
    Purged,
}

impl Validity {
    /// A 304 must not bring back what a hard purge removed.
    pub(crate) fn can_be_revalidated(self) -> bool {
        self < Self::Void
    }
}

/// Every target whose purge reaches the scope.
pub(super) fn targets_of(scope: &Scope) -> impl Iterator<Item = Target> {
    scope.targets.iter().copied().chain([scope.written, *EVERYTHING, *DISTRUST])
}

/// When a target was last purged: by sequence number in the log, and by the mirror's version while unsent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Purges {
    pub(super) hard: u64,
    pub(super) soft: u64,
    /// The time of the later one, and of the purge before that.
    pub(super) at: Timestamp,
    pub(super) previous_at: Timestamp,
}

impl Purges {
    pub(super) fn last(&self) -> u64 {
        self.hard.max(self.soft)
    }

    /// `target` is the one that they are of.
    pub(super) fn judge(&self, target: Target, scope: &Scope, after: u64) -> Validity {
        if self.last() <= after {
            Validity::Current
        } else if target == *DISTRUST {
            Validity::Void
        } else if self.hard > after && !scope.softens(target) {
            Validity::Purged
        } else {
            Validity::SoftlyPurged { at: self.at }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Table(pub(super) HashMap<Target, Purges, foldhash::fast::RandomState>);

impl Table {
    pub(super) fn insert(&mut self, mark: Mark, number: u64, at: Timestamp) {
        let purges = self.0.entry(mark.target).or_default();
        *(if mark.soft { &mut purges.soft } else { &mut purges.hard }) = number;
        purges.previous_at = std::mem::replace(&mut purges.at, at);
    }

    pub(super) fn judge(&self, scope: &Scope, after: u64) -> Validity {
        if self.0.is_empty() {
            return Validity::Current;
        }
        let verdicts = targets_of(scope).filter_map(|it| Some(self.0.get(&it)?.judge(it, scope, after)));
        verdicts.max().unwrap_or(Validity::Current)
    }
}
