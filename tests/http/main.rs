//! The rules of a shared HTTP cache, through the public API, in memory and on Redis.

mod adapting;
mod bodies;
mod extensions;
mod freshness;
mod groups;
mod insight;
mod keys;
mod max_ttl;
mod message;
mod own_answer;
mod partial;
mod private;
mod purge_targets;
mod releases;
mod settings;
mod sharing;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod tidying;
mod unmarked;
mod validators;
mod vary;
