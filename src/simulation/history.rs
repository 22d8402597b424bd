//! All that happened in a run, as seen from outside the engine.

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::files;
use super::site::{Ask, Page};
#[cfg(feature = "values")]
use super::values::Ledger;
use crate::{CacheStatus, Outcome};

/// Time since the run began. No two events share one, so it orders them too.
pub(super) type Moment = Duration;

/// A node that restarts is another process.
pub(super) type Pid = usize;

pub(super) const NEVER: Moment = Duration::from_secs(1 << 32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    /// Every push to the process is lost.
    Deaf(Pid),
    /// Its commands, replies and pushes are slow, and some are lost.
    Flaky(Pid),
    /// Its reads of records time out, and its other commands do not. Only staged tests have this.
    LosesReads(Pid),
    CutOff(Pid),
    Frozen(Pid),
    Dead(Pid),
    /// Every node's origin fails most calls.
    OriginFailing,
    /// The process's own copy of the origin is sick.
    Sick(Pid, Sickness),
    /// The process has been told so, rightly or not.
    KnownSick(Pid),
    RecordEvicted,
    ChunkEvicted,
    LeaseEvicted,
    LogEvicted,
    /// A burst of purges that reach no page, though they share its buckets.
    LogFlooded,
    /// A node has skipped a part of the log, or has lost a log with holds in it. Those may then be on anything.
    LogUnseen,
    /// The log went back to what it was at that moment.
    LogRolledBack(Moment),
    /// The store's clock jumped by so much.
    ClockSetForward(Duration),
    ClockSetBack(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sickness {
    Hangs,
    Fails,
    /// It answers 503 with `Retry-After`.
    Drains,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) trouble: Trouble,
    pub(super) during: Range<Moment>,
}

/// What the origin made of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Page,
    /// The usual page, but it begins a session for its caller.
    PageWithCookie,
    Refusal,
    Failure,
}

/// The lease that a call's fill sought, whether or not the store was there to grant it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Under {
    Url,
    Variant,
    /// The request went alone.
    Nothing,
}

/// One call to the origin.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub(super) pid: Pid,
    pub(super) visit: usize,
    pub(super) ask: Ask,
    pub(super) version: usize,
    pub(super) under: Under,
    pub(super) answer: Answer,
    pub(super) latency: Duration,
    pub(super) during: Range<Moment>,
}

/// One request to a node.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Visit {
    pub(super) pid: Pid,
    pub(super) ask: Ask,
    /// It ends when the caller is answered or gives up.
    pub(super) during: Range<Moment>,
    pub(super) reply: Option<Reply>,
}

/// An error or a cut body has no status.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reply {
    pub(super) status: Option<StatusCode>,
    pub(super) cache: Option<CacheStatus>,
    /// The origin call that fetched or last renewed it.
    pub(super) call: Option<usize>,
    /// The visit whose cookie it sets.
    pub(super) session: Option<usize>,
    pub(super) body: String,
}

impl Reply {
    pub(super) fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.cache.map(|cache| cache.outcome())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Purged {
    pub(super) pid: Pid,
    pub(super) pages: Vec<Page>,
    pub(super) soft: bool,
    pub(super) during: Range<Moment>,
    /// The caller was told that the store has it.
    pub(super) confirmed: bool,
    /// How long it holds once it is in the log.
    pub(super) hold: Duration,
    /// When the origin begins to read the change that it is for.
    pub(super) visible_at: Moment,
    /// It stands for a `Writing`, from its beginning to its end.
    pub(super) is_guard: bool,
}

/// A call's response reached the store.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Commit {
    pub(super) call: usize,
    /// The call whose response was in its place.
    pub(super) replaced: Option<usize>,
    pub(super) at: Moment,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct History {
    pub(super) faults: Vec<Fault>,
    pub(super) calls: Vec<Call>,
    pub(super) visits: Vec<Visit>,
    pub(super) purges: Vec<Purged>,
    pub(super) commits: Vec<Commit>,
    /// When each epoch of the log began.
    pub(super) epochs: Vec<Moment>,
    /// When a purge reached the log a second time, since its reply was lost.
    pub(super) repeated_purges: Vec<Moment>,
    pub(super) files: files::Ledger,
    #[cfg(feature = "values")]
    pub(super) values: Ledger,
    events: u64,
}

impl History {
    /// The paused clock moves in whole milliseconds, which leaves the nanoseconds to count events.
    pub(super) fn tick(&mut self, start: Instant) -> Moment {
        self.events += 1;
        start.elapsed() + Duration::from_nanos(self.events)
    }

    pub(super) fn faults_in(&self, span: Range<Moment>) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(move |fault| overlap(&fault.during, &span))
    }

    /// Whether the process could talk to the store all that time, pushes aside.
    pub(super) fn is_connected(&self, pid: Pid, span: Range<Moment>) -> bool {
        let troubles = [Trouble::Flaky, Trouble::CutOff, Trouble::Frozen, Trouble::Dead].map(|of| of(pid));
        !self.faults_in(span).any(|fault| troubles.contains(&fault.trouble))
    }

    /// Whether the process lost its pushes at any time in `span`.
    pub(super) fn is_deaf(&self, pid: Pid, span: Range<Moment>) -> bool {
        self.faults_in(span).any(|fault| fault.trouble == Trouble::Deaf(pid))
    }

    pub(super) fn survives(&self, pid: Pid) -> bool {
        self.faults.iter().all(|fault| fault.trouble != Trouble::Dead(pid))
    }

    /// Whether a living process still has a request, a purge or a call under way, or is to thaw.
    pub(super) fn is_busy(&self, now: Moment) -> bool {
        let visits = self.visits.iter().map(|it| (it.pid, it.during.end));
        let purges = self.purges.iter().map(|it| (it.pid, it.during.end));
        let calls = self.calls.iter().map(|it| (it.pid, it.during.end)).chain(self.files.ends());
        #[cfg(feature = "values")]
        let calls = calls.chain(self.values.ends());
        visits.chain(purges).chain(calls).any(|(pid, end)| end == NEVER && self.survives(pid))
            || self.faults_in(now..now).any(|fault| matches!(fault.trouble, Trouble::Frozen(_)))
    }

    pub(super) fn purges_of(&self, page: Page) -> impl Iterator<Item = &Purged> {
        self.purges.iter().filter(move |purge| purge.pages.contains(&page))
    }

    pub(super) fn calls_for(&self, page: Page) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.ask.page == page)
    }

    pub(super) fn replies(&self) -> impl Iterator<Item = (&Visit, &Reply)> {
        self.visits.iter().filter_map(|visit| Some((visit, visit.reply.as_ref()?)))
    }

    /// One line for each event, in order of time.
    pub(super) fn timeline(&self) -> String {
        let mut lines = Vec::new();
        lines.extend(self.faults.iter().map(|it| (it.during.start, format!("{it:?}"))));
        lines.extend(self.purges.iter().map(|it| (it.during.start, format!("{it:?}"))));
        lines.extend(self.calls.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}"))));
        lines
            .extend(self.visits.iter().enumerate().map(|(id, it)| (it.during.start, format!("{id} {it:?}"))));
        lines.extend(self.commits.iter().map(|it| (it.at, format!("{it:?}"))));
        lines.extend(self.epochs.iter().map(|at| (*at, "the log starts an epoch".to_owned())));
        lines.extend(self.files.lines(|purge| self.purges[purge].during.start));
        #[cfg(feature = "values")]
        lines.extend(self.values.lines(|purge| self.purges[purge].during.start));
        lines.sort();
        lines.iter().map(|(at, line)| format!("{:7.3} {line}\n", at.as_secs_f64())).collect()
    }
}

pub(super) fn overlap(one: &Range<Moment>, other: &Range<Moment>) -> bool {
    one.start < other.end && other.start < one.end
}
