//! How many fills one layer or function cache has at its origin at once, and whose turn is next.

mod limit;
mod queue;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

pub(crate) use self::limit::CallEnd;
use self::limit::{CallId, Limit, Sample};
pub(crate) use self::queue::Weight;
use self::queue::{Queue, Ticket};
use super::checks::Allowance;
use super::held::{Held, HolderId};
use crate::stats::counters::{BudgetFigures, Counters};

const MOST_QUEUED_REFRESHES: usize = 16;

pub(crate) struct Budget {
    pub(super) id: HolderId,
    /// The hard cap, which also counts calls that the limit has written off.
    most: usize,
    pub(super) allowance: Allowance,
    counters: Arc<Counters>,
    state: Mutex<State>,
}

struct State {
    limit: Limit,
    running: usize,
    /// `max_waiting` and `max_refreshes` bound it.
    queue: Queue<oneshot::Sender<Place>>,
    /// When a call last began or succeeded.
    progressed_at: Instant,
    is_watched: bool,
    shown: BudgetFigures,
}

impl Budget {
    pub(crate) fn new(most: usize, counters: &Arc<Counters>) -> Arc<Self> {
        let state = State {
            limit: Limit::new(most),
            running: 0,
            queue: Queue::default(),
            progressed_at: Instant::now(),
            is_watched: false,
            shown: BudgetFigures::default(),
        };
        Arc::new(Self {
            id: HolderId::new(),
            most,
            allowance: Allowance::default(),
            counters: Arc::clone(counters),
            state: Mutex::new(state),
        })
    }

    /// Whether the running call is a part of one that has a place here.
    pub(crate) fn is_in(&self, held: &Held) -> bool {
        held.has(self.id)
    }

    /// `None` if there is no room, or others are waiting for it.
    pub(crate) fn try_place(self: &Arc<Self>) -> Option<Place> {
        let mut state = self.state.lock();
        let place = (state.queue.is_empty() && self.has_room(&state)).then(|| self.grant(&mut state));
        self.show(&mut state);
        place
    }

    /// For a call that can as well be left out. It leaves half the places for fills that are yet to come.
    pub(crate) fn try_spare_place(self: &Arc<Self>) -> Option<Place> {
        let state = self.state.lock();
        let is_spare = 2 * state.running < state.limit.value();
        drop(state);
        is_spare.then(|| self.try_place()).flatten()
    }

    /// Joins the queue. Dropping the result leaves it.
    pub(crate) fn queue(self: &Arc<Self>, weight: Weight) -> Turn {
        let (sender, place) = oneshot::channel();
        let mut state = self.state.lock();
        let ticket = state.queue.push(sender, weight, Instant::now());
        let was_watched = std::mem::replace(&mut state.is_watched, true);
        self.admit(state);
        if !was_watched {
            tokio::spawn(Watchdog(Some(Arc::clone(self))).run());
        }
        Turn { budget: Arc::clone(self), ticket, place }
    }

    /// Whether the queue has moved so slowly, and for so long, that a newcomer would get no turn in time.
    pub(crate) fn is_hopeless(&self, wait: Duration) -> bool {
        let state = self.state.lock();
        self.is_strained(&state) && state.queue.outlasts(wait, Instant::now())
    }

    /// For a caller that is running out of time while the limit is still growing. Only evidence may fail it.
    pub(crate) fn place_unless_strained(self: &Arc<Self>) -> Option<Place> {
        let mut state = self.state.lock();
        (!self.is_strained(&state)).then(|| self.grant(&mut state))
    }

    /// Refreshes are bounded for the whole process, so a slow route must not park them all in its queue.
    pub(crate) fn takes_refreshes(&self) -> bool {
        !self.state.lock().queue.has_refreshes(MOST_QUEUED_REFRESHES)
    }

    fn is_strained(&self, state: &State) -> bool {
        state.running >= self.most || state.limit.is_strained()
    }

    fn has_room(&self, state: &State) -> bool {
        state.running < self.most && state.limit.has_room()
    }

    fn grant(self: &Arc<Self>, state: &mut State) -> Place {
        let now = Instant::now();
        state.running += 1;
        state.progressed_at = now;
        Place { budget: Arc::clone(self), call: state.limit.begin(), began: now, sample: None }
    }

    /// Hands out whatever room there is. A place whose taker has just left is dropped, so the lock goes first.
    fn admit(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let mut admitted = SmallVec::<[_; 2]>::new();
        while self.has_room(&state)
            && let Some(taker) = state.queue.pop()
        {
            admitted.push((taker, self.grant(&mut state)));
        }
        self.show(&mut state);
        drop(state);
        for (taker, place) in admitted {
            let _ = taker.send(place);
        }
    }

    fn show(&self, state: &mut State) {
        let figures = BudgetFigures { limit: state.limit.value() as u64, queued: state.queue.len() as u64 };
        self.counters.replace_budget(std::mem::replace(&mut state.shown, figures), figures);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.counters.replace_budget(self.state.get_mut().shown, BudgetFigures::default());
    }
}

/// The right to one call. If it is dropped with no [`end`](Self::end), it says nothing of the origin.
pub(crate) struct Place {
    budget: Arc<Budget>,
    call: CallId,
    began: Instant,
    sample: Option<Sample>,
}

impl Place {
    /// The call starts now. The time since the grant was the store's, and not the origin's.
    pub(crate) fn begun(mut self) -> Self {
        self.began = Instant::now();
        self
    }

    pub(crate) fn end(mut self, end: CallEnd) {
        self.sample = Some(Sample { took: self.began.elapsed(), end });
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        let has_queue = !state.queue.is_empty();
        state.running -= 1;
        match self.sample {
            Some(sample) => state.limit.end(self.call, sample, has_queue),
            None => state.limit.withdraw(self.call),
        }
        if let Some(Sample { took, end: CallEnd::Answered }) = self.sample {
            state.progressed_at = state.progressed_at.max(self.began + took);
        }
        self.budget.admit(state);
    }
}

/// A place in the queue.
pub(crate) struct Turn {
    budget: Arc<Budget>,
    ticket: Ticket,
    place: oneshot::Receiver<Place>,
}

impl Turn {
    /// It may be dropped and called again, but not after it has returned.
    pub(crate) async fn come(&mut self) -> Place {
        match (&mut self.place).await {
            Ok(place) => place,
            Err(_only_this_turn_drops_the_sender) => pending().await,
        }
    }

    pub(crate) fn reweigh(&self, weight: Weight) {
        self.budget.state.lock().queue.reweigh(self.ticket, weight);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.queue.remove(self.ticket);
        self.budget.show(&mut state);
    }
}

/// Lives while there is a queue, and tells the limit when that stands still.
struct Watchdog(Option<Arc<Budget>>);

impl Watchdog {
    async fn run(mut self) {
        while let Some(next_look) = self.look() {
            sleep_until(next_look).await;
        }
    }

    fn look(&mut self) -> Option<Instant> {
        let budget = self.0.take()?;
        let mut state = budget.state.lock();
        if state.queue.is_empty() {
            state.is_watched = false;
            return None;
        }
        let now = Instant::now();
        if now >= state.progressed_at + state.limit.patience() {
            state.progressed_at = now;
            if state.running < budget.most {
                state.limit.stall();
            }
        }
        let next_look = state.progressed_at + state.limit.patience();
        budget.admit(state);
        self.0 = Some(budget);
        Some(next_look)
    }
}

/// Its runtime may stop before the budget is done with.
impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(budget) = &self.0 {
            budget.state.lock().is_watched = false;
        }
    }
}
