//! Large, slow and partial bodies, through the public API and on both stores.

#[path = "../support/mod.rs"]
mod support;

mod chunks;
mod outgrown;
mod ranges;
mod resumed;
mod rig;
mod sent_once;
mod slices;
mod streams;
