//! The function cache, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod borrowing;
mod budget;
mod compiles;
mod inheritance;
mod keys;
mod lists;
mod loads;
mod releases;
mod rig;
mod settings;
mod traces;
mod types;
mod weights;
mod writes;
