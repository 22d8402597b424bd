//! Throughput over sockets, beside the peers.

use anyhow::Result;

use crate::lab::{self, Lab, Redis};
use crate::page::SMALL;
use crate::process::Cores;
use crate::report::ratio;
use crate::serve::Stack;
use crate::wrk::{Contestant, Traffic, race};

pub async fn near(lab: &Lab, size: usize, keys: usize) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let gateway = lab.gateway(Cores::Server, origin.address, &redis, &[]).await?;
    let bare = lab::hyper(Stack::Bare, &redis).await?;
    let nginx = lab::nginx(origin.address, size > SMALL).await?;
    let varnish = lab::varnish(origin.address).await?;
    let contestants = [
        Contestant::cache("gateway", &gateway, &origin),
        Contestant::uncached("bare hyper", &bare),
        Contestant::cache("nginx", &nginx, &origin),
        Contestant::cache("Varnish", &varnish, &origin),
    ];
    let [gateway, bare, nginx, varnish] =
        race(lab.rounds, size, contestants.map(|it| it.under(Traffic::Hits(keys)))).await?;
    ratio("gateway / bare hyper", &gateway, &bare);
    ratio("gateway / nginx", &gateway, &nginx);
    ratio("gateway / Varnish", &gateway, &varnish);
    Ok(())
}

pub async fn from_redis(lab: &Lab, keys: usize) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let gateway = lab.gateway(Cores::Server, origin.address, &redis, &["--near-cache", "0"]).await?;
    let bare = lab::hyper(Stack::Bare, &redis).await?;
    let nginx = lab::nginx(origin.address, false).await?;
    let hitbox = lab::hyper(Stack::Hitbox, &redis).await?;
    let http_cache = lab::hyper(Stack::TowerHttpCache, &redis).await?;
    let contestants = [
        Contestant::cache("gateway", &gateway, &origin),
        Contestant::uncached("bare hyper", &bare),
        Contestant::cache("nginx", &nginx, &origin),
        Contestant::cache("hitbox", &hitbox, &hitbox),
        Contestant::cache("tower-http-cache", &http_cache, &http_cache),
    ];
    let [gateway, bare, nginx, hitbox, http_cache] =
        race(lab.rounds, SMALL, contestants.map(|contestant| contestant.under(Traffic::Hits(keys)))).await?;
    ratio("gateway / bare hyper", &gateway, &bare);
    ratio("gateway / nginx", &gateway, &nginx);
    ratio("gateway / hitbox", &gateway, &hitbox);
    ratio("gateway / tower-http-cache", &gateway, &http_cache);
    Ok(())
}

pub async fn bypass(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let (layered, bare) = (lab::hyper(Stack::Bypass, &redis).await?, lab::hyper(Stack::Bare, &redis).await?);
    let contestants =
        [Contestant::uncached("with the layer", &layered), Contestant::uncached("without", &bare)];
    let [layered, bare] = race(lab.rounds, SMALL, contestants).await?;
    ratio("with the layer / without", &layered, &bare);
    Ok(())
}
