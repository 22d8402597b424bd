//! A cold file of 200 MB: a crowd that downloads all of it, and one client that seeks into it.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use crate::client::Connection;
use crate::file::{File, Folder};
use crate::file_server::FileServer;
use crate::lab::{self, Lab, Redis};
use crate::process::{Cores, Server};
use crate::report::{self, median, quantile};

const MOST_ROUNDS: usize = 5;

/// The same as in nginx.conf.
const SLICE: &str = "1MiB";

const CONTESTANTS: [(&str, Contestant); 4] = [
    ("one gateway", Contestant::Gateways(1)),
    ("three gateways", Contestant::Gateways(3)),
    ("Varnish", Contestant::Varnish),
    ("nginx", Contestant::Nginx),
];

#[derive(Clone, Copy)]
enum Contestant {
    Gateways(usize),
    Varnish,
    Nginx,
}

pub struct Work {
    clients: usize,
    range: Option<Range<u64>>,
}

pub const CROWD: Work = Work { clients: 20, range: None };
pub const SEEK: Work = Work { clients: 1, range: Some(150_000_000..151_000_000) };

/// One figure for each round.
#[derive(Default)]
struct Costs {
    origin_megabytes: Vec<f64>,
    seconds: Vec<f64>,
}

pub async fn measure(lab: &Lab, work: Work) -> Result<()> {
    let origin = FileServer::start().await?;
    let mut costs = CONTESTANTS.map(|_| Costs::default());
    for round in 0..lab.rounds.min(MOST_ROUNDS) {
        let file = File { folder: Folder::Large, key: round as u64 };
        for turn in (0..CONTESTANTS.len()).map(|turn| (round + turn) % CONTESTANTS.len()) {
            // New servers each time, so that none spends a round on evicting the last one's file.
            let ((name, contestant), redis) = (CONTESTANTS[turn], Redis::start(Cores::Server).await?);
            let nodes = contestant.start(lab, &origin, &redis).await?;
            warm_up(&origin, &nodes).await.context(name)?;
            costs[turn].seconds.push(work.seconds(&nodes, file).await.context(name)?);
            costs[turn].origin_megabytes.push(origin.take_traffic().await.bytes as f64 / 1e6);
        }
    }
    print(&costs);
    Ok(())
}

impl Contestant {
    async fn start(self, lab: &Lab, origin: &FileServer, redis: &Redis) -> Result<Vec<Server>> {
        let gateway = |_| lab.gateway(Cores::Server, origin.address, redis, &["--slice", SLICE]);
        match self {
            Self::Gateways(nodes) => try_join_all((0..nodes).map(gateway)).await,
            Self::Varnish => Ok(vec![lab::varnish(origin.address).await?]),
            Self::Nginx => Ok(vec![lab::nginx(origin.address, true).await?]),
        }
    }
}

/// A server listens before it is ready, and its start is not to be timed.
async fn warm_up(origin: &FileServer, nodes: &[Server]) -> Result<()> {
    for node in nodes {
        Connection::open(node.address).await?.download(File { folder: Folder::Small, key: 0 }, None).await?;
    }
    origin.take_traffic().await;
    Ok(())
}

impl Work {
    /// Until the last client has its last byte.
    async fn seconds(&self, nodes: &[Server], file: File) -> Result<f64> {
        let clients = nodes.iter().cycle().take(self.clients).map(|node| Connection::open(node.address));
        let (mut clients, start) = (try_join_all(clients).await?, Instant::now());
        try_join_all(clients.iter_mut().map(|client| client.download(file, self.range.clone()))).await?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn print(costs: &[Costs; 4]) {
    for ((name, _), Costs { origin_megabytes, seconds }) in CONTESTANTS.iter().zip(costs) {
        let (usual, most, millis) =
            (median(origin_megabytes), quantile(origin_megabytes, 1.0), median(seconds) * 1e3);
        let figures = format!("{usual:.1} MB from the origin (at most {most:.1}), {millis:.1} ms");
        report::line(name, figures);
    }
    let [one, three, varnish, nginx] = costs;
    for (name, ours) in [("one gateway", one), ("three gateways", three)] {
        report::ratio(&format!("time of {name} / Varnish"), &ours.seconds, &varnish.seconds);
        report::ratio(&format!("time of {name} / nginx"), &ours.seconds, &nginx.seconds);
    }
}
