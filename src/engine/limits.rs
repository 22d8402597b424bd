//! What a process bounds as a whole: requests that wait, calls that go alone, and work in the background.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::budget::{Budget, CallEnd, Place, Weight};
use super::held::{Held, HolderId};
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
    pub(crate) replica_lag: Duration,
    pub(crate) near_bytes: u64,
    pub(crate) body_bytes: u64,
    /// For each budget that sets no cap of its own.
    pub(crate) fills: usize,
    pub(crate) passes: Option<usize>,
    pub(crate) refreshes: usize,
    pub(crate) waiting: usize,
    pub(crate) is_disabled: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease: defaults::LEASE,
            trust: defaults::TRUST_WITHOUT_REDIS,
            replica_lag: Duration::ZERO,
            near_bytes: defaults::NEAR_CACHE,
            body_bytes: defaults::BODY_MEMORY,
            fills: defaults::MAX_FILLS,
            passes: None,
            refreshes: defaults::MAX_REFRESHES,
            waiting: defaults::MAX_WAITING,
            is_disabled: false,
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
    permit: Option<SemaphorePermit<'a>>,
    place: Option<Place>,
    /// What the call holds.
    held: Held,
}

impl PassPermit<'_> {
    /// Makes the call as the permit's holder.
    pub(crate) async fn run<T, E, F>(self, call: impl FnOnce() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        if self.permit.is_none() && self.place.is_none() {
            return call().await;
        }
        let result = self.held.during(async { call().await }).await;
        if let Some(place) = self.place {
            place.end(if result.is_ok() { CallEnd::Answered } else { CallEnd::Failed });
        }
        result
    }
}

pub(crate) struct Permits {
    id: HolderId,
    passes: Option<Semaphore>,
    pub(super) refreshes: Arc<Semaphore>,
    pub(crate) waiting: Arc<Semaphore>,
    pub(super) upkeep: Arc<Semaphore>,
    /// The current second, and the touches in it.
    touches: Mutex<(u64, u32)>,
}

impl Permits {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            id: HolderId::new(),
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

    /// Runs `work` as a fill under this budget. A pass within it takes no place either.
    pub(crate) fn holding<F: Future>(
        &self,
        held: &Held,
        budget: &Budget,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        held.with([self.id, budget.id]).during(work)
    }

    pub(super) fn queue<'a>(&'a self, group: Option<&'a dyn GroupMember>) -> Option<QueuePlace<'a>> {
        match group {
            Some(member) => member.start_waiting().then(|| QueuePlace::Shared(member)),
            None => Some(QueuePlace::Own { _permit: self.waiting.try_acquire().ok()? }),
        }
    }

    /// For a call that goes alone. It may have to count under a `budget` too.
    pub(crate) async fn for_pass(
        &self,
        held: &Held,
        budget: Option<&Arc<Budget>>,
        longest_wait: Duration,
    ) -> Result<PassPermit<'_>, Reason> {
        let mut pass = PassPermit { held: held.with([self.id]), ..PassPermit::default() };
        let deadline = Instant::now() + longest_wait;
        if let Some(passes) = self.passes.as_ref().filter(|_| !held.has(self.id)) {
            pass.permit = passes.try_acquire().ok();
            if pass.permit.is_none() {
                pass.has_queued = true;
                pass.permit = self.wait_until(deadline, passes.acquire()).await?.ok();
            }
        }
        if let Some(budget) = budget.filter(|budget| !budget.is_in(held)) {
            pass.held = pass.held.with([budget.id]);
            pass.place = budget.try_place();
            if pass.place.is_none() {
                pass.has_queued = true;
                pass.place = Some(self.queue_for(budget, Weight::new(1, false), longest_wait).await?);
            }
        }
        Ok(pass)
    }

    /// For a call that is no flight's fill, and has found no free place.
    pub(crate) async fn queue_for(
        &self,
        budget: &Arc<Budget>,
        weight: Weight,
        wait: Duration,
    ) -> Result<Place, Reason> {
        if weight.is_one_off() && budget.is_hopeless(wait) {
            return Err(Reason::Overloaded);
        }
        match self.wait_until(Instant::now() + wait, async { budget.queue(weight).come().await }).await {
            Err(Reason::Timeout) => budget.place_unless_strained().ok_or(Reason::Overloaded),
            granted => granted,
        }
    }

    async fn wait_until<F: Future>(&self, deadline: Instant, turn: F) -> Result<F::Output, Reason> {
        let _waiting = self.queue(None).ok_or(Reason::Overloaded)?;
        timeout_at(deadline, turn).await.map_err(|_| Reason::Timeout)
    }
}
