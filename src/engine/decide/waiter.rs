//! A caller's way from a miss in the near cache to its answer, as a state machine. ARCHITECTURE.md draws it.

use super::ending::{Blame, Certainty};
use super::key_memory::Advice;
use super::needs::{Fills, Needs};
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;

/// Ends the rounds of a caller whose reads keep being overtaken by other writers.
const MOST_ROUNDS: u8 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It has been in no flight yet.
    #[default]
    Arrived,
    /// It is between two flights.
    Rejoining,
    /// It reads the store for its flight.
    Reading,
    /// Another caller reads the store.
    Following,
    /// Its own fill asks for the lease, or calls the origin.
    Leading,
    /// Another caller's fill is under way, on this node or on another.
    Waiting,
    /// It calls the origin for itself.
    Alone(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// It is the first in its flight, or the one before it has stalled. The store may be likely to lack its key.
    TurnToRead { is_likely_absent: bool },
    /// Another caller reads or leads, or another node's fill has stood in for its own.
    Joined,
    /// The store has been read. A fresh entry may be due for an early refresh.
    Read { is_due_early: bool },
    /// The flight has gone on to a fill.
    Filling { is_over: bool },
    /// The store has put it in another variant's lane.
    Moved,
    /// The fill has brought an entry, or the head of one.
    Offered(Fit),
    /// The store has an entry that the read missed, and that is of no use to this caller. It has waited for no fill,
    /// so that is no letdown. Otherwise each read that fails would count the same entry once more.
    Overlooked,
    /// The fill has brought an answer of this caller's variant that cannot be shared.
    Unshareable(Reason, Certainty),
    /// `answer` is there if the failure has a response or an error that may be shared.
    Failed { reason: Reason, blame: Blame, answer: Option<Fit>, is_paused: bool },
    /// The flight has ended with no word on the key, or the caller has given up on its slow body.
    Abandoned,
    /// There is to be no fill: for want of room, of a turn in time, or of a warm-up.
    Refused(Reason),
    /// Its wait, or its soft timeout, has run out.
    TimedOut,
    /// Its own fill has brought what is of no use to it.
    NeedsOwnCall(Reason),
}

/// How an offered entry suits the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    /// [`Reuse::Fresh`] or [`Reuse::WhileRefreshing`].
    Usable(Reuse),
    /// It would do better with the whole body.
    Unfinished,
    /// It is purged, say, or not for a caller with credentials. Its fill may have begun before the caller came.
    Unusable { is_other_variant: bool, was_under_way: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read,
    /// Leads a fill. Without a read before it, asking for the lease is the read too.
    Fill {
        has_read: bool,
    },
    /// Watches the flight until its read has ended.
    Follow,
    /// Watches the flight until its fill has something to offer.
    Wait,
    /// Takes the failure that paused the key as its event.
    RecallPause,
    Rejoin,

    // The rest answer the caller.
    /// With the entry that was read, and perhaps a refresh behind it.
    Serve {
        refreshes: bool,
    },
    /// With what the fill has offered.
    Take(Reuse),
    /// With the stale entry, in place of this failure.
    Cover(Reason),
    Refuse(Reason),
    /// With its own call to the origin. It may mark the key, so that those after it do the same.
    GoAlone {
        reason: Reason,
        marks_key: bool,
    },
}

/// What is true of the caller at the moment of an event.
pub(crate) struct Facts<'a> {
    pub(crate) needs: &'a Needs,
    /// What the entry that was read is good for.
    pub(crate) found: Reuse,
    /// Its key has had an entry that could be shared.
    pub(crate) was_shared: bool,
    pub(crate) advice: Advice,
    /// Its time to wait for others has run out.
    pub(crate) is_late: bool,
}

/// Why a fill was of no use to a waiter. It puts up with each kind once.
#[derive(Clone, Copy)]
enum Letdown {
    OtherVariant,
    Unusable,
    /// An answer that may have been its own caller's alone.
    Personal,
    Failure,
}

#[derive(Debug, Default)]
pub(crate) struct Waiter {
    phase: Phase,
    has_waited: bool,
    insists: bool,
    rounds: u8,
    letdowns: [bool; 4],
}

impl Waiter {
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether it has been in [`Phase::Waiting`].
    pub(crate) fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// Whether it is a warm-up that has been let down as often as would send a visitor alone. That would store nothing,
    /// so it takes the lease over instead.
    pub(crate) fn insists(&self) -> bool {
        self.insists
    }

    pub(crate) fn step(&mut self, event: Event, facts: &Facts<'_>) -> Action {
        let action = self.decide(event, facts);
        self.phase = match action {
            Action::Read => Phase::Reading,
            Action::Fill { .. } => Phase::Leading,
            Action::Follow => Phase::Following,
            Action::Wait => Phase::Waiting,
            Action::Rejoin => Phase::Rejoining,
            Action::GoAlone { reason, .. } => Phase::Alone(reason),
            _ => self.phase,
        };
        self.has_waited |= self.phase == Phase::Waiting;
        action
    }

    fn decide(&mut self, event: Event, facts: &Facts<'_>) -> Action {
        match event {
            Event::TurnToRead { is_likely_absent } => {
                let is_plain = facts.needs.fills == Fills::Always && facts.advice == Advice::default();
                let skips_read = is_likely_absent && is_plain && self.phase == Phase::Arrived;
                if skips_read { Action::Fill { has_read: false } } else { Action::Read }
            }
            Event::Joined => Action::Follow,
            Event::Read { is_due_early } => self.after_read(is_due_early, facts),
            Event::Filling { is_over } => before_wait(is_over, facts),
            Event::Moved if self.phase == Phase::Waiting => self.after_misfit(true, false, facts),
            Event::Moved | Event::Overlooked | Event::Offered(Fit::Unfinished) => self.next_round(facts),
            Event::Offered(Fit::Usable(reuse)) => Action::Take(reuse),
            Event::Offered(Fit::Unusable { is_other_variant, was_under_way }) => {
                self.after_misfit(is_other_variant, was_under_way, facts)
            }
            Event::Unshareable(reason, certainty) => self.after_unshareable(reason, certainty, facts),
            Event::TimedOut | Event::Failed { reason: Reason::Timeout, .. } => after_timeout(facts),
            Event::Failed { blame, answer, is_paused, .. } => {
                self.after_failure(blame, answer, is_paused, facts)
            }
            Event::Abandoned => self.rejoin(facts),
            // Those were the leader's limits, and need not be this caller's.
            Event::Refused(Reason::Timeout) if !facts.is_late => Action::Rejoin,
            Event::Refused(Reason::Timeout) => cover_or_refuse(Reason::Overloaded, facts),
            Event::Refused(Reason::Absent) if facts.needs.warm => self.next_round(facts),
            Event::Refused(Reason::Absent) => Action::Refuse(Reason::Absent),
            Event::Refused(reason) => cover_or_refuse(reason, facts),
            Event::NeedsOwnCall(reason) => alone(reason),
        }
    }

    fn after_read(&mut self, is_due_early: bool, facts: &Facts<'_>) -> Action {
        let Facts { needs, found, advice, .. } = facts;
        let is_reader = self.phase == Phase::Reading;
        if *found >= Reuse::WhileRefreshing {
            let is_due = *found == Reuse::WhileRefreshing || is_due_early;
            Action::Serve {
                refreshes: is_reader && is_due && needs.fills != Fills::Never && !advice.is_backing_off,
            }
        } else if *found == Reuse::OnError && advice.is_backing_off {
            Action::Cover(Reason::OriginFailed)
        } else if advice.is_paused {
            Action::RecallPause
        } else if let Some(reason) = reason_to_pass(facts) {
            alone(reason)
        } else if is_reader {
            Action::Fill { has_read: true }
        } else {
            self.next_round(facts)
        }
    }

    fn after_misfit(&mut self, is_other_variant: bool, was_under_way: bool, facts: &Facts<'_>) -> Action {
        let is_first =
            (is_other_variant && self.is_first(Letdown::OtherVariant)) || self.is_first(Letdown::Unusable);
        // Fills that were under way when the caller arrived run side by side, under several leases, and take no
        // longer than one. Counting each would send a whole herd to the origin after a purge.
        if is_first || was_under_way {
            self.next_round(facts)
        } else if facts.needs.warm {
            self.insists = true;
            self.next_round(facts)
        } else {
            alone(Reason::Outrun)
        }
    }

    /// A page that says that it is private is believed at once, unless it was shared until now.
    fn after_unshareable(&mut self, reason: Reason, certainty: Certainty, facts: &Facts<'_>) -> Action {
        let is_in_doubt = match certainty {
            Certainty::OfCaller | Certainty::Occasional => true,
            Certainty::Stated => facts.was_shared,
            Certainty::Certain => false,
        };
        if is_in_doubt && self.is_first(Letdown::Personal) {
            self.next_round(facts)
        } else {
            Action::GoAlone { reason, marks_key: true }
        }
    }

    /// One call is made again. If that fails too, the rest are refused, unless the failures may be others' alone.
    fn after_failure(
        &mut self,
        blame: Blame,
        answer: Option<Fit>,
        is_paused: bool,
        facts: &Facts<'_>,
    ) -> Action {
        let may_be_personal = blame == Blame::Caller || facts.needs.credentials;
        match answer {
            _ if facts.found >= Reuse::OnError => Action::Cover(Reason::OriginFailed),
            Some(Fit::Usable(reuse)) => Action::Take(reuse),
            _ if is_paused => Action::Refuse(Reason::OriginFailed),
            Some(Fit::Unusable { is_other_variant, was_under_way }) => {
                self.after_misfit(is_other_variant, was_under_way, facts)
            }
            _ if may_be_personal && self.is_first(Letdown::Failure) => self.next_round(facts),
            _ if may_be_personal => alone(Reason::OriginFailed),
            _ if blame == Blame::Node && self.is_first(Letdown::Failure) => self.next_round(facts),
            _ => Action::Refuse(Reason::OriginFailed),
        }
    }

    fn next_round(&mut self, facts: &Facts<'_>) -> Action {
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds < MOST_ROUNDS { self.rejoin(facts) } else { alone(Reason::Outrun) }
    }

    fn rejoin(&self, facts: &Facts<'_>) -> Action {
        if self.phase == Phase::Waiting && facts.is_late { after_timeout(facts) } else { Action::Rejoin }
    }

    /// Notes the letdown, and returns whether it is the first of its kind.
    fn is_first(&mut self, letdown: Letdown) -> bool {
        self.letdowns.get_mut(letdown as usize).is_some_and(|was_met| !std::mem::replace(was_met, true))
    }
}

fn before_wait(is_over: bool, facts: &Facts<'_>) -> Action {
    match facts.found {
        Reuse::Fresh => Action::Serve { refreshes: false },
        _ if is_over => Action::Wait,
        Reuse::WhileRefreshing => Action::Serve { refreshes: false },
        _ => reason_to_pass(facts).map_or(Action::Wait, alone),
    }
}

fn reason_to_pass(Facts { needs, advice, .. }: &Facts<'_>) -> Option<Reason> {
    let marked = advice.pass.filter(|_| !needs.warm).map(|(reason, _)| reason);
    marked.or((needs.fills != Fills::Always).then_some(Reason::Partial))
}

/// A signed-in user may have waited for another's private page, which says nothing of their own.
fn after_timeout(facts: &Facts<'_>) -> Action {
    if facts.needs.credentials && facts.found == Reuse::Never {
        alone(Reason::Timeout)
    } else {
        cover_or_refuse(Reason::Timeout, facts)
    }
}

fn cover_or_refuse(reason: Reason, facts: &Facts<'_>) -> Action {
    if facts.found >= Reuse::OnError { Action::Cover(reason) } else { Action::Refuse(reason) }
}

fn alone(reason: Reason) -> Action {
    Action::GoAlone { reason, marks_key: false }
}
