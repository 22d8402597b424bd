//! All that happened to files in a run.

use std::ops::Range;

use super::{File, Pace, SLICE};
use crate::CacheStatus;
use crate::model::ids::Digest;
use crate::simulation::history::{Moment, Pid, Under};

/// What a fetch is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Part {
    /// The file's own entry. For a sliced file, the first slice comes with it.
    Entry,
    Slice(usize),
}

/// How the origin ended a fetch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Sent {
    Whole,
    NotModified,
    /// Before the head, or within the body.
    Failure,
    /// It is under way, or the node let go of it.
    Unfinished,
}

/// One call to the origin for a file.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Fetch {
    pub(in crate::simulation) pid: Pid,
    pub(in crate::simulation) download: usize,
    pub(in crate::simulation) file: File,
    pub(in crate::simulation) part: Part,
    /// The slice in which its bytes begin. A fetch of a sliced file's entry brings that slice too.
    pub(in crate::simulation) slice: usize,
    pub(in crate::simulation) version: usize,
    pub(in crate::simulation) under: Under,
    pub(in crate::simulation) sent: Sent,
    /// Up to the last that the origin has sent.
    pub(in crate::simulation) during: Range<Moment>,
}

/// The head of a 200 or a 206.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Head {
    /// The one that fetched or last renewed it.
    pub(in crate::simulation) fetch: usize,
    /// What it says that the body is, of the file.
    pub(in crate::simulation) bytes: Range<usize>,
    pub(in crate::simulation) cache: CacheStatus,
    pub(in crate::simulation) at: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) enum Ending {
    Clean,
    /// With the error's text.
    Cut(String),
    /// An error, or a status that is not a success.
    Refused,
    HungUp,
}

/// One request to a node for a file.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Download {
    pub(in crate::simulation) pid: Pid,
    pub(in crate::simulation) file: File,
    pub(in crate::simulation) range: Option<Range<usize>>,
    pub(in crate::simulation) pace: Pace,
    pub(in crate::simulation) head: Option<Head>,
    pub(in crate::simulation) received: usize,
    /// The one that has every byte so far at its place, if any does.
    pub(in crate::simulation) version: Option<usize>,
    pub(in crate::simulation) ending: Option<Ending>,
    pub(in crate::simulation) during: Range<Moment>,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::simulation) struct Ledger {
    pub(in crate::simulation) fetches: Vec<Fetch>,
    pub(in crate::simulation) downloads: Vec<Download>,
    /// Each with its place among the history's purges.
    pub(in crate::simulation) purges: Vec<(File, usize)>,
    /// Each makes a new version.
    pub(super) changes: Vec<(File, Moment)>,
    /// The key of the sliced file's own entry.
    sliced_key: Option<Digest>,
}

impl Ledger {
    /// A file's entry and its first slice are asked for alike, so the `key` of the fetch's lease must tell.
    /// No slice is sought before the entry has been.
    pub(super) fn part_for(
        &mut self,
        download: usize,
        key: Option<Digest>,
        range: Option<&Range<usize>>,
    ) -> Part {
        let download = &self.downloads[download];
        // What goes alone is a slice, or else the client's own request.
        let is_slice = download.file == File::Sliced
            && key.map_or(range != download.range.as_ref(), |key| key != *self.sliced_key.get_or_insert(key));
        range.filter(|_| is_slice).map_or(Part::Entry, |range| Part::Slice(range.start / SLICE))
    }

    pub(in crate::simulation) fn fetches_of(&self, file: File) -> impl Iterator<Item = &Fetch> {
        self.fetches.iter().filter(move |fetch| fetch.file == file)
    }

    /// Each download that got a head, with that head and its fetch.
    pub(in crate::simulation) fn answered(&self) -> impl Iterator<Item = (&Download, &Head, &Fetch)> {
        self.downloads
            .iter()
            .filter_map(|it| it.head.as_ref().map(|head| (it, head, &self.fetches[head.fetch])))
    }

    /// Whether it was for a slice, and found another version than its download's. The head waits for the first slice,
    /// so until then the download may be of any earlier entry.
    pub(in crate::simulation) fn found_a_change(&self, fetch: &Fetch) -> bool {
        let began = fetch.during.start;
        let is_another = |entry: &Fetch| entry.version != fetch.version && entry.during.start < began;
        fetch.part != Part::Entry
            && match self.downloads[fetch.download].head.as_ref().filter(|head| head.at < began) {
                Some(head) => is_another(&self.fetches[head.fetch]),
                None => self.fetches_of(fetch.file).any(|it| it.part == Part::Entry && is_another(it)),
            }
    }

    /// Whether the origin could still send that fetch's bytes at this moment.
    pub(in crate::simulation) fn can_repeat(&self, fetch: &Fetch, at: Moment) -> bool {
        let changes = self.changes.iter().filter(|(file, changed)| *file == fetch.file && *changed < at);
        fetch.file != File::Bare && changes.count() == fetch.version
    }

    pub(in crate::simulation) fn ends(&self) -> impl Iterator<Item = (Pid, Moment)> {
        self.downloads.iter().map(|it| (it.pid, it.during.end))
    }

    pub(in crate::simulation) fn lines(&self, began: impl Fn(usize) -> Moment) -> Vec<(Moment, String)> {
        let fetches =
            self.fetches.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}")));
        let downloads =
            self.downloads.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}")));
        let purges = self.purges.iter().map(|(file, purge)| (began(*purge), format!("purge of {file:?}")));
        let changes = self.changes.iter().map(|(file, at)| (*at, format!("{file:?} changes")));
        fetches.chain(downloads).chain(purges).chain(changes).collect()
    }
}
