//! Nobody waits for more than two fills, plus one each for another variant, an unshareable answer and a failure, and
//! a lease for each leader that is lost.

use std::time::Duration;

use super::{MOMENTARY, Run};
use crate::simulation::history::{Answer, Call, Fault, Trouble, Under, Visit, overlap};
use crate::simulation::link::TIMEOUT;
use crate::store::YIELD;

/// The commands that a request may see time out, over two fills, before a breaker opens.
const TIMEOUTS: u32 = 8;

fn waited(visit: &Visit) -> Duration {
    visit.during.end - visit.during.start
}

pub(super) fn long_wait(run: &Run) -> Option<String> {
    run.history.visits.iter().enumerate().filter(|(_, visit)| visit.reply.is_some()).find_map(
        |(id, visit)| {
            let limit = longest_wait(run, id, visit);
            (waited(visit) > limit).then(|| format!("{visit:?} took longer than {limit:?}"))
        },
    )
}

fn longest_wait(run: &Run, id: usize, visit: &Visit) -> Duration {
    let page = visit.ask.page;
    let lead_up = run.with_lead_up(page, visit.during.clone());
    let calls = run.history.calls_for(page).filter(|call| overlap(&call.during, &visit.during));
    let (own, mut others): (Vec<&Call>, Vec<_>) = calls.partition(|call| call.visit == id);
    others.sort_by_key(|call| std::cmp::Reverse(run.hold_up(call, visit)));
    let letdowns: [&dyn Fn(&Call) -> bool; 4] = [
        &|call| visit.ask.warm && !call.ask.warm,
        &|call| page.varies() && call.ask.language != visit.ask.language,
        &|call| matches!(call.answer, Answer::Refusal | Answer::PageWithCookie),
        &|call| call.answer == Answer::Failure,
    ];
    let most = 2 + letdowns.iter().filter(|is_letdown| others.iter().any(|call| is_letdown(call))).count();
    let fills: Duration = others.iter().take(most).chain(&own).map(|call| run.hold_up(call, visit)).sum();
    if run.is_alone(visit.pid, page, visit.during.clone()) {
        return fills + MOMENTARY;
    }

    // A leader that is lost costs the part of its fill that it did, and then its lease.
    let lost_leader =
        others.first().map_or(Duration::ZERO, |call| run.hold_up(call, visit)) + run.settings.limits.lease;
    let cost = |fault: &Fault| match fault.trouble {
        Trouble::OriginFailing | Trouble::RecordEvicted | Trouble::ChunkEvicted => Duration::ZERO,
        Trouble::LogEvicted | Trouble::LogRolledBack(_) => Duration::ZERO,
        Trouble::LogFlooded | Trouble::LogUnseen => Duration::ZERO,
        Trouble::Sick(..) | Trouble::KnownSick(_) => Duration::ZERO,
        Trouble::ClockSetForward(_) | Trouble::ClockSetBack(_) => lost_leader,
        Trouble::Deaf(pid) if pid != visit.pid => Duration::ZERO,
        Trouble::Dead(_) if fault.during.start < lead_up.start => Duration::ZERO,
        Trouble::Frozen(pid) if pid == visit.pid => fault.during.end - fault.during.start + lost_leader,
        Trouble::Dead(_) | Trouble::Frozen(_) | Trouble::LeaseEvicted => lost_leader,
        Trouble::CutOff(_) => lost_leader + TIMEOUT * TIMEOUTS,
        Trouble::Deaf(_) | Trouble::Flaky(_) | Trouble::LosesReads(_) => 2 * lost_leader + TIMEOUT * TIMEOUTS,
    };
    // A read may await one sync before it, and one for an entry whose stamp is ahead of this node's.
    let sync = 2 * run.sync_delay(visit.during.clone());
    // A node whose origin has failed gives the others their turn first.
    let has_failed_here = |call: &&Call| {
        call.pid == visit.pid && call.answer == Answer::Failure && overlap(&call.during, &lead_up)
    };
    let yields = YIELD * run.calls_in_lane(visit.ask).filter(has_failed_here).take(2).count() as u32;
    fills + sync + yields + 2 * MOMENTARY + run.history.faults_in(lead_up.clone()).map(cost).sum::<Duration>()
}

pub(super) fn needless_wait(run: &Run) -> Option<String> {
    let slow = run.history.replies().filter(|(visit, _)| waited(visit) > MOMENTARY && !visit.ask.warm);
    slow.map(|(visit, _)| visit).find_map(|visit| {
        let call = run.history.calls.iter().find(|call| is_on_hand(run, call, visit))?;
        Some(format!("{visit:?} could have had {call:?}"))
    })
}

fn is_on_hand(run: &Run, call: &Call, visit: &Visit) -> bool {
    let (page, window) = (visit.ask.page, run.settings.strategy.stale_window());
    let span = call.during.start..visit.during.start + MOMENTARY;
    (call.answer == Answer::Page && call.under != Under::Nothing)
        && run.share_a_fill(call.ask, visit.ask)
        && call.during.end + MOMENTARY < visit.during.start
        && visit.during.start < run.surely_fresh_until(call).saturating_add(window)
        && run.is_calm(page, span.clone())
        && !run.may_be_withdrawn(page, &span)
        && !run.may_join_a_fill_beside(call, visit)
        // A softly purged entry is on hand for as long as the window lasts.
        && !run.may_be_purged(page, &span, span.end - span.start + MOMENTARY > window)
}
