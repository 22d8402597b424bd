//! Measures every figure of docs/performance.md. It needs Linux, two cores, and `redis-server`,
//! `nginx`, `varnishd`, `wrk`, `h2load`, `nghttp`, `xz` and `taskset` on the path.

mod client;
mod file;
mod file_server;
mod lab;
mod page;
mod peers;
mod picture;
mod process;
mod proxy;
mod report;
mod rows;
mod serve;
mod stopwatch;
mod wrk;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use tokio::runtime::Builder;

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
    /// For the row `trace`: a text with one key a line, which is unpacked if its name ends in .xz
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Serve(serve::Order),
}

fn main() -> Result<()> {
    let Options { rows, rounds, gateway, pictures, trace, child } = Options::parse();
    if let Some(Child::Serve(order)) = child {
        return serve::run(order);
    }
    rlimit::increase_nofile_limit(u64::MAX)?;
    let lab = Lab::new(rounds.into(), gateway, pictures, trace);
    let rows = if rows.is_empty() { Row::value_variants() } else { &rows };
    for row in rows {
        let mut runtime =
            if row.is_on_one_thread() { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        // The work on sockets and Redis is light. More workers would only crowd the contestants.
        runtime.worker_threads(1).enable_all().build()?.block_on(row.measure(&lab))?;
    }
    Ok(())
}
