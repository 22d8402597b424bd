//! The cache's figures as Prometheus text.

use tower_stampede::internal::series::{self, Family, Metric, ORIGIN_TIME};
use tower_stampede::{RouteStats, Stats, Timing};

use crate::server::logs;

const LOG_LINES_DROPPED: Metric =
    Metric { name: "stampede_log_lines_dropped_total", help: "Log lines that standard error did not take." };

const RELOAD_FAILED: Metric =
    Metric { name: "stampede_reload_failed", help: "1 while the latest reload of the settings has failed." };

pub fn text(stats: &Stats, has_failed_reload: bool) -> String {
    let counters = series::counters(stats).map(|counter| family("counter", counter));
    let gauges = series::gauges(stats).map(|gauge| family("gauge", gauge));
    let summaries =
        [summary(series::WAIT_TIME, stats.wait_time), summary(series::FILL_TIME, stats.fill_time)];
    let histogram = [heading("histogram", ORIGIN_TIME)].into_iter().chain(stats.routes.iter().map(latency));
    let dropped = Family { metric: LOG_LINES_DROPPED, samples: vec![(Vec::new(), logs::dropped_lines())] };
    let reload = Family { metric: RELOAD_FAILED, samples: vec![(Vec::new(), has_failed_reload.into())] };
    counters
        .into_iter()
        .chain([family("counter", dropped)])
        .chain(gauges)
        .chain([family("gauge", reload)])
        .chain(summaries)
        .chain(histogram)
        .collect()
}

fn family(kind: &str, Family { metric, samples }: Family) -> String {
    let mut text = heading(kind, metric);
    text.extend(
        samples.into_iter().map(|(labels, value)| format!("{}{} {value}\n", metric.name, braced(&labels))),
    );
    text
}

fn summary(metric: Metric, timing: Timing) -> String {
    let name = metric.name;
    let sum = timing.total.as_secs_f64();
    let count = timing.count;
    format!("{}{name}_sum {sum}\n{name}_count {count}\n", heading("summary", metric))
}

fn latency(RouteStats { name, origin, .. }: &RouteStats) -> String {
    let metric = ORIGIN_TIME.name;
    let route = ("route", name.clone());
    let bounds =
        origin.latency_buckets.iter().map(|(bound, calls)| (bound.as_secs_f64().to_string(), *calls));
    let bucket =
        |(bound, calls)| format!("{metric}_bucket{} {calls}\n", braced(&[route.clone(), ("le", bound)]));
    let buckets: String = bounds.chain([("+Inf".into(), origin.calls())]).map(bucket).collect();
    let route = braced(&[route]);
    let sum = origin.time.as_secs_f64();
    let count = origin.calls();
    format!("{buckets}{metric}_sum{route} {sum}\n{metric}_count{route} {count}\n")
}

/// A route's name has no control character.
fn braced(labels: &[(&str, String)]) -> String {
    let label = |(name, value): &(&str, String)| {
        format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
    };
    if labels.is_empty() {
        String::new()
    } else {
        format!("{{{}}}", labels.iter().map(label).collect::<Vec<_>>().join(","))
    }
}

fn heading(kind: &str, Metric { name, help }: Metric) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}
