//! One hot key under steady load while it expires again and again.

use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::aio::ConnectionManager;
use redis::{ExistenceCheck, SetExpiry, SetOptions};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer, Strategy};

use crate::lab::{Lab, Redis};
use crate::picture::expiry::{Sample, Trace, draw};
use crate::process::Cores;
use crate::{client, page, report};

const PATH: &str = "/1024/0";
const NODES: usize = 3;
const TTL: Duration = Duration::from_secs(2);
const ORIGIN_TIME: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(50);
const GAP: Duration = Duration::from_micros(500);
const RUN: Duration = Duration::from_secs(8);

/// Notes when it is called. It never slows under load, which flatters a stampede.
#[derive(Clone, Default)]
struct Origin(Arc<Mutex<Vec<Instant>>>);

impl Origin {
    async fn call(self) -> Result<page::Page, Infallible> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Instant::now());
        sleep(ORIGIN_TIME).await;
        Ok(page::unmarked(PATH))
    }

    fn take_calls(&self) -> Vec<Instant> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub async fn measure(lab: &Lab) -> Result<()> {
    let mut traces = Vec::new();
    for (name, locks) in [("No protection", false), ("Lock, retry after 50 ms", true)] {
        let (redis, origin) = (Redis::start(Cores::Both).await?, Origin::default());
        let nodes = try_join_all((0..NODES).map(|_| redis.connect())).await?;
        let get = |node: usize| cache_aside(nodes[node].clone(), origin.clone(), locks);
        traces.push(trace(name, false, &origin, get).await?);
    }
    let strategies = [
        ("Single flight", Strategy::single_flight(), 0.0),
        ("Early refresh", Strategy::single_flight(), 1.0),
        ("Stale-while-revalidate", Strategy::stale_while_revalidate(Duration::from_secs(300)), 0.0),
        ("Logical expiry", Strategy::logical_expiry(), 0.0),
    ];
    for (name, strategy, beta) in strategies {
        let (redis, origin) = (Redis::start(Cores::Both).await?, Origin::default());
        let nodes = try_join_all((0..NODES).map(|_| redis.node(Cache::builder()))).await?;
        let get = |node: usize| {
            let layer =
                CacheLayer::new(&nodes[node]).ttl(TTL).jitter(0.0).strategy(strategy).early_refresh(beta);
            let origin = origin.clone();
            let mut site = layer.layer(service_fn(move |_| origin.clone().call()));
            async move { client::is_hit(&mut site, PATH).await.map(drop) }
        };
        traces.push(trace(name, true, &origin, get).await?);
    }
    if let Some(folder) = &lab.pictures {
        let setting = format!(
            "One key, {NODES} nodes, {} requests a second, a TTL of {TTL:?}, an origin that takes {ORIGIN_TIME:?}",
            Duration::from_secs(1).div_duration_f64(GAP).round(),
        );
        fs::write(folder.join("expiry.svg"), draw(&setting, RUN.as_secs_f64(), &traces))?;
    }
    Ok(())
}

/// The usual hand-written cache: `GET`, and on a miss call the origin and `SET`.
async fn cache_aside(mut redis: ConnectionManager, origin: Origin, locks: bool) -> Result<()> {
    let lock = SetOptions::default().conditional_set(ExistenceCheck::NX).with_expiration(SetExpiry::EX(3));
    loop {
        if let Some(body) = redis.get::<_, Option<Vec<u8>>>(PATH).await? {
            return client::check_body(PATH, Bytes::from(body));
        }
        if !locks || redis.set_options("lock", 1, lock.clone()).await? {
            break;
        }
        sleep(RETRY).await;
    }
    let Ok(page) = origin.call().await;
    ensure!(page.status() == 200, "the origin failed");
    let body = page::body(PATH).unwrap_or_default();
    Ok(redis::pipe().set_ex(PATH, &*body, TTL.as_secs()).del("lock").exec_async(&mut redis).await?)
}

/// Requests go out on a schedule, whether or not earlier ones have been answered.
async fn trace<F>(name: &'static str, ours: bool, origin: &Origin, get: impl Fn(usize) -> F) -> Result<Trace>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    get(0).await?;
    origin.take_calls();
    let (start, mut ticks, mut requests) = (Instant::now(), interval(GAP), JoinSet::new());
    for node in (0..NODES).cycle() {
        if ticks.tick().await >= start + RUN {
            break;
        }
        let answer = get(node);
        let sent = Instant::now();
        requests.spawn(async move {
            answer.await?;
            Ok(Sample { second: (sent - start).as_secs_f64(), millis: sent.elapsed().as_secs_f64() * 1e3 })
        });
    }
    let samples = requests.join_all().await.into_iter().collect::<Result<_>>()?;
    let calls = origin.take_calls().iter().map(|&call| (call - start).as_secs_f64()).collect();
    let trace = Trace { name, ours, samples, calls };
    let (p50, p99, calls) = (trace.latency(0.5), trace.latency(0.99), trace.calls.len());
    report::line(name, format_args!("p50 {p50:.2} ms, p99 {p99:.2} ms, {calls} origin calls"));
    Ok(trace)
}
