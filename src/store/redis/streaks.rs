//! Notices a command that keeps failing for a cause that no probe finds.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::fault::Fault;
use super::health::Address;

/// One stall fails many commands at once, so a streak has to last as well as to grow.
const LEAST_FAILURES: u32 = 3;
const LEAST_SPAN: Duration = Duration::from_secs(1);

/// A command that is no longer sent has no success to end its streak.
const MEMORY: Duration = Duration::from_secs(30);

/// At most one for each kind of command on each shard.
#[derive(Default)]
pub(super) struct Streaks(BTreeMap<(Address, &'static str), Streak>);

struct Streak {
    failures: u32,
    first: Instant,
    last: Instant,
    fault: Fault,
}

impl Streaks {
    pub(super) fn extend(&mut self, address: &Address, task: &'static str, fault: &Fault) {
        let (key, last) = ((address.clone(), task), Instant::now());
        let (failures, first) = self.0.get(&key).map_or((0, last), |streak| (streak.failures, streak.first));
        self.0
            .insert(key, Streak { failures: failures.saturating_add(1), first, last, fault: fault.clone() });
    }

    pub(super) fn end(&mut self, address: &Address, task: &'static str) {
        self.0.remove(&(address.clone(), task));
    }

    pub(super) fn forget(&mut self, address: &Address) {
        self.0.retain(|(at, _), _| at != address);
    }

    pub(super) fn drop_old(&mut self) {
        self.0.retain(|_, streak| streak.last.elapsed() < MEMORY);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that are worth reporting, each as a sentence.
    pub(super) fn lasting(&self) -> impl Iterator<Item = (&Address, String)> {
        self.0
            .iter()
            .filter(|(_, streak)| {
                streak.failures >= LEAST_FAILURES && streak.last - streak.first >= LEAST_SPAN
            })
            .map(|((address, task), streak)| {
                (address, format!("{address}: {task} keeps failing: {}", streak.fault))
            })
    }
}
