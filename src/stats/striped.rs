//! One value for each thread, each on cache lines of its own, so that threads do not slow each other.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Threads beyond this many share.
const STRIPES: usize = 32;

#[derive(Debug, Default)]
#[repr(align(128))]
struct Stripe<T>(T);

#[derive(Debug, Default)]
pub(crate) struct Striped<T>(Box<[Stripe<T>; STRIPES]>);

impl<T> Striped<T> {
    pub(crate) fn mine(&self) -> &T {
        self.of(thread_number())
    }

    #[expect(clippy::indexing_slicing, reason = "a remainder is in range")]
    pub(super) fn of(&self, thread: usize) -> &T {
        &self.0[thread % STRIPES].0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &stripe.0)
    }
}

#[inline]
pub(super) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
