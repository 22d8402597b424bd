//! While all is calm, the fleet loads a value once, and not at all after a `put`.

use std::ops::Range;
use std::time::Duration;

use super::Run;
use crate::purge::sync::SYNC_INTERVAL;
use crate::simulation::history::{Fault, Moment, NEVER, Trouble, overlap};
use crate::simulation::promises::{MOMENTARY, ONLY_SLOW};
use crate::simulation::secs;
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
        !first.is_put() && began < first.during.start + ONLY_SLOW && !may_have_gone_alone(run, second)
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
    if load.during.end == NEVER {
        return Moment::ZERO;
    }
    let fresh_until = |part: &Read| {
        let of_source = |source: &&Load| {
            let span = source.during.start.saturating_sub(MOMENTARY)..part.during.end;
            let may_be_stale = run.may_be_undone(source, &span, true) || run.may_cover_a_failure(part);
            if may_be_stale {
                return Moment::ZERO;
            }
            surely_fresh_until(run, source).saturating_sub(time_skipped(run, span))
        };
        ledger.sources_of(part).iter().map(of_source).fold(NEVER, Moment::min)
    };
    // A put's life begins with its purge.
    let began = if load.is_put() { load.during.start } else { load.during.end };
    let ttl = run.ttl_of(load).mul_f64(1.0 - run.settings.jitter);
    let ttl = if may_be_contested(run, load) { ttl.min(secs(1)) } else { ttl };
    ledger.parts_of(load).iter().map(fresh_until).fold((began + ttl).saturating_sub(MOMENTARY), Moment::min)
}

/// A step forward of the store's clock ages a part for good, however long before the load that uses it.
fn time_skipped(run: &Run, span: Range<Moment>) -> Duration {
    let step =
        |fault: &Fault| if let Trouble::ClockSetForward(step) = fault.trouble { Some(step) } else { None };
    run.history.faults_in(span).filter_map(step).sum()
}

/// Whether it is a put that its node may have found too close to another purge of its key, or to one that it
/// never read. Its own purge counts as another if it was sent twice.
fn may_be_contested(run: &Run, load: &Load) -> bool {
    let Maker::Put { purge } = load.by else { return false };
    let lead_up = load.during.start.saturating_sub(secs(2) + SYNC_INTERVAL)..load.during.end;
    let mut others = run.history.purges.iter().enumerate().filter(|(id, _)| *id != purge);
    others.any(|(_, other)| run.may_land_in(other, &lead_up))
        || run.history.repeated_purges.iter().any(|at| load.during.contains(at))
}
