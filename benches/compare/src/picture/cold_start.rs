//! Draws what becomes of the requests of a cold start, and how many calls the origin has on its hands.

use super::{Card, FIRST_PANEL, MARGIN, PANEL, PLOT, SECOND_PANEL, text};
use crate::report::grouped;

/// Its times are seconds since the first request, in rising order.
pub struct Trace {
    pub name: &'static str,
    pub ours: bool,
    /// When each page arrived.
    pub served: Vec<f64>,
    pub failed: usize,
    /// Each change in the number of calls that are at the origin, queued or at work.
    pub at_origin: Vec<(f64, usize)>,
}

impl Trace {
    pub fn most_at_origin(&self) -> usize {
        self.at_origin.iter().map(|(_, calls)| *calls).max().unwrap_or_default()
    }

    pub fn last_served(&self) -> f64 {
        self.served.last().copied().unwrap_or_default()
    }

    fn served_by(&self, second: f64) -> usize {
        self.served.partition_point(|at| *at <= second)
    }

    /// The most within that time, counting those that were there at its start.
    fn at_origin_between(&self, from: f64, to: f64) -> usize {
        let changes_by = |second| self.at_origin.partition_point(|(at, _)| *at <= second);
        let changes = &self.at_origin[changes_by(from).saturating_sub(1)..changes_by(to)];
        changes.iter().map(|(_, calls)| *calls).max().unwrap_or_default()
    }
}

/// What fills a plot, in every row.
struct Scale {
    seconds: f64,
    requests: usize,
    calls: usize,
}

pub fn draw(setting: &str, requests: usize, traces: &[Trace]) -> String {
    let longest = traces.iter().map(Trace::last_served).fold(1.0, f64::max);
    let scale = Scale {
        seconds: (longest / 2.0).ceil() * 2.0,
        requests,
        calls: traces.iter().map(Trace::most_at_origin).fold(1, usize::max),
    };
    let card = Card {
        title: "When the cache is cold",
        setting,
        panels: ["Pages served so far", "Calls at the origin at once"],
        seconds: scale.seconds,
    };
    card.draw(traces, |trace, base| row(trace, base, &scale))
}

fn row(trace: &Trace, base: f64, scale: &Scale) -> String {
    let step = scale.seconds / PANEL;
    let served = |pixel| trace.served_by(pixel * step) as f64 / scale.requests as f64;
    let calls =
        |pixel| trace.at_origin_between(pixel * step, (pixel + 1.0) * step) as f64 / scale.calls as f64;
    let failed = format!("{} of {} fail", grouped(trace.failed), grouped(scale.requests));
    let most = format!("at most {}", grouped(trace.most_at_origin()));
    let parts = [
        format!(r#"<g class="{}">"#, if trace.ours { "ours" } else { "theirs" }),
        text("name", MARGIN, base - 22.0, trace.name),
        text("count", MARGIN, base - 4.0, &failed),
        text("small end", FIRST_PANEL - 6.0, base - PLOT + 4.0, &grouped(scale.requests)),
        text("small end", FIRST_PANEL - 6.0, base + 3.0, "0"),
        format!(r#"<path class="grid" d="M{FIRST_PANEL} {}h{PANEL}"/>"#, base - PLOT),
        curve(FIRST_PANEL, base, served),
        curve(SECOND_PANEL, base, calls),
        text("count small end", SECOND_PANEL + PANEL, base - 22.0, &most),
    ];
    parts.join("\n") + "</g>"
}

/// `share` gives the part of the plot's height that is filled at a pixel.
fn curve(left: f64, base: f64, share: impl Fn(f64) -> f64) -> String {
    let point = |pixel: f64| format!(" {},{:.1}", left + pixel, base - PLOT * share(pixel));
    let points: String = (0..=PANEL as u32).map(f64::from).map(point).collect();
    format!(r#"<polyline class="curve" points="{left},{base}{points} {},{base}"/>"#, left + PANEL)
}
