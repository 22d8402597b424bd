//! Near hits with no socket in the way.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use http::Uri;
use http_body_util::BodyExt;
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer};

use crate::client::{self, Layered};
use crate::lab::{Lab, Redis};
use crate::process::Cores;
use crate::{page, report};

const SPELL: Duration = Duration::from_millis(200);
const BATCH: u32 = 1000;

pub fn site(cache: &Cache) -> impl Layered + use<> {
    CacheLayer::new(cache).layer(service_fn(page::handle))
}

/// Loads and checks the pages. The URIs are static, so that cloning one counts no reference.
pub async fn load(site: &mut impl Layered, keys: usize) -> Result<Vec<Uri>> {
    let paths = page::paths(page::SMALL, keys);
    for path in &paths {
        while !client::is_hit(site, path).await? {}
    }
    Ok(paths.into_iter().map(|path| Uri::from_static(path.leak())).collect())
}

/// Hits a second, on URIs drawn at random. Each must be answered at once, which only a near hit is.
pub fn rate(site: &mut impl Layered, uris: &[Uri]) -> Result<f64> {
    let (start, mut hits, mut random) = (Instant::now(), 0, fastrand::Rng::new());
    while start.elapsed() < SPELL {
        for _ in 0..BATCH {
            let request = client::request(uris[random.usize(..uris.len())].clone());
            let Ok(mut response) = site.call(request).now_or_never().context("not a near hit")?;
            let frame = response.body_mut().frame().now_or_never().flatten().context("no body")??;
            ensure!(frame.data_ref().is_some_and(|data| data.len() == page::SMALL), "the wrong body");
            black_box(response);
        }
        hits += BATCH;
    }
    Ok(f64::from(hits) / start.elapsed().as_secs_f64())
}

pub async fn threads(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Both).await?;
    let (cache, other) = (redis.node(Cache::builder()).await?, redis.node(Cache::builder()).await?);
    let (mut site, mut other) = (site(&cache), site(&other));
    let uris = load(&mut site, 1).await?;
    load(&mut other, 1).await?;
    let teams = [vec![&site], vec![&site, &site], vec![&site, &other]];
    let [one, two, apart] = report::interleave(lab.rounds, |team| {
        thread::scope(|scope| {
            let sites = teams[team].iter().map(|&site| (site.clone(), &uris));
            let threads: Vec<_> =
                sites.map(|(mut site, uris)| scope.spawn(move || rate(&mut site, uris))).collect();
            threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?).sum()
        })
    })?;
    report::line("one thread", format_args!("{:.0} ns a hit", 1e9 / report::median(&one)));
    report::ratio("two threads / one", &two, &one);
    report::ratio("the same with a cache each: the machine's limit", &apart, &one);
    Ok(())
}
