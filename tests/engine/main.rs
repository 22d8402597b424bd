//! One fill for a fleet in which each node has its own copy of the app, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod commits;
mod flights;
mod leases;
mod pods;
mod relay;
mod sick_node;
#[cfg(feature = "values")]
mod values;
