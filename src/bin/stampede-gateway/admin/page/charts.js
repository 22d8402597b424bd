// Draws the line charts.

import { element } from "./dom.js";
import { brief, duration, percent } from "./format.js";

/** @import { Point, Series } from "./trend.js" */

/**
 * @typedef {object} Chart
 * @property {[Series, string][]} lines Each with the class that colours it.
 * @property {(value: number) => string} label
 * @property {number} least The scale reaches at least this, so that noise stays small.
 * @property {number} [most]
 */

const SHORTEST_SPAN_MS = 60_000;
const MARGIN = { left: 52, right: 3, top: 6, bottom: 20 };

/** @type {Record<string, Chart>} */
const CHARTS = {
  "traffic-chart": {
    lines: [
      ["requests", "first"],
      ["origin", "second"],
    ],
    label: brief,
    least: 2,
  },
  "ratio-chart": { lines: [["ratio", "first"]], label: percent, least: 1, most: 1 },
  "latency-chart": { lines: [["latency", "second"]], label: duration, least: 0.1 },
  "failure-chart": { lines: [["failed", "bad"]], label: brief, least: 2 },
  "waiter-chart": {
    lines: [
      ["collapsed", "first"],
      ["waiting", "second"],
    ],
    label: brief,
    least: 2,
  },
};

/** @type {(name: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.textContent = text;
  return node;
}

/** A round number at or above `value`, whose half is round too. @type {(value: number) => number} */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @type {(svg: SVGSVGElement, chart: Chart, points: Point[]) => void} */
function drawChart(svg, { lines, label, least, most }, points) {
  const { width, height } = svg.getBoundingClientRect();
  const now = points.at(-1)?.at ?? 0;
  const span = Math.max(SHORTEST_SPAN_MS, now - (points[0]?.at ?? 0));
  const top = most ?? ceiling(Math.max(least, ...lines.flatMap(([name]) => points.map((point) => point[name] || 0))));
  const right = width - MARGIN.right;
  /** @type {(at: number) => number} */
  const x = (at) => right - ((now - at) / span) * (right - MARGIN.left);
  /** @type {(value: number) => number} */
  const y = (value) => MARGIN.top + (1 - value / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  const curves = lines.flatMap(([name, colour]) => {
    const known = points.filter((point) => Number.isFinite(point[name]));
    const last = known.at(-1);
    if (!last) return [];
    // A red line along zero would cry wolf.
    const look = { class: known.some((point) => point[name] > 0) ? colour : "quiet" };
    const strokes = [...new Set(known.map((point) => point.run))].flatMap((run) => {
      const own = known.filter((point) => point.run === run);
      const line = own.map((point) => `${x(point.at)},${y(point[name])}`).join(" ");
      const floor = [own.at(-1), own[0]].map((point) => `${x(point?.at ?? now)},${y(0)}`).join(" ");
      return [shape("polygon", { points: `${line} ${floor}`, ...look }), shape("polyline", { points: line, ...look })];
    });
    return [...strokes, shape("circle", { cx: x(last.at), cy: y(last[name]), r: 2.5, ...look })];
  });
  svg.replaceChildren(
    ...grid,
    ...curves,
    shape("text", { x: MARGIN.left, y: height - 3 }, `${duration(span / 1000)} ago`),
    shape("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  );
}

/** @type {(points: Point[]) => void} */
export function drawCharts(points) {
  for (const [id, chart] of Object.entries(CHARTS)) drawChart(element(id, SVGSVGElement), chart, points);
}
