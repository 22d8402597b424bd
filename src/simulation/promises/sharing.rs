//! No single answer turns off single flight for responses that can be shared.

use std::time::Duration;

use super::{MOMENTARY, Run};
use crate::simulation::history::{Answer, Call, NEVER, Pid, Trouble, Under, Visit, overlap};
use crate::simulation::secs;
use crate::simulation::site::{Form, Page};

/// How long a node holds an answer against its key.
const REMEMBERED_FOR: Duration = secs(30);

pub(super) fn needless_pass(run: &Run) -> Option<String> {
    let mut passes = run.history.calls.iter().filter(|call| call.under == Under::Nothing);
    let pass = passes.find(|pass| {
        could_share(run, pass) && !has_waited_enough(run, pass) && !follows_two_unshareable(run, pass)
    })?;
    Some(format!("{pass:?} went alone"))
}

/// A HEAD with credentials cannot be sent as a GET, and a signed range cannot be dropped.
fn could_share(run: &Run, pass: &Call) -> bool {
    let can_fill = match pass.ask.form {
        Form::Whole => true,
        Form::Range => !pass.ask.is_signed(),
        Form::Head => !run.has_credentials(pass.ask),
    };
    can_fill && run.can_be_shared(pass.ask) && !follows_its_changed_request(run, pass)
}

/// A request is sent as it came if its own fill changed it and brought what may not be shared.
pub(super) fn follows_its_changed_request(run: &Run, pass: &Call) -> bool {
    let may_get_validators = pass.ask.page == Page::Public && !pass.ask.is_signed();
    let mut fills =
        run.history.calls.iter().filter(|it| it.visit == pass.visit && it.under != Under::Nothing);
    (pass.ask.form != Form::Whole || may_get_validators) && fills.any(|fill| fill.answer != Answer::Page)
}

/// A waiter bears each kind of letdown once, and a second variant counts as an unusable entry. And time runs
/// out while a process is frozen.
fn has_waited_enough(run: &Run, pass: &Call) -> bool {
    let (page, visit) = (pass.ask.page, &run.history.visits[pass.visit]);
    // What a signed-in user's fill stores ends the wait of guests too, and the other way round.
    let ends_its_wait = |fill: &Call| {
        run.share_a_lane(fill.ask, pass.ask)
            || (fill.answer == Answer::Page
                && run.can_be_shared(fill.ask)
                && run.partition(fill.ask) == run.partition(pass.ask))
    };
    let earlier = run
        .history
        .calls_for(page)
        .filter(|fill| fill.during.start < pass.during.start && ends_its_wait(fill));
    let awaited: Vec<_> = earlier.filter(|fill| was_awaited(run, fill, visit)).collect();
    let count = |is_letdown: &dyn Fn(&Call) -> bool| awaited.iter().filter(|fill| is_letdown(fill)).count();
    let is_other_variant = |fill: &Call| page.varies() && fill.ask.language != pass.ask.language;
    let may_be_unusable = |fill: &Call| {
        let span = fill.during.start..pass.during.start;
        run.may_be_purged(page, &span, true) || !run.is_calm(page, span)
    };
    let mut faults = run.history.faults_in(visit.during.start..pass.during.start);
    count(&|fill| fill.answer != Answer::Page) >= 2
        || count(&may_be_unusable) >= 2
        || count(&|fill| is_other_variant(fill) || may_be_unusable(fill)) >= 3
        || faults.any(|fault| fault.trouble == Trouble::Frozen(pass.pid))
}

fn was_awaited(run: &Run, fill: &Call, visit: &Visit) -> bool {
    // A caller that hangs up leaves its request to wait on.
    let wait = visit.during.start..if visit.reply.is_some() { visit.during.end } else { NEVER };
    // A response that was fetched alone ends a wait too, if it is stored.
    let was_stored = || run.history.commits.iter().any(|commit| run.history.calls[commit.call] == *fill);
    (fill.under != Under::Nothing || was_stored()) && overlap(&(fill.during.start..run.known_by(fill)), &wait)
}

/// Two in a row, as far as the node can tell: it heard of both, and has stored nothing for the request since.
fn follows_two_unshareable(run: &Run, pass: &Call) -> bool {
    let (history, arrived) = (&run.history, run.history.visits[pass.visit].during.start);
    let earlier = || run.calls_in_lane(pass.ask).filter(|call| call.during.end < pass.during.start);
    let stored = history.commits.iter().map(|commit| &history.calls[commit.call]).filter(|call| {
        call.pid == pass.pid && run.share_a_fill(call.ask, pass.ask) && run.known_by(call) < arrived
    });
    let cleared = stored.map(|call| call.during.end).max().unwrap_or_default();
    // The first may be that much older than the second, which may be that much older than the request.
    let since = cleared.max(arrived.saturating_sub(2 * REMEMBERED_FOR + MOMENTARY));
    let unshareable = earlier().filter(|call| match call.answer {
        // It has no `Vary`, so it may stand for any variant.
        Answer::Refusal => true,
        Answer::PageWithCookie => run.share_a_fill(call.ask, pass.ask),
        Answer::Page | Answer::Failure => false,
    });
    unshareable.filter(|call| since < run.known_by(call) && has_heard_of(run, call, pass.pid)).count() >= 2
}

fn has_heard_of(run: &Run, call: &Call, pid: Pid) -> bool {
    let mut visits =
        run.history.visits.iter().filter(|it| it.pid == pid && run.share_a_lane(it.ask, call.ask));
    call.pid == pid || visits.any(|visit| was_awaited(run, call, visit))
}
