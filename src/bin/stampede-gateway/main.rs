//! A caching reverse proxy, built on the public API of `tower-stampede` and the rules in `common`.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod admin;
mod cli;
#[path = "../../common/mod.rs"]
mod common;
mod config;
mod router;
mod server;
mod upstream;

use std::process::ExitCode;

// `common` names these through `crate::`, as it does in the library.
use tower_stampede::{OriginStats, Reason, RedisState, RouteStats, Stats};

use crate::cli::{commands, run, text};
use crate::config::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome = Config::load().and_then(|config| match &config.flags.command {
        Some(command) => commands::run(&config, command),
        None => run::run(&config),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            text::note(&format!("error: {}", text::printable(&message)));
            ExitCode::FAILURE
        }
    }
}
