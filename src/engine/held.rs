//! The places that the running call holds, so that a call within it takes no second one of the same kind.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

/// Names a budget, or a cache's limit on passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct HolderId(u64);

impl HolderId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Once outer calls held every place, each would otherwise wait for its inner one for ever.
#[derive(Clone, Default)]
pub(crate) struct Held(SmallVec<[HolderId; 4]>);

tokio::task_local! {
    /// It reaches a cached client that a handler calls, which a request extension cannot.
    static HELD: Held;
}

impl Held {
    /// What the running task holds, with what was handed down to it.
    pub(crate) fn now(handed_down: Option<&Self>) -> Self {
        let held = handed_down.cloned().unwrap_or_default();
        HELD.try_with(|in_task| held.with(in_task.0.iter().copied())).unwrap_or(held)
    }

    /// Runs `work` as a part of the call that holds these.
    pub(crate) fn during<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        HELD.scope(self, work)
    }

    pub(super) fn has(&self, id: HolderId) -> bool {
        self.0.contains(&id)
    }

    pub(super) fn with(&self, ids: impl IntoIterator<Item = HolderId>) -> Self {
        let mut held = self.clone();
        held.0.extend(ids.into_iter().filter(|id| !self.has(*id)));
        held
    }
}
