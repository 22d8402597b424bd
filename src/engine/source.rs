//! What the engine needs to know of whatever it caches. HTTP, gRPC and functions are its three sources.

use std::any::Any;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use super::caller::Caller;
use super::fill::Fill;
use super::fill::outcome::FillOutcome;
use super::node::Node;
use crate::common::defaults;
use crate::model::codec::Content;
use crate::model::entry::{Entry, Scope, Vary};
use crate::model::expiry::{Class, Lifetimes};
use crate::model::ids::Target;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::counters::Counters;

/// The settings that every source has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FillPolicy {
    pub(crate) lifetimes: Lifetimes,
    pub(crate) wait: Duration,
    pub(crate) fill_timeout: Duration,
    pub(crate) soft_timeout: Option<Duration>,
}

impl Default for FillPolicy {
    fn default() -> Self {
        Self {
            lifetimes: Lifetimes::default(),
            wait: defaults::WAIT,
            fill_timeout: defaults::FILL_TIMEOUT,
            soft_timeout: None,
        }
    }
}

/// One request, or one call of a function.
pub(crate) trait Source: Sized + Send + Sync + 'static {
    type Content: Content;
    /// The one call that it may make.
    type Origin: Send + 'static;
    /// What a fill brings for its own caller, such as the response's extensions or an error.
    type Fetched: Send + 'static;
    type Answer: Send + 'static;

    fn node(&self) -> &Arc<Node>;

    fn policy(&self) -> &FillPolicy;

    fn counters(&self) -> &Arc<Counters>;

    /// For traces, and the list of costly paths. It holds no secret.
    fn label(&self) -> &str;

    fn class(content: &Self::Content) -> Class;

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

    /// With an entry that another caller fetched.
    fn answer(&self, entry: &Arc<Entry<Self::Content>>, status: CacheStatus) -> Self::Answer;

    /// With its own fill.
    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        outcome: &FillOutcome<Self::Content>,
        status: CacheStatus,
    ) -> Self::Answer;

    /// With neither an entry nor the origin.
    fn refuse(reason: Reason, retry_after: Option<Duration>) -> Self::Answer;

    /// With the error of another caller's fill on this node, if errors can be shared.
    fn share_error(&self, _error: &Arc<dyn Any + Send + Sync>) -> Option<Self::Answer> {
        None
    }

    /// The HTTP status of an entry, and of what a fill has brought.
    fn status_of(_content: &Self::Content) -> Option<u16> {
        None
    }

    fn status_fetched(_fetched: &Self::Fetched) -> Option<u16> {
        None
    }

    /// The cookies or headers that made a fill needed, or of no use.
    fn culprits(&self, _key: &Key, _reason: Option<Reason>, _fetched: Option<&Self::Fetched>) -> Vec<String> {
        Vec::new()
    }

    /// Whether the entry is for this caller at all, whatever its age.
    fn may_use(&self, _entry: &Entry<Self::Content>) -> bool {
        true
    }

    /// Whether the entry serves as many as one that a warm-up fetched would.
    fn is_for_all(_entry: &Entry<Self::Content>) -> bool {
        true
    }

    /// Whether a body that is still arriving serves it as well as the whole would.
    fn can_use_unfinished(&self, _content: &Self::Content) -> bool {
        true
    }

    /// Adds the purge targets that an entry of format 1 lacks.
    fn complete(&self, _scope: &mut Scope) {}

    /// Narrows the key to this caller's variant.
    fn vary_by(&self, _key: &mut Key, _vary: &Vary) {}

    /// Whether its call would bring what others want.
    fn can_fill(&self) -> bool {
        true
    }

    /// Whether it gains by waiting for a fill.
    fn can_wait(&self) -> bool {
        self.can_fill()
    }

    /// What is purged when its entry is replaced without a fill, if that can happen.
    fn put_target(&self) -> Option<Target> {
        None
    }

    /// Stores a warmed entry under any other key that it goes by. `false` if the store could not be told.
    fn warm_aliases(_: &Caller<Self>, _: &Entry<Self::Content>) -> impl Future<Output = bool> + Send {
        ready(true)
    }
}

pub(crate) struct Loaded<S: Source> {
    pub(crate) outcome: FillOutcome<S::Content>,
    /// Nothing is to be stored, yet the origin has shown that the stale entry is wrong.
    pub(crate) supersedes_stale: bool,
    /// With none, the leader is refused.
    pub(crate) fetched: Option<S::Fetched>,
    /// What was fetched is of no use to the leader, which goes alone with this further call.
    pub(crate) second_call: Option<S::Origin>,
}

impl<S: Source> Loaded<S> {
    pub(crate) fn new(outcome: FillOutcome<S::Content>, fetched: Option<S::Fetched>) -> Self {
        Self { outcome, supersedes_stale: false, fetched, second_call: None }
    }
}
