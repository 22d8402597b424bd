//! A request that arrives after a hard purge gets nothing that was fetched before it.

use std::ops::Range;
use std::time::Duration;

use super::{MOMENTARY, Run, TRUST};
use crate::Outcome;
use crate::simulation::history::{Fault, Moment, NEVER, Pid, Purged, Reply, Trouble, Visit};
use crate::simulation::secs;
use crate::simulation::site::Page;

/// The timer behind a lost push, or a purge that is sent again.
pub(super) const TIMER: Duration = secs(2);

/// A caller, as far as a purge's bounds depend on it.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) pid: Pid,
    pub(super) at: Moment,
    /// It got a stale entry in place of a failure.
    pub(super) covers_a_failure: bool,
    /// How long its node, if cut off, may go on serving what the purge reaches.
    pub(super) trust: Duration,
}

impl Arrival {
    pub(super) fn of(run: &Run, visit: &Visit, reply: &Reply) -> Self {
        let covers_a_failure =
            reply.cache.is_some_and(|it| it.outcome() == Outcome::Stale && it.reason().is_some());
        Self { pid: visit.pid, at: visit.during.start, covers_a_failure, trust: run.settings.limits.trust }
    }
}

pub(super) fn purged_reply(run: &Run) -> Option<String> {
    run.history.replies().filter(|(_, reply)| reply.is_success()).find_map(|(visit, reply)| {
        let call = &run.history.calls[reply.call?];
        let arrival = Arrival::of(run, visit, reply);
        let purge = run.history.purges_of(visit.ask.page).find(|purge| {
            !purge.soft && call.during.start < purge.during.start && binds(run, purge, arrival)
        })?;
        Some(format!("{visit:?} got {call:?} despite {purge:?}"))
    })
}

pub(super) fn binds(run: &Run, purge: &Purged, arrival: Arrival) -> bool {
    let (history, Arrival { pid, at: arrived, covers_a_failure, trust }) = (&run.history, arrival);
    let rollback = run.rollback_around(purge);
    let was_made_on_a_sound_log = rollback.as_ref().is_none_or(|blind| purge.during.end < blind.start);
    if purge.pid == pid && was_made_on_a_sound_log {
        return purge.during.end < arrived;
    }
    let told = run.in_log_by(purge).max(rollback.map_or(Duration::ZERO, |blind| blind.end));
    let heard_within = |time: Duration| history.is_connected(pid, told.saturating_sub(secs(1))..told + time);
    let is_deaf = history.is_deaf(pid, purge.during.start..told + MOMENTARY);
    let bound = if run.may_be_lost_to_trust(purge, arrived) {
        if covers_a_failure {
            return false;
        }
        trust + TIMER
    } else if heard_within(MOMENTARY) && !is_deaf {
        MOMENTARY
    } else if heard_within(TIMER) {
        TIMER
    } else if covers_a_failure {
        return run.connected_for_a_while(pid, told) < arrived;
    } else {
        // A node's clock is true to within one round trip, and an entry's trust runs on the store's.
        trust + MOMENTARY + run.clock_lag(pid, pid, Moment::ZERO..arrived)
    };
    told + bound + run.sync_delay(told..told) < arrived
}

/// Under `warmed_only`.
pub(super) fn wrongly_absent(run: &Run) -> Option<String> {
    let absent = run.history.replies().filter(|(_, reply)| reply.outcome() == Some(Outcome::Absent));
    absent.filter(|(visit, _)| visit.ask.user.is_none()).find_map(|(visit, _)| {
        let (warming, _) = run.history.replies().find(|(warming, reply)| {
            let span = warming.during.start.saturating_sub(TRUST)..visit.during.end;
            (warming.ask.warm && warming.ask.page == visit.ask.page)
                && reply.cache.is_some_and(|cache| cache.kept == crate::model::status::Kept::InStore)
                && warming.during.end < visit.during.start
                && !run.may_be_purged(visit.ask.page, &span, false)
        })?;
        Some(format!("{visit:?} came after {warming:?}"))
    })
}

impl Run {
    /// Whether a purge could reach what was fetched at the start of `span`, by its end.
    pub(super) fn may_be_purged(&self, page: Page, span: &Range<Moment>, softly_too: bool) -> bool {
        self.history.purges_of(page).any(|purge| (softly_too || !purge.soft) && self.may_land_in(purge, span))
    }

    pub(super) fn may_land_in(&self, purge: &Purged, span: &Range<Moment>) -> bool {
        purge.during.start < span.end && span.start < self.in_log_by(purge) + purge.hold + MOMENTARY
    }

    /// Whether the log may have lost the purge by then, and nodes trust their entries all the same.
    pub(super) fn may_be_lost_to_trust(&self, purge: &Purged, by: Moment) -> bool {
        let is_loss =
            |fault: &Fault| matches!(fault.trouble, Trouble::LogEvicted | Trouble::LogRolledBack(_));
        self.settings.limits.trust > TRUST
            && self.history.faults_in(purge.during.start.saturating_sub(TIMER)..by).any(is_loss)
    }

    /// A purge that the store did not confirm is sent again, if its process lives to do so.
    pub(super) fn in_log_by(&self, purge: &Purged) -> Moment {
        if purge.confirmed {
            purge.during.end
        } else {
            self.connected_for_a_while(purge.pid, purge.during.end)
        }
    }

    /// The first moment by which the process has surely synced after `since`.
    pub(super) fn connected_for_a_while(&self, pid: usize, since: Moment) -> Moment {
        let starts = self.history.faults.iter().map(|fault| fault.during.end.max(since)).chain([since]);
        let calm = starts.filter(|start| self.history.is_connected(pid, *start..*start + TIMER)).min();
        calm.map_or(NEVER, |start| start + TIMER)
    }

    /// A failover loses the purges that its replica lacked, and gives their numbers to later ones. Nobody
    /// can tell until a node that knew them syncs and so starts an epoch. This is that time.
    fn rollback_around(&self, purge: &Purged) -> Option<Range<Moment>> {
        let blind_spells = self.history.faults.iter().filter_map(|fault| {
            let Trouble::LogRolledBack(copied) = fault.trouble else { return None };
            let noticed = self.history.epochs.iter().copied().find(|epoch| *epoch > fault.during.start);
            let blind = fault.during.start..noticed.unwrap_or(NEVER);
            (copied < self.in_log_by(purge) + MOMENTARY && purge.during.start < blind.end).then_some(blind)
        });
        blind_spells.reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))
    }
}
