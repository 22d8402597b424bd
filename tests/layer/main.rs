//! The layer's promises, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod hot_keys;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod nesting;
mod purge;
mod servers;
mod settings;
mod single_flight;
mod strategies;
mod warm_up;
