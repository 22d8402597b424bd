//! How a fill ends. A source's load returns it, the commit acts on it, and each waiter judges it for itself.

use std::any::Any;
use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

use crate::model::codec::Content;
use crate::model::entry::{Entry, Variant};
use crate::model::expiry::Class;
use crate::model::reason::Reason;

pub(crate) enum Ending<C> {
    /// To be stored.
    Entry(Arc<Entry<C>>),
    /// It has no lifetime to be stored for, so it is for the waiters alone.
    Unstored(Arc<Entry<C>>),
    Unshareable(Unshareable),
    Failed(Failure<C>),
    /// Its leader left, or its body can take no new readers. A waiter takes over.
    Abandoned,
}

/// An answer that only its own caller may have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unshareable {
    pub(crate) reason: Reason,
    pub(crate) certainty: Certainty,
    /// It speaks of this variant alone.
    pub(crate) variant: Option<Variant>,
}

/// How sure the source is that the next answer cannot be shared either. The numbers are those in a note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certainty {
    /// The answer says so of the page.
    Stated = 0,
    /// It may speak of its caller and not of the page, as a refusal does. Any number of them proves nothing.
    OfCaller = 1,
    /// A page that is the same for all gives such an answer now and then, as when it renews a cookie.
    Occasional = 2,
    /// The entries are kept elsewhere, so the store need not even be read.
    Certain = 3,
}

pub(crate) struct Failure<C> {
    /// [`Reason::OriginFailed`] or [`Reason::Timeout`].
    pub(crate) reason: Reason,
    pub(crate) blame: Blame,
    /// The origin's answer, if it may be shared.
    pub(crate) response: Option<Arc<Entry<C>>>,
    /// The status of that answer, whether or not it may be shared.
    pub(crate) status: Option<u16>,
    /// A function's error, for waiters on this node.
    pub(crate) error: Option<Arc<dyn Any + Send + Sync>>,
    /// The origin has asked to be left alone until then.
    pub(crate) paused_until: Option<Instant>,
    /// The token of the fill, while it is this node's alone. A second node's note is for that fill's waiters too.
    pub(crate) token: Option<Uuid>,
}

/// Whom a failure is known to concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// It may be its caller's alone.
    Caller,
    /// Each node has its own copy of the origin, so it may be that copy's alone.
    Node,
    /// A second node has failed too.
    Fleet,
}

impl<C: Content> Failure<C> {
    pub(crate) fn new(reason: Reason) -> Self {
        Self {
            reason,
            blame: Blame::Node,
            response: None,
            status: None,
            error: None,
            paused_until: None,
            token: None,
        }
    }

    /// The same failure, with a pause in fills after it.
    pub(crate) fn paused_until(mut self, until: Option<Instant>) -> Self {
        // Chunks that no entry keeps may not last as long as the pause.
        self.response.take_if(|response| until.is_some() && response.chunks().is_some());
        Self { paused_until: until, ..self }
    }
}

impl<C: Content> Ending<C> {
    pub(crate) fn failed(reason: Reason) -> Self {
        Self::Failed(Failure::new(reason))
    }

    /// The entry to be stored.
    pub(crate) fn entry(&self) -> Option<&Arc<Entry<C>>> {
        if let Self::Entry(entry) = self { Some(entry) } else { None }
    }

    /// A failure counts even if it has a lifetime, and so is stored.
    pub(crate) fn has_failed(&self, class: fn(&C) -> Class) -> bool {
        matches!(self, Self::Failed(_))
            || self.entry().is_some_and(|entry| class(&entry.content) == Class::Failure)
    }

    /// Why the fill stores nothing.
    pub(crate) fn reason(&self, class: fn(&C) -> Class) -> Option<Reason> {
        match self {
            Self::Entry(_) => None,
            Self::Unstored(entry) => Some(class(&entry.content).reason_not_stored()),
            Self::Unshareable(answer) => Some(answer.reason),
            Self::Failed(failure) => Some(failure.reason),
            Self::Abandoned => Some(Reason::Stream),
        }
    }
}

// Derived ones would ask for `C: Clone`.
impl<C> Clone for Ending<C> {
    fn clone(&self) -> Self {
        match self {
            Self::Entry(entry) => Self::Entry(Arc::clone(entry)),
            Self::Unstored(entry) => Self::Unstored(Arc::clone(entry)),
            Self::Unshareable(answer) => Self::Unshareable(answer.clone()),
            Self::Failed(failure) => Self::Failed(failure.clone()),
            Self::Abandoned => Self::Abandoned,
        }
    }
}

impl<C> Clone for Failure<C> {
    fn clone(&self) -> Self {
        Self { response: self.response.clone(), error: self.error.clone(), ..*self }
    }
}
