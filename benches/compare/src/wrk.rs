//! A race under `wrk`: the servers on one core, the load on the other.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::client::{self, Connection, SITE};
use crate::process::{Cores, Server};
use crate::{page, report};

pub struct Contestant<'a> {
    pub name: &'a str,
    pub server: &'a Server,
    /// For a cache, the server that makes its pages. It must stay idle during the race.
    pub origin: Option<&'a Server>,
    pub keys: usize,
}

impl<'a> Contestant<'a> {
    pub fn uncached(name: &'a str, server: &'a Server) -> Self {
        Self { name, server, origin: None, keys: 1 }
    }

    pub fn cache(name: &'a str, server: &'a Server, origin: &'a Server) -> Self {
        Self { name, server, origin: Some(origin), keys: 1 }
    }

    pub fn over(self, keys: usize) -> Self {
        Self { keys, ..self }
    }

    async fn check(&self, size: usize) -> Result<()> {
        let paths = page::paths(size, self.keys);
        client::check_all(self.server.address, &paths).await.with_context(|| self.name.to_owned())
    }

    async fn origin_calls(&self) -> Result<Option<bytes::Bytes>> {
        let Some(origin) = self.origin else { return Ok(None) };
        // Some origins are inside their cache, which must not have seen the path before.
        let path = format!("{}/{}", page::CALLS, fastrand::u64(..));
        Connection::open(origin.address).await?.get(&path).await.map(Some)
    }
}

/// Each contestant's requests a second, round by round. Every body is checked before and after.
pub async fn race<const N: usize>(
    rounds: usize,
    size: usize,
    contestants: [Contestant<'_>; N],
) -> Result<[Vec<f64>; N]> {
    for contestant in &contestants {
        contestant.check(size).await?;
    }
    let mut calls = Vec::new();
    for contestant in &contestants {
        calls.push(contestant.origin_calls().await?);
    }
    let rates = report::interleave(rounds, |turn| {
        let Contestant { name, server, keys, .. } = contestants[turn];
        rate(server.address, size, keys).context(name.to_owned())
    })?;
    for ((contestant, calls), rates) in contestants.iter().zip(calls).zip(&rates) {
        contestant.check(size).await?;
        ensure!(contestant.origin_calls().await? == calls, "{} called its origin", contestant.name);
        report::line(contestant.name, format_args!("{:.0} requests a second", report::median(rates)));
    }
    Ok(rates)
}

fn rate(address: SocketAddr, size: usize, keys: usize) -> Result<f64> {
    let mut wrk = Cores::Load.command("wrk");
    wrk.args(["-t1", "-c64", "-d1s", "-H", &format!("Host: {SITE}")]);
    let mut script = NamedTempFile::new()?;
    if keys > 1 {
        write!(
            script,
            "local all = {{}}
             function init() for key = 1, {keys} do all[key] = wrk.format(nil, '/{size}/' .. key - 1) end end
             function request() return all[math.random({keys})] end"
        )?;
        wrk.arg("--script").arg(script.path());
    }
    let output = wrk.arg(format!("http://{address}{}", page::path(size, 0))).output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "requests failed:\n{text}");
    report::number_after(&text, "Requests/sec:")
}
