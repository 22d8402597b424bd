//! The errors of a [`ValueCache`](crate::ValueCache).

use std::fmt;
use std::sync::Arc;

use crate::error::StoreError;

/// Why a [`ValueCache`](crate::ValueCache) has no value to give. Where a stale one is allowed, callers get
/// that in place of any of these but [`InvalidKey`](Self::InvalidKey).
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
}

impl<E> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Load(error) => Self::Load(Arc::clone(error)),
            Self::Failed => Self::Failed,
            Self::TimedOut => Self::TimedOut,
            Self::Overloaded => Self::Overloaded,
            Self::InvalidKey(cause) => Self::InvalidKey(cause.clone()),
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
