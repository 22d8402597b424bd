//! This node's report on itself, which it shares with the fleet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use tower::BoxError;
use tower_stampede::internal::limits::LARGEST_REPORT;
use tower_stampede::internal::{read_roll, sign_roll};
use tower_stampede::{Cache, OriginStats, RedisState, RouteStats, Stats};

use super::figures::{CacheFigures, OriginFigures, PathFigures, RouteFigures};
use super::findings::Finding;
use super::fleet::{Fleet, Node};
use super::minute::{Answers, Minute};
use super::pulse::{Pulse, PulseFigures};
use super::readiness::Readiness;
use super::roll::{Line, SIGNING_TICKS};
use crate::router::Router;
use crate::server::logs;

const TICK: Duration = Duration::from_secs(1);

/// While the origin is not called, a node reports only on every other tick.
const IDLE_TICKS: u64 = 2;

/// The spans of `recent`, in seconds.
const SPANS: [u64; 3] = [10, 60, 300];

/// A report has fewer if these would take it past the cache's limit.
const ROUTES_IN_REPORT: usize = 32;
const PATHS_IN_REPORT: usize = 20;

const LONGEST_CAUSE: usize = 500;

/// How the latest reload of the settings went.
#[derive(Clone, Default, Serialize)]
pub struct Reload {
    pub failure: Option<String>,
    /// The keys that have changed, and that only a restart applies.
    pub needing_restart: Vec<String>,
}

impl Reload {
    pub fn failed(cause: &str) -> Self {
        Self { failure: Some(cause.chars().take(LONGEST_CAUSE).collect()), needing_restart: Vec::new() }
    }
}

/// What `/stats` gives.
#[derive(Serialize)]
pub struct NodeStats {
    node: String,
    id: String,
    version: &'static str,
    uptime_seconds: f64,
    log_lines_dropped: u64,
    probe_failure: Option<String>,
    reload: Reload,
    #[serde(flatten)]
    cache: CacheFigures,
    /// By the span in seconds.
    recent: BTreeMap<u64, OriginFigures>,
    minute: Answers,
    routes: BTreeMap<String, RouteReport>,
}

#[derive(Serialize)]
struct RouteReport {
    #[serde(flatten)]
    figures: RouteFigures,
    pulse: PulseFigures,
    minute: Answers,
    stores_only_marked: bool,
    shadow: bool,
}

/// What `/top` gives.
#[derive(Serialize)]
pub struct Top {
    paths: Vec<PathFigures>,
    checked: Vec<Finding>,
}

/// What the other nodes get. Each reads it as a [`Node`].
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    stats: NodeStats,
    #[serde(flatten)]
    top: Top,
    routes_left_out: usize,
}

impl Report {
    /// Routes in trouble come first, so that busy ones cannot hide a quiet one that fails.
    fn keep(&mut self, most_routes: usize, most_paths: usize) {
        let mut routes: Vec<_> = std::mem::take(&mut self.stats.routes).into_iter().collect();
        routes.sort_by_key(|(_, route)| Reverse((route.pulse.trouble(), route.figures.weight())));
        self.routes_left_out += routes.len().saturating_sub(most_routes);
        self.stats.routes = routes.into_iter().take(most_routes).collect();
        self.top.paths.truncate(most_paths);
        self.top.checked.truncate(most_paths);
    }
}

/// The other nodes and the roll, or why they cannot be read.
type Others = Result<(Vec<Node>, Vec<Line>), String>;

pub struct Reporter {
    cache: Cache,
    router: Arc<Router>,
    readiness: Arc<Readiness>,
    reload: Mutex<Reload>,
    has_stopped: AtomicBool,
    name: String,
    /// A node that has restarted has its old name, and a new id.
    id: String,
    started: Instant,
    /// The origin's figures at each of the last ticks, oldest first.
    history: Mutex<VecDeque<(Instant, OriginStats)>>,
    /// By the route's name.
    pulses: Mutex<BTreeMap<String, (Pulse, Minute)>>,
    /// Several pages that are open share one reading.
    others: tokio::sync::Mutex<Option<(Instant, Others)>>,
}

impl Reporter {
    pub fn start(router: Arc<Router>, readiness: Arc<Readiness>, listen: SocketAddr) -> Arc<Self> {
        let reporter = Arc::new(Self {
            cache: router.cache.clone(),
            id: router.cache.stats().node_id,
            router,
            readiness,
            reload: Mutex::default(),
            has_stopped: AtomicBool::new(false),
            name: format!("{}:{}", gethostname::gethostname().to_string_lossy(), listen.port()),
            started: Instant::now(),
            history: Mutex::default(),
            pulses: Mutex::default(),
            others: tokio::sync::Mutex::default(),
        });
        tokio::spawn(reporter.clone().run());
        reporter
    }

    async fn run(self: Arc<Self>) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        // `calls` is how many calls to the origin had ended at the last tick.
        let mut calls = 0;
        let mut sign_at = 0;
        for tick in 0.. {
            ticks.tick().await;
            let stats = self.cache.stats();
            self.remember(&stats);
            let has_news = stats.origin.calls() != calls || stats.origin.under_way > 0;
            calls = stats.origin.calls();
            if stats.redis.state == RedisState::Unused || !(has_news || tick % IDLE_TICKS == 0) {
                continue;
            }
            // The report comes first, since a node that is only in the roll counts as lost.
            if let Err(error) = self.tell_fleet(&stats).await {
                tracing::debug!(%error, "the fleet was not told of this node");
            } else if tick >= sign_at && self.sign().await.is_ok() {
                sign_at = tick + SIGNING_TICKS;
            }
        }
    }

    async fn sign(&self) -> Result<(), BoxError> {
        let stopped = self.has_stopped.load(SeqCst);
        let line = Line { node: self.name.clone(), id: self.id.clone(), stopped, seconds_ago: 0 };
        Ok(sign_roll(&self.cache, &serde_json::to_vec(&line)?).await?)
    }

    /// Tells the fleet that this node is not lost. A Redis that hangs holds up the exit for one tick at most.
    pub async fn sign_off(&self) {
        self.has_stopped.store(true, SeqCst);
        let _ = timeout(TICK, self.sign()).await;
    }

    pub fn note_reload(&self, reload: Reload) {
        *self.reload.lock() = reload;
    }

    pub fn has_failed_reload(&self) -> bool {
        self.reload.lock().failure.is_some()
    }

    fn remember(&self, stats: &Stats) {
        let longest = SPANS.into_iter().max().unwrap_or_default();
        let now = Instant::now();
        let mut history = self.history.lock();
        history.push_back((now, stats.origin.clone()));
        if history.len() > longest as usize + 1 {
            history.pop_front();
        }
        let mut pulses = self.pulses.lock();
        for route in &stats.routes {
            let (pulse, minute) = pulses.entry(route.name.clone()).or_default();
            pulse.take(&route.origin, now);
            minute.take(Answers::of(route), now);
        }
    }

    async fn tell_fleet(&self, stats: &Stats) -> Result<(), BoxError> {
        let mut report = self.report(stats);
        let mut bytes = Vec::new();
        for halvings in 0..=ROUTES_IN_REPORT.ilog2() {
            report.keep(ROUTES_IN_REPORT >> halvings, PATHS_IN_REPORT >> halvings);
            bytes = serde_json::to_vec(&report)?;
            if bytes.len() <= LARGEST_REPORT {
                break;
            }
        }
        Ok(self.cache.report_to_fleet(&bytes).await?)
    }

    pub fn stats(&self, stats: &Stats) -> NodeStats {
        let routes: BTreeMap<_, _> =
            stats.routes.iter().map(|route| (route.name.clone(), self.route(route))).collect();
        NodeStats {
            node: self.name.clone(),
            id: self.id.clone(),
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            log_lines_dropped: logs::dropped_lines(),
            probe_failure: self.readiness.probe_failure(),
            reload: self.reload.lock().clone(),
            cache: CacheFigures::of(stats),
            recent: SPANS.map(|seconds| (seconds, self.recent(&stats.origin, seconds))).into(),
            minute: routes.values().map(|route| route.minute).fold(Answers::default(), Answers::plus),
            routes,
        }
    }

    fn recent(&self, origin: &OriginStats, seconds: u64) -> OriginFigures {
        let figures = OriginFigures::of(origin);
        match self.history.lock().iter().rfind(|(at, _)| at.elapsed() >= Duration::from_secs(seconds)) {
            Some((_, earlier)) => figures.since(&OriginFigures::of(earlier)),
            None => figures,
        }
    }

    fn route(&self, route: &RouteStats) -> RouteReport {
        let now = Instant::now();
        let mut pulses = self.pulses.lock();
        let (pulse, minute) = pulses.entry(route.name.clone()).or_default();
        RouteReport {
            figures: RouteFigures::of(route),
            pulse: pulse.report(&route.origin, now),
            minute: minute.report(Answers::of(route), now),
            stores_only_marked: self.router.site().stores_only_marked(&route.name),
            shadow: self.router.site().is_shadowed(&route.name),
        }
    }

    fn report(&self, stats: &Stats) -> Report {
        Report { stats: self.stats(stats), top: self.top(PATHS_IN_REPORT), routes_left_out: 0 }
    }

    pub fn top(&self, most: usize) -> Top {
        let site = self.router.site();
        let checks = self.cache.checks();
        let costliest = self.cache.costliest_paths().into_iter().take(most);
        Top {
            paths: costliest.map(|path| PathFigures::of(path, &site, &checks)).collect(),
            checked: checks.paths.into_iter().take(most).map(Finding::of).collect(),
        }
    }

    /// Without Redis it has this node alone, and says why.
    pub async fn fleet(&self) -> Fleet {
        let others = self.others().await;
        let own =
            serde_json::to_vec(&self.report(&self.cache.stats())).ok().and_then(|report| Node::own(&report));
        match others {
            Ok((others, roll)) => Fleet::of(own.into_iter().chain(others).collect(), roll, None),
            Err(problem) => Fleet::of(own.into_iter().collect(), Vec::new(), Some(problem)),
        }
    }

    /// The name of the node with this id, if it has been in the fleet lately.
    pub async fn name_of(&self, id: &str) -> Option<String> {
        if id == self.id {
            return Some(self.name.clone());
        }
        let roll = read_roll(&self.cache).await.ok()?;
        roll.iter().filter_map(Line::read).find(|line| line.id == id).map(|line| line.node)
    }

    async fn others(&self) -> Others {
        let mut last = self.others.lock().await;
        if let Some((_, others)) = last.as_ref().filter(|(at, _)| at.elapsed() < TICK / 4) {
            return others.clone();
        }
        let others = match tokio::try_join!(read_roll(&self.cache), self.cache.fleet_reports()) {
            Ok((roll, reports)) => Ok((
                reports.iter().filter_map(Node::other).collect(),
                roll.iter().filter_map(Line::read).collect(),
            )),
            Err(error) => Err(error.to_string()),
        };
        *last = Some((Instant::now(), others.clone()));
        others
    }
}
