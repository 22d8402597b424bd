//! Keeps a layer's checks to their share of its hits, and saves them for the paths that need them most.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// The credit for one call.
const CALL: i64 = 1 << 30;

/// Paths that have been checked leave this many calls unspent, for those that have not.
const RESERVE: f64 = 8.0;

/// Doubt may borrow this many calls from later hits.
const MOST_DEBT: i64 = 32 * CALL;

/// One check in so many goes to whoever comes, so that endless new paths do not starve the hot ones.
const ANYONE_EVERY: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Its key has just given a new answer, which only further calls can explain.
    Doubted,
    NewPath,
    NewKey,
    Known,
    /// Checks of its key are asking in turns, and need the credit more.
    Attended,
}

#[derive(Debug, Default)]
pub(crate) struct Allowance {
    credit: AtomicI64,
    spent: AtomicU64,
}

impl Allowance {
    /// Earns one hit's share, and spends a call if this hit is to be checked.
    pub(crate) fn draw(&self, share: f64, priority: impl FnOnce() -> Priority) -> bool {
        let reserve = (RESERVE * (1.0 - share) * CALL as f64) as i64;
        let earned = (share * CALL as f64).ceil() as i64;
        let credit = self.credit.fetch_add(earned, Relaxed) + earned;
        if credit < -MOST_DEBT {
            return false;
        }
        let needed = match priority() {
            Priority::Doubted => -MOST_DEBT,
            Priority::Attended => MOST_DEBT,
            Priority::NewPath => CALL,
            _ if self.spent.load(Relaxed) % ANYONE_EVERY == ANYONE_EVERY - 1 => CALL,
            Priority::NewKey => CALL + reserve / 2,
            Priority::Known => CALL + reserve,
        };
        let is_drawn = credit >= needed;
        if is_drawn {
            self.spend();
        }
        is_drawn
    }

    /// For a check that asks again. It returns `false` if the debt is too large.
    pub(crate) fn borrow(&self) -> bool {
        let may = self.credit.load(Relaxed) >= -MOST_DEBT;
        if may {
            self.spend();
        }
        may
    }

    fn spend(&self) {
        self.credit.fetch_sub(CALL, Relaxed);
        self.spent.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(allowance: &Allowance, share: f64, priority: Priority, hits: usize) -> usize {
        (0..hits).filter(|_| allowance.draw(share, || priority)).count()
    }

    #[test]
    fn checks_never_outrun_their_share_and_fall_short_by_the_reserve_at_most() {
        for share in [0.001, 0.01, 0.3, 1.0] {
            for priority in [Priority::NewPath, Priority::NewKey, Priority::Known] {
                let checks = drawn(&Allowance::default(), share, priority, 20_000) as f64;
                let due = share * 20_000.0;
                assert!((due - RESERVE - 1.0..=due).contains(&checks), "{checks} at {share}, {priority:?}");
            }
        }
    }

    #[test]
    fn a_hot_path_leaves_calls_for_new_ones() {
        let allowance = Allowance::default();
        drawn(&allowance, 0.01, Priority::Known, 5000);
        assert_eq!(drawn(&allowance, 0.01, Priority::NewPath, 6), 6);
    }

    #[test]
    fn new_paths_do_not_starve_a_hot_one() {
        let allowance = Allowance::default();
        let turn = |_: &usize| {
            let is_hot_checked = drawn(&allowance, 0.013, Priority::Known, 9) > 0;
            drawn(&allowance, 0.013, Priority::NewPath, 1);
            is_hot_checked
        };
        assert!((0..1000).filter(turn).count() >= 20);
    }

    #[test]
    fn what_doubt_borrows_is_bounded_and_paid_back() {
        let allowance = Allowance::default();
        assert!((33..=35).contains(&drawn(&allowance, 0.01, Priority::Doubted, 100)));
        assert!(!allowance.borrow());
        assert_eq!(drawn(&allowance, 0.01, Priority::NewPath, 3000), 0);
    }
}
