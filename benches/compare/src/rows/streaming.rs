//! A herd for one cold key, whose body takes six seconds.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use crate::client::Connection;
use crate::file::{File, Folder};
use crate::file_server::FileServer;
use crate::lab::{self, Lab, Redis};
use crate::process::{Cores, Server};
use crate::report::{self, median, quantile};

const NODES: usize = 3;
const CLIENTS: usize = 50;
const MOST_ROUNDS: usize = 5;

/// Times are in milliseconds.
struct Round {
    origin_calls: f64,
    leader_after_origin: f64,
    waiters_after_leader: Vec<f64>,
}

pub async fn measure(lab: &Lab) -> Result<()> {
    let (origin, redis) = (FileServer::start().await?, Redis::start(Cores::Server).await?);
    let gateways = (0..NODES).map(|_| lab.gateway(Cores::Server, origin.address, &redis, &[]));
    let mut contestants = [
        ("three gateways", try_join_all(gateways).await?, Vec::new()),
        ("Varnish", vec![lab::varnish(origin.address).await?], Vec::new()),
        ("nginx", vec![lab::nginx(origin.address, true).await?], Vec::new()),
    ];
    for key in 0..lab.rounds.min(MOST_ROUNDS) as u64 {
        for (name, nodes, rounds) in &mut contestants {
            rounds.push(herd(&origin, nodes, File { folder: Folder::Slow, key }).await.context(*name)?);
        }
    }
    contestants.iter().for_each(|(name, _, rounds)| print(name, rounds));
    Ok(())
}

async fn herd(origin: &FileServer, nodes: &[Server], file: File) -> Result<Round> {
    let clients = nodes.iter().cycle().take(CLIENTS).map(|node| Connection::open(node.address));
    let mut waiters = try_join_all(clients).await?;
    let mut leader = waiters.pop().context("no clients")?;
    // The others ask once the origin has been called, so it is known who leads.
    let wait = async {
        origin.is_called().await?;
        try_join_all(waiters.iter_mut().map(|waiter| waiter.download(file, None))).await
    };
    let (leader_began, waiters_began) = tokio::try_join!(leader.download(file, None), wait)?;
    // A body that was streamed but not stored costs a further call here.
    for node in nodes {
        Connection::open(node.address).await?.download(file, None).await?;
    }
    let traffic = origin.take_traffic().await;
    Ok(Round {
        origin_calls: traffic.calls as f64,
        leader_after_origin: millis_from(traffic.first_byte.context("no byte was sent")?, leader_began),
        waiters_after_leader: waiters_began.iter().map(|began| millis_from(leader_began, *began)).collect(),
    })
}

/// Negative if a waiter is served before the leader.
fn millis_from(start: Instant, end: Instant) -> f64 {
    ((end - start).as_secs_f64() - (start - end).as_secs_f64()) * 1e3
}

fn print(name: &str, rounds: &[Round]) {
    let each = |figure: fn(&Round) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    let millis = |label, values: Vec<f64>| {
        let (middle, worst) = (median(&values), quantile(&values, 1.0));
        report::line(label, format_args!("{middle:.1} ms (worst round {worst:.1})"));
    };
    report::line(&format!("{name}: origin calls, at most"), quantile(&each(|round| round.origin_calls), 1.0));
    millis("  the leader's first byte, after the origin's", each(|round| round.leader_after_origin));
    millis("  the median waiter's, after the leader's", each(|round| median(&round.waiters_after_leader)));
    millis("  the last waiter's", each(|round| quantile(&round.waiters_after_leader, 1.0)));
}
