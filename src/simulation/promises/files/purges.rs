//! A download that arrives after a hard purge joins no older stream, and reads no older chunk or slice.

use crate::Outcome;
use crate::simulation::files::{Download, Ending, Fetch, File, Head, Part, SLICE};
use crate::simulation::history::{Purged, Under};
use crate::simulation::promises::Run;
use crate::simulation::promises::purges::{Arrival, binds};

pub(super) fn purged_body(run: &Run) -> Option<String> {
    run.history.files.answered().find_map(|(download, head, fetch)| {
        let purge = binding(run, download, head).find(|purge| fetch.during.start < purge.during.start)?;
        Some(format!("{download:?} got {fetch:?} despite {purge:?}"))
    })
}

/// The slices of one version are alike, so only the origin can tell that each was fetched again.
pub(super) fn purged_slice(run: &Run) -> Option<String> {
    let ledger = &run.history.files;
    let whole =
        ledger.answered().filter(|(it, ..)| it.file == File::Sliced && it.ending == Some(Ending::Clean));
    // One that goes alone brings its own bytes.
    let mut sliced = whole.filter(|(_, head, _)| head.cache.outcome() != Outcome::Bypass);
    sliced.find_map(|(download, head, first)| {
        let goes_on_alone = |it: &Fetch| {
            (it.part, it.under) == (Part::Entry, Under::Nothing) && ledger.downloads[it.download] == *download
        };
        // Once the origin has lost its version, it may finish from purged slices.
        if !ledger.can_repeat(first, download.during.end) || ledger.fetches.iter().any(goes_on_alone) {
            return None;
        }
        let purge = binding(run, download, head).last()?;
        let since = purge.during.start..download.during.end;
        let was_fetched = |index: &usize| {
            let mut fetches = ledger.fetches_of(File::Sliced).filter(|it| since.contains(&it.during.start));
            fetches.any(|it| it.part == Part::Slice(*index) || (it.part == Part::Entry && *index == it.slice))
        };
        let index = (head.bytes.start / SLICE..head.bytes.end.div_ceil(SLICE)).find(|it| !was_fetched(it))?;
        Some(format!("{download:?} got an old slice {index} despite {purge:?}"))
    })
}

fn binding<'a>(run: &'a Run, download: &Download, head: &Head) -> impl Iterator<Item = &'a Purged> {
    let covers_a_failure = head.cache.outcome() == Outcome::Stale && head.cache.reason().is_some();
    let arrival = Arrival {
        pid: download.pid,
        at: download.during.start,
        covers_a_failure,
        trust: run.settings.limits.trust,
    };
    run.purges_of_file(download.file).filter(move |purge| !purge.soft && binds(run, purge, arrival))
}
