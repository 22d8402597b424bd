//! What gateways ask of Redis: for one miss, for one write, and as a fleet grows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{interval_at, sleep};

use crate::client::Connection;
use crate::lab::{self, Lab, Redis};
use crate::process::{Cores, Server};
use crate::{page, report};

const MISSES: usize = 200;
const WRITES: usize = 101;
const WRITTEN_FLEET: usize = 24;
const FLEETS: [usize; 3] = [3, 12, 48];
const SPELL: Duration = Duration::from_secs(5);

/// Time for every node to connect, and for the last spell's work to end.
const SETTLING: Duration = Duration::from_secs(2);

/// Time for every node to hear of a write, and to do whatever it does then.
const AFTERMATH: Duration = Duration::from_millis(5);

/// So many a second, in the whole fleet.
#[derive(Clone, Copy, Debug)]
enum Work {
    Idle,
    Misses(u32),
    Writes(u32),
}

/// Counts in `MONITOR`, which tells a client's commands from a script's. The misses come one after another, so each
/// of a client's commands is a round trip.
pub async fn of_one_miss(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let gateway = lab.gateway(Cores::Server, origin.address, &redis, &[]).await?;
    let mut client = Connection::open(gateway.address).await?;
    // The first sends its scripts' text.
    client.check(&page::path(page::SMALL, MISSES)).await?;

    let mut monitor = BufReader::new(TcpStream::connect(redis.address()).await?);
    monitor.write_all(b"MONITOR\r\n").await?;
    let mut lines = monitor.lines();
    lines.next_line().await?;
    for path in page::paths(page::SMALL, MISSES) {
        client.check(&path).await?;
    }
    redis::cmd("ECHO").arg("end").exec_async(&mut redis.connect().await?).await?;

    let (mut trips, mut commands, mut pushes) = (0, 0, 0);
    loop {
        let line = lines.next_line().await?.context("Redis has left")?;
        if line.ends_with(r#""ECHO" "end""#) {
            break;
        }
        let is_push = line.contains(r#""PUBLISH""#) && !line.ends_with(r#""beat""#);
        if is_push || (line.contains(":{") && !line.contains(":{log}")) {
            trips += u32::from(!line.contains(" lua] "));
            commands += 1;
            pushes += u32::from(is_push);
        }
    }
    for (label, count) in
        [("round trips", trips), ("commands, those in scripts too", commands), ("pushes", pushes)]
    {
        report::line(label, f64::from(count) / MISSES as f64);
    }
    Ok(())
}

/// Counts all that Redis does from a write until its aftermath. The median leaves out the nodes' timers.
pub async fn of_one_write(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let nodes = (0..WRITTEN_FLEET).map(|_| lab.gateway(Cores::Both, origin.address, &redis, &[]));
    let nodes = try_join_all(nodes).await?;
    let mut clients = try_join_all(nodes.iter().map(|node| Connection::open(node.address))).await?;
    sleep(SETTLING).await;

    for (label, is_held) in [("a path that nobody has read", false), ("a page that all hold", true)] {
        let mut counts = Vec::new();
        for turn in 0..WRITES {
            let path = format!("{}/{is_held}", page::path(page::SMALL, turn));
            if is_held {
                try_join_all(clients.iter_mut().map(|client| client.check(&path))).await?;
                sleep(AFTERMATH).await;
            }
            let [before] = redis.figures(["total_commands_processed"]).await?;
            clients[turn % WRITTEN_FLEET].put(&path).await?;
            sleep(AFTERMATH).await;
            let [after] = redis.figures(["total_commands_processed"]).await?;
            // One is the `INFO` before.
            counts.push(after - before - 1.0);
        }
        report::line(label, format_args!("{} commands, those in scripts too", report::median(&counts)));
    }
    Ok(())
}

pub async fn of_fleets(lab: &Lab) -> Result<()> {
    for size in FLEETS {
        let redis = Redis::start(Cores::Server).await?;
        let origin = lab::origin(&redis).await?;
        let nodes =
            try_join_all((0..size).map(|_| lab.gateway(Cores::Load, origin.address, &redis, &[]))).await?;
        for work in [Work::Idle, Work::Misses(1000), Work::Writes(100), Work::Writes(1000)] {
            sleep(SETTLING).await;
            let names = [
                "total_commands_processed",
                "used_cpu_sys",
                "used_cpu_user",
                "total_net_input_bytes",
                "total_net_output_bytes",
            ];
            let (before, began) = (redis.figures(names).await?, Instant::now());
            work.run(&nodes).await?;
            let (after, seconds) = (redis.figures(names).await?, began.elapsed().as_secs_f64());
            let [commands, system, user, read, written] =
                std::array::from_fn(|index| (after[index] - before[index]) / seconds);
            let (core, kilobytes) = ((system + user) * 100.0, (read + written) / 1e3);
            report::line(
                &format!("{size} nodes, {work:?}"),
                format_args!("{commands:.0} commands and {kilobytes:.0} kB a second, {core:.2}% of a core"),
            );
        }
    }
    Ok(())
}

impl Work {
    /// The nodes take turns, at an even pace.
    async fn run(self, nodes: &[Server]) -> Result<()> {
        let (Self::Misses(rate) | Self::Writes(rate)) = self else {
            sleep(SPELL).await;
            return Ok(());
        };
        let (began, pause, size) =
            (tokio::time::Instant::now(), Duration::from_secs(1) / rate, nodes.len() as u32);
        let clients = (0..).zip(nodes).map(|(place, node): (u32, _)| async move {
            let mut client = Connection::open(node.address).await?;
            let mut turns = interval_at(began + pause * place, pause * size);
            for _ in (place..rate * SPELL.as_secs() as u32).step_by(nodes.len()) {
                turns.tick().await;
                let path = format!("{}/{}", page::path(page::SMALL, 0), fastrand::u64(..));
                match self {
                    Self::Writes(_) => client.put(&path).await?,
                    _ => client.check(&path).await?,
                }
            }
            anyhow::Ok(())
        });
        try_join_all(clients).await.map(drop)
    }
}
