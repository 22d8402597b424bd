//! Measures every figure of docs/performance.md. It needs Linux, two cores, and `redis-server`,
//! `nginx`, `varnishd`, `wrk` and `taskset` on the path.

mod client;
mod file;
mod file_server;
mod lab;
mod page;
mod picture;
mod process;
mod proxy;
mod report;
mod rows;
mod serve;
mod wrk;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::lab::Lab;
use crate::rows::Row;

/// The gateway's allocator, so that the Rust contestants differ only in their caches.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about, args_conflicts_with_subcommands = true)]
struct Options {
    /// The rows to measure [default: all]
    rows: Vec<Row>,
    /// Interleaved rounds for each ratio
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure this gateway instead of building one
    #[arg(long, value_name = "FILE")]
    gateway: Option<PathBuf>,
    /// Draw the rows `expiry` and `cold-start` into this folder, as SVG files of those names
    #[arg(long, value_name = "FOLDER")]
    pictures: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Serve(serve::Order),
}

fn main() -> Result<()> {
    let Options { rows, rounds, gateway, pictures, child } = Options::parse();
    if let Some(Child::Serve(order)) = child {
        return serve::run(order);
    }
    rlimit::increase_nofile_limit(u64::MAX)?;
    let lab = Lab::new(rounds.into(), gateway, pictures);
    let rows = if rows.is_empty() { Row::value_variants() } else { &rows };
    // The work on sockets and Redis is light. More workers would only crowd the contestants.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    rows.iter().try_for_each(|row| runtime.block_on(row.measure(&lab)))
}
