//! A Tower layer that caches responses in Redis and keeps a fleet from stampeding its origin.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod error;
mod ids;
mod reason;
mod rules;
mod stats;
mod store;

pub use error::{BodyError, BuildError, PurgeError, StoreError};
pub use reason::Reason;
pub use stats::{RedisHealth, RedisState, Stats, Timing};
