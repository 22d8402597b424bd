//! How a fill ends, and the note that tells waiters on other nodes.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::time::Instant;
use uuid::Uuid;

use crate::engine::back_off::Pause;
use crate::engine::flight::{self, Leader};
use crate::model::codec::{self, Content, Reader, put_bytes, put_entry, put_option, put_variant};
use crate::model::entry::{Entry, Variant, Vary};
use crate::model::expiry::Class;
use crate::model::reason::Reason;
use crate::purge::mirror::Snapshot;

/// A source's load returns it, the commit acts on it, and each waiter judges it for itself.
#[derive(Debug)]
pub(crate) enum FillOutcome<C> {
    /// To be stored, or found in the store.
    Entry(Arc<Entry<C>>),
    /// For the flight's waiters alone: a failure, or an entry with no lifetime to store it for.
    Unstored(Arc<Entry<C>>),
    Unshareable(Unshareable),
    /// An error, a panic, a cut body, or any other failure that may not be shared.
    Failed(Failure),
    TimedOut,
    Paused(Pause<C>),
    /// For a reason of its own, or since its body can take no new readers. A waiter takes over.
    LeaderLeft,

    // The rest end a flight before the origin is called.
    /// The URL's entries are chosen by these headers, which may be none.
    Varies(Vary),
    /// The store knows of no variants, so other nodes will seek the lease of the whole URL.
    IndexGone,
    /// The fill with this head goes on, but is stale or broken for newcomers. They start another beside it.
    Outlasted(Uuid),
    /// The store has nothing usable, and the caller should not queue.
    Pass(Reason),
    /// The origin failed a moment ago, and the stale entry covers for it.
    BackingOff,
    Overloaded,
    /// The leader's time ran out in the queue for a permit.
    Saturated,
    NotWarmed,
}

/// A response that only its own caller may have, and what it suggests about the next one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unshareable {
    pub(crate) reason: Reason,
    /// It may speak of its caller and not of the page: a refusal, a redirect or a new cookie.
    pub(crate) stray: bool,
    /// It speaks of this variant alone.
    pub(crate) variant: Option<Variant>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Failure {
    pub(crate) may_be_personal: bool,
    /// For waiters on this node.
    pub(crate) error: Option<Arc<dyn Any + Send + Sync>>,
}

/// A derived one would ask for `C: Clone`.
impl<C> Clone for FillOutcome<C> {
    fn clone(&self) -> Self {
        match self {
            Self::Entry(entry) => Self::Entry(Arc::clone(entry)),
            Self::Unstored(entry) => Self::Unstored(Arc::clone(entry)),
            Self::Unshareable(answer) => Self::Unshareable(answer.clone()),
            Self::Failed(failure) => Self::Failed(failure.clone()),
            Self::TimedOut => Self::TimedOut,
            Self::Paused(pause) => Self::Paused(pause.clone()),
            Self::Varies(vary) => Self::Varies(Arc::clone(vary)),
            Self::IndexGone => Self::IndexGone,
            Self::Outlasted(head) => Self::Outlasted(*head),
            Self::Pass(reason) => Self::Pass(*reason),
            Self::BackingOff => Self::BackingOff,
            Self::Overloaded => Self::Overloaded,
            Self::Saturated => Self::Saturated,
            Self::NotWarmed => Self::NotWarmed,
            Self::LeaderLeft => Self::LeaderLeft,
        }
    }
}

// The kinds of note. They are part of the stored format.
const UNSHAREABLE: u8 = b'u';
const UNSTORED: u8 = b'f';
const FAILED: u8 = b'b';
const TIMED_OUT: u8 = b't';

impl<C: Content> FillOutcome<C> {
    pub(crate) fn failed() -> Self {
        Self::Failed(Failure::default())
    }

    /// That of the entry to be stored.
    pub(crate) fn content(&self) -> Option<&C> {
        if let Self::Entry(entry) = self { Some(&entry.content) } else { None }
    }

    /// The same failure, with a pause in fills after it.
    pub(crate) fn paused_for(self, pause: Option<Duration>) -> Self {
        let Some(pause) = pause else { return self };
        let failure = if let Self::Unstored(response) = self { Some(response) } else { None };
        // Chunks that no entry keeps may not last as long.
        let failure = failure.filter(|failure| failure.chunks().is_none());
        Self::Paused(Pause { until: Instant::now() + pause, failure })
    }

    /// Why a fill stored nothing.
    pub(super) fn reason(&self, class: fn(&C) -> Class) -> Option<Reason> {
        match self {
            Self::Entry(_) => None,
            Self::Unstored(entry) => Some(class(&entry.content).reason_not_stored()),
            Self::Unshareable(answer) => Some(answer.reason),
            Self::TimedOut => Some(Reason::Timeout),
            Self::LeaderLeft => Some(Reason::Stream),
            _ => Some(Reason::OriginFailed),
        }
    }

    pub(crate) fn to_note(&self) -> Bytes {
        match self {
            Self::Unshareable(Unshareable { reason, stray, variant }) => codec::seal(UNSHAREABLE, |out| {
                put_bytes(out, reason.as_str().as_bytes());
                out.put_u8((*stray).into());
                put_option(out, variant.as_ref(), put_variant);
            }),
            Self::Unstored(entry) | Self::Paused(Pause { failure: Some(entry), .. }) => {
                codec::seal(UNSTORED, |out| put_option(out, Some((&entry.meta, &entry.content)), put_entry))
            }
            Self::Failed(Failure { may_be_personal: true, .. }) => codec::seal(UNSTORED, |out| out.put_u8(0)),
            Self::TimedOut => codec::seal(TIMED_OUT, |_| ()),
            _ => codec::seal(FAILED, |_| ()),
        }
    }

    pub(crate) fn from_note(note: Bytes) -> Option<Self> {
        match codec::unseal(note)? {
            (UNSHAREABLE, mut reader) => {
                let label = reader.bytes()?;
                let reason = Reason::ALL.iter().find(|reason| reason.as_str() == label);
                let reason = reason.copied().unwrap_or(Reason::NoStore);
                let (stray, variant) = if reader.is_empty() {
                    (false, None)
                } else {
                    (reader.flag()?, reader.option(Reader::variant)?)
                };
                Some(Self::Unshareable(Unshareable { reason, stray, variant }))
            }
            (UNSTORED, mut reader) => Some(match reader.option(Reader::entry)? {
                Some((meta, content)) => Self::Unstored(Arc::new(Entry::from_store(meta, content))),
                None => Self::Failed(Failure { may_be_personal: true, error: None }),
            }),
            (FAILED, _) => Some(Self::failed()),
            (TIMED_OUT, _) => Some(Self::TimedOut),
            _ => None,
        }
    }
}

/// What a flight's leader tells its waiters.
pub(in crate::engine) struct Progress<C> {
    /// The entry that the leader found and that needs replacing.
    pub(in crate::engine) stale: Option<Arc<Entry<C>>>,
    /// It found an entry that it could have had, but for its age or a purge.
    pub(in crate::engine) was_shared: bool,
    pub(in crate::engine) was_purged: bool,
    /// Set once the flight goes on to fill, or to wait for another node: the purges that its leader knew of.
    pub(in crate::engine) filling: Option<Snapshot>,
    /// The entry as far as it is known, while its body is arriving.
    pub(in crate::engine) head: Option<Arc<Entry<C>>>,
    pub(in crate::engine) outcome: Option<FillOutcome<C>>,
}

impl<C> Default for Progress<C> {
    fn default() -> Self {
        Self { stale: None, was_shared: false, was_purged: false, filling: None, head: None, outcome: None }
    }
}

impl<C> Clone for Progress<C> {
    fn clone(&self) -> Self {
        Self { stale: self.stale.clone(), head: self.head.clone(), outcome: self.outcome.clone(), ..*self }
    }
}

impl<C: Content> flight::Progress for Progress<C> {
    fn leader_left(&mut self) {
        self.outcome = Some(FillOutcome::LeaderLeft);
    }
}

pub(in crate::engine) type FlightLeader<C> = Leader<Progress<C>>;

impl<C: Content> FlightLeader<C> {
    pub(in crate::engine) fn end_with(&mut self, outcome: FillOutcome<C>) {
        self.end(|progress| progress.outcome = Some(outcome));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::response::StoredResponse;
    use crate::model::tests::{fixture, plain, variant};

    type Outcome = FillOutcome<StoredResponse>;

    fn sets_cookie() -> Unshareable {
        Unshareable { reason: Reason::SetCookie, stray: false, variant: None }
    }

    #[test]
    fn the_notes_of_version_1_open() {
        for (outcome, note) in [
            (Outcome::Unshareable(sets_cookie()), fixture!("note-unshareable")),
            (Outcome::Unstored(Arc::new(plain())), fixture!("note-failed")),
            (Outcome::failed(), fixture!("note-broken")),
            (Outcome::TimedOut, fixture!("note-timed-out")),
        ] {
            assert_eq!(Outcome::from_note(note).unwrap().to_note(), outcome.to_note());
        }
    }

    #[test]
    fn an_unshareable_answer_survives_its_note() {
        let answer = Unshareable { stray: true, variant: variant().meta.variant, ..sets_cookie() };
        let note = Outcome::Unshareable(answer.clone()).to_note();
        assert!(matches!(Outcome::from_note(note), Some(Outcome::Unshareable(read)) if read == answer));
    }
}
