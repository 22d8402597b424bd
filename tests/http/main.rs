//! The rules of a shared HTTP cache, through the public API, in memory and on Redis.

mod bodies;
mod extensions;
mod freshness;
mod keys;
mod message;
mod partial;
mod private;
mod settings;
mod sharing;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod validators;
mod vary;
