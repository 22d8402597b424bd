//! Mixed load on three gateways while Redis and the gateways are killed and frozen.
//! docs/testing.md gives the method.

mod chaos;
mod gateway;
mod item;
mod ledger;
mod load;
mod memory;
mod origin;
mod read;
#[path = "../../tests/support/redis.rs"]
mod redis;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::time::Instant;

use crate::gateway::{Fleet, Recipe};
use crate::ledger::Ledger;
use crate::redis::Redis;

/// Mixed load on three gateways while Redis and the gateways are killed and frozen.
///
/// STAMPEDE_GATEWAY names a binary to run in place of the one that Cargo builds.
#[derive(Debug, Parser)]
struct Flags {
    /// How long the load runs
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=24 * 60))]
    minutes: u64,
    /// Distinct items. Up to 30 are large, slow or sliced, and the rest have 4 KiB each
    #[arg(long, default_value_t = 2_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
    /// Requests a second, over all gateways
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    rate: u32,
    /// Each gateway's near cache
    #[arg(long, default_value = "16MiB")]
    near_cache: String,
    /// Redis's `maxmemory`. The default is less than the items need, so that it evicts all the time
    #[arg(long, default_value = "32mb")]
    redis_memory: String,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Flags { minutes, keys, rate, near_cache, redis_memory, .. } = Flags::parse();
    let binary =
        env::var_os("STAMPEDE_GATEWAY").unwrap_or(env!("CARGO_BIN_EXE_stampede-gateway").into()).into();
    println!(
        "{minutes} min, {keys} keys, {rate} requests a second, near cache {near_cache}, Redis {redis_memory}\n"
    );

    let redis = Redis::start_with(&["--maxmemory", &redis_memory, "--maxmemory-policy", "allkeys-lru"]);
    let ledger = Arc::new(Ledger::new());
    let upstream = origin::start(Arc::clone(&ledger)).await;
    let fleet = Fleet::start(Recipe { binary, upstream, redis: redis.url(), near_cache }).await;

    let end = Instant::now() + Duration::from_secs(minutes * 60);
    let ((), (faults, _redis), ()) = tokio::join!(
        load::run(&fleet, &ledger, keys, rate, end),
        chaos::run(redis, &fleet, &ledger, end),
        memory::watch(&fleet, minutes),
    );
    println!("\n{faults} faults, each kind in turn");
    if ledger.report() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
