//! A Tower layer that caches responses in Redis and keeps a fleet from stampeding its origin.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod body;
mod builder;
mod cache;
mod clock;
mod counters;
mod engine;
mod entry;
mod error;
#[cfg(feature = "metrics")]
mod exporter;
mod flight;
mod future;
#[cfg(feature = "tonic")]
mod grpc;
mod ids;
mod key;
mod layer;
mod memos;
mod mirror;
mod near;
mod policy;
mod purge;
mod reason;
mod rules;
mod service;
mod stats;
mod status;
mod store;
mod strategy;
mod striped;
mod time;
mod warm;

pub use body::CacheBody;
pub use builder::CacheBuilder;
pub use cache::Cache;
pub use error::{BodyError, BuildError, PurgeError, StoreError};
pub use future::ResponseFuture;
#[cfg(feature = "tonic")]
pub use grpc::{GrpcCacheLayer, GrpcCacheService, GrpcResponseFuture};
pub use layer::CacheLayer;
pub use purge::{Purge, Tags};
pub use reason::Reason;
pub use service::CacheService;
pub use stats::{RedisHealth, RedisState, Stats, Timing};
pub use status::{CacheStatus, Outcome};
pub use strategy::Strategy;
pub use warm::{WarmOutcome, warm};
