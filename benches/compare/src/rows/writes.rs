//! What writes to other paths cost the entries that they do not touch, below the purge log's cap and past it.

use std::cell::Cell;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use tokio::task::yield_now;
use tower_stampede::Cache;

use super::in_process::site;
use crate::client::{self, Layered};
use crate::lab::Redis;
use crate::process::Cores;
use crate::{page, report};

const KEYS: usize = 1000;
const WRITERS: usize = 64;

/// Reads its own keys, on its own node.
struct Reader<S> {
    site: S,
    keys: Range<usize>,
}

impl<S: Layered> Reader<S> {
    /// Reads all its keys in turn until `done`, and at least once.
    async fn read_until(&mut self, done: &Cell<bool>) -> Result<String> {
        let (mut reads, mut misses) = (0, 0);
        while reads == 0 || !done.get() {
            for key in self.keys.clone() {
                misses += u32::from(!client::is_hit(&mut self.site, &page::path(page::SMALL, key)).await?);
                reads += 1;
                yield_now().await;
            }
        }
        Ok(format!(
            "{:.2}% hits: {misses} misses in {reads} reads",
            100.0 - 100.0 * f64::from(misses) / f64::from(reads)
        ))
    }
}

pub async fn measure() -> Result<()> {
    let redis = Redis::start(Cores::Both).await?;
    let reader = async |number: usize, settings| {
        let mut reader =
            Reader { site: site(&redis.node(settings).await?), keys: number * KEYS..(number + 1) * KEYS };
        reader.read_until(&Cell::new(true)).await?;
        anyhow::Ok(reader)
    };
    let mut near = reader(0, Cache::builder()).await?;
    let mut far = reader(1, Cache::builder().near_cache(0)).await?;
    let writer = site(&redis.node(Cache::builder()).await?);
    let stages = [
        (0..100_000, reader(2, Cache::builder()).await?),
        (100_000..300_000, reader(3, Cache::builder()).await?),
    ];

    for (writes, mut idle) in stages {
        let (done, start) = (Cell::new(false), Instant::now());
        let write_all = async {
            let writes = stream::iter(writes.clone()).map(|number| write(writer.clone(), number));
            writes.buffer_unordered(WRITERS).try_collect::<()>().await?;
            done.set(true);
            anyhow::Ok(start.elapsed().as_secs_f64())
        };
        let (seconds, near, far) =
            tokio::try_join!(write_all, near.read_until(&done), far.read_until(&done))?;
        let rate = writes.len() as f64 / seconds;
        report::line(
            &format!("writes {} to {}", writes.start + 1, writes.end),
            format_args!("{rate:.0} a second"),
        );
        report::line("  keys read throughout", near);
        report::line("  the same without a near cache", far);
        report::line("  keys not read since before the first write", idle.read_until(&done).await?);
    }
    Ok(())
}

async fn write(mut site: impl Layered, number: usize) -> Result<()> {
    let mut request = client::request(page::path(1, number).parse()?);
    *request.method_mut() = Method::PUT;
    let Ok(response) = site.call(request).await;
    ensure!(response.status() == 200, "a write failed");
    Ok(())
}
