//! Thousands of different keys at once, for an origin that can do a quarter of that.

use std::convert::Infallible;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use http::{Request, StatusCode};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, sleep_until, timeout};
use tower::service_fn;

use crate::client::{self, Connection};
use crate::lab::{self, Lab, Redis};
use crate::picture::cold_start::{Trace, draw};
use crate::process::{Cores, Server};
use crate::report::{self, grouped, quantile};
use crate::{page, serve};

const KEYS: usize = 5000;
const RATE: u32 = 2000;
const WORKERS: usize = 10;
const WORK_TIME: Duration = Duration::from_millis(20);
/// The origin refuses a call that has queued for this long.
const LONGEST_QUEUE: Duration = Duration::from_millis(2500);
/// A client gives up after this long.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_ROUNDS: usize = 3;

/// Varnish needs two threads for each miss, and drops requests if it cannot start them fast enough.
const VARNISH_THREADS: [&str; 2] = ["thread_pools=2", "thread_pool_min=4000"];

#[derive(Clone, Copy)]
enum Contestant {
    NoCache,
    Varnish,
    Gateways(usize),
}

const CONTESTANTS: [(&str, Contestant); 4] = [
    ("No cache", Contestant::NoCache),
    ("Varnish", Contestant::Varnish),
    ("One gateway", Contestant::Gateways(1)),
    ("12 gateways", Contestant::Gateways(12)),
];

struct Origin {
    /// When each worker will have done what it has taken on. A timetable keeps the capacity exact on a busy machine.
    free_at: Mutex<[Instant; WORKERS]>,
    /// Each change in the number of calls that it has.
    calls: Mutex<Vec<(Instant, usize)>>,
    refusals: AtomicUsize,
}

impl Origin {
    fn new() -> Arc<Self> {
        let free_at = Mutex::new([Instant::now(); WORKERS]);
        Arc::new(Self { free_at, calls: Mutex::default(), refusals: AtomicUsize::new(0) })
    }

    async fn answer<B>(self: Arc<Self>, request: Request<B>) -> Result<page::Page, Infallible> {
        let now = Instant::now();
        let done_at = self.book(now);
        self.count(1);
        sleep_until(done_at.unwrap_or(now + LONGEST_QUEUE)).await;
        self.count(-1);
        if done_at.is_some() {
            return Ok(page::lasting(request.uri().path()));
        }
        self.refusals.fetch_add(1, Relaxed);
        let mut refusal = page::Page::default();
        *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        Ok(refusal)
    }

    /// When the call will be done, unless no worker is free in time.
    fn book(&self, now: Instant) -> Option<Instant> {
        let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
        let soonest = free_at.iter_mut().min().filter(|at| **at <= now + LONGEST_QUEUE)?;
        *soonest = now.max(*soonest) + WORK_TIME;
        Some(*soonest)
    }

    fn count(&self, change: isize) {
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        let before = calls.last().map_or(0, |(_, calls)| *calls);
        calls.push((Instant::now(), before.saturating_add_signed(change)));
    }
}

struct Round {
    trace: Trace,
    /// In seconds, for each page that was served.
    waits: Vec<f64>,
    refused_by_origin: usize,
}

pub async fn measure(lab: &Lab) -> Result<()> {
    let mut rounds = CONTESTANTS.map(|_| Vec::new());
    for turn in report::turns(lab.rounds.min(MOST_ROUNDS), CONTESTANTS.len()) {
        let (name, contestant) = CONTESTANTS[turn];
        rounds[turn].push(run(lab, name, contestant).await?);
    }
    let mut traces = Vec::new();
    for mut rounds in rounds {
        rounds.sort_by_key(|round| (round.trace.failed, round.trace.most_at_origin()));
        for round in &rounds {
            print(round);
        }
        traces.push(rounds.swap_remove(rounds.len() / 2).trace);
    }
    if let Some(folder) = &lab.pictures {
        let setting = format!(
            "{} different keys at {} a second. The origin has {WORKERS} workers of {WORK_TIME:?}, and refuses a call that has queued for {LONGEST_QUEUE:?}.",
            grouped(KEYS),
            grouped(RATE as usize),
        );
        fs::write(folder.join("cold-start.svg"), draw(&setting, KEYS, &traces))?;
    }
    Ok(())
}

fn print(Round { trace, waits, refused_by_origin }: &Round) {
    let [p50, p99] = [0.5, 0.99].map(|share| quantile(waits, share));
    report::line(
        trace.name,
        format_args!(
            "{} fail ({refused_by_origin} at the origin), {} calls at once, p50 {p50:.1} s, p99 {p99:.1} s, the last page at {:.1} s",
            trace.failed,
            trace.most_at_origin(),
            trace.last_served(),
        ),
    );
}

/// Everything is started anew, so that no entry or limit is left from another round.
async fn run(lab: &Lab, name: &'static str, contestant: Contestant) -> Result<Round> {
    let origin = Origin::new();
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    // With the usual backlog, a burst of connections would queue in the kernel and not at the workers.
    let listener = socket.listen(KEYS as u32)?;
    let address = listener.local_addr()?;
    let answering = Arc::clone(&origin);
    let handler = service_fn(move |request| Arc::clone(&answering).answer(request));
    let serving = tokio::spawn(serve::accept(listener, handler));

    let redis = Redis::start(Cores::Server).await?;
    let servers: Vec<Server> = match contestant {
        Contestant::NoCache => Vec::new(),
        Contestant::Varnish => vec![lab::varnish_with(address, 256, &VARNISH_THREADS).await?],
        Contestant::Gateways(nodes) => {
            try_join_all((0..nodes).map(|_| lab.gateway(Cores::Server, address, &redis, &[]))).await?
        }
    };
    let mut fronts: Vec<_> = servers.iter().map(|server| server.address).collect();
    if fronts.is_empty() {
        fronts.push(address);
    }
    // Varnish listens before it has started its threads.
    sleep(Duration::from_secs(3)).await;

    let start = Instant::now();
    let mut pages = visit_all(&fronts).await?;
    serving.abort();
    pages.sort_by_key(|(arrived, _)| *arrived);
    let second = |at: &Instant| (*at - start).as_secs_f64();
    let calls = origin.calls.lock().unwrap_or_else(PoisonError::into_inner);
    let trace = Trace {
        name,
        ours: matches!(contestant, Contestant::Gateways(_)),
        served: pages.iter().map(|(arrived, _)| second(arrived)).collect(),
        failed: KEYS - pages.len(),
        at_origin: calls.iter().map(|(at, calls)| (second(at), *calls)).collect(),
    };
    let waits = pages.iter().map(|(_, wait)| wait.as_secs_f64()).collect();
    Ok(Round { trace, waits, refused_by_origin: origin.refusals.load(Relaxed) })
}

/// Gives when each page that was served arrived, and after how long. Requests go out on a schedule, each on a
/// connection of its own, whether or not earlier ones have been answered.
async fn visit_all(fronts: &[SocketAddr]) -> Result<Vec<(Instant, Duration)>> {
    let mut ticks = interval(Duration::from_secs(1) / RATE);
    let mut visits = JoinSet::new();
    for (path, &front) in page::paths(page::SMALL, KEYS).into_iter().zip(fronts.iter().cycle()) {
        let due = ticks.tick().await;
        visits.spawn(async move {
            let mut connection = Connection::open(front).await?;
            let Ok(Ok(body)) = timeout(PATIENCE, connection.get(&path)).await else { return Ok(None) };
            client::check_body(&path, body)?;
            Ok(Some((Instant::now(), due.elapsed())))
        });
    }
    visits.join_all().await.into_iter().filter_map(Result::transpose).collect()
}
