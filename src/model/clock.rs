//! The store's clock, carried forward by this node's monotonic one. Nodes whose wall clocks differ
//! therefore agree on freshness.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::model::time::{Timestamp, micros};

#[derive(Debug)]
pub(crate) struct Clock {
    start: Instant,
    shared_start: AtomicU64,
}

impl Clock {
    /// `wall` serves until the store has told the time.
    pub(crate) fn starting_at(wall: SystemTime) -> Self {
        let since_epoch = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { start: Instant::now(), shared_start: AtomicU64::new(micros(since_epoch)) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.at(Instant::now())
    }

    pub(crate) fn at(&self, instant: Instant) -> Timestamp {
        Timestamp(self.shared_start.load(Relaxed)) + instant.saturating_duration_since(self.start)
    }

    /// The store read `told` at some point between `asked` and now. Moving only as far as that
    /// proves necessary keeps one slow reply from shaking the clock. Returns how far it was set back.
    pub(crate) fn align(&self, told: Duration, asked: Instant) -> Duration {
        let earliest = micros(told.saturating_sub(self.start.elapsed()));
        let latest = micros(told.saturating_sub(asked.saturating_duration_since(self.start)));
        let before = self.shared_start.load(Relaxed);
        self.shared_start.store(before.max(earliest).min(latest), Relaxed);
        Duration::from_micros(before.saturating_sub(latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_is_minutes_off_comes_within_one_round_trip() {
        let told = Duration::from_secs(1_000_000);
        let round_trip = Duration::from_millis(4);
        for wall in [told - Duration::from_secs(600), told + Duration::from_secs(600)] {
            let clock = Clock::starting_at(SystemTime::UNIX_EPOCH + wall);
            let asked = Instant::now();
            tokio::time::advance(round_trip).await;
            clock.align(told, asked);
            let now = clock.now().since(Timestamp(0));
            assert!((told..=told + round_trip).contains(&now), "{now:?}");
        }
    }
}
