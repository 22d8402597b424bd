//! The slow path from top to bottom: join a flight or lead it, then act on how it landed.

use std::sync::Arc;

use http::Response;
use tokio::time::Instant;

use super::answer;
use super::lead::lead;
use super::leader::{Caller, Led};
use super::origin::{Answer, Origin};
use super::pass::pass;
use super::progress::Landing;
use super::visit::Visit;
use super::wait::wait;
use super::warmed;
use crate::body::Payload;
use crate::engine::back_off::Pause;
use crate::engine::flight::Role;
use crate::http::rules::expiry::Reuse;
use crate::model::entry::Unshareable;
use crate::model::reason::Reason;
use crate::purge::mirror::Cached;

/// Nobody waits for more fills than this.
const MAX_FILLS_AWAITED: u8 = 2;

/// Ends the rounds of a request whose lookups keep being overtaken by other writers.
const MAX_ROUNDS: u8 = 16;

enum Next {
    Answer(Response<Payload>),
    GoAlone(Reason),
    /// Another round, with a new leader or in the flight of the request's variant.
    Again,
}

pub(crate) async fn serve<E: Send + 'static>(visit: Box<Visit>, origin: Origin<E>) -> Answer<E> {
    visit.route.node.start();
    let mut caller = Caller { visit, origin };
    let mut failed = None;
    let mut rounds = 0;
    loop {
        let visit = &mut caller.visit;
        visit.split = visit.split.or_else(|| visit.node().hit_for_pass.variant_of(visit));
        // An inner layer has the entries, so this one need not ask the store for its own.
        if visit.node().hit_for_pass.reason(visit) == Some(Reason::InnerLayer) {
            if warmed::is_closed(visit).await {
                return Ok(answer::refuse(&caller.visit.route, Reason::Absent));
            }
            return pass(caller, Reason::InnerLayer).await;
        }

        let (flight, role) = visit.node().flights.join(visit.lane(), failed.as_deref());
        if let Role::Pilot(pilot) = role {
            caller = match lead(caller, pilot).await {
                Led::Answered(answer) => return answer,
                Led::Landed(caller) => caller,
            };
        }
        let visit = &mut caller.visit;
        let landing = wait(visit, &flight).await;
        let was_fill = flight.watch().borrow().filling;
        let needs_new_leader =
            matches!(landing, Landing::Broken | Landing::FailedForCaller | Landing::Unshareable(_));
        failed = needs_new_leader.then_some(flight);
        rounds += u8::from(!matches!(landing, Landing::Abandoned | Landing::Saturated));

        let next = match next(visit, landing) {
            Next::Again if has_waited_enough(visit) || rounds >= MAX_ROUNDS => Next::GoAlone(Reason::Outrun),
            Next::Again if was_fill && Instant::now() >= visit.deadline => after_timeout(visit),
            next => next,
        };
        match next {
            Next::Answer(response) => return Ok(response),
            Next::GoAlone(reason) => return pass(caller, reason).await,
            Next::Again => {}
        }
    }
}

fn has_waited_enough(visit: &Visit) -> bool {
    visit.fills_awaited >= MAX_FILLS_AWAITED
}

fn next(visit: &mut Visit, landing: Landing) -> Next {
    match landing {
        Landing::Found(cached) => match visit.follow(&cached.entry).then(|| visit.reuse(&cached)) {
            Some(reuse) if reuse >= Reuse::WhileRefreshing => {
                Next::Answer(visit.answer_with(&cached.entry, reuse))
            }
            _ => Next::Again,
        },
        Landing::Varies(vary) => {
            visit.vary_by(&vary);
            visit.vary_confirmed = true;
            Next::Again
        }
        Landing::IndexGone => {
            if !visit.vary_confirmed {
                visit.vary_by(&[]);
            }
            Next::Again
        }
        Landing::Unstored(response) => share(visit, &response).map_or(Next::Again, Next::Answer),
        Landing::Unshareable(answer) => after_unshareable(visit, &answer),
        Landing::FailedForCaller => after_failure(visit, true),
        Landing::Broken => after_failure(visit, visit.ask.credentials),
        Landing::TimedOut => after_timeout(visit),
        Landing::Paused(pause) => Next::Answer(during_pause(visit, pause)),
        Landing::Pass(reason) => Next::GoAlone(reason),
        Landing::BackingOff => visit.cover(Reason::OriginFailed).map_or(Next::Again, Next::Answer),
        Landing::Overloaded => Next::Answer(visit.cover_or_refuse(Reason::Overloaded)),
        Landing::Saturated if Instant::now() >= visit.deadline => {
            Next::Answer(visit.cover_or_refuse(Reason::Timeout))
        }
        Landing::NotWarmed if !visit.ask.warm => Next::Answer(answer::refuse(&visit.route, Reason::Absent)),
        Landing::NotWarmed | Landing::Saturated | Landing::Abandoned => Next::Again,
    }
}

fn share(visit: &mut Visit, response: &Arc<Cached>) -> Option<Response<Payload>> {
    let covered = visit.is_failure(&response.entry).then(|| visit.cover(Reason::OriginFailed)).flatten();
    covered.or_else(|| {
        let is_usable = visit.follow(&response.entry) && visit.may_share(response);
        is_usable.then(|| visit.answer_as_waiter(&response.entry))
    })
}

/// A page that says that it is private is believed at once, unless it was shared until now.
fn after_unshareable(visit: &mut Visit, answer: &Unshareable) -> Next {
    if let Some(variant) = &answer.variant {
        visit.split = visit.variant_by(&variant.vary);
        if visit.split != Some(variant.digest) {
            return Next::Again;
        }
    }
    let is_in_doubt = answer.stray || (visit.stale.is_some() && answer.reason != Reason::InnerLayer);
    if is_in_doubt && !has_waited_enough(visit) {
        return Next::Again;
    }
    visit.node().hit_for_pass.mark(visit, answer);
    Next::GoAlone(answer.reason)
}

/// One waiter retries. If that fails too, the rest are refused, unless the failures may be others' alone.
fn after_failure(visit: &Visit, may_be_personal: bool) -> Next {
    match visit.cover(Reason::OriginFailed) {
        Some(stale) => Next::Answer(stale),
        None if !has_waited_enough(visit) => Next::Again,
        None if may_be_personal => Next::GoAlone(Reason::OriginFailed),
        None => Next::Answer(answer::refuse(&visit.route, Reason::OriginFailed)),
    }
}

/// A signed-in user may have waited for another's private page, which says nothing of their own.
fn after_timeout(visit: &Visit) -> Next {
    if visit.ask.credentials && visit.stale.is_none() {
        Next::GoAlone(Reason::Timeout)
    } else {
        Next::Answer(visit.cover_or_refuse(Reason::Timeout))
    }
}

fn during_pause(visit: &mut Visit, pause: Pause) -> Response<Payload> {
    (visit.cover(Reason::OriginFailed).or_else(|| share(visit, pause.response.as_ref()?)))
        .unwrap_or_else(|| answer::refuse_until(&visit.route, pause.until))
}
