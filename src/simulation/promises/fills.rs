//! The origin is called once, and no response replaces a later one.

use super::sharing::follows_its_changed_request;
use super::{MOMENTARY, Run, TRUST};
use crate::simulation::history::{Answer, Call, Moment, Under};

pub(super) fn second_fill(run: &Run) -> Option<String> {
    let calls = &run.history.calls;
    let mut pairs =
        calls.iter().enumerate().flat_map(|(at, first)| calls[at + 1..].iter().map(move |it| (first, it)));
    let (first, second) = pairs.find(|(first, second)| is_needless(run, first, second))?;
    Some(format!("{second:?} was needless after {first:?}"))
}

fn is_needless(run: &Run, first: &Call, second: &Call) -> bool {
    if first.answer == Answer::Failure
        || first.under == Under::Nothing
        || !run.share_a_fill(first.ask, second.ask)
    {
        return false;
    }
    let (page, began) = (first.ask.page, second.during.start);
    let span = first.during.start..began;
    let is_calm = run.is_calm(page, span.clone());
    let good_until = if is_calm {
        run.surely_fresh_until(first)
    } else if first.pid == second.pid && run.is_alone(first.pid, page, span.clone()) {
        let kept = if run.settings.limits.near_bytes > 0 { TRUST - MOMENTARY } else { Default::default() };
        run.surely_fresh_until(first).min(first.during.start + kept)
    } else {
        return false;
    };
    let may_refill = second.ask.warm
        || run.settings.early_refresh > 0.0
        || run.may_be_purged(page, &span, true)
        || run.may_be_withdrawn(page, &span);
    if second.under == Under::Nothing {
        // It may go beside a fill, but not past an entry.
        first.answer == Answer::Page
            && first.during.end + MOMENTARY < began
            && began < good_until
            && !may_refill
            && !run.may_join_a_fill_beside(first, &run.history.visits[second.visit])
            && !follows_its_changed_request(run, second)
    } else if began < first.during.end {
        // Until a URL is known to vary, nobody can tell which variant its fill will turn out to be.
        (first.under == second.under || !page.varies())
            && (is_calm || !was_overtaken(run, first, began))
            && !may_be_taken_over(run, first, began)
    } else {
        first.answer == Answer::Page && began < good_until && !may_refill
    }
}

/// A warm-up takes the lease once two fills have been of no use to it, where a visitor would go alone.
fn may_be_taken_over(run: &Run, fill: &Call, by: Moment) -> bool {
    let is_beside = |it: &&Call| it.ask.warm && fill.during.start < it.during.start && it.during.start <= by;
    run.calls_in_lane(fill.ask).filter(is_beside).any(|warm_up| {
        let arrived = run.history.visits[warm_up.visit].during.start;
        let wait = arrived.saturating_sub(MOMENTARY)..warm_up.during.start;
        // It is offered whatever is stored meanwhile, by a call of any lane or by one that went alone.
        run.history.calls_for(fill.ask.page).filter(|it| wait.contains(&it.during.end)).count() >= 2
    })
}

/// A fill that holds no lease gives its callers the entry of one that ends sooner, and takes no more after that.
fn was_overtaken(run: &Run, fill: &Call, by: Moment) -> bool {
    let since = fill.during.start.saturating_sub(MOMENTARY)..by;
    run.history.calls_for(fill.ask.page).any(|it| it.answer == Answer::Page && since.contains(&it.during.end))
}

/// The order rests on the nodes' clocks, which agree to within a round trip once they have heard the store's.
pub(super) fn overwrite(run: &Run) -> Option<String> {
    let calls = &run.history.calls;
    run.history.commits.iter().find_map(|commit| {
        let call = &calls[commit.call];
        let replaced = &calls[commit.replaced?];
        let knew_the_time = |call: &Call| {
            let lead_up = call.during.start.saturating_sub(TRUST)..call.during.start;
            run.history.is_connected(call.pid, lead_up.clone())
                && !run.has_clock_step(lead_up.start..commit.at)
        };
        let is_older = call.during.start + MOMENTARY < replaced.during.start;
        (is_older && knew_the_time(call) && knew_the_time(replaced))
            .then(|| format!("{call:?} was stored over {replaced:?}"))
    })
}
