//! Whether more keys and a long purge log slow a hit, and what they do to memory.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tower_stampede::{Cache, Purge};

use super::in_process::{load, rate, site};
use super::memory;
use crate::client;
use crate::lab::{self, Lab, Redis};
use crate::page::{self, SMALL};
use crate::process::{Cores, free_address};
use crate::report;
use crate::serve::Stack;
use crate::wrk::{Contestant, Traffic, race};

const FEW: usize = 1000;
const MANY: usize = 10 * FEW;
/// More than twice what the near cache holds.
const TOO_MANY: usize = 100_000;
const PURGES: usize = 100_000;

pub async fn measure(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::hyper(Stack::Bare, &redis).await?;
    let admin = free_address()?;
    let flags = ["--namespace", "many", "--admin", &admin.to_string()];
    let few = lab.gateway(Cores::Server, origin.address, &redis, &["--namespace", "few"]).await?;
    let many = lab.gateway(Cores::Server, origin.address, &redis, &flags).await?;

    client::check_all(many.address, &page::paths(SMALL, MANY)).await?;
    let small_node = redis.node(Cache::builder().namespace("few")).await?;
    let large_node = redis.node(Cache::builder().namespace("many")).await?;
    let mut sites = [site(&small_node), site(&large_node)];
    let uris = [load(&mut sites[0], FEW).await?, load(&mut sites[1], MANY).await?];
    let purges = stream::iter(0..PURGES).map(|key| large_node.purge(Purge::path(format!("/other/{key}"))));
    purges.buffer_unordered(256).try_collect::<()>().await?;
    // A node keeps fewer purges than these in view, so a page that was idle meanwhile first needs a read of the log.
    for path in page::paths(SMALL, MANY) {
        ensure!(client::is_hit(&mut sites[1], &path).await?, "purges of other paths cost {path} its entry");
    }
    memory::print("10,000 keys and 100,000 purges", &many, admin).await?;

    let contestants = [
        Contestant::cache("1,000 keys", &few, &origin).under(Traffic::Hits(FEW)),
        Contestant::cache("10,000 keys and 100,000 purges", &many, &origin).under(Traffic::Hits(MANY)),
    ];
    let [small, large] = race(lab.rounds, SMALL, contestants).await?;
    report::ratio("hit time through the gateway, grown / small", &small, &large);

    let [small, large] = report::interleave(lab.rounds, |turn| rate(&mut sites[turn], &uris[turn]))?;
    let [small_time, large_time] = [&small, &large].map(|rates| 1e9 / report::median(rates));
    report::line("in process", format_args!("{small_time:.0} ns and {large_time:.0} ns a hit"));
    report::ratio("hit time in process, grown / small", &small, &large);

    drop((sites, small_node, large_node));
    client::check_all(many.address, &page::paths(SMALL, TOO_MANY)).await?;
    memory::print("100,000 keys, which do not fit", &many, admin).await
}
