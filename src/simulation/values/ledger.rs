//! The values' part of a run's history.

use std::ops::Range;

use super::{How, Item, Subject};
use crate::simulation::history::{Moment, Pid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Loaded {
    /// The value is the number of this load.
    Found,
    Missing,
    /// An error or a panic.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Maker {
    /// The loader of this read.
    Read(usize),
    /// With its place among the history's purges.
    Put { purge: usize },
}

/// The making of one item. A loader that is called for a list makes one of these for each key.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Load {
    pub(in crate::simulation) pid: Pid,
    pub(in crate::simulation) item: Item,
    pub(in crate::simulation) by: Maker,
    pub(in crate::simulation) result: Loaded,
    /// The reads that it made.
    pub(in crate::simulation) parts: Range<usize>,
    pub(in crate::simulation) during: Range<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Got {
    /// What this load made.
    Value(usize),
    Missing,
    /// A warm-up tells only whether the fleet has the value.
    Warmed(bool),
    /// The error of this load.
    Error(usize),
    /// A panic, or a failure with no error to tell it by.
    Failed,
    TimedOut,
}

/// A caller's request for one item. A call for a list makes one of these for each key.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Read {
    pub(in crate::simulation) pid: Pid,
    pub(in crate::simulation) item: Item,
    pub(in crate::simulation) how: How,
    /// All the reads of its call, which fail together.
    pub(in crate::simulation) list: Range<usize>,
    /// It ends when the caller is answered or gives up.
    pub(in crate::simulation) during: Range<Moment>,
    pub(in crate::simulation) got: Option<Got>,
}

/// A `put` or a purge.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::simulation) struct Write {
    pub(in crate::simulation) subject: Subject,
    /// Its place among the history's purges.
    pub(in crate::simulation) purge: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::simulation) struct Ledger {
    pub(in crate::simulation) loads: Vec<Load>,
    pub(in crate::simulation) reads: Vec<Read>,
    pub(in crate::simulation) writes: Vec<Write>,
}

impl Ledger {
    pub(in crate::simulation) fn loads_of(&self, item: Item) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(move |load| load.item == item)
    }

    pub(in crate::simulation) fn parts_of(&self, load: &Load) -> &[Read] {
        &self.reads[load.parts.clone()]
    }

    /// The loads that the read may have got its answer from. A missing item does not say which.
    pub(in crate::simulation) fn sources_of(&self, read: &Read) -> Vec<&Load> {
        match read.got {
            Some(Got::Value(load)) => vec![&self.loads[load]],
            Some(Got::Missing) => self
                .loads_of(read.item)
                .filter(|load| load.result == Loaded::Missing && load.during.end < read.during.end)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// When each read and load ended, and in which process.
    pub(in crate::simulation) fn ends(&self) -> impl Iterator<Item = (Pid, Moment)> {
        let reads = self.reads.iter().map(|it| (it.pid, it.during.end));
        reads.chain(self.loads.iter().map(|it| (it.pid, it.during.end)))
    }

    pub(in crate::simulation) fn lines(
        &self,
        start_of_purge: impl Fn(usize) -> Moment,
    ) -> Vec<(Moment, String)> {
        let loads = self.loads.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}")));
        let reads = self.reads.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}")));
        let writes = self.writes.iter().map(|it| (start_of_purge(it.purge), format!("{it:?}")));
        loads.chain(reads).chain(writes).collect()
    }
}

impl Load {
    pub(in crate::simulation) fn is_put(&self) -> bool {
        matches!(self.by, Maker::Put { .. })
    }
}
