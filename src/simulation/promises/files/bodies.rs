//! Every download ends: with the right bytes, or in an error that has a cause.

use crate::engine::Limits;
use crate::simulation::files::{Download, Ending, Fetch, File, Sent};
use crate::simulation::history::{NEVER, Sickness, Trouble, overlap};
use crate::simulation::script::Run;

pub(super) fn wrong_body(run: &Run) -> Option<String> {
    run.history.files.answered().find_map(|(download, head, fetch)| {
        // A server may ignore a range.
        let is_all = head.bytes == (0..download.file.length());
        let is_asked_for = is_all || download.range.as_ref() == Some(&head.bytes);
        let is_short = download.ending == Some(Ending::Clean) && download.received != head.bytes.len();
        // With no validator, the body may come from a later fetch than the head.
        let is_of_one_version = download.version.is_some_and(|version| {
            version == fetch.version || (!fetch.file.is_static() && version > fetch.version)
        });
        let mut sources =
            run.history.files.fetches_of(fetch.file).filter(|it| Some(it.version) == download.version);
        // A range may end before the cut, and a slice may be fetched again.
        let hides_a_cut = download.ending == Some(Ending::Clean)
            && (download.range.is_none() && download.file != File::Sliced)
            && sources.all(|it| it.sent == Sent::Failure);
        (!is_of_one_version || fetch.file != download.file || !is_asked_for || is_short || hides_a_cut)
            .then(|| format!("{download:?} of {fetch:?}"))
    })
}

pub(super) fn unexplained_cut(run: &Run) -> Option<String> {
    let mut cut = run.history.files.answered().filter(|(it, ..)| matches!(it.ending, Some(Ending::Cut(_))));
    let (download, _, fetch) = cut.find(|(download, _, fetch)| {
        !may_need_a_second_response(run, download, fetch) || can_go_on(run, download, fetch)
    })?;
    Some(format!("{download:?} of {fetch:?}"))
}

fn may_need_a_second_response(run: &Run, download: &Download, fetch: &Fetch) -> bool {
    match download.file {
        File::Sliced => may_lack_a_slice(run, download),
        _ => fetch.sent == Sent::Failure || may_lose_chunks(run, download, fetch),
    }
}

/// Whether the origin had the rest to give. Trouble with the store or with another node is no excuse.
fn can_go_on(run: &Run, download: &Download, first: &Fetch) -> bool {
    let ledger = &run.history.files;
    let lead_up = run.with_fetches_lead_up(download.file, download.during.clone());
    let failures: Vec<_> = ledger
        .fetches_of(download.file)
        .filter(|it| it.sent == Sent::Failure && (*it == first || overlap(&it.during, &lead_up)))
        .collect();
    let is_own = |fetch: &&Fetch| ledger.downloads[fetch.download] == *download;
    // A reader of a call that fails shares one more. It has no third if the origin fails that too, or if its time to
    // wait runs out while its own node is frozen.
    let may_time_out =
        run.history.faults_in(download.during.clone()).any(|it| it.trouble == Trouble::Frozen(download.pid));
    let has_failed = failures.iter().any(is_own) || failures.len() + usize::from(may_time_out) >= 2;
    let hangs = Trouble::Sick(download.pid, Sickness::Hangs);
    ledger.can_repeat(first, download.during.end)
        && !has_failed
        && !run.history.faults_in(download.during.clone()).any(|fault| fault.trouble == hangs)
}

fn may_lack_a_slice(run: &Run, download: &Download) -> bool {
    let (ledger, lead_up) =
        (&run.history.files, run.with_fetches_lead_up(download.file, download.during.clone()));
    ledger.fetches_of(download.file).filter(|fetch| fetch.during.start < download.during.end).any(|fetch| {
        let failed = fetch.sent == Sent::Failure || ledger.found_a_change(fetch);
        (failed && overlap(&fetch.during, &lead_up)) || may_lose_chunks(run, download, fetch)
    })
}

/// Whether trouble with the store, or with the node that fetched, may keep the fetch's bytes from the reader.
fn may_lose_chunks(run: &Run, download: &Download, fetch: &Fetch) -> bool {
    let history = &run.history;
    let has_room = run.settings.limits.body_bytes == Limits::default().body_bytes;
    let joined_on_the_leader = download.pid == fetch.pid && download.during.start < fetch.during.end;
    // The leader's node goes on. But a reader may come to a slice long after its fill.
    if has_room && joined_on_the_leader && download.file != File::Sliced {
        return false;
    }
    // A writer that has let go of its body still serves other nodes for as long as they read.
    let since_fetch = fetch.during.start..download.during.end;
    let may_follow =
        overlap(&fetch.during, &run.with_fetches_lead_up(download.file, download.during.clone()));
    !history.is_connected(download.pid, download.during.clone())
        || (may_follow && !history.is_connected(fetch.pid, since_fetch.clone()))
        // A writer that misses a follower's call may end its body without having stored any of it.
        || (may_follow && download.pid != fetch.pid && history.is_deaf(fetch.pid, fetch.during.clone()))
        || history
            .faults_in(since_fetch)
            .any(|fault| matches!(fault.trouble, Trouble::ChunkEvicted | Trouble::ClockSetForward(_)))
}

pub(super) fn hung_reader(run: &Run) -> Option<String> {
    let mut downloads = run.history.files.downloads.iter();
    let hung = downloads.find(|it| it.during.end == NEVER && run.history.survives(it.pid))?;
    Some(format!("{hung:?}"))
}
