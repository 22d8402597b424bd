//! The origin is called once, and only the lease's holder writes.

use std::collections::HashMap;

use super::sharing::follows_its_changed_request;
use super::{MOMENTARY, Run, TRUST};
use crate::simulation::history::{Answer, Call, Under};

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
    let good_until = if run.is_calm(page, span.clone()) {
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
            && !follows_its_changed_request(run, second)
    } else if began < first.during.end {
        // Until a URL is known to vary, nobody can tell which variant its fill will turn out to be.
        first.under == second.under || !page.varies()
    } else {
        first.answer == Answer::Page && began < good_until && !may_refill
    }
}

/// Calls are numbered as they begin, and one lease has one holder at a time.
pub(super) fn overwrite(run: &Run) -> Option<String> {
    let calls = &run.history.calls;
    let mut latest = HashMap::new();
    run.history.commits.iter().find_map(|commit| {
        let call = &calls[commit.call];
        if commit.was_taken_over {
            return Some(format!("{call:?} was stored without its lease"));
        }
        let newer = if call.under == Under::Nothing {
            // It takes the lease only afterwards, so its order rests on the nodes' clocks. One that
            // has been without the store may never have had its clock corrected.
            let lead_up = call.during.start.saturating_sub(TRUST)..call.during.start;
            let replaced = commit.replaced.filter(|_| run.history.is_connected(call.pid, lead_up));
            replaced.filter(|other| call.during.start + MOMENTARY < calls[*other].during.start)?
        } else {
            latest.insert(commit.lease, commit.call).filter(|other| *other > commit.call)?
        };
        Some(format!("{call:?} was stored after {:?}", calls[newer]))
    })
}
