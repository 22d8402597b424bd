//! The errors of a [`ValueCache`](crate::ValueCache).

use std::fmt;
use std::sync::Arc;

use http::StatusCode;

use crate::error::StoreError;

pub(super) type Loaded<V, E> = Result<Option<Arc<V>>, LoadError<E>>;

/// Why a [`ValueCache`](crate::ValueCache) has no value to give. Where a stale one is allowed, callers get
/// that in place of any of these but [`InvalidKey`](Self::InvalidKey) and [`Cycle`](Self::Cycle).
#[derive(Debug)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// The loader's own error. Every caller on its node who waited for that load gets it.
    Load(Arc<E>),
    /// Two loads in a row failed with no error to hand over: on another node, or by a panic.
    Failed,
    /// The wait for a load, or the load itself, ran out of time.
    TimedOut,
    /// Too many callers are waiting already, or this one would get no turn to load in time.
    Overloaded,
    /// The key cannot be serialized. The text names the cause.
    InvalidKey(String),
    /// The key's own loader has asked for it, directly or through other values, and would wait for itself.
    Cycle,
}

impl<E> LoadError<E> {
    /// The loader's own error, if that is what it is.
    pub fn inner(&self) -> Option<&E> {
        if let Self::Load(error) = self { Some(error) } else { None }
    }

    /// The loader's own error, or else what `other` makes of the cache's. Callers share an error, so it is cloned.
    ///
    /// ```
    /// # use tower_stampede::LoadError;
    /// # #[derive(Clone)] enum AppError { Busy }
    /// # fn example(loaded: Result<u32, LoadError<AppError>>) -> Result<u32, AppError> {
    /// let value = loaded.map_err(|error| error.into_inner_or(|_| AppError::Busy))?;
    /// # Ok(value) }
    /// ```
    pub fn into_inner_or(self, other: impl FnOnce(Self) -> E) -> E
    where
        E: Clone,
    {
        if let Self::Load(error) = self { Arc::unwrap_or_clone(error) } else { other(self) }
    }

    /// What to answer an HTTP request with: 503 if it is worth sending again soon, 504 after a timeout, and else 500.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Failed | Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Self::Load(_) | Self::InvalidKey(_) | Self::Cycle => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

/// It has the [`status`](LoadError::status), and shows the client nothing of the error.
#[cfg(feature = "axum")]
impl<E> axum::response::IntoResponse for LoadError<E> {
    fn into_response(self) -> axum::response::Response {
        self.status().into_response()
    }
}

impl<E> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Load(error) => Self::Load(Arc::clone(error)),
            Self::Failed => Self::Failed,
            Self::TimedOut => Self::TimedOut,
            Self::Overloaded => Self::Overloaded,
            Self::InvalidKey(cause) => Self::InvalidKey(cause.clone()),
            Self::Cycle => Self::Cycle,
        }
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(error) => error.fmt(f),
            Self::Failed => f.write_str("another caller's load failed"),
            Self::TimedOut => f.write_str("the load did not end in time"),
            Self::Overloaded => f.write_str("too many callers are waiting for loads"),
            Self::InvalidKey(cause) => f.write_str(cause),
            Self::Cycle => f.write_str("a loader has asked for the key that it is loading"),
        }
    }
}

/// It asks no more of `E`, so that `String`, `Box<dyn Error>` and `anyhow::Error` will do.
impl<E: fmt::Debug + fmt::Display> std::error::Error for LoadError<E> {}

/// Why [`ValueCache::put`](crate::ValueCache::put) has not given the fleet a value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PutError {
    /// The key or the value cannot be serialized, or the value is too large. If the key is sound, its old
    /// value is purged all the same.
    #[error("{0}")]
    Invalid(String),
    /// This node has the value. The others load theirs anew once Redis has been told.
    #[error("the value is on this node only: {0}")]
    Unconfirmed(StoreError),
}
