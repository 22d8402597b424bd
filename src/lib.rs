//! A Tower layer that caches responses in Redis and keeps a fleet from stampeding its origin.
//!
//! On a miss, one request takes a Redis lease and calls the inner service, and the rest wait for it
//! on every node. Once an entry has expired, callers can get it at once while one refresh runs behind.
//!
//! ```no_run
//! use std::time::Duration;
//! use axum::{Router, routing::get};
//! use tower_stampede::{Cache, CacheLayer, Purge, Strategy};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let cache = Cache::builder().redis("redis://127.0.0.1:6379").namespace("shop").build()?;
//! let cached = CacheLayer::new(&cache)
//!     .ttl(Duration::from_secs(60))
//!     .strategy(Strategy::stale_while_revalidate(Duration::from_secs(300)));
//! let app: Router = Router::new().route("/shops/{id}", get(|| async { "Corner shop" })).layer(cached);
//!
//! cache.purge(Purge::path("/shops/1")).await?;
//! # Ok(()) }
//! ```
//!
//! **A hit skips everything inside the layer, so put authentication outside it.**
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Connect, and set a process's limits | [`Cache`], [`CacheBuilder`] |
//! | Set a route's lifetimes, keys and rules for credentials | [`CacheLayer`] |
//! | Keep a cookie or a header from causing misses | [`CacheLayer::strip_cookies`], [`CacheLayer::ignore_vary`] |
//! | Cache a function | `ValueCache`, with the feature `values` |
//! | Cache a POST or a QUERY | [`CacheLayer::by_body`] |
//! | Set a lifetime from a handler | [`Lifetime`] |
//! | Choose what callers get after the TTL | [`Strategy`] |
//! | Remove changed data | [`Purge`], [`Tags`], [`Purges`], [`WritePurge`] |
//! | Deploy a new release of the app | [`CacheLayer::release`], [`CacheLayer::max_ttl`] |
//! | Load entries before a crowd arrives | [`warm()`] |
//! | Learn why a response was not cached | [`CacheStatus`], [`Reason`] |
//! | Learn whether the cache is helping | [`Stats`], [`Cache::costliest_paths`], [`CacheLayer::name`] |
//! | Try the cache without risk, and learn whether it is ever wrong | [`CacheLayer::shadow`], [`CacheLayer::verify`], [`Checks`] |
//! | Look at one entry | [`CacheLayer::inspect`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum` (default) | Keys that tell nested routers apart, and [`Tags`], [`Purges`] and [`Lifetime`] as response parts. Keep it on if you use axum. |
//! | `values` | `ValueCache`, for functions |
//! | `tonic` | `CacheLayer::grpc`, for unary gRPC calls |
//! | `tls` | `rediss://` URLs, with rustls |
//! | `metrics` | [`Stats`] as `stampede_*` series, summed over a process's caches. Install the recorder before building them. |
//! | `serde` | `Serialize` for [`Stats`] and [`CostlyPath`] |
//! | `gateway` | The `stampede-gateway` binary |

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod body;
mod builder;
mod cache;
mod common;
mod engine;
mod error;
#[cfg(stampede_fuzzing)]
#[path = "../fuzz/library/mod.rs"]
pub mod fuzz;
#[cfg(feature = "tonic")]
mod grpc;
mod http;
#[cfg(any(feature = "gateway", stampede_fuzzing))]
#[doc(hidden)]
pub mod internal;
mod model;
mod near;
mod purge;
mod release;
#[cfg(test)]
mod simulation;
mod stats;
mod store;
#[cfg(feature = "values")]
mod value;
mod warm;
mod writing;

pub use crate::body::{CacheBody, ReplayBody};
pub use crate::builder::CacheBuilder;
pub use crate::cache::Cache;
pub use crate::engine::FleetReport;
pub use crate::error::{BodyError, BuildError, PurgeError, StoreError};
#[cfg(feature = "tonic")]
pub use crate::grpc::{GrpcCacheLayer, GrpcCacheService, GrpcResponseFuture};
pub use crate::http::by_body::{BodyCacheLayer, BodyCacheService, BodyResponseFuture};
pub use crate::http::extensions::{FullUri, Lifetime, Purges};
pub use crate::http::future::ResponseFuture;
pub use crate::http::inspect::{EntryInfo, EntryState};
pub use crate::http::layer::CacheLayer;
pub use crate::http::policy::WritePurge;
pub use crate::http::rules::surrogate::LifetimeHeader;
pub use crate::http::service::CacheService;
pub use crate::model::reason::Reason;
pub use crate::model::status::{CacheStatus, Outcome};
pub use crate::model::strategy::Strategy;
pub use crate::purge::Purge;
pub use crate::purge::tags::Tags;
pub use crate::stats::checks::{CheckedPath, Checks, ShadowedRoute, Verdict};
pub use crate::stats::costs::CostlyPath;
pub use crate::stats::{OriginStats, RedisHealth, RedisState, RouteStats, Stats, Timing};
#[cfg(feature = "values")]
pub use crate::value::{LoadError, PutError, ValueCache};
pub use crate::warm::{WarmOutcome, warm};
pub use crate::writing::Writing;

/// Compiles the manual's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[cfg_attr(feature = "values", doc = include_str!("../docs/library.md"))]
#[doc = include_str!("../docs/rolling-out.md")]
#[doc = include_str!("../docs/what-is-cached.md")]
#[doc = include_str!("../docs/purging.md")]
#[doc = include_str!("../docs/budget.md")]
#[doc = include_str!("../docs/monitoring.md")]
#[cfg_attr(feature = "values", doc = include_str!("../docs/functions.md"))]
#[cfg_attr(feature = "tonic", doc = include_str!("../docs/grpc.md"))]
struct Manual;
