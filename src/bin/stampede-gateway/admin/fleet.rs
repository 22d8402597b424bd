//! This node's report on itself, and the sum of all nodes' reports.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tower_stampede::{Cache, FleetReport, OriginStats, RedisState, RouteStats, Stats};

use super::figures;
use super::pulse::Pulse;
use crate::router::Router;

const TICK: Duration = Duration::from_secs(1);

/// While the origin is not called, a node reports only on every other tick.
const IDLE_TICKS: u64 = 2;

/// The spans of `recent`, in seconds.
const SPANS: [u64; 3] = [10, 60, 300];

/// With these, a report stays within the cache's limit.
const ROUTES_IN_REPORT: usize = 32;
const PATHS_IN_REPORT: usize = 20;

pub const MOST_PATHS: usize = 100;

/// Or why they cannot be read.
type Reports = Result<Vec<Value>, String>;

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
    others: tokio::sync::Mutex<Option<(Instant, Reports)>>,
}

impl Reporter {
    pub fn start(router: Arc<Router>, listen: SocketAddr) -> Arc<Self> {
        let cache = router.cache.clone();
        let name = format!("{}:{}", gethostname::gethostname().to_string_lossy(), listen.port());
        let (id, (history, pulses, others)) = (uuid::Uuid::new_v4().simple().to_string(), Default::default());
        let reporter =
            Arc::new(Self { cache, router, name, id, started: Instant::now(), history, pulses, others });
        tokio::spawn(reporter.clone().run());
        reporter
    }

    async fn run(self: Arc<Self>) {
        let (mut ticks, mut calls) = (interval(TICK), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for tick in 0.. {
            ticks.tick().await;
            let mut stats = self.cache.stats();
            self.remember(&stats);
            let has_news =
                std::mem::replace(&mut calls, stats.origin.calls()) != calls || stats.origin.under_way > 0;
            if stats.redis.state != RedisState::Unused && (has_news || tick % IDLE_TICKS == 0) {
                stats.routes.sort_by_key(|route| std::cmp::Reverse((route.origin_calls, route.requests)));
                stats.routes.truncate(ROUTES_IN_REPORT);
                if let Err(error) =
                    self.cache.report_to_fleet(self.report(&stats).to_string().as_bytes()).await
                {
                    tracing::debug!(%error, "the fleet was not told of this node");
                }
            }
        }
    }

    fn remember(&self, stats: &Stats) {
        let (mut history, longest) = (self.history.lock(), SPANS.into_iter().max().unwrap_or_default());
        history.push_back((Instant::now(), stats.origin.clone()));
        if history.len() > longest as usize + 1 {
            history.pop_front();
        }
        let (mut pulses, now) = (self.pulses.lock(), Instant::now());
        for route in &stats.routes {
            pulses.entry(route.name.clone()).or_default().take(&route.origin, now);
        }
    }

    /// What `/stats` gives.
    pub fn stats(&self, stats: &Stats) -> Value {
        let history = self.history.lock();
        let since = |seconds| {
            let mut recent = figures::origin(&stats.origin);
            let then = history.iter().rfind(|(at, _)| at.elapsed() >= Duration::from_secs(seconds));
            then.inspect(|(_, then)| figures::add(&mut recent, &figures::origin(then), -1));
            (seconds.to_string(), recent)
        };
        let (pulses, now, unread) = (self.pulses.lock(), Instant::now(), Pulse::default());
        let site = self.router.site();
        let route = |route: &RouteStats| {
            let pulse = pulses.get(&route.name).unwrap_or(&unread).report(&route.origin, now);
            let own = json!({ "pulse": pulse, "stores_only_marked": site.stores_only_marked(&route.name) });
            (route.name.clone(), joined(figures::route(route), own))
        };
        let own = json!({
            "node": self.name,
            "id": self.id,
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_seconds": self.started.elapsed().as_secs_f64(),
            "recent": SPANS.into_iter().map(since).collect::<Value>(),
            "routes": stats.routes.iter().map(route).collect::<Value>(),
        });
        joined(figures::stats(stats), own)
    }

    fn report(&self, stats: &Stats) -> Value {
        joined(self.stats(stats), json!({ "paths": self.costliest_paths(PATHS_IN_REPORT) }))
    }

    pub fn costliest_paths(&self, most: usize) -> Value {
        let site = self.router.site();
        self.cache.costliest_paths().iter().take(most).map(|path| figures::costly_path(path, &site)).collect()
    }

    /// What `/fleet` gives. Without Redis it has this node alone, and says why.
    pub async fn fleet(&self) -> Value {
        let others = self.others().await;
        let own = joined(self.report(&self.cache.stats()), json!({ "age_seconds": 0, "is_self": true }));
        let mut nodes: Vec<_> = [own].into_iter().chain(others.iter().flatten().cloned()).collect();
        nodes.sort_by_cached_key(|node| node.get("node").map(Value::to_string));
        let paths = costliest(nodes.iter_mut().filter_map(|node| node.as_object_mut()?.remove("paths")));
        let mut total = json!({});
        nodes.iter().for_each(|node| figures::add(&mut total, node, 1));
        total.as_object_mut().into_iter().for_each(|total| {
            total.retain(|name, _| !matches!(name.as_str(), "age_seconds" | "uptime_seconds"))
        });
        json!({ "nodes": nodes, "total": total, "paths": paths, "problem": others.err() })
    }

    async fn others(&self) -> Reports {
        let mut last = self.others.lock().await;
        if let Some((_, others)) = last.as_ref().filter(|(at, _)| at.elapsed() < TICK / 4) {
            return others.clone();
        }
        let read = |FleetReport { age, bytes: report, .. }| {
            let report = serde_json::from_slice::<Value>(&report)
                .ok()
                .filter(|report| report.get("node").is_some())?;
            Some(joined(report, json!({ "age_seconds": age.as_secs_f64(), "is_self": false })))
        };
        let reports = self.cache.fleet_reports().await.map_err(|error| error.to_string());
        last.insert((Instant::now(), reports.map(|reports| reports.into_iter().filter_map(read).collect())))
            .1
            .clone()
    }
}

fn joined(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}

/// Each path has the sum of its calls, and the reason of the node that it cost most.
fn costliest(lists: impl Iterator<Item = Value>) -> Vec<Value> {
    let calls = |path: &Value| path.get("origin_calls").and_then(Value::as_u64).unwrap_or_default();
    let mut all: Vec<Value> =
        lists.filter_map(|list| serde_json::from_value::<Vec<Value>>(list).ok()).flatten().collect();
    all.sort_by_key(|path| std::cmp::Reverse(calls(path)));
    let mut sums = BTreeMap::new();
    for path in all {
        let (name, own) =
            (["route", "path"].map(|field| path.get(field).map(Value::to_string)), calls(&path));
        let (sum, _) = sums.entry(name).or_insert((0_u64, path));
        *sum = sum.saturating_add(own);
    }
    let mut paths: Vec<_> =
        sums.into_values().map(|(sum, path)| joined(path, json!({ "origin_calls": sum }))).collect();
    paths.sort_by_key(|path| std::cmp::Reverse(calls(path)));
    paths.truncate(MOST_PATHS);
    paths
}
