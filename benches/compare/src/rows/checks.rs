//! What sampled checks and shadow mode cost.

use anyhow::Result;

use crate::lab::{self, Lab, Redis};
use crate::page::SMALL;
use crate::process::Cores;
use crate::report::ratio;
use crate::wrk::{Calls, Contestant, Traffic, race};

const TRAFFIC: Traffic = Traffic::Hits(10_000);

pub async fn verify(lab: &Lab) -> Result<()> {
    let names = ["with --verify 1%", "without"];
    compare(lab, names, [&["--verify", "1%"], &[]], [Calls::Samples, Calls::None]).await
}

pub async fn shadow(lab: &Lab) -> Result<()> {
    compare(lab, ["shadow mode", "a bypass"], [&["--shadow"], &["--bypass"]], [Calls::All; 2]).await
}

/// Each gateway has a Redis and an origin of its own, since a check may outlast its turn.
async fn compare(lab: &Lab, names: [&str; 2], flags: [&[&str]; 2], calls: [Calls; 2]) -> Result<()> {
    let mut sites = Vec::new();
    for flags in flags {
        let redis = Redis::start(Cores::Server).await?;
        let origin = lab::origin(&redis).await?;
        sites.push((lab.gateway(Cores::Server, origin.address, &redis, flags).await?, origin, redis));
    }
    let contestants = [0, 1].map(|index| {
        let (gateway, origin, _) = &sites[index];
        Contestant::cache(names[index], gateway, origin).under(TRAFFIC).making(calls[index])
    });
    let [with, without] = race(lab.rounds, SMALL, contestants).await?;
    ratio(&names.join(" / "), &with, &without);
    Ok(())
}
