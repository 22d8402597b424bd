//! How many calls a process makes to the origin at once, and how many requests wait for their turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::common::defaults;
use crate::model::reason::Reason;
use crate::model::time::Timestamp;

/// Entries whose copy in the store is being seen to at once.
const MOST_IN_UPKEEP: usize = 256;

/// For a node. A hotter key asks again sooner after a refusal, so it is the likelier to get its turn.
const TOUCHES_A_SECOND: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) trust: Duration,
    pub(crate) near_bytes: u64,
    pub(crate) body_bytes: u64,
    pub(crate) fills: usize,
    pub(crate) passes: Option<usize>,
    pub(crate) refreshes: usize,
    pub(crate) waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease: defaults::LEASE,
            trust: defaults::TRUST_WITHOUT_REDIS,
            near_bytes: defaults::NEAR_CACHE,
            body_bytes: defaults::BODY_MEMORY,
            fills: defaults::MAX_FILLS,
            passes: None,
            refreshes: defaults::MAX_REFRESHES,
            waiting: defaults::MAX_WAITING,
        }
    }
}

/// The caches that have given the running call a permit. A call within it takes no second one: once outer
/// calls held them all, each would wait for its inner one for ever.
#[derive(Clone, Default)]
pub(crate) struct Held(SmallVec<[u64; 2]>);

tokio::task_local! {
    /// It reaches a cached client that a handler calls, which a request extension cannot.
    static HELD: Held;
}

impl Held {
    /// What the running task holds, with what was handed down to it.
    pub(crate) fn now(handed_down: Option<&Self>) -> Self {
        let mut held = handed_down.cloned().unwrap_or_default();
        let _ = HELD.try_with(|in_task| in_task.0.iter().for_each(|id| held.add(*id)));
        held
    }

    /// Runs `work`, in another task, as a part of the call that holds these.
    pub(crate) fn during<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        HELD.scope(self, work)
    }

    fn add(&mut self, id: u64) {
        if !self.0.contains(&id) {
            self.0.push(id);
        }
    }
}

/// One of several callers that count as one under the limits, since one call to the origin serves them all.
pub(crate) trait GroupMember: Send + Sync {
    /// Returns `false` if the group finds no room to wait.
    fn start_waiting(&self) -> bool;

    fn stop_waiting(&self);
}

pub(super) enum QueuePlace<'a> {
    Own { _permit: SemaphorePermit<'a> },
    Shared(&'a dyn GroupMember),
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        if let Self::Shared(member) = self {
            member.stop_waiting();
        }
    }
}

#[derive(Default)]
pub(crate) struct PassPermit<'a> {
    pub(super) has_queued: bool,
    permits: SmallVec<[SemaphorePermit<'a>; 2]>,
    /// What the call holds.
    held: Held,
}

impl PassPermit<'_> {
    /// Makes the call as the permit's holder.
    pub(crate) async fn run<F: Future>(self, call: impl FnOnce() -> F) -> F::Output {
        if self.permits.is_empty() {
            call().await
        } else {
            HELD.scope(self.held, async { call().await }).await
        }
    }
}

pub(crate) struct Permits {
    id: u64,
    pub(crate) fills: Arc<Semaphore>,
    passes: Option<Semaphore>,
    pub(super) refreshes: Arc<Semaphore>,
    pub(crate) waiting: Arc<Semaphore>,
    pub(super) upkeep: Arc<Semaphore>,
    /// The current second, and the touches in it.
    touches: Mutex<(u64, u32)>,
}

impl Permits {
    pub(super) fn new(limits: &Limits) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            fills: Arc::new(Semaphore::new(limits.fills)),
            passes: limits.passes.map(Semaphore::new),
            refreshes: Arc::new(Semaphore::new(limits.refreshes)),
            waiting: Arc::new(Semaphore::new(limits.waiting)),
            upkeep: Arc::new(Semaphore::new(MOST_IN_UPKEEP)),
            touches: Mutex::default(),
        }
    }

    pub(super) fn may_touch(&self, now: Timestamp) -> bool {
        let second = now.0 / 1_000_000;
        let mut touches = self.touches.lock();
        *touches = (second, if touches.0 == second { touches.1.saturating_add(1) } else { 1 });
        touches.1 <= TOUCHES_A_SECOND
    }

    pub(crate) fn bounds_passes(&self) -> bool {
        self.passes.is_some()
    }

    pub(crate) fn are_in(&self, held: &Held) -> bool {
        held.0.contains(&self.id)
    }

    /// Runs `work` as the holder of a permit.
    pub(crate) fn holding<F: Future>(
        &self,
        held: &Held,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let mut held = held.clone();
        held.add(self.id);
        HELD.scope(held, work)
    }

    pub(super) fn queue<'a>(&'a self, group: Option<&'a dyn GroupMember>) -> Option<QueuePlace<'a>> {
        match group {
            Some(member) => member.start_waiting().then(|| QueuePlace::Shared(member)),
            None => Some(QueuePlace::Own { _permit: self.waiting.try_acquire().ok()? }),
        }
    }

    /// For a call that goes alone, which may have to count under `max_fills` too.
    pub(crate) async fn for_pass(
        &self,
        held: &Held,
        counts_as_fill: bool,
        longest_wait: Duration,
    ) -> Result<PassPermit<'_>, Reason> {
        let mut permit = PassPermit { held: held.clone(), ..PassPermit::default() };
        permit.held.add(self.id);
        let limits = [Some(&*self.fills).filter(|_| counts_as_fill), self.passes.as_ref()];
        for limit in limits.into_iter().flatten().filter(|_| !self.are_in(held)) {
            let granted = match limit.try_acquire() {
                Ok(granted) => Ok(granted),
                Err(_) => {
                    let _place = self.queue(None).ok_or(Reason::Overloaded)?;
                    permit.has_queued = true;
                    timeout(longest_wait, limit.acquire()).await.map_err(|_| Reason::Timeout)?
                }
            };
            permit.permits.extend(granted);
        }
        Ok(permit)
    }
}
