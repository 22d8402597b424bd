//! A call that comes after a `put` or a hard purge gets nothing that was loaded before it, nor made from that.

use super::Run;
use crate::simulation::history::Purged;
use crate::simulation::promises::TRUST;
use crate::simulation::promises::purges::{Arrival, binds};
use crate::simulation::values::{Got, Load, Maker, Read, Subject};

pub(super) fn purged_value(run: &Run) -> Option<String> {
    first_breach(run, |read, load| {
        let arrival = arrival_of(run, read);
        run.purges_naming(|subject| subject.names(load.item))
            .find(|purge| precedes(load, purge) && binds(run, purge, arrival))
    })
}

pub(super) fn purged_part(run: &Run) -> Option<String> {
    first_breach(run, |read, load| purge_of_a_part(run, load, arrival_of(run, read)))
}

/// A missing item is a breach only if it is one whichever load it came from.
fn first_breach<'a>(
    run: &'a Run,
    purge_of: impl Fn(&Read, &'a Load) -> Option<&'a Purged>,
) -> Option<String> {
    let ledger = &run.history.values;
    ledger.reads.iter().filter(|read| !run.may_be_absent(read)).find_map(|read| {
        let sources = ledger.sources_of(read);
        let purges: Option<Vec<_>> = sources.iter().map(|load| purge_of(read, load)).collect();
        Some(format!("{read:?} got {:?} despite {:?}", sources.last()?, purges?.last()?))
    })
}

fn arrival_of(run: &Run, read: &Read) -> Arrival {
    Arrival {
        pid: read.pid,
        at: read.during.start,
        covers_a_failure: run.may_cover_a_failure(read),
        trust: run.settings.limits.trust,
    }
}

/// Of two puts at once, either may win.
fn precedes(load: &Load, purge: &Purged) -> bool {
    !purge.soft && (if load.is_put() { load.during.end } else { load.during.start }) < purge.during.start
}

fn purge_of_a_part<'a>(run: &'a Run, made: &Load, arrival: Arrival) -> Option<&'a Purged> {
    let ledger = &run.history.values;
    ledger.parts_of(made).iter().find_map(|part| {
        let covers_a_failure = arrival.covers_a_failure || run.may_cover_a_failure(part);
        // A node that is cut off trusts what it has made from the time that it began to, however old the parts.
        let arrival =
            Arrival { covers_a_failure, trust: arrival.trust + run.settings.limits.trust, ..arrival };
        if let Some(Got::Value(source)) = part.got {
            let source = &ledger.loads[source];
            run.purges_naming(|subject| subject.names(part.item))
                .find(|purge| precedes(source, purge) && binds(run, purge, arrival))
                .or_else(|| purge_of_a_part(run, source, arrival))
        } else {
            // What was made without the value is out of date too, once its key is written.
            run.purges_naming(|subject| subject == Subject::Key(part.item)).find(|purge| {
                !purge.soft && part.during.end < purge.during.start && binds(run, purge, arrival)
            })
        }
    })
}

pub(super) fn wrongly_missing(run: &Run) -> Option<String> {
    let ledger = &run.history.values;
    let mut missing = ledger
        .reads
        .iter()
        .filter(|read| read.got == Some(Got::Missing) && ledger.sources_of(read).is_empty());
    missing.find_map(|read| {
        if !run.may_be_absent(read) {
            return Some(format!("{read:?}, which no loader had missed"));
        }
        let warmed = ledger.loads_of(read.item).find(|load| {
            let stored_by = match load.by {
                Maker::Put { purge } => run.history.purges[purge].confirmed.then_some(load.during.end),
                Maker::Read(id) => {
                    (ledger.reads[id].got == Some(Got::Warmed(true))).then_some(ledger.reads[id].during.end)
                }
            };
            let span = load.during.start.saturating_sub(TRUST)..read.during.end;
            // A later load takes its place, and may be made from other parts. A node that has purged while it was cut
            // off may know only an earlier one.
            let has_unsent_purge = !run.history.is_connected(read.pid, load.during.start..read.during.end)
                && run
                    .history
                    .purges
                    .iter()
                    .any(|it| it.pid == read.pid && !it.confirmed && it.during.start < span.end);
            let mut others = ledger
                .loads_of(read.item)
                .filter(|it| has_unsent_purge || it.during.start >= load.during.start);
            stored_by.is_some_and(|at| at < read.during.start)
                && !others.any(|it| run.may_be_undone(it, &span, false) && it.during.start < span.end)
        })?;
        Some(format!("{read:?} came after {warmed:?}"))
    })
}
