//! Origin calls for a recorded run of requests, in a cache that is too small for it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use crate::client::{self, Connection};
use crate::lab::{self, Lab, Redis};
use crate::process::{Cores, Server};
use crate::report::grouped;
use crate::{page, report};

const PAGE: usize = 8 << 10;
const MEBIBYTES: usize = 16;

pub async fn measure(lab: &Lab) -> Result<()> {
    let Some(file) = &lab.trace else {
        println!("This row was left out, since no trace was given with --trace FILE.");
        return Ok(());
    };
    let text = read(file).with_context(|| format!("cannot read the trace {}", file.display()))?;
    let mut numbers = HashMap::new();
    let mut paths = Vec::new();
    for key in text.lines().map(str::trim).filter(|key| !key.is_empty()) {
        let next = numbers.len();
        let number = *numbers.entry(key).or_insert(next);
        paths.push(format!("{}/{number}", page::path(PAGE, number % 1000)));
    }
    ensure!(!paths.is_empty(), "the trace {} has no keys", file.display());

    let redis = Redis::start(Cores::Server).await?;
    let origins = try_join_all([(); 3].map(|()| lab::origin(&redis))).await?;
    // With no near cache beside it, the store has all the memory that the gateway may use.
    let flags = ["--memory-store", &format!("{MEBIBYTES}MiB"), "--near-cache", "0"];
    // By default Varnish notes a page's use only every 2 s, so its calls depend on the speed of the replay.
    let exact = ["thread_pools=1", "lru_interval=0"];
    let caches = [
        ("gateway", lab.lone_gateway(Cores::Server, origins[0].address, &flags).await?),
        ("Varnish", lab::varnish_with(origins[1].address, MEBIBYTES, &["thread_pools=1"]).await?),
        ("Varnish with lru_interval=0", lab::varnish_with(origins[2].address, MEBIBYTES, &exact).await?),
    ];
    let replays = caches.iter().zip(&origins).map(|((_, cache), origin)| replay(&paths, cache, origin));
    let calls = try_join_all(replays).await?;

    report::line("requests", grouped(paths.len()));
    report::line("endless memory", format_args!("{} origin calls", grouped(numbers.len())));
    for ((name, _), calls) in caches.iter().zip(&calls) {
        report::line(name, format_args!("{} origin calls", grouped(*calls)));
    }
    for ((name, _), theirs) in caches.iter().zip(&calls).skip(1) {
        report::line(&format!("gateway / {name}"), format_args!("{:.3}", calls[0] as f64 / *theirs as f64));
    }
    Ok(())
}

fn read(file: &Path) -> Result<String> {
    if !file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xz")) {
        return Ok(fs::read_to_string(file)?);
    }
    let output = Command::new("xz").args(["--decompress", "--stdout", "--"]).arg(file).output();
    let output = output.context("cannot run xz")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// One request at a time, so that the cache sees them in the trace's order. Returns the origin's calls.
async fn replay(paths: &[String], cache: &Server, origin: &Server) -> Result<usize> {
    let mut connection = Connection::open(cache.address).await?;
    for path in paths {
        connection.check(path).await?;
    }
    Ok(client::origin_calls(origin.address).await? as usize)
}
