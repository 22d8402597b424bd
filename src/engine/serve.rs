//! The slow path from top to bottom: join a flight or lead it, then act on how it landed.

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
use crate::entry::Note;
use crate::flight::Role;
use crate::reason::Reason;
use crate::rules::expiry::Reuse;

/// Nobody waits for more fills than this.
const MAX_FILLS_AWAITED: u8 = 2;

/// Ends the rounds of a request whose lookups keep being overtaken by other writers.
const MAX_ROUNDS: u8 = 16;

enum Next {
    Answer(Response<Payload>),
    GoAlone(Reason),
    /// Another round, in the flight of the request's variant.
    Again,
}

pub(crate) async fn serve<E: Send + 'static>(visit: Box<Visit>, origin: Origin<E>) -> Answer<E> {
    visit.route.node.start();
    let mut caller = Caller { visit, origin };
    let mut failed = None;
    let mut rounds = 0;
    loop {
        let (node, lane) = (caller.visit.node(), caller.visit.lane());
        if let Some(reason) = node.memos.unshareable(&lane).filter(|_| !caller.visit.ask.warm) {
            if warmed::is_closed(&caller.visit).await {
                return Ok(answer::refuse(&caller.visit.route, Reason::Absent));
            }
            return pass(caller, reason).await;
        }

        let (flight, role) = node.flights.join(lane, failed.as_deref());
        if let Role::Pilot(pilot) = role {
            caller = match lead(caller, pilot).await {
                Led::Answered(answer) => return answer,
                Led::Landed(caller) => caller,
            };
        }
        let visit = &mut caller.visit;
        let landing = wait(visit, &flight).await;
        let was_fill = flight.watch().borrow().filling;
        failed = matches!(landing, Landing::Noted(Note::Broken)).then_some(flight);
        rounds += u8::from(!matches!(landing, Landing::Abandoned));

        match next(visit, landing) {
            Next::Answer(response) => return Ok(response),
            Next::GoAlone(reason) => return pass(caller, reason).await,
            Next::Again if visit.fills_awaited >= MAX_FILLS_AWAITED || rounds >= MAX_ROUNDS => {
                return pass(caller, Reason::Outrun).await;
            }
            Next::Again if was_fill && Instant::now() >= visit.deadline => {
                return Ok(visit.cover_or_refuse(Reason::Timeout));
            }
            Next::Again => {}
        }
    }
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
        Landing::Noted(note) => after_note(visit, note),
        Landing::BackingOff => visit.cover(Reason::OriginFailed).map_or(Next::Again, Next::Answer),
        Landing::Overloaded => Next::Answer(visit.cover_or_refuse(Reason::Overloaded)),
        Landing::NotWarmed if !visit.ask.warm => Next::Answer(answer::refuse(&visit.route, Reason::Absent)),
        Landing::NotWarmed | Landing::Abandoned => Next::Again,
    }
}

/// The fill stored nothing.
fn after_note(visit: &mut Visit, note: Note) -> Next {
    if matches!(note, Note::Failed(_) | Note::Broken)
        && let Some(stale) = visit.cover(Reason::OriginFailed)
    {
        return Next::Answer(stale);
    }
    match note {
        Note::Unshareable(reason) => Next::GoAlone(reason),
        Note::TimedOut => Next::Answer(visit.cover_or_refuse(Reason::Timeout)),
        Note::Failed(None) => Next::GoAlone(Reason::OriginFailed),
        Note::Failed(Some(failure)) if visit.follow(&failure) => {
            Next::Answer(visit.answer_with(&failure, Reuse::Fresh))
        }
        Note::Broken if visit.fills_awaited >= MAX_FILLS_AWAITED => {
            Next::Answer(answer::refuse(&visit.route, Reason::OriginFailed))
        }
        Note::Failed(Some(_)) | Note::Broken => Next::Again,
    }
}
