//! Throughput of requests that go to the origin, beside the peers.

use anyhow::Result;

use crate::lab::{self, Lab, Redis};
use crate::page::SMALL;
use crate::process::Cores;
use crate::report::ratio;
use crate::serve::Stack;
use crate::wrk::{Contestant, Traffic, race};

pub async fn private(lab: &Lab, traffic: Traffic) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let gateway = lab.gateway(Cores::Server, origin.address, &redis, &[]).await?;
    let bare = lab::proxy(Stack::Proxy, &redis, &origin).await?;
    let nginx = lab::nginx(origin.address, false).await?;
    let varnish = lab::varnish(origin.address).await?;
    let contestants =
        [("gateway", &gateway), ("bare hyper", &bare), ("nginx", &nginx), ("Varnish", &varnish)]
            .map(|(name, server)| Contestant::cache(name, server, &origin).under(traffic));
    let [gateway, bare, nginx, varnish] = race(lab.rounds, SMALL, contestants).await?;
    ratio("gateway / bare hyper", &gateway, &bare);
    ratio("gateway / nginx", &gateway, &nginx);
    ratio("gateway / Varnish", &gateway, &varnish);
    ratio("bare hyper / nginx", &bare, &nginx);
    Ok(())
}

pub async fn new_urls(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let on_redis = lab.gateway(Cores::Server, origin.address, &redis, &[]).await?;
    let in_memory = lab.lone_gateway(Cores::Server, origin.address, &[]).await?;
    let (nginx, varnish) = (lab::nginx(origin.address, false).await?, lab::varnish(origin.address).await?);
    let contestants =
        [("on Redis", &on_redis), ("in memory", &in_memory), ("nginx", &nginx), ("Varnish", &varnish)]
            .map(|(name, server)| Contestant::cache(name, server, &origin).under(Traffic::New));
    let [on_redis, in_memory, nginx, varnish] = race(lab.rounds, SMALL, contestants).await?;
    for (name, gateway) in [("on Redis", on_redis), ("in memory", in_memory)] {
        ratio(&format!("{name} / nginx"), &gateway, &nginx);
        ratio(&format!("{name} / Varnish"), &gateway, &varnish);
    }
    Ok(())
}
