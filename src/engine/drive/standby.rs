//! A fill that has not begun. It waits for its turn in the budget or for another node, while anybody wants it.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::engine::budget::{Place, Turn, Weight};
use crate::engine::caller::Caller;
use crate::engine::decide::ending::Ending;
use crate::engine::fill::Fill;
use crate::engine::flight::Outcome;
use crate::engine::limits::QueuePlace;
use crate::engine::source::Source;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::store::Watch;

/// With a stale entry that may cover an error, callers wait no longer than this for a turn.
const PATIENCE_WITH_STALE: Duration = Duration::from_millis(250);

/// What a claim waits for before it asks the store again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delay {
    None,
    Turn,
    /// A push, or this long.
    Holder(Duration),
}

enum Standing {
    /// It has not asked the budget yet, or has left the fill to another node.
    Outside,
    Queued {
        turn: Turn,
        gives_up_at: Instant,
    },
    Placed(Place),
    /// A call that has a place awaits it, or its group will take one.
    Exempt,
}

pub(super) struct Standby<'a, S: Source> {
    caller: &'a Caller<S>,
    fill: &'a Fill<S>,
    standing: Standing,
    /// Under `max_waiting`.
    waiting: Option<QueuePlace<'a>>,
}

impl<'a, S: Source> Standby<'a, S> {
    pub(super) fn new(caller: &'a Caller<S>, fill: &'a Fill<S>) -> Self {
        // Nothing awaits a refresh, so it cannot hold up the call that it was started in.
        let is_exempt = (caller.holds_place() && !fill.is_refresh) || caller.group.is_some();
        Self {
            caller,
            fill,
            standing: if is_exempt { Standing::Exempt } else { Standing::Outside },
            waiting: None,
        }
    }

    /// Takes a place if it needs one and one is free.
    pub(super) fn may_call(&mut self) -> bool {
        if matches!(self.standing, Standing::Outside)
            && let Some(place) = self.caller.budget().try_place()
        {
            self.standing = Standing::Placed(place);
        }
        matches!(self.standing, Standing::Placed(_) | Standing::Exempt)
    }

    pub(super) fn into_place(self) -> Option<Place> {
        if let Standing::Placed(place) = self.standing { Some(place) } else { None }
    }

    /// Returns when it is time to ask the store again. The error is how the flight ends instead.
    pub(super) async fn wait(&mut self, delay: Delay, push: &Watch<'_>) -> Result<(), Outcome<S::Content>> {
        let deadline = self.caller.deadline();
        match delay {
            Delay::None => {}
            Delay::Turn => {
                let gives_up_at = self.join_queue()?;
                if !self.until_turn(gives_up_at, push).await? {
                    let reason = if gives_up_at < deadline { Reason::Overloaded } else { Reason::Timeout };
                    return Err(Outcome::Refused(reason));
                }
            }
            Delay::Holder(longest) => {
                if !matches!(self.standing, Standing::Exempt) {
                    self.standing = Standing::Outside;
                }
                self.count_as_waiting()?;
                self.until(deadline.min(Instant::now() + longest), push).await?;
            }
        }
        if Instant::now() < deadline { Ok(()) } else { Err(Outcome::Filled(Ending::Abandoned)) }
    }

    /// Halfway through its wait, it goes past a limit that only has yet to grow. Its waiters then still have time.
    async fn until_turn(
        &mut self,
        gives_up_at: Instant,
        push: &Watch<'_>,
    ) -> Result<bool, Outcome<S::Content>> {
        let halfway = self.caller.arrived + self.caller.policy().wait / 2;
        if self.until(halfway.min(gives_up_at), push).await? {
            return Ok(true);
        }
        if !self.fill.is_refresh
            && let Some(place) = self.caller.budget().place_unless_strained()
        {
            self.standing = Standing::Placed(place);
            return Ok(true);
        }
        self.until(gives_up_at, push).await
    }

    /// Returns when it will give up.
    fn join_queue(&mut self) -> Result<Instant, Outcome<S::Content>> {
        if let Standing::Queued { gives_up_at, .. } = self.standing {
            return Ok(gives_up_at);
        }
        let Self { caller, fill, .. } = *self;
        if self.weight().is_one_off() && caller.budget().is_hopeless(caller.policy().wait) {
            return Err(Outcome::Refused(Reason::Overloaded));
        }
        self.count_as_waiting()?;
        let mut gives_up_at = caller.deadline();
        if !fill.is_refresh && !caller.needs.warm && caller.stale_for(Reuse::OnError).is_some() {
            gives_up_at = gives_up_at.min(Instant::now() + PATIENCE_WITH_STALE);
        }
        self.standing = Standing::Queued { turn: caller.budget().queue(self.weight()), gives_up_at };
        Ok(gives_up_at)
    }

    /// A group must hear that even a refresh waits, or it would hold up the load of the other keys.
    fn count_as_waiting(&mut self) -> Result<(), Outcome<S::Content>> {
        if (!self.fill.is_refresh || self.caller.group.is_some()) && self.waiting.is_none() {
            self.waiting = Some(self.caller.queue().ok_or(Outcome::Refused(Reason::Overloaded))?);
        }
        Ok(())
    }

    fn weight(&self) -> Weight {
        Weight::new(self.fill.leader.callers(), self.caller.found.entry.is_some())
    }

    /// Returns whether there was news before that time.
    async fn until(&mut self, time: Instant, push: &Watch<'_>) -> Result<bool, Outcome<S::Content>> {
        let Self { caller, fill, .. } = *self;
        let mut abort = std::pin::pin!(caller.node().abort.notified());
        // The store has nothing new to say, as far as this node knows.
        loop {
            if fill.leader.callers() == 0 && !fill.is_refresh {
                return Err(Outcome::Filled(Ending::Abandoned));
            }
            let is_queued = matches!(self.standing, Standing::Queued { .. });
            let weight = self.weight();
            let turn = async {
                let Standing::Queued { turn, .. } = &mut self.standing else { return pending().await };
                turn.reweigh(weight);
                turn.come().await
            };
            self.standing = tokio::select! {
                biased;
                () = &mut abort => return Err(Outcome::Filled(Ending::failed(Reason::OriginFailed))),
                place = turn => Standing::Placed(place),
                () = fill.leader.urged(), if is_queued => Standing::Exempt,
                // A queued fill reads the store when its turn comes, so a lost push does it no harm.
                has_push = push.rung() => if has_push || !is_queued { return Ok(true) } else { continue },
                () = sleep_until(time) => return Ok(false),
                () = fill.leader.callers_changed() => continue,
            };
            return Ok(true);
        }
    }
}
