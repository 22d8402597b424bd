//! Checks a finished run against the promises, each under the conditions in which it is made.

mod files;
mod fills;
mod holds;
mod purges;
mod replies;
mod sharing;
mod sick_nodes;
#[cfg(feature = "values")]
mod values;
mod waits;

use std::ops::Range;
use std::time::Duration;

use super::history::{Answer, Call, Fault, Moment, NEVER, Pid, Sickness, Trouble, Under, Visit};
use super::script::Run;
use super::site::{Ask, Page};
use super::{ms, secs};
use crate::purge::sync::{EPOCH_STORM, SYNC_INTERVAL};

/// A push and the few round trips that follow it, on healthy links.
const MOMENTARY: Duration = ms(60);

/// A call that takes no longer than this is the only one.
#[cfg(feature = "values")]
const ONLY_SLOW: Duration = secs(10);

/// The least time for which a node that is cut off trusts what it has.
const TRUST: Duration = secs(5);

/// Describes the first breach that it finds.
type Check = fn(&Run) -> Option<String>;

const CHECKS: [(&str, Check); 14] = [
    ("one fill", fills::second_fill),
    ("a late leader replaces nothing newer", fills::overwrite),
    ("waiting is short", waits::long_wait),
    ("nobody waits with an entry on hand", waits::needless_wait),
    ("a hard purge holds", purges::purged_reply),
    ("what is fetched during a hold ends with it", holds::outlived_hold),
    ("only a purge makes a warmed page absent", purges::wrongly_absent),
    ("nobody gets another's response", replies::foreign_reply),
    ("nothing is served past its time", replies::expired_reply),
    ("only the origin fails a request", replies::unexplained_failure),
    ("every request is answered", replies::unanswered),
    ("no single answer turns off single flight", sharing::needless_pass),
    ("a sick origin fails no other node's request", sick_nodes::foreign_failure),
    ("an origin that fails everywhere is called twice", sick_nodes::third_call),
];

/// The name of each broken promise, and the evidence.
pub(super) fn broken(run: &Run) -> Vec<(&'static str, String)> {
    let checks = CHECKS.iter().chain(&files::CHECKS);
    #[cfg(feature = "values")]
    let checks = checks.chain(&values::CHECKS);
    checks.filter_map(|(promise, check)| Some((*promise, check(run)?))).collect()
}

impl Run {
    fn with_lead_up(&self, page: Page, span: Range<Moment>) -> Range<Moment> {
        let at_work = |call: &Call| call.during.start..call.during.end.min(call.during.start + call.latency);
        self.with_lead_up_of(self.history.calls_for(page).map(at_work), span)
    }

    /// A fault's effects last until the fills and leases that it touched are over.
    fn with_lead_up_of(
        &self,
        fills: impl Iterator<Item = Range<Moment>>,
        span: Range<Moment>,
    ) -> Range<Moment> {
        let settling = self.settings.limits.lease + secs(2);
        let earliest = span.start.saturating_sub(settling);
        let under_way = fills.filter(|fill| earliest < fill.end && fill.start < earliest);
        under_way.map(|fill| fill.start).min().unwrap_or(earliest)..span.end
    }

    /// How long a sync may be put off within `span`, because the log is lost again and again.
    fn sync_delay(&self, span: Range<Moment>) -> Duration {
        let (count, within) = EPOCH_STORM;
        let lately = span.start.saturating_sub(within + 2 * SYNC_INTERVAL)..span.end;
        let epochs = self.history.epochs.iter().filter(|began| lately.contains(began));
        if epochs.count() >= count { SYNC_INTERVAL } else { Duration::ZERO }
    }

    fn has_clock_step(&self, span: Range<Moment>) -> bool {
        let mut faults = self.history.faults_in(span);
        faults.any(|fault| matches!(fault.trouble, Trouble::ClockSetForward(_) | Trouble::ClockSetBack(_)))
    }

    /// By how much steps of the store's clock may lengthen the life of what `maker` began at the start of `span`, for a
    /// `reader` at its end. A step back does so for good, and a step forward until the reader has heard of it.
    fn clock_lag(&self, maker: Pid, reader: Pid, span: Range<Moment>) -> Duration {
        let lag = |fault: &Fault| match fault.trouble {
            _ if span.end < fault.during.start => None,
            Trouble::ClockSetBack(step) => {
                (span.start < self.connected_for_a_while(maker, fault.during.start)).then_some(step)
            }
            Trouble::ClockSetForward(step) => {
                (span.end < self.connected_for_a_while(reader, fault.during.start)).then_some(step)
            }
            _ => None,
        };
        self.history.faults.iter().filter_map(lag).sum()
    }

    /// A caller's time to wait runs on while its own process is frozen. And a fill that hangs keeps its lease if it is
    /// the second to try.
    fn may_time_out(&self, pid: Pid, span: Range<Moment>) -> bool {
        self.history.faults_in(span.clone()).any(|fault| fault.trouble == Trouble::Frozen(pid))
            || (self.has_a_hang(span.clone()) && !self.has_a_sound_origin(pid, span))
    }

    fn has_a_hang(&self, span: Range<Moment>) -> bool {
        self.history.faults_in(span).any(|fault| matches!(fault.trouble, Trouble::Sick(_, Sickness::Hangs)))
    }

    fn is_calm(&self, page: Page, span: Range<Moment>) -> bool {
        self.history.faults_in(self.with_lead_up(page, span)).next().is_none()
    }

    /// Whether the process ran without the store, and with no other trouble, all that time.
    fn is_alone(&self, pid: Pid, page: Page, span: Range<Moment>) -> bool {
        let span = self.with_lead_up(page, span);
        let faults = || self.history.faults_in(span.clone());
        self.has_a_sound_origin(pid, span.clone())
            && faults().any(|fault| {
                fault.trouble == Trouble::CutOff(pid)
                    && fault.during.start <= span.start
                    && span.end <= fault.during.end
            })
    }

    /// The user whose own entries the request gets.
    fn partition(&self, ask: Ask) -> Option<usize> {
        ask.user.filter(|_| self.settings.partition_by_cookie && ask.has_cookie())
    }

    fn has_credentials(&self, ask: Ask) -> bool {
        ask.user.is_some() && self.partition(ask).is_none()
    }

    /// Whether both belong in one flight, for as long as their URL is not known to vary.
    fn share_a_lane(&self, one: Ask, other: Ask) -> bool {
        let lane = |ask: Ask| (ask.page, self.partition(ask), self.has_credentials(ask));
        lane(one) == lane(other)
    }

    fn calls_in_lane(&self, ask: Ask) -> impl Iterator<Item = &Call> {
        self.history.calls.iter().filter(move |call| self.share_a_lane(call.ask, ask))
    }

    /// Whether the origin's usual answer to it may go to others.
    fn can_be_shared(&self, ask: Ask) -> bool {
        !(ask.is_private() || (ask.page == Page::Greeting && self.has_credentials(ask)))
    }

    /// Whether both belong in one flight, and the usual answer to one will do for the other.
    fn share_a_fill(&self, one: Ask, other: Ask) -> bool {
        self.share_a_lane(one, other)
            && self.can_be_shared(one)
            && (one.language == other.language || !one.page.varies())
    }

    /// Whether a cookie within `span` may have been the second in a row, which shows that a page is personal now.
    fn may_be_withdrawn(&self, page: Page, span: &Range<Moment>) -> bool {
        let earlier = self.history.calls_for(page).filter(|call| call.during.end < span.end);
        let strays: Vec<_> =
            earlier.filter(|call| matches!(call.answer, Answer::PageWithCookie | Answer::Refusal)).collect();
        strays.len() >= 2
            && strays.iter().any(|call| call.answer == Answer::PageWithCookie && span.start < call.during.end)
    }

    /// A caller that joins its node's wait for a fill does not read the store. While a URL is first found to vary, its
    /// own lease and its variants' are held side by side, so `stored` may have brought the caller's page meanwhile.
    fn may_join_a_fill_beside(&self, stored: &Call, visit: &Visit) -> bool {
        let arrived = visit.during.start;
        // A caller that hangs up leaves its request to wait on.
        let is_waiting =
            |it: &Visit| it.during.start < arrived && (it.reply.is_none() || arrived < it.during.end);
        let mut neighbours = self
            .history
            .visits
            .iter()
            .filter(|it| it.pid == visit.pid && self.share_a_lane(it.ask, visit.ask));
        let is_beside = |fill: &Call| {
            fill.under != Under::Nothing
                && [fill.under, stored.under].contains(&Under::Url)
                && fill.during.start < stored.during.end + MOMENTARY
                && arrived < fill.during.end + MOMENTARY
                && fill.during != stored.during
        };
        visit.ask.page.varies() && self.calls_in_lane(visit.ask).any(is_beside) && neighbours.any(is_waiting)
    }

    /// When those who wait for the call have surely learnt how it ended.
    fn known_by(&self, call: &Call) -> Moment {
        let end = call.during.end;
        let faults = self.history.faults_in(call.during.start..end + MOMENTARY);
        // A lost push costs a lease, and a frozen node hears nothing until it thaws.
        let troubled_until = faults.map(|fault| fault.during.end).filter(|until| *until < NEVER).max();
        troubled_until.map_or(end, |until| until.max(end) + self.settings.limits.lease) + MOMENTARY
    }

    /// A fill under another lease that began later and ended sooner keeps its place, and expires sooner. The nodes'
    /// clocks cannot order two that began within a moment.
    fn surely_fresh_until(&self, call: &Call) -> Moment {
        let rivals = self
            .history
            .calls_for(call.ask.page)
            .filter(|it| call.during.start < it.during.start + MOMENTARY);
        rivals.map(|rival| rival.during.end).fold(call.during.end, Moment::min)
            + self.settings.ttl.mul_f64(1.0 - self.settings.jitter)
            - MOMENTARY
    }
}
