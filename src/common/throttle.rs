//! Keeps a warning that each request could repeat to one in ten seconds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Throttle {
    last: Mutex<Option<Instant>>,
    occurrences: AtomicU64,
}

impl Throttle {
    pub const fn new() -> Self {
        Self { last: Mutex::new(None), occurrences: AtomicU64::new(0) }
    }

    /// If this one is to be logged, gives how many there were since the last, with this one.
    pub fn admit(&self) -> Option<u64> {
        self.occurrences.fetch_add(1, Relaxed);
        let mut last = self.last.try_lock().filter(|last| last.is_none_or(|at| at.elapsed() >= QUIET))?;
        *last = Some(Instant::now());
        Some(self.occurrences.swap(0, Relaxed))
    }
}
