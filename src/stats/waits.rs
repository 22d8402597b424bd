//! The waits for the origin that are under way, by when they began. A call that hangs shows here long before it ends.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::striped::{Striped, thread_number};

/// A wait of this length is overdue. A caller that hangs up sooner says nothing about the origin.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(1);

/// Waits that begin within this time share a count.
const GRAIN: Duration = Duration::from_millis(50);

/// Each stripe has its groups, oldest first, and so never more items than there are waits.
#[derive(Debug, Default)]
pub(super) struct Waits(Striped<Mutex<VecDeque<(Instant, u64)>>>);

/// A wait's group. It may end on another thread than it began on.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    thread: usize,
    group: Instant,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Reading {
    pub(super) all: u64,
    pub(super) overdue: u64,
    pub(super) longest: Duration,
}

impl Wait {
    pub(super) fn is_overdue(self) -> bool {
        self.group.elapsed() >= LONG_WAIT
    }
}

impl Waits {
    pub(super) fn begin(&self, now: Instant) -> Wait {
        let thread = thread_number();
        let mut groups = self.0.of(thread).lock();
        if let Some((group, count)) = groups.back_mut().filter(|(group, _)| now - *group < GRAIN) {
            *count += 1;
            return Wait { thread, group: *group };
        }
        groups.push_back((now, 1));
        Wait { thread, group: now }
    }

    pub(super) fn end(&self, wait: Wait) {
        let mut groups = self.0.of(wait.thread).lock();
        let place = groups.partition_point(|(group, _)| *group < wait.group);
        let Some((_, count)) = groups.get_mut(place) else { return };
        *count -= 1;
        if *count == 0 {
            groups.remove(place);
        }
    }

    pub(super) fn read(&self, now: Instant) -> Reading {
        let mut reading = Reading::default();
        for stripe in self.0.iter() {
            for (group, count) in &*stripe.lock() {
                let waited = now - *group;
                reading.all += count;
                reading.overdue += if waited >= LONG_WAIT { *count } else { 0 };
                reading.longest = reading.longest.max(waited);
            }
        }
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_answers_do_not_hide_a_wait_that_goes_on() {
        let waits = Waits::default();
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let hanging = waits.begin(at(0));
        for millis in (0..3000).step_by(10) {
            waits.end(waits.begin(at(millis)));
        }
        let young = waits.begin(at(2999));
        assert_eq!(waits.read(at(3000)), Reading { all: 2, overdue: 1, longest: Duration::from_secs(3) });

        std::thread::scope(|scope| drop(scope.spawn(|| waits.end(hanging))));
        waits.end(young);
        assert_eq!(waits.read(at(9000)), Reading::default());
    }
}
