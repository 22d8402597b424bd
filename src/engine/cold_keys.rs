//! Guesses whether the store has a key of which this node knows nothing.
//!
//! A plain read is the cheapest way to a hit. Asking for the lease reads too, and so saves a miss one round
//! trip. Either way gives the right answer, and the guess only chooses between them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct ColdKeys {
    last_was_stored: AtomicBool,
}

impl ColdKeys {
    pub(super) fn are_likely_absent(&self) -> bool {
        !self.last_was_stored.load(Relaxed)
    }

    /// It writes only a change, so that threads do not take turns at it.
    pub(super) fn note(&self, was_absent: bool) {
        if self.are_likely_absent() != was_absent {
            self.last_was_stored.store(!was_absent, Relaxed);
        }
    }
}
