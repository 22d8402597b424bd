//! How many calls a process makes to the origin at once, and how many requests wait for their turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::request::Parts;
use smallvec::SmallVec;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::nesting::Nesting;
use crate::model::reason::Reason;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) lease: Duration,
    pub(crate) near_bytes: u64,
    pub(crate) fills: usize,
    pub(crate) passes: Option<usize>,
    pub(crate) refreshes: usize,
    pub(crate) waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(3),
            near_bytes: 64 << 20,
            fills: 1024,
            passes: None,
            refreshes: 64,
            waiting: 16_384,
        }
    }
}

/// The caches that have given the running call a permit. A call within it takes no second one: once outer
/// calls held them all, each would wait for its inner one for ever.
#[derive(Clone, Default)]
pub(super) struct Held(SmallVec<[u64; 2]>);

tokio::task_local! {
    /// It reaches a cached client that a handler calls, which a request extension cannot.
    static HELD: Held;
}

impl Held {
    pub(super) fn by(request: &Parts) -> Self {
        let handed_down = request.extensions.get::<Nesting>().map(|nesting| nesting.held.clone());
        let mut held = handed_down.unwrap_or_default();
        let _ = HELD.try_with(|in_task| in_task.0.iter().for_each(|id| held.add(*id)));
        held
    }

    fn add(&mut self, id: u64) {
        if !self.0.contains(&id) {
            self.0.push(id);
        }
    }
}

pub(crate) struct Permits {
    id: u64,
    pub(super) fills: Arc<Semaphore>,
    passes: Option<Semaphore>,
    pub(super) refreshes: Arc<Semaphore>,
    pub(super) waiting: Semaphore,
}

impl Permits {
    pub(super) fn new(limits: &Limits) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            fills: Arc::new(Semaphore::new(limits.fills)),
            passes: limits.passes.map(Semaphore::new),
            refreshes: Arc::new(Semaphore::new(limits.refreshes)),
            waiting: Semaphore::new(limits.waiting),
        }
    }

    pub(crate) fn bounds_passes(&self) -> bool {
        self.passes.is_some()
    }

    pub(super) fn are_in(&self, held: &Held) -> bool {
        held.0.contains(&self.id)
    }

    /// Runs `work` as the holder of a permit.
    pub(super) fn holding<F: Future>(
        &self,
        held: &Held,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let mut held = held.clone();
        held.add(self.id);
        HELD.scope(held, work)
    }

    /// Makes a call that goes alone, once it has its turn.
    pub(crate) async fn pass<F: Future>(
        &self,
        mut request: Parts,
        longest_wait: Duration,
        call: impl FnOnce(Parts) -> F,
    ) -> Result<F::Output, Reason> {
        let held = Held::by(&request);
        let Some(passes) = self.passes.as_ref().filter(|_| !self.are_in(&held)) else {
            return Ok(call(request).await);
        };
        let _permit = match passes.try_acquire() {
            Ok(permit) => Ok(permit),
            Err(_) => {
                let _place_in_queue = self.waiting.try_acquire().map_err(|_| Reason::Overloaded)?;
                timeout(longest_wait, passes.acquire()).await.map_err(|_| Reason::Timeout)?
            }
        };
        request.extensions.get_or_insert_default::<Nesting>().held.add(self.id);
        Ok(self.holding(&held, async { call(request).await }).await)
    }
}
