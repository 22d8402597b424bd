//! What must hold of the library's parsers, for any input.
//!
//! They are private, so the library compiles these files itself, under `--cfg stampede_fuzzing`.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

pub mod cache_control;
pub mod cookies;
pub mod encodings;
pub mod forwarded;
#[path = "../input.rs"]
mod input;
pub mod query;
pub mod ranges;
pub mod records;
pub mod redis_url;
