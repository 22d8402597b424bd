//! Throughput of writes, beside nginx and a bare proxy on hyper.

use std::time::Duration;

use anyhow::Result;

use crate::lab::{self, Lab, Redis};
use crate::page::SMALL;
use crate::process::{Cores, Server};
use crate::report;
use crate::serve::Stack;
use crate::wrk::{Contestant, Traffic, race};

pub async fn measure(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let origin = lab::origin(&redis).await?;
    let purging = lab.gateway(Cores::Server, origin.address, &redis, &[]).await?;
    let flags = ["--purge-on-write", "false", "--namespace", "passing"];
    let passing = lab.gateway(Cores::Server, origin.address, &redis, &flags).await?;
    let bare = lab::proxy(Stack::Proxy, &redis, &origin).await?;
    let its_redis = Redis::start(Cores::Server).await?;
    let deleting = lab::proxy(Stack::PurgingProxy, &its_redis, &origin).await?;
    let nginx = lab::nginx(origin.address, false).await?;

    let teams = [
        ("gateway", vec![&purging, &redis.server]),
        ("gateway with no purge", vec![&passing]),
        ("bare hyper", vec![&bare]),
        ("bare hyper with one DEL", vec![&deleting, &its_redis.server]),
        ("nginx", vec![&nginx]),
    ];
    let contestants =
        teams.each_ref().map(|(name, team)| Contestant::cache(name, team[0], &origin).under(Traffic::Posts));
    let rates = race(lab.rounds, SMALL, contestants).await?;
    let [.., of_nginx] = &rates;
    for ((name, team), rates) in teams.iter().zip(&rates) {
        // A round takes a second, so its rate is its number of requests.
        let cpu_time = team.iter().copied().map(Server::cpu_time).sum::<Result<Duration>>()?;
        let each = cpu_time.div_f64(rates.iter().sum());
        report::line(name, format_args!("{each:.1?} of CPU time a request"));
        report::ratio("  its rate / nginx's", rates, of_nginx);
    }
    Ok(())
}
