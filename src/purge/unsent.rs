//! Purges that the store has yet to be told of. They apply on this node at once.

use super::holds::Holds;
use super::table::Table;
use super::targets::DISTRUST;
use crate::model::ids::Mark;
use crate::model::log::Append;
use crate::model::time::Timestamp;

/// One more target voids every entry, which covers them all.
pub(crate) const MAX_UNSENT: usize = 100_000;

/// The unsent purges that one sync carries.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub(super) appends: Vec<Append>,
    /// The mirror's, when they were taken.
    version: u64,
}

/// Its purges are numbered by the mirror's version.
#[derive(Debug, Default)]
pub(super) struct Unsent(pub(super) Table);

impl Unsent {
    pub(super) fn len(&self) -> usize {
        self.0.0.len()
    }

    pub(super) fn insert(&mut self, appends: &[Append], version: u64, holds: &mut Holds, now: Timestamp) {
        for Append { mark, hold } in appends {
            self.0.insert(*mark, version, now);
            if !hold.is_zero() {
                holds.insert(*mark, now + *hold, now);
            }
        }
        if self.len() > MAX_UNSENT {
            tracing::warn!("over {MAX_UNSENT} purges are waiting for Redis, so every entry is dropped");
            *self = Self::default();
            let all = Append { mark: Mark { target: *DISTRUST, soft: false }, hold: holds.longest_left(now) };
            self.insert(&[all], version, holds, now);
        }
    }

    pub(super) fn backlog(&self, limit: usize, version: u64, holds: &Holds, now: Timestamp) -> Backlog {
        let marks = self.0.0.iter().flat_map(|(&target, purges)| {
            let kinds = [(false, purges.hard), (true, purges.soft)];
            kinds.into_iter().filter(|(_, version)| *version > 0).map(move |(soft, _)| Mark { target, soft })
        });
        let appends = marks.take(limit).map(|mark| Append { mark, hold: holds.left_of(mark, now) });
        let mut appends: Vec<_> = appends.collect();
        // A map's order is random, and a simulated run must be repeatable.
        appends.sort_unstable_by_key(|append| (append.mark.target.0, append.mark.soft));
        Backlog { appends, version }
    }

    /// A purge that was made again after the backlog was taken stays.
    pub(super) fn forget(&mut self, sent: &Backlog) {
        for Append { mark, .. } in &sent.appends {
            let Some(purges) = self.0.0.get_mut(&mark.target) else { continue };
            let version = if mark.soft { &mut purges.soft } else { &mut purges.hard };
            if *version <= sent.version {
                *version = 0;
            }
            if purges.last() == 0 {
                self.0.0.remove(&mark.target);
            }
        }
    }
}
