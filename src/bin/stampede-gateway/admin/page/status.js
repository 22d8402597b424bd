// Polls /stats and draws it. Text from the server or the user reaches the page only as textContent.

/**
 * @typedef {{ count: number, total_seconds: number }} Timing
 * @typedef {"requests" | "hits" | "near_hits" | "store_hits" | "stale" | "misses" | "collapsed" | "bypasses"
 *   | "absent" | "refused" | "origin_calls" | "origin_errors" | "purges" | "purges_pending" | "waiting"
 *   | "near_bytes"} Count
 * @typedef {Record<Count, number> & {
 *   bypasses_by_reason: Record<string, number>,
 *   wait_time: Timing,
 *   fill_time: Timing,
 *   redis: { state: string, problem: string | null },
 * }} Stats
 * @typedef {"requests" | "origin" | "ratio" | "collapsed" | "waiting"} Series
 * @typedef {Record<Series | "at", number>} Point Rates over the time since the poll before.
 */

const POLL_MS = 1000;
const REQUEST_TIMEOUT_MS = 10_000;
const SHORTEST_SPAN_MS = 60_000;
const LONGEST_SPAN_MS = 300_000;
const MARGIN = { left: 44, top: 6, bottom: 20 };

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;

/** @type {Point[]} */
let points = [];
/** @type {{ at: number, stats: Stats } | undefined} */
let previous;
/** Kept for this tab only. */
let token = sessionStorage.getItem("token") ?? "";

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${kind.name} #${id}`);
}

/** @type {(id: string, text: string, className?: string) => void} */
function write(id, text, className) {
  const target = element(id, HTMLElement);
  // Screen readers repeat a status that is rewritten, even with the same text.
  if (target.textContent !== text) target.textContent = text;
  if (className !== undefined) target.className = className;
}

/** @type {(id: string, visible: boolean) => void} */
function show(id, visible) {
  element(id, HTMLElement).hidden = !visible;
}

/** @type {(route: string, order?: object) => Promise<Response>} */
function call(route, order) {
  return fetch(route, {
    method: order ? "POST" : "GET",
    body: order && JSON.stringify(order),
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
}

/** @type {(stats: Stats) => void} */
function record(stats) {
  const at = performance.now();
  const before = previous;
  previous = { at, stats };
  // Counters that went down belong to a restarted node.
  if (!before || stats.requests < before.stats.requests) return;
  /** @type {(name: Count) => number} */
  const rate = (name) => ((stats[name] - before.stats[name]) * 1000) / (at - before.at);
  points = points.filter((point) => at - point.at <= LONGEST_SPAN_MS);
  points.push({
    at,
    requests: rate("requests"),
    origin: rate("origin_calls"),
    ratio: (rate("hits") + rate("stale")) / rate("requests"),
    collapsed: rate("collapsed"),
    waiting: stats.waiting,
  });
}

/** @type {(name: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.textContent = text;
  return node;
}

/** A round number at or above `value`, whose half is round too. @type {(value: number) => number} */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return unit * ([2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @type {(id: string, series: Series[], label: (value: number) => string, fixedTop?: number) => void} */
function chart(id, series, label, fixedTop) {
  const svg = element(id, SVGSVGElement);
  const { width, height } = svg.getBoundingClientRect();
  const now = points.at(-1)?.at ?? 0;
  const span = Math.max(SHORTEST_SPAN_MS, now - (points[0]?.at ?? 0));
  const top = fixedTop ?? ceiling(Math.max(0, ...series.flatMap((name) => points.map((point) => point[name]))));
  /** @type {(at: number) => number} */
  const x = (at) => width - ((now - at) / span) * (width - MARGIN.left);
  /** @type {(value: number) => number} */
  const y = (value) => MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  const lines = series.flatMap((name, index) => {
    const known = points.filter((point) => !Number.isNaN(point[name]));
    const line = known.map((point) => `${x(point.at)},${y(point[name])}`).join(" ");
    const base = `${x(known.at(-1)?.at ?? now)},${y(0)} ${x(known[0]?.at ?? now)},${y(0)}`;
    const colour = index === 0 ? "first" : "second";
    return [
      shape("polygon", { points: `${line} ${base}`, class: colour }),
      shape("polyline", { points: line, class: colour }),
    ];
  });
  svg.replaceChildren(
    ...grid,
    ...lines,
    shape("text", { x: MARGIN.left, y: height - 3 }, `${whole(span / 1000)} s ago`),
    shape("text", { x: width, y: height - 3, "text-anchor": "end" }, "now"),
  );
}

function drawCharts() {
  chart("traffic-chart", ["requests", "origin"], brief);
  chart("ratio-chart", ["ratio"], percent, 1);
  chart("waiter-chart", ["collapsed", "waiting"], brief);
}

/** @type {(part: number, total: number) => string} */
function share(part, total) {
  return total ? percent(part / total) : "–";
}

/** @type {(timing: Timing) => string} */
function mean({ count, total_seconds }) {
  return count ? `${whole((total_seconds * 1000) / count)} ms` : "–";
}

/** @type {(id: string, rows: [string, number][], total: number) => void} */
function fillTable(id, rows, total) {
  const body = element(id, HTMLTableSectionElement);
  body.replaceChildren();
  for (const [name, count] of rows) {
    const row = body.insertRow();
    for (const text of [name, whole(count), share(count, total)]) row.insertCell().textContent = text;
  }
}

/** @type {(stats: Stats) => void} */
function drawFigures(stats) {
  write("requests", whole(stats.requests));
  write("request-rate", `${whole(points.at(-1)?.requests ?? 0)} a second now`);
  write("origin-calls", whole(stats.origin_calls));
  write(
    "origin-note",
    `${share(stats.origin_calls, stats.requests)} of requests, ${whole(stats.origin_errors)} failed`,
  );
  write("hit-ratio", share(stats.hits + stats.stale, stats.requests));
  write("hit-note", `and ${share(stats.collapsed, stats.requests)} shared another's fill`);
  write("waiting", whole(stats.waiting));
  write("wait-note", `mean wait ${mean(stats.wait_time)}, mean fill ${mean(stats.fill_time)}`);

  /** @type {[string, number][]} */
  const outcomes = [
    ["Hit in the near cache", stats.near_hits],
    ["Hit in the store", stats.store_hits],
    ["Stale entry", stats.stale],
    ["Waited for another's fill", stats.collapsed],
    ["Led a fill", stats.misses],
    ["Bypassed", stats.bypasses],
    ["Not warmed (404)", stats.absent],
    ["Refused (503 or 504)", stats.refused],
  ];
  fillTable("outcomes", outcomes, stats.requests);
  const reasons = Object.entries(stats.bypasses_by_reason).sort((a, b) => b[1] - a[1]);
  fillTable("reasons", reasons, stats.requests);
  show("no-reasons", reasons.length === 0);
  const purges = `Purges made on this node: ${whole(stats.purges)}, of which ${whole(stats.purges_pending)} await Redis.`;
  write("store", `${purges} The near cache holds ${(stats.near_bytes / 2 ** 20).toFixed(1)} MiB.`);
}

/** @type {(state: string, good: boolean, problem: string | null) => void} */
function drawState(state, good, problem) {
  write("state", state, good ? "badge good" : "badge bad");
  write("problem", problem ?? "");
  show("problem", Boolean(problem));
}

async function refresh() {
  const sent = token;
  const response = await call("stats");
  const locked = response.status === 401;
  show("sign-in", locked);
  show("figures", !locked);
  if (locked) {
    write("sign-in-result", sent ? "That token is wrong." : "");
    drawState("Token needed", false, null);
    return;
  }
  if (!response.ok) throw new Error(`status ${response.status}`);
  /** @type {Stats} */
  const stats = await response.json();
  const { state, problem } = stats.redis;
  drawState(state === "unused" ? "In memory" : `Redis ${state}`, ["unused", "healthy"].includes(state), problem);
  record(stats);
  drawFigures(stats);
  drawCharts();
}

async function poll() {
  await refresh().catch((error) => drawState("No answer", false, `The gateway does not answer (${error.message}).`));
  setTimeout(poll, POLL_MS);
}

const kind = element("kind", HTMLSelectElement);
const target = element("target", HTMLInputElement);

async function purge() {
  const everything = kind.value === "all";
  const soft = element("soft", HTMLInputElement).checked;
  if (everything && !confirm("Purge every entry on every node?")) return;
  const subject = everything ? "everything" : `${kind.value} ${target.value}`;
  const response = await call("purge", { [kind.value]: everything || target.value, soft });
  if (!response.ok) throw new Error((await response.json()).error);
  write("purge-result", `${soft ? "Marked stale" : "Purged"}: ${subject}`, "good");
}

element("purge", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  write("purge-result", "");
  purge().catch((error) => write("purge-result", error.message, "bad"));
});

kind.addEventListener("change", () => {
  target.disabled = kind.value === "all";
  target.placeholder = { path: "/shops/1", prefix: "/shops/", tag: "shop-1" }[kind.value] ?? "";
});

element("sign-in", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  // fetch throws on a header that is not ASCII. No token has such a character, so it is simply wrong.
  token = element("token", HTMLInputElement)
    .value.trim()
    .replace(/[^!-~]/g, "?");
  sessionStorage.setItem("token", token);
});

addEventListener("resize", drawCharts);
write("node", location.host);
poll();
