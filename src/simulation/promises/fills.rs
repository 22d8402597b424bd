//! The origin is called once, and only the lease's holder writes.

use std::collections::HashMap;

use super::{MOMENTARY, Run, TRUST};
use crate::simulation::history::Call;
use crate::simulation::site::Page;

pub(super) fn second_fill(run: &Run) -> Option<String> {
    let calls = &run.history.calls;
    let mut pairs =
        calls.iter().enumerate().flat_map(|(at, first)| calls[at + 1..].iter().map(move |it| (first, it)));
    let (first, second) = pairs.find(|(first, second)| is_needless(run, first, second))?;
    Some(format!("{second:?} was needless after {first:?}"))
}

fn is_needless(run: &Run, first: &Call, second: &Call) -> bool {
    if first.fails || !run.share_a_fill(first.ask, second.ask) {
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
    let may_refill =
        second.ask.warm || run.settings.early_refresh > 0.0 || run.may_be_purged(page, &span, true);
    if began < first.during.end {
        // Until a URL is known to vary, nobody can tell which variant its fill will turn out to be.
        first.for_whole_url == second.for_whole_url || page != Page::Translated
    } else {
        began < good_until && !may_refill
    }
}

/// Calls are numbered as they begin, and one lease has one holder at a time.
pub(super) fn overwrite(run: &Run) -> Option<String> {
    let mut latest = HashMap::new();
    run.history.commits.iter().find_map(|commit| {
        if commit.was_taken_over {
            return Some(format!("{:?} was stored without its lease", run.history.calls[commit.call]));
        }
        let newer = latest.insert(commit.lease, commit.call).filter(|newer| *newer > commit.call)?;
        Some(format!("{:?} was stored after {:?}", run.history.calls[commit.call], run.history.calls[newer]))
    })
}
