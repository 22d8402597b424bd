//! What writes to other paths cost the pages that they do not touch.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;
use tower_stampede::Cache;

use super::in_process::site;
use crate::client::{self, Layered};
use crate::lab::Redis;
use crate::process::Cores;
use crate::{page, report};

const PAGES: usize = 500;
const WRITES: usize = 1_000_000;
const WRITERS: usize = 256;

pub async fn measure() -> Result<()> {
    write_around_pages("on a Redis with room", &Redis::start(Cores::Both).await?).await?;

    let full = Redis::start(Cores::Both).await?;
    fill_up(&full).await?;
    let [before] = full.figures(["evicted_keys"]).await?;
    write_around_pages("on a full Redis of 32 MB, with volatile-lru", &full).await?;
    let [after] = full.figures(["evicted_keys"]).await?;
    ensure!(after > before, "Redis evicted nothing");
    report::line("  keys evicted", after - before);
    Ok(())
}

/// Each reader has pages of its own, so that none renews another's.
async fn write_around_pages(label: &str, redis: &Redis) -> Result<()> {
    let [held, stored, inherited] = [0, 1, 2].map(|reader| reader * PAGES..(reader + 1) * PAGES);
    let mut near = site(&redis.node(Cache::builder()).await?);
    let mut far = site(&redis.node(Cache::builder().near_cache(0)).await?);
    count_hits(&mut near, &held).await?;
    count_hits(&mut far, &stored).await?;
    count_hits(&mut far, &inherited).await?;

    let writer = site(&redis.node(Cache::builder()).await?);
    let began = Instant::now();
    let writes = stream::iter(0..WRITES).map(|number| client::write(writer.clone(), page::path(1, number)));
    writes.buffer_unordered(WRITERS).try_collect::<()>().await?;
    report::line(label, format_args!("{:.0} writes a second", WRITES as f64 / began.elapsed().as_secs_f64()));

    let mut new = site(&redis.node(Cache::builder()).await?);
    for (reader, hits) in [
        ("  on the node that holds them", count_hits(&mut near, &held).await?),
        ("  on a node with no near cache", count_hits(&mut far, &stored).await?),
        ("  on a new node", count_hits(&mut new, &inherited).await?),
    ] {
        report::line(reader, format_args!("{hits} of {PAGES} are hits"));
    }
    report::line("  the log in Redis", format_args!("{:.1} MB", log_bytes(redis).await? / 1e6));
    Ok(())
}

async fn count_hits(site: &mut impl Layered, keys: &Range<usize>) -> Result<usize> {
    let mut hits = 0;
    for key in keys.clone() {
        hits += usize::from(client::is_hit(site, &page::path(page::SMALL, key)).await?);
    }
    Ok(hits)
}

/// Fills it with keys that nobody reads, so that whatever is added makes it evict.
async fn fill_up(redis: &Redis) -> Result<()> {
    let mut commands = redis::pipe();
    commands.cmd("CONFIG").arg(&["SET", "maxmemory", "32mb", "maxmemory-policy", "volatile-lru"]);
    for key in 0..40_000 {
        commands.set_ex(format!("cold:{key}"), &[0_u8; 1000][..], 3600);
    }
    commands.exec_async(&mut redis.connect().await?).await?;
    // Redis tells a key's age in whole seconds.
    sleep(Duration::from_secs(2)).await;
    Ok(())
}

async fn log_bytes(redis: &Redis) -> Result<f64> {
    let mut connection = redis.connect().await?;
    let keys: Vec<String> = redis::cmd("KEYS").arg("*{log}*head").query_async(&mut connection).await?;
    let log = keys.first().context("there is no log")?;
    Ok(redis::cmd("MEMORY").arg(&["USAGE", log, "SAMPLES", "0"]).query_async(&mut connection).await?)
}
