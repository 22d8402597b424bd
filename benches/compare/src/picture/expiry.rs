//! Draws latency and origin calls over time, with a row for each way of caching.

use super::{Card, FIRST_PANEL, MARGIN, PANEL, PLOT, SECOND_PANEL, text};
use crate::report::quantile;

/// The latency that fills a plot, and the one that is marked.
const FULL_MILLIS: f64 = 250.0;
const MARKED_MILLIS: f64 = 200.0;
/// Calls closer than this, in seconds, share a bar.
const BURST_GAP: f64 = 0.15;

pub struct Sample {
    /// When the request was sent.
    pub second: f64,
    pub millis: f64,
}

pub struct Trace {
    pub name: &'static str,
    pub ours: bool,
    pub samples: Vec<Sample>,
    /// The second of each origin call, in order.
    pub calls: Vec<f64>,
}

impl Trace {
    pub fn latency(&self, share: f64) -> f64 {
        quantile(&self.samples.iter().map(|sample| sample.millis).collect::<Vec<_>>(), share)
    }
}

pub fn draw(setting: &str, seconds: f64, traces: &[Trace]) -> String {
    let card = Card {
        title: "When a hot key expires",
        setting,
        panels: ["Latency of the slowest request", "Origin calls (log scale)"],
        seconds,
    };
    card.draw(traces, |trace, base| row(trace, base, seconds))
}

fn row(trace: &Trace, base: f64, seconds: f64) -> String {
    let (p99, marked) = (trace.latency(0.99), base - PLOT * MARKED_MILLIS / FULL_MILLIS);
    let digits = if p99 < 10.0 { 2 } else { 0 };
    let summary = format!("p99 {p99:.digits$} ms, {} origin calls", trace.calls.len());
    let parts = [
        format!(r#"<g class="{}">"#, if trace.ours { "ours" } else { "theirs" }),
        text("name", MARGIN, base - 22.0, trace.name),
        text("count", MARGIN, base - 4.0, &summary),
        text("small end", FIRST_PANEL - 6.0, marked + 4.0, &format!("{MARKED_MILLIS} ms")),
        text("small end", FIRST_PANEL - 6.0, base + 3.0, "0"),
        format!(r#"<path class="grid" d="M{FIRST_PANEL} {marked:.1}h{PANEL}"/>"#),
        format!(r#"<path class="axis" d="M{SECOND_PANEL} {base}h{PANEL}"/>"#),
        latency_curve(&trace.samples, base, seconds),
        call_bars(&trace.calls, base, seconds),
    ];
    parts.join("\n") + "</g>"
}

/// Each pixel shows the slowest request that was sent within it.
fn latency_curve(samples: &[Sample], base: f64, seconds: f64) -> String {
    let mut slowest = [0.0_f64; PANEL as usize];
    for sample in samples {
        if let Some(pixel) = slowest.get_mut((PANEL * sample.second / seconds) as usize) {
            *pixel = pixel.max(sample.millis);
        }
    }
    let point = |(x, millis): (usize, &f64)| {
        format!(" {},{:.1}", FIRST_PANEL + x as f64, base - PLOT * millis / FULL_MILLIS)
    };
    let points: String = slowest.iter().enumerate().map(point).collect();
    format!(
        r#"<polyline class="curve" points="{FIRST_PANEL},{base}{points} {},{base}"/>"#,
        FIRST_PANEL + PANEL
    )
}

fn call_bars(calls: &[f64], base: f64, seconds: f64) -> String {
    let bar = |burst: &[f64]| {
        let x = SECOND_PANEL + PANEL * burst[0] / seconds;
        let height = 4.0 + 14.0 * (burst.len() as f64).log10();
        let top = base - height;
        format!(r#"<rect class="bar" x="{x:.1}" y="{top:.1}" width="8" height="{height:.1}" rx="1"/>"#)
            + &text("count small middle", x + 4.0, top - 4.0, &burst.len().to_string())
    };
    calls.chunk_by(|earlier, later| later - earlier < BURST_GAP).map(bar).collect()
}
