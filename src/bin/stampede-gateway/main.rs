//! A caching reverse proxy, built on the public API of `tower-stampede`.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod admin;
mod commands;
mod config;
mod intake;
mod logs;
mod message;
mod pattern;
mod proxy;
mod run;
mod server;
mod site;
mod text;
mod tie;

use std::process::ExitCode;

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
