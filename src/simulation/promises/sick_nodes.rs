//! One node's sick origin hurts no other node, and an origin that fails everywhere is asked twice.

use std::ops::Range;
use std::time::Duration;

use super::{MOMENTARY, Run};
use crate::simulation::history::{Answer, Call, Fault, Moment, Pid, Trouble, Under, Visit, overlap};
use crate::simulation::ms;

/// The longest that a call to a hanging origin holds up other nodes.
const STEPS_ASIDE_WITHIN: Duration = ms(10_500);

pub(super) fn foreign_failure(run: &Run) -> Option<String> {
    let (visit, _) = run.history.replies().find(|(visit, reply)| {
        let is_failure = reply.status.is_none_or(|status| status.is_server_error());
        let lead_up = run.with_lead_up(visit.ask.page, visit.during.clone());
        is_failure && run.has_a_sound_origin(visit.pid, lead_up)
    })?;
    Some(format!("{visit:?}"))
}

/// No request is sent to the origin after it has waited through failures of two nodes in a row.
pub(super) fn third_call(run: &Run) -> Option<String> {
    run.history.calls.iter().find_map(|call| {
        let wait = run.history.visits[call.visit].during.start + MOMENTARY..call.during.start;
        let awaited: Vec<_> = run
            .calls_in_lane(call.ask)
            .filter(|it| it.under == call.under && run.share_a_fill(it.ask, call.ask))
            .filter(|it| wait.contains(&it.during.end))
            .collect();
        let [.., first, second] = awaited[..] else { return None };
        let is_confirmed = [first.answer, second.answer] == [Answer::Failure; 2]
            && first.pid != second.pid
            && first.during.end < second.during.start
            && !(call.ask.warm && was_stored(run, call, first.during.end..wait.end))
            // A request that comes to the origin later was waiting under another lease.
            && call.during.start < second.during.end + 3 * MOMENTARY;
        let span = first.during.start..wait.end;
        let mut faults = run.history.faults_in(run.with_lead_up(call.ask.page, span.clone()));
        // The failure of a request with credentials may be that caller's alone, and a purge reaches a failure too.
        let is_owed = call.under != Under::Nothing
            && !run.has_credentials(call.ask)
            && !run.may_be_purged(call.ask.page, &span, true)
            && faults.all(|fault| fault.trouble == Trouble::OriginFailing);
        (is_confirmed && is_owed).then(|| format!("{call:?} came after {first:?} and {second:?}"))
    })
}

/// A fill of another lane may succeed while this one's fail, so the origin does not fail everywhere. Its entry ends
/// the lane's wait, and a warm-up that cannot use it goes on to fill.
fn was_stored(run: &Run, warm_up: &Call, span: Range<Moment>) -> bool {
    run.history.commits.iter().any(|commit| {
        let stored = &run.history.calls[commit.call];
        span.contains(&commit.at)
            && stored.answer == Answer::Page
            && stored.ask.page == warm_up.ask.page
            && run.partition(stored.ask) == run.partition(warm_up.ask)
    })
}

impl Run {
    /// Whether this process's origin was well and the process ran all that time, and one other origin at most was sick.
    pub(super) fn has_a_sound_origin(&self, pid: Pid, span: Range<Moment>) -> bool {
        let is_own = |fault: &Fault| match fault.trouble {
            Trouble::OriginFailing => true,
            Trouble::Sick(sick, _) | Trouble::Frozen(sick) => sick == pid,
            _ => false,
        };
        let mut sick = self.history.faults_in(span.clone()).filter_map(|fault| match fault.trouble {
            Trouble::Sick(sick, _) => Some(sick),
            _ => None,
        });
        let first = sick.next();
        sick.all(|other| Some(other) == first) && !self.history.faults_in(span.clone()).any(is_own)
    }

    /// For how long another node's call may hold up the visit.
    pub(super) fn hold_up(&self, call: &Call, visit: &Visit) -> Duration {
        let lead_up =
            self.with_lead_up(visit.ask.page, call.during.start.min(visit.during.start)..visit.during.end);
        if call.pid == visit.pid || !self.has_a_sound_origin(visit.pid, lead_up) {
            return call.latency;
        }
        let probe_failed = self
            .history
            .faults
            .iter()
            .filter(|fault| {
                fault.trouble == Trouble::KnownSick(call.pid) && overlap(&fault.during, &call.during)
            })
            .map(|fault| fault.during.start.saturating_sub(call.during.start))
            .min();
        call.latency.min(STEPS_ASIDE_WITHIN).min(probe_failed.unwrap_or(Duration::MAX))
    }
}
