//! The function cache, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod inheritance;
mod lists;
mod loads;
mod releases;
mod rig;
mod types;
mod writes;
