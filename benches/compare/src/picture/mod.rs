//! The README's pictures. Each is a card with a row for each contestant, and two panels over time in each row.

pub mod cold_start;
pub mod expiry;

const WIDTH: f64 = 920.0;
const MARGIN: f64 = 24.0;
const TOP: f64 = 104.0;
const ROW: f64 = 68.0;
const PLOT: f64 = 48.0;
const PANEL: f64 = 300.0;
const FIRST_PANEL: f64 = 270.0;
const SECOND_PANEL: f64 = WIDTH - MARGIN - PANEL;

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

struct Card<'a> {
    title: &'a str,
    setting: &'a str,
    panels: [&'a str; 2],
    /// The time that a panel spans.
    seconds: f64,
}

impl Card<'_> {
    /// `row` gets the height of its base line.
    fn draw<T>(&self, traces: &[T], row: impl Fn(&T, f64) -> String) -> String {
        let bottom = TOP + ROW * traces.len() as f64;
        let height = bottom + 30.0;
        let mut parts = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">"#
            ),
            format!("<title>{}</title><style>{STYLE}</style>", self.title),
            format!(
                r#"<rect class="card" x=".5" y=".5" width="{}" height="{}" rx="10"/>"#,
                WIDTH - 1.0,
                height - 1.0
            ),
            text("title", MARGIN, 38.0, self.title),
            text("", MARGIN, 58.0, self.setting),
        ];
        for (left, heading) in [FIRST_PANEL, SECOND_PANEL].into_iter().zip(self.panels) {
            parts.push(text("head", left, TOP - 10.0, heading));
            for second in (0..=self.seconds as u32).step_by(2) {
                let x = left + PANEL * f64::from(second) / self.seconds;
                parts.push(text("small middle", x, bottom + 8.0, &format!("{second} s")));
            }
        }
        for (number, trace) in traces.iter().enumerate() {
            parts.push(row(trace, TOP + ROW * (number + 1) as f64 - 10.0));
        }
        parts.join("\n") + "\n</svg>\n"
    }
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{content}</text>"#)
}
