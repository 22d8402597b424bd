//! A race under `wrk`: the servers on one core, the load on the other.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::client::{self, BROWSER_HEADERS, SITE};
use crate::process::{Cores, Server};
use crate::{page, report};

#[derive(Clone, Copy)]
pub enum Traffic {
    /// At random over so many keys, all of which are stored.
    Hits(usize),
    /// The same over pages that say `no-store`.
    Private(usize),
    /// The same, and before each turn the cache stores some new pages of the same route.
    PrivateAmongShared(usize),
    /// No URL comes twice.
    New,
    /// A small form is posted, and no URL comes twice.
    Posts,
}

/// Which requests are meant to reach the origin.
#[derive(Clone, Copy)]
pub enum Calls {
    None,
    /// Some, and at most one in fifty.
    Samples,
    All,
}

pub struct Contestant<'a> {
    pub name: &'a str,
    pub server: &'a Server,
    /// For a cache, the server that makes its pages.
    pub origin: Option<&'a Server>,
    pub traffic: Traffic,
    pub calls: Calls,
}

impl<'a> Contestant<'a> {
    pub fn uncached(name: &'a str, server: &'a Server) -> Self {
        Self { name, server, origin: None, traffic: Traffic::Hits(1), calls: Calls::None }
    }

    pub fn cache(name: &'a str, server: &'a Server, origin: &'a Server) -> Self {
        Self { origin: Some(origin), ..Self::uncached(name, server) }
    }

    pub fn under(self, traffic: Traffic) -> Self {
        let calls = if matches!(traffic, Traffic::Hits(_)) { Calls::None } else { Calls::All };
        Self { traffic, calls, ..self }
    }

    pub fn making(self, calls: Calls) -> Self {
        Self { calls, ..self }
    }

    /// Checks the bodies, and that a new page is stored.
    async fn check(&self, size: usize) -> Result<()> {
        let paths: Vec<_> = match self.traffic {
            Traffic::Hits(keys) => page::paths(size, keys),
            Traffic::Private(keys) | Traffic::PrivateAmongShared(keys) => {
                page::paths(size, keys).iter().map(|path| [page::PRIVATE, path].concat()).collect()
            }
            Traffic::New | Traffic::Posts => page::new_paths(size, 100),
        };
        let check =
            async || client::check_all(self.server.address, &paths).await.context(self.name.to_owned());
        check().await?;
        if matches!(self.traffic, Traffic::New) {
            let calls = self.origin_calls().await?;
            check().await?;
            ensure!(self.origin_calls().await? == calls, "{} does not store new pages", self.name);
        }
        Ok(())
    }

    async fn origin_calls(&self) -> Result<f64> {
        let Some(origin) = self.origin else { return Ok(0.0) };
        client::origin_calls(origin.address).await
    }

    /// Returns the requests that were answered, and their rate.
    fn run(&self, size: usize) -> Result<(f64, f64)> {
        let mut wrk = Cores::Load.command("wrk");
        wrk.args(["-t1", "-c64", "-d1s", "-H", &format!("Host: {SITE}")]);
        wrk.args(BROWSER_HEADERS.iter().flat_map(|header| ["-H", header]));
        let mut script = NamedTempFile::new()?;
        if let Some(lua) = self.traffic.script(size) {
            script.write_all(lua.as_bytes())?;
            wrk.arg("--script").arg(script.path());
        }
        let output = wrk.arg(format!("http://{}{}", self.server.address, page::path(size, 0))).output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "requests failed:\n{text}");
        let total = text.lines().find(|line| line.contains("requests in")).unwrap_or_default();
        Ok((report::number_after(total, "")?, report::number_after(&text, "Requests/sec:")?))
    }
}

impl Traffic {
    fn script(self, size: usize) -> Option<String> {
        let at_random = |prefix: &str, keys: usize| {
            format!(
                "local all = {{}}
                 function init()
                   for key = 1, {keys} do all[key] = wrk.format(nil, '{prefix}/{size}/' .. key - 1) end
                 end
                 function request() return all[math.random({keys})] end"
            )
        };
        let each_new = |method: &str, body: &str| {
            format!(
                "local count, start, rest = 0
                 function init()
                   start, rest = wrk.format('{method}', '/{size}/0/{}-@', nil, {body}):match('(.-)@(.*)')
                 end
                 function request() count = count + 1 return start .. count .. rest end",
                fastrand::u32(..)
            )
        };
        match self {
            Self::Hits(1) => None,
            Self::Hits(keys) => Some(at_random("", keys)),
            Self::Private(keys) | Self::PrivateAmongShared(keys) => Some(at_random(page::PRIVATE, keys)),
            Self::New => Some(each_new("GET", "nil")),
            Self::Posts => Some(each_new("POST", "'name=value'")),
        }
    }
}

/// Each contestant's requests a second, round by round. Every body is checked before and after. During the race,
/// each must call its origin as often as it is meant to.
pub async fn race<const N: usize>(
    rounds: usize,
    size: usize,
    contestants: [Contestant<'_>; N],
) -> Result<[Vec<f64>; N]> {
    for contestant in &contestants {
        contestant.check(size).await?;
    }
    let mut rates = [const { Vec::new() }; N];
    for turn in report::turns(rounds, N) {
        let contestant @ Contestant { name, traffic, server, .. } = &contestants[turn];
        if let Traffic::PrivateAmongShared(_) = traffic {
            client::check_all(server.address, &page::new_paths(size, 100)).await?;
        }
        let before = contestant.origin_calls().await?;
        let (requests, rate) = contestant.run(size).context(name.to_string())?;
        let calls = contestant.origin_calls().await? - before;
        let is_as_meant = match contestant.calls {
            Calls::None => calls == 0.0,
            Calls::Samples => (1.0..=requests / 50.0).contains(&calls),
            Calls::All => calls >= requests,
        };
        ensure!(is_as_meant, "{name} called its origin {calls} times for {requests} requests");
        rates[turn].push(rate);
    }
    for (contestant, rates) in contestants.iter().zip(&rates) {
        contestant.check(size).await?;
        report::line(contestant.name, format_args!("{:.0} requests a second", report::median(rates)));
    }
    Ok(rates)
}
