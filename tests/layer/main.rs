//! The layer's promises, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod by_body;
mod failures;
mod hit_for_pass;
mod hot_keys;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod nesting;
mod purge;
mod runtimes;
mod servers;
mod settings;
mod single_flight;
mod soft_timeout;
mod strategies;
mod streaks;
mod warm_up;
