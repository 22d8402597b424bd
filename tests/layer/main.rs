//! The layer's promises, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod single_flight;
