//! Shadow mode and sampled checks, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod false_alarms;
mod personal;
mod rig;
mod shadow;
mod share;
mod stale;
mod traffic;
#[cfg(feature = "values")]
mod values;
