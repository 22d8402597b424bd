//! Every call gets an answer, for its own key, in date, and an error only from a loader.

use std::time::Duration;

use super::Run;
use crate::simulation::history::{Moment, NEVER, overlap};
use crate::simulation::link::TIMEOUT;
use crate::simulation::values::{Got, Load, Loaded, Read};

pub(super) fn foreign_value(run: &Run) -> Option<String> {
    let ledger = &run.history.values;
    ledger.reads.iter().find_map(|read| {
        let Some(Got::Value(load)) = read.got else { return None };
        let load = &ledger.loads[load];
        (load.item != read.item).then(|| format!("{read:?} got {load:?}"))
    })
}

pub(super) fn expired_value(run: &Run) -> Option<String> {
    let (ledger, settings) = (&run.history.values, &run.settings);
    ledger.reads.iter().filter(|read| !run.may_be_absent(read)).find_map(|read| {
        let window = match settings.strategy.stale_window() {
            _ if read.got == Some(Got::Missing) => Duration::ZERO,
            window if run.may_cover_a_failure(read) => window.max(settings.stale_if_error),
            window => window,
        };
        let sources = ledger.sources_of(read);
        let newest = sources.last()?;
        let is_expired = |load: &&Load| {
            let lag = run.clock_lag(load.pid, read.pid, oldest_part(run, load)..read.during.end);
            (stale_by(run, load) + lag).saturating_add(window) < read.during.start
        };
        sources.iter().all(is_expired).then(|| format!("{read:?} got {newest:?}"))
    })
}

/// When the earliest of the loads that went into this one began.
fn oldest_part(run: &Run, load: &Load) -> Moment {
    let ledger = &run.history.values;
    let sources = ledger.parts_of(load).iter().filter_map(|part| match part.got {
        Some(Got::Value(source)) => Some(oldest_part(run, &ledger.loads[source])),
        _ => None,
    });
    sources.fold(load.during.start, Moment::min)
}

/// What was made from a value expires with it, or as it arrives if that was stale by then.
fn stale_by(run: &Run, load: &Load) -> Moment {
    let ledger = &run.history.values;
    let parts = ledger.parts_of(load).iter().filter_map(|part| match part.got {
        Some(Got::Value(source)) => Some(stale_by(run, &ledger.loads[source])),
        _ => None,
    });
    let arrived = load.during.end + TIMEOUT;
    parts.fold(arrived + run.ttl_of(load), Moment::min).max(arrived)
}

pub(super) fn unexplained_failure(run: &Run) -> Option<String> {
    let ledger = &run.history.values;
    let read = ledger.reads.iter().find(|read| {
        let fails_it = |load: &Load| {
            load.result == Loaded::Failure
                && ledger.reads[read.list.clone()].iter().any(|it| it.item == load.item)
                && overlap(&load.during, &run.with_loads_lead_up(load.item, read.during.clone()))
        };
        let is_explained = match read.got {
            // The error is that of a whole list, so it may bear the number of another key's load.
            Some(Got::Error(named)) => ledger.loads.iter().any(|load| {
                load.during == ledger.loads[named].during && load.pid == read.pid && fails_it(load)
            }),
            Some(Got::Failed) => ledger.loads.iter().any(fails_it),
            Some(Got::TimedOut) => run.may_time_out_during(read),
            _ => true,
        };
        !is_explained
    })?;
    Some(format!("{read:?}"))
}

pub(super) fn foreign_failure(run: &Run) -> Option<String> {
    let ledger = &run.history.values;
    let read = ledger.reads.iter().find(|read| {
        let is_sound =
            |it: &Read| run.has_a_sound_origin(it.pid, run.with_loads_lead_up(it.item, it.during.clone()));
        matches!(read.got, Some(Got::Error(_) | Got::Failed))
            && ledger.reads[read.list.clone()].iter().all(is_sound)
    })?;
    Some(format!("{read:?}"))
}

pub(super) fn unanswered(run: &Run) -> Option<String> {
    let mut reads = run.history.values.reads.iter();
    reads
        .find(|read| read.during.end == NEVER && run.history.survives(read.pid))
        .map(|read| format!("{read:?}"))
}
