//! How a source calls its origin.

use std::future::ready;

use super::caller::Caller;
use super::checks::Identity;
use super::decide::ending::Ending;
use super::fill::Fill;
use super::source::Source;
use crate::model::entry::Entry;
use crate::model::fingerprint::Fingerprint;
use crate::model::reason::Reason;

pub(crate) trait Upstream: Source {
    /// Calls the origin for a fill, and judges what comes.
    fn load(
        caller: &Caller<Self>,
        origin: Self::Origin,
        fill: &Fill<Self>,
    ) -> impl Future<Output = Loaded<Self>> + Send;

    /// Calls the origin for this caller alone.
    fn pass(
        caller: Box<Caller<Self>>,
        origin: Self::Origin,
        reason: Reason,
    ) -> impl Future<Output = Self::Answer> + Send;

    /// Stores a warmed entry under any other key that it goes by. `false` if the store could not be told.
    fn warm_aliases(_: &Caller<Self>, _: &Entry<Self::Content>) -> impl Future<Output = bool> + Send {
        ready(true)
    }

    /// Whether this caller's call may be used to check the entry that it was given. A rehearsal has no origin to ask.
    fn may_probe(_: &Caller<Self>, _: &Self::Origin, _: &Entry<Self::Content>) -> bool {
        false
    }

    /// `None` if the entry's content cannot be read, or says nothing of its key.
    fn fingerprint(
        _: &Caller<Self>,
        _: &Entry<Self::Content>,
    ) -> impl Future<Output = Option<Fingerprint>> + Send {
        ready(None)
    }

    /// Calls the origin for a check that has made `repeat` calls before. `None` if that fails.
    fn probe(
        _: &Caller<Self>,
        _: Self::Origin,
        _repeat: u8,
    ) -> impl Future<Output = Option<Fingerprint>> + Send {
        ready(None)
    }

    /// The same request and its call once more, if that is safe to repeat.
    fn repeat(_: &Caller<Self>, _: &Self::Origin) -> Option<(Self, Self::Origin)> {
        None
    }

    /// By default all callers count as one.
    fn identity(_: &Caller<Self>) -> Identity {
        Identity::default()
    }
}

pub(crate) struct Loaded<S: Source> {
    pub(crate) ending: Ending<S::Content>,
    /// Nothing is to be stored, yet the origin has shown that the stale entry is wrong.
    pub(crate) supersedes_stale: bool,
    /// With none, the leader is refused.
    pub(crate) fetched: Option<S::Fetched>,
    /// What was fetched is of no use to the leader, which goes alone with this further call.
    pub(crate) second_call: Option<S::Origin>,
}

impl<S: Source> Loaded<S> {
    pub(crate) fn new(ending: Ending<S::Content>, fetched: Option<S::Fetched>) -> Self {
        Self { ending, supersedes_stale: false, fetched, second_call: None }
    }
}
