//! A purge can hold for a time: what is fetched during the hold expires at its end.
//!
//! That covers a change that readers may not see yet, such as a commit under way or a replica that lags.

use std::collections::HashMap;
use std::time::Duration;

use super::table::targets_of;
use super::targets::LOST_HOLDS;
use crate::model::entry::{Life, Scope};
use crate::model::ids::Mark;
use crate::model::time::Timestamp;

/// A hold is remembered this long after its end, for the fills that began within it.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// With more holds than this, the half that end first count as a hold on everything.
const MOST_HOLDS: usize = 400_000;

/// Fewer are not worth tidying.
const FEW_HOLDS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Holds {
    ends: HashMap<Mark, Timestamp, foldhash::fast::RandomState>,
    /// A hold that this node has not seen, or has forgotten, may be on anything. None lasts beyond this.
    unseen_end: Timestamp,
    /// No hold at all lasts beyond this.
    last_end: Timestamp,
    /// How many were left by the last tidying.
    tidied: usize,
}

impl Holds {
    pub(super) fn insert(&mut self, mark: Mark, end: Timestamp, now: Timestamp) {
        let known = self.ends.entry(mark).or_default();
        *known = end.max(*known);
        self.last_end = self.last_end.max(end);
        if self.ends.len() > (2 * self.tidied).clamp(FEW_HOLDS, MOST_HOLDS) {
            self.tidy(now);
        }
    }

    pub(super) fn insert_unseen(&mut self, end: Timestamp) {
        self.unseen_end = self.unseen_end.max(end);
        self.last_end = self.last_end.max(end);
    }

    /// The clock was set from `before` to `after`. Each hold keeps the time that it had left, since one that seemed to
    /// last for minutes would hide every later hold on its target.
    pub(super) fn follow_clock(&mut self, before: Timestamp, after: Timestamp) {
        for end in self.ends.values_mut().chain([&mut self.unseen_end, &mut self.last_end]) {
            *end = if *end > before { after + end.since(before) } else { after.min(*end) };
        }
    }

    fn tidy(&mut self, now: Timestamp) {
        let mut ends: Vec<_> = self.ends.values().copied().collect();
        ends.sort_unstable();
        let long_over = ends.partition_point(|end| *end + REMEMBERED_FOR < now);
        let forgotten = long_over.max(ends.len().saturating_sub(MOST_HOLDS / 2));
        if let Some(&end) = forgotten.checked_sub(1).and_then(|last| ends.get(last)) {
            self.ends.retain(|_, it| *it > end);
            self.insert_unseen(end);
        }
        self.tidied = self.ends.len();
    }

    pub(super) fn left_of(&self, mark: Mark, now: Timestamp) -> Duration {
        self.ends.get(&mark).map_or(Duration::ZERO, |end| end.since(now))
    }

    pub(super) fn longest_left(&self, now: Timestamp) -> Duration {
        self.last_end.since(now)
    }

    /// After a hard hold the entry is not served stale either.
    pub(super) fn shorten(&self, scope: &Scope, life: &mut Life) {
        let requested_at = life.requested_at;
        if requested_at >= self.last_end {
            return;
        }
        let targets = targets_of(scope).chain([*LOST_HOLDS]);
        let marks = targets.flat_map(|target| [false, true].map(|soft| Mark { target, soft }));
        let seen =
            marks.filter_map(|mark| Some((*self.ends.get(&mark)?, mark.soft || scope.softens(mark.target))));
        for (end, is_soft) in seen.chain([(self.unseen_end, false)]).filter(|(end, _)| requested_at < *end) {
            life.fresh_until = life.fresh_until.min(end);
            if !is_soft {
                life.strict = true;
                life.stale_while_revalidate = None;
                life.stale_if_error = None;
            }
        }
    }
}
