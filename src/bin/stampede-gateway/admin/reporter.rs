//! This node's report on itself, which it shares with the fleet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tower::BoxError;
use tower_stampede::{Cache, OriginStats, RedisState, RouteStats, Stats};

use super::figures::{CacheFigures, OriginFigures, PathFigures, RouteFigures};
use super::fleet::{Fleet, Node};
use super::pulse::{Pulse, PulseFigures};
use crate::router::Router;
use crate::server::logs;

const TICK: Duration = Duration::from_secs(1);

/// While the origin is not called, a node reports only on every other tick.
const IDLE_TICKS: u64 = 2;

/// The spans of `recent`, in seconds.
const SPANS: [u64; 3] = [10, 60, 300];

/// With these, a report stays within the cache's limit.
const ROUTES_IN_REPORT: usize = 32;
const PATHS_IN_REPORT: usize = 20;

/// What `/stats` gives.
#[derive(Serialize)]
pub struct NodeStats {
    node: String,
    id: String,
    version: &'static str,
    uptime_seconds: f64,
    log_lines_dropped: u64,
    #[serde(flatten)]
    cache: CacheFigures,
    /// By the span in seconds.
    recent: BTreeMap<u64, OriginFigures>,
    routes: BTreeMap<String, RouteReport>,
}

#[derive(Serialize)]
struct RouteReport {
    #[serde(flatten)]
    figures: RouteFigures,
    pulse: PulseFigures,
    stores_only_marked: bool,
}

/// What the other nodes get. Each reads it as a [`Node`].
#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    stats: NodeStats,
    paths: Vec<PathFigures>,
}

/// The other nodes, or why their reports cannot be read.
type Others = Result<Vec<Node>, String>;

pub struct Reporter {
    cache: Cache,
    router: Arc<Router>,
    name: String,
    /// A node that has restarted has its old name, and a new id.
    id: String,
    started: Instant,
    /// The origin's figures at each of the last ticks, oldest first.
    history: Mutex<VecDeque<(Instant, OriginStats)>>,
    /// By the route's name.
    pulses: Mutex<BTreeMap<String, Pulse>>,
    /// Several pages that are open share one reading.
    others: tokio::sync::Mutex<Option<(Instant, Others)>>,
}

impl Reporter {
    pub fn start(router: Arc<Router>, listen: SocketAddr) -> Arc<Self> {
        let reporter = Arc::new(Self {
            cache: router.cache.clone(),
            router,
            name: format!("{}:{}", gethostname::gethostname().to_string_lossy(), listen.port()),
            id: uuid::Uuid::new_v4().simple().to_string(),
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
        for tick in 0.. {
            ticks.tick().await;
            let stats = self.cache.stats();
            self.remember(&stats);
            let has_news = stats.origin.calls() != calls || stats.origin.under_way > 0;
            calls = stats.origin.calls();
            let is_due = stats.redis.state != RedisState::Unused && (has_news || tick % IDLE_TICKS == 0);
            if is_due && let Err(error) = self.tell_fleet(stats).await {
                tracing::debug!(%error, "the fleet was not told of this node");
            }
        }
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
            pulses.entry(route.name.clone()).or_default().take(&route.origin, now);
        }
    }

    async fn tell_fleet(&self, mut stats: Stats) -> Result<(), BoxError> {
        stats.routes.sort_by_key(|route| Reverse((route.origin_calls, route.requests)));
        stats.routes.truncate(ROUTES_IN_REPORT);
        Ok(self.cache.report_to_fleet(&self.report(&stats)?).await?)
    }

    pub fn stats(&self, stats: &Stats) -> NodeStats {
        NodeStats {
            node: self.name.clone(),
            id: self.id.clone(),
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            log_lines_dropped: logs::dropped_lines(),
            cache: CacheFigures::of(stats),
            recent: SPANS.map(|seconds| (seconds, self.recent(&stats.origin, seconds))).into(),
            routes: stats.routes.iter().map(|route| (route.name.clone(), self.route(route))).collect(),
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
        let unread = Pulse::default();
        let pulse =
            self.pulses.lock().get(&route.name).unwrap_or(&unread).report(&route.origin, Instant::now());
        RouteReport {
            figures: RouteFigures::of(route),
            pulse,
            stores_only_marked: self.router.site().stores_only_marked(&route.name),
        }
    }

    fn report(&self, stats: &Stats) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Report { stats: self.stats(stats), paths: self.costliest_paths(PATHS_IN_REPORT) })
    }

    pub fn costliest_paths(&self, most: usize) -> Vec<PathFigures> {
        let site = self.router.site();
        self.cache.costliest_paths().into_iter().take(most).map(|path| PathFigures::of(path, &site)).collect()
    }

    /// Without Redis it has this node alone, and says why.
    pub async fn fleet(&self) -> Fleet {
        let others = self.others().await;
        let own = self.report(&self.cache.stats()).ok().and_then(|report| Node::own(&report));
        match others {
            Ok(others) => Fleet::of(own.into_iter().chain(others).collect(), None),
            Err(problem) => Fleet::of(own.into_iter().collect(), Some(problem)),
        }
    }

    async fn others(&self) -> Others {
        let mut last = self.others.lock().await;
        if let Some((_, others)) = last.as_ref().filter(|(at, _)| at.elapsed() < TICK / 4) {
            return others.clone();
        }
        let others = match self.cache.fleet_reports().await {
            Ok(reports) => Ok(reports.iter().filter_map(Node::other).collect()),
            Err(error) => Err(error.to_string()),
        };
        *last = Some((Instant::now(), others.clone()));
        others
    }
}
