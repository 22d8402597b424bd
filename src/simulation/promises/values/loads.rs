//! While all is calm, the fleet loads a value once, and not at all after a `put`.

use super::Run;
use crate::simulation::history::{Moment, NEVER, overlap};
use crate::simulation::promises::MOMENTARY;
use crate::simulation::values::{How, Load, Loaded, Maker, Read};

pub(super) fn second_load(run: &Run) -> Option<String> {
    let loads = &run.history.values.loads;
    let mut pairs =
        loads.iter().enumerate().flat_map(|(at, first)| loads[at + 1..].iter().map(move |it| (first, it)));
    let (first, second) =
        pairs.find(|(first, second)| first.item == second.item && is_needless(run, first, second))?;
    Some(format!("{second:?} was needless after {first:?}"))
}

fn is_needless(run: &Run, first: &Load, second: &Load) -> bool {
    let Maker::Read(reader) = second.by else { return false };
    // A list's keys take their leases and their stamps a little before its loader is called.
    let (began, span) =
        (second.during.start, first.during.start.saturating_sub(MOMENTARY)..second.during.start);
    let is_surplus = if began < first.during.end {
        !first.is_put() && !may_have_gone_alone(run, second)
    } else {
        first.result != Loaded::Failure
            && began < surely_fresh_until(run, first)
            // A put holds no lease, so a load may have won it just before.
            && !(first.is_put() && began < first.during.end + MOMENTARY)
            && run.history.values.reads[reader].how != How::Warm
            && run.settings.early_refresh == 0.0
            && !run.may_be_undone(first, &span, true)
            && !may_be_replaced(run, first, second)
    };
    is_surplus
        && !may_have_gone_alone(run, first)
        && run.history.faults_in(run.with_loads_lead_up(first.item, span)).next().is_none()
}

/// A caller for whom two loads were of no use takes no lease, and stores nothing.
fn may_have_gone_alone(run: &Run, load: &Load) -> bool {
    let (Maker::Read(reader), ledger) = (load.by, &run.history.values) else { return false };
    let wait = ledger.reads[reader].during.start.saturating_sub(MOMENTARY)..load.during.start;
    ledger.loads_of(load.item).filter(|other| overlap(&other.during, &wait)).count() >= 2
}

/// Whether another load may have taken its place, and then been purged or gone stale.
fn may_be_replaced(run: &Run, first: &Load, second: &Load) -> bool {
    let since = first.during.start..second.during.start;
    // Of two puts at once, either may win.
    let is_rival =
        |it: &Load| if it.is_put() { overlap(&it.during, &since) } else { since.contains(&it.during.start) };
    run.history.values.loads_of(first.item).any(|it| it.during.start != first.during.start && is_rival(it))
}

fn surely_fresh_until(run: &Run, load: &Load) -> Moment {
    let ledger = &run.history.values;
    let may_be_stale = |part: &Read| {
        ledger.sources_of(part).iter().any(|source| {
            let span = source.during.start.saturating_sub(MOMENTARY)..part.during.end;
            surely_fresh_until(run, source) < part.during.end
                || run.may_be_undone(source, &span, true)
                || run.may_cover_a_failure(part)
        })
    };
    if load.during.end == NEVER || ledger.parts_of(load).iter().any(may_be_stale) {
        return Moment::ZERO;
    }
    // A put's life begins with its purge.
    let began = if load.is_put() { load.during.start } else { load.during.end };
    (began + run.ttl_of(load).mul_f64(1.0 - run.settings.jitter)).saturating_sub(MOMENTARY)
}
