//! Draws latency and origin calls over time, with a row for each way of caching.

use crate::report::quantile;

const WIDTH: f64 = 920.0;
const MARGIN: f64 = 24.0;
const TOP: f64 = 104.0;
const ROW: f64 = 68.0;
const PLOT: f64 = 48.0;
const PANEL: f64 = 300.0;
const LATENCY_LEFT: f64 = 270.0;
const CALLS_LEFT: f64 = WIDTH - MARGIN - PANEL;

/// The latency that fills a plot, and the one that is marked.
const FULL_MILLIS: f64 = 250.0;
const MARKED_MILLIS: f64 = 200.0;
/// Calls closer than this, in seconds, share a bar.
const BURST_GAP: f64 = 0.15;

/// The card has its own background, so it is legible even where the page's theme is not the system's.
const STYLE: &str = "
svg { --card: #fff; --edge: #d1d9e0; --ink: #1f2328; --dim: #59636e; --ours: #0969da; --theirs: #d1440f }
@media (prefers-color-scheme: dark) {
  svg { --card: #0d1117; --edge: #3d444d; --ink: #f0f6fc; --dim: #9198a1; --ours: #4493f8; --theirs: #f0883e }
}
text { font: 12px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: var(--dim) }
.card { fill: var(--card); stroke: var(--edge) }
.title { font-size: 18px } .name { font-size: 14px } .title, .name, .head { font-weight: 600; fill: var(--ink) }
.middle { text-anchor: middle } .end { text-anchor: end } .small { font-size: 11px }
.ours { color: var(--ours) } .theirs { color: var(--theirs) }
.axis, .grid { stroke: var(--edge) } .grid { stroke-dasharray: 2 4 }
.curve { fill: currentColor; fill-opacity: .2; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round }
.bar, .count { fill: currentColor } .count { font-weight: 600 }
";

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
    let bottom = TOP + ROW * traces.len() as f64;
    let height = bottom + 30.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">"#
        ),
        format!("<title>Latency and origin calls while a hot key expires</title><style>{STYLE}</style>"),
        format!(
            r#"<rect class="card" x=".5" y=".5" width="{}" height="{}" rx="10"/>"#,
            WIDTH - 1.0,
            height - 1.0
        ),
        text("title", MARGIN, 38.0, "When a hot key expires"),
        text("", MARGIN, 58.0, setting),
        text("head", LATENCY_LEFT, TOP - 10.0, "Latency of the slowest request"),
        text("head", CALLS_LEFT, TOP - 10.0, "Origin calls (log scale)"),
    ];
    for (number, trace) in traces.iter().enumerate() {
        parts.push(row(trace, TOP + ROW * (number + 1) as f64 - 10.0, seconds));
    }
    for left in [LATENCY_LEFT, CALLS_LEFT] {
        for second in (0..=seconds as u32).step_by(2) {
            let x = left + PANEL * f64::from(second) / seconds;
            parts.push(text("small middle", x, bottom + 8.0, &format!("{second} s")));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

fn row(trace: &Trace, base: f64, seconds: f64) -> String {
    let (p99, marked) = (trace.latency(0.99), base - PLOT * MARKED_MILLIS / FULL_MILLIS);
    let digits = if p99 < 10.0 { 2 } else { 0 };
    let summary = format!("p99 {p99:.digits$} ms, {} origin calls", trace.calls.len());
    let parts = [
        format!(r#"<g class="{}">"#, if trace.ours { "ours" } else { "theirs" }),
        text("name", MARGIN, base - 22.0, trace.name),
        text("count", MARGIN, base - 4.0, &summary),
        text("small end", LATENCY_LEFT - 6.0, marked + 4.0, &format!("{MARKED_MILLIS} ms")),
        text("small end", LATENCY_LEFT - 6.0, base + 3.0, "0"),
        format!(r#"<path class="grid" d="M{LATENCY_LEFT} {marked:.1}h{PANEL}"/>"#),
        format!(r#"<path class="axis" d="M{CALLS_LEFT} {base}h{PANEL}"/>"#),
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
        format!(" {},{:.1}", LATENCY_LEFT + x as f64, base - PLOT * millis / FULL_MILLIS)
    };
    let points: String = slowest.iter().enumerate().map(point).collect();
    format!(
        r#"<polyline class="curve" points="{LATENCY_LEFT},{base}{points} {},{base}"/>"#,
        LATENCY_LEFT + PANEL
    )
}

fn call_bars(calls: &[f64], base: f64, seconds: f64) -> String {
    let bar = |burst: &[f64]| {
        let x = CALLS_LEFT + PANEL * burst[0] / seconds;
        let height = 4.0 + 14.0 * (burst.len() as f64).log10();
        let top = base - height;
        format!(r#"<rect class="bar" x="{x:.1}" y="{top:.1}" width="8" height="{height:.1}" rx="1"/>"#)
            + &text("count small middle", x + 4.0, top - 4.0, &burst.len().to_string())
    };
    calls.chunk_by(|earlier, later| later - earlier < BURST_GAP).map(bar).collect()
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{content}</text>"#)
}
