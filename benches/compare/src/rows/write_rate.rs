//! A large fleet under many writes. Its nodes are in this process, each with its own connections.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::interval;
use tower_stampede::{Cache, ValueCache};

use super::in_process::site;
use crate::lab::Redis;
use crate::process::Cores;
use crate::{client, page, report};

const NODES: usize = 48;
const RATE: usize = 5000;
const SECONDS: usize = 10;

pub async fn measure() -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let nodes = try_join_all((0..NODES).map(|_| redis.node(Cache::builder()))).await?;

    let sites: Vec<_> = nodes.iter().map(site).collect();
    let write = |number: usize| client::write(sites[number % NODES].clone(), page::path(1, number));
    offer("writes", &redis, write).await?;

    let values: Vec<_> = nodes.iter().map(|node| ValueCache::<usize, usize>::new(node, "numbers")).collect();
    let put = |number: usize| {
        let values = values[number % NODES].clone();
        async move { Ok(values.put(&number, number).await?) }
    };
    offer("puts", &redis, put).await
}

/// Starts each write when it is due, whether or not the earlier ones have been answered.
async fn offer<F>(label: &str, redis: &Redis, write: impl Fn(usize) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let [commands_before] = redis.figures(["total_commands_processed"]).await?;
    let cpu_time_before = redis.server.cpu_time()?;
    let began = Instant::now();
    let mut turns = interval(Duration::from_secs(1) / RATE as u32);
    let mut writes = Vec::new();
    for number in 0..RATE * SECONDS {
        turns.tick().await;
        let asked = Instant::now();
        let write = write(number);
        writes.push(tokio::spawn(async move { write.await.map(|()| asked.elapsed().as_secs_f64() * 1e3) }));
    }
    let latencies = try_join_all(writes).await?.into_iter().collect::<Result<Vec<_>>>()?;

    let elapsed = began.elapsed();
    let core = (redis.server.cpu_time()? - cpu_time_before).div_duration_f64(elapsed) * 100.0;
    let [commands_after] = redis.figures(["total_commands_processed"]).await?;
    let count = latencies.len() as f64;
    let commands = (commands_after - commands_before) / count;
    let [median, worst] = [0.5, 0.99].map(|share| report::quantile(&latencies, share));
    report::line(label, format_args!("{:.0} a second", count / elapsed.as_secs_f64()));
    report::line("  the writers wait", format_args!("{median:.1} ms at p50, {worst:.1} ms at p99"));
    report::line("  Redis", format_args!("{core:.0}% of a core, {commands:.1} commands for each"));
    Ok(())
}
