//! The crate's errors. None holds a password.

use std::sync::Arc;

use tower::BoxError;

/// A setting that [`CacheBuilder::build`](crate::CacheBuilder::build) refuses. Its message names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BuildError(pub(crate) String);

/// Redis cannot be used at the moment. Its message names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct StoreError {
    cause: Arc<str>,
    /// The store has answered that it will not take a write, so trying again soon is of no use.
    pub(crate) is_refusal: bool,
    /// The command was sent and got no answer, so it may have its effect all the same.
    pub(crate) is_in_doubt: bool,
}

impl StoreError {
    pub(crate) fn new(cause: impl Into<Arc<str>>) -> Self {
        Self { cause: cause.into(), is_refusal: false, is_in_doubt: false }
    }

    pub(crate) fn refusal(cause: impl Into<Arc<str>>) -> Self {
        Self { is_refusal: true, ..Self::new(cause) }
    }

    pub(crate) fn in_doubt(cause: impl Into<Arc<str>>) -> Self {
        Self { is_in_doubt: true, ..Self::new(cause) }
    }
}

/// Why [`Cache::purge`](crate::Cache::purge) cannot confirm a purge.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PurgeError {
    /// A target is malformed or can match nothing, so nothing was purged.
    #[error("{0}")]
    Invalid(String),
    /// The purge holds on this node, and is sent again when Redis is back.
    #[error("the purge holds on this node only, until Redis is back: {0}")]
    Unconfirmed(StoreError),
}

/// A response body ended early. [`source`](std::error::Error::source) is the inner body's error.
#[derive(Debug, thiserror::Error)]
#[error("the origin's response body failed")]
pub struct BodyError(#[source] BoxError);

impl BodyError {
    pub(crate) fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }

    /// The origin has not failed, but the cache can no longer give this reader the body.
    pub(crate) fn loss(cause: &'static str) -> Self {
        Self::new(Loss(cause))
    }

    pub(crate) fn is_loss(&self) -> bool {
        self.0.is::<Loss>()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Loss(&'static str);

pub(crate) type StoreResult<T> = Result<T, StoreError>;
