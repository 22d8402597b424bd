//! The budget for bodies in transit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a cache's `body_memory` bounds.
#[derive(Debug)]
pub struct BodyMemory {
    limit: u64,
    used: AtomicU64,
}

/// Dropping it gives the bytes back.
pub(super) struct Reservation(Arc<BodyMemory>, u64);

impl BodyMemory {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    /// The most bytes.
    #[cfg(feature = "gateway")]
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Counts bytes that the server holds for its clients, or takes them off again.
    #[cfg(feature = "gateway")]
    pub fn add(&self, bytes: i64) {
        self.used.fetch_add(bytes.cast_unsigned(), Relaxed);
    }

    /// Only the server's bytes can carry it over its limit.
    #[cfg(feature = "gateway")]
    pub fn is_overspent(&self) -> bool {
        self.used.load(Relaxed).cast_signed() > self.limit.try_into().unwrap_or(i64::MAX)
    }

    /// For bytes that are nowhere else.
    pub(super) fn reserve(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        self.reserve_within(self.limit, bytes)
    }

    /// For bytes that can be read again. They leave a quarter of the budget to those that cannot.
    pub(super) fn reserve_spare(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        self.reserve_within(self.limit - self.limit / 4, bytes)
    }

    fn reserve_within(self: &Arc<Self>, limit: u64, bytes: u64) -> Option<Reservation> {
        self.used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|sum| *sum <= limit))
            .ok()?;
        Some(Reservation(Arc::clone(self), bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}
