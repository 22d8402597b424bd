//! A page that was fetched before the origin could read a change is gone once the change's hold has ended.

use std::time::Duration;

use super::purges::{Arrival, TIMER, binds};
use super::{MOMENTARY, Run};
use crate::simulation::history::{Call, Moment, Purged, Trouble};
use crate::simulation::ms;

/// The longest way to the store over a flaky link.
const SLOW_COMMAND: Duration = ms(250);

pub(super) fn outlived_hold(run: &Run) -> Option<String> {
    run.history.replies().filter(|(_, reply)| reply.is_success()).find_map(|(visit, reply)| {
        let call = &run.history.calls[reply.call?];
        let arrival = Arrival::of(run, visit, reply);
        let purge = run.history.purges_of(visit.ask.page).find(|purge| {
            // A node that never heard of the hold trusts its entry from the fetch on, and not from the purge.
            let since_hold = Arrival { at: arrival.at.saturating_sub(purge.hold), ..arrival };
            !purge.soft
                && (purge.during.start..purge.visible_at.saturating_sub(MOMENTARY))
                    .contains(&call.during.start)
                && last_hold_ends(run, call) < arrival.at
                && !may_be_lost(run, purge, visit.during.end)
                && !may_trust_its_own(run, call, arrival)
                && binds(run, purge, since_hold)
        })?;
        Some(format!("{visit:?} got {call:?} after the hold of {purge:?}"))
    })
}

/// A second purge prolongs the hold of the first, also for those who already wait for a fill. And a node that has
/// skipped a part of the log knows only how long the longest hold in it may last.
fn last_hold_ends(run: &Run, call: &Call) -> Moment {
    let earlier = || run.history.purges_of(call.ask.page).filter(|it| it.during.start < call.during.end);
    let seen = earlier().map(|purge| {
        let end = run.in_log_by(purge) + purge.hold;
        // A purge that is sent again carries what is left of its target's hold, which then counts from its arrival.
        let is_carried = earlier()
            .any(|it| !it.confirmed && it.during.start < end && purge.during.start < run.in_log_by(it));
        end + if is_carried { SLOW_COMMAND } else { MOMENTARY }
    });
    let skips =
        run.history.faults_in(call.during.clone()).filter(|fault| fault.trouble == Trouble::LogUnseen);
    seen.chain(skips.map(|skip| skip.during.end)).max().unwrap_or_default()
}

/// A node that has been cut off since it started knows of no hold, and trusts what it has fetched.
fn may_trust_its_own(run: &Run, call: &Call, arrival: Arrival) -> bool {
    call.pid == arrival.pid
        && !run.history.is_connected(call.pid, call.during.clone())
        && arrival.at < run.connected_for_a_while(call.pid, call.during.start)
        && (arrival.covers_a_failure || arrival.at < call.during.start + arrival.trust + MOMENTARY)
}

/// A hold lies in the log, and its end is a time on the store's clock.
fn may_be_lost(run: &Run, purge: &Purged, by: Moment) -> bool {
    let mut faults = run.history.faults_in(purge.during.start.saturating_sub(TIMER)..by);
    faults.any(|fault| matches!(fault.trouble, Trouble::LogEvicted | Trouble::LogRolledBack(_)))
        || run.has_clock_step(Moment::ZERO..by)
}
