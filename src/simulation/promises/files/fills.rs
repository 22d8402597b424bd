//! While all is calm, the origin sends each body or slice once.

use std::ops::Range;

use crate::http::fetch::FEED_AFTER;
use crate::simulation::files::{Fetch, File, Part, Sent};
use crate::simulation::history::{Moment, Under, overlap};
use crate::simulation::promises::{MOMENTARY, Run};

pub(super) fn second_fill(run: &Run) -> Option<String> {
    let fetches = &run.history.files.fetches;
    let mut pairs = fetches
        .iter()
        .enumerate()
        .flat_map(|(at, first)| fetches[at + 1..].iter().map(move |it| (first, it)));
    let (first, second) = pairs.find(|(first, second)| is_needless(run, first, second))?;
    Some(format!("{second:?} was needless after {first:?}"))
}

fn is_needless(run: &Run, first: &Fetch, second: &Fetch) -> bool {
    let (file, began) = (first.file, second.during.start);
    // Each version's slices have keys of their own, and a download seeks those of the version that it began with.
    let is_same_version = first.version == second.version && !run.history.files.found_a_change(second);
    let brought_it = match (first.part, second.part) {
        (Part::Entry, Part::Entry) => began + MOMENTARY < first.during.start + run.settings.ttl,
        (Part::Entry, Part::Slice(index)) => {
            is_same_version && index == first.slice && first.sent == Sent::Whole
        }
        // No run lasts until a slice is stale.
        (Part::Slice(_), part) => is_same_version && part == first.part,
    };
    // Letdowns send waiters to the origin alone, and one body that cannot be shared marks its key.
    let since = if second.under == Under::Nothing { Moment::ZERO } else { first.during.start };
    let mut earlier = run.history.files.fetches_of(file).filter(|it| it.during.start < began);
    (brought_it && second.file == file && first.under != Under::Nothing)
        && matches!(first.sent, Sent::Whole | Sent::NotModified)
        && earlier.all(|fetch| fetch.during.start < since || can_be_stored(fetch, began))
        && is_undisturbed(run, file, since..began)
}

fn can_be_stored(fetch: &Fetch, by: Moment) -> bool {
    // A node may let go of a feed between two of its pieces.
    let until = if fetch.sent == Sent::Unfinished { by } else { fetch.during.end };
    let may_be_feed = fetch.file == File::Bare && fetch.during.start + FEED_AFTER < until + MOMENTARY;
    fetch.sent != Sent::Failure && fetch.file != File::Overgrown && !may_be_feed
}

/// A slice of another version purges its file.
fn is_undisturbed(run: &Run, file: File, span: Range<Moment>) -> bool {
    let (ledger, lead_up) = (&run.history.files, run.with_fetches_lead_up(file, span.clone()));
    run.history.faults_in(lead_up.clone()).next().is_none()
        && !run.purges_of_file(file).any(|purge| run.may_land_in(purge, &span))
        && !ledger.fetches_of(file).any(|it| ledger.found_a_change(it) && overlap(&it.during, &lead_up))
}
