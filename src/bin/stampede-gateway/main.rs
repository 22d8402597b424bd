//! A caching reverse proxy, built on the public API of `tower-stampede` and its hidden module `internal`.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod admin;
mod cli;
mod config;
mod gather;
mod message;
mod router;
mod server;
mod text;
mod upstream;

use std::process::ExitCode;

use crate::cli::{commands, run};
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
