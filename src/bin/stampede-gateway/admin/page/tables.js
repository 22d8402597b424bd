// The tables: the origin's last minutes, nodes, routes, the costliest paths, outcomes and reasons.

import { element, fillTable, show, write } from "./dom.js";
import { byteSize, counted, duration, hitRatio, meanTime, NONE, share, whole } from "./format.js";
import { absentNodes, errorTone, failedCalls, judgeOrigin, judgeRedis, shadowedRoutes } from "./health.js";
import { latestLatency } from "./tiles.js";

/** @import { Cell, Counts, Figures, Fleet, Gone, Member, Origin, Route, Traffic, Verdict } from "./types.js" */

const FIRST_PATHS = 8;
const MOST_REASONS = 8;

/** @type {(failed: number, calls: number) => Cell} */
function errorCell(failed, calls) {
  return { text: whole(failed), tone: errorTone(failed, calls) };
}

/** @type {(traffic: Traffic) => Cell[]} */
function trafficCells({ requests, minute, origin_calls }) {
  return [whole(requests), hitRatio(minute), whole(origin_calls)];
}

/** A route has no limit to show before its first fill. @type {(route: Route) => Cell[]} */
function budgetCells({ fill_limit, queued, refused, requests }) {
  return [
    fill_limit ? whole(fill_limit) : NONE,
    { text: whole(queued), tone: queued ? "warn" : undefined },
    errorCell(refused, requests),
  ];
}

/** @type {(counts: Counts) => [string, number][]} */
function commonestFirst(counts) {
  return Object.entries(counts).sort((one, other) => other[1] - one[1]);
}

/** @type {(total: Figures) => void} */
function drawRecent({ recent }) {
  /** @type {[string, (origin: Origin) => Cell][]} */
  const rows = [
    ["Calls", (origin) => whole(origin.calls)],
    ["4xx", (origin) => whole(origin.codes["4xx"])],
    ["5xx", (origin) => errorCell(origin.codes["5xx"], origin.calls)],
    ["No answer", (origin) => errorCell(origin.codes.error, origin.calls)],
    ["Body cut", (origin) => errorCell(origin.cut_bodies, origin.calls)],
    ["Over 1 s", (origin) => whole(Math.max(0, origin.calls - origin.within_millis[1000]))],
    ["Mean time", meanTime],
  ];
  fillTable(
    "recent",
    rows.map(([name, cell]) => [name, ...[recent[10], recent[60], recent[300]].map(cell)]),
  );
}

/** @type {(fleet: Fleet) => void} */
function drawNodes(fleet) {
  const { nodes, gone, total } = fleet;
  /** @type {(verdict: Verdict) => Cell} */
  const state = ({ label, tone }) => ({ text: label, tone });
  /** @type {(figures: Figures, members: Member[]) => Cell[]} */
  const numbers = (figures, members) => [
    ...trafficCells(figures),
    errorCell(failedCalls(figures.recent[60]), figures.recent[60].calls),
    latestLatency(members.flatMap((node) => Object.values(node.routes).map((route) => route.pulse))),
  ];
  /** @type {(node: Member) => string} */
  const history = ({ node, is_self, uptime_seconds }) => {
    const restarts = gone.filter((earlier) => earlier.node === node).length;
    const facts = [is_self && "this node", `up ${duration(Math.floor(uptime_seconds))}`];
    return [...facts, restarts && `${counted(restarts, "restart")} in 10 min`].filter(Boolean).join(", ");
  };
  /** @type {(node: Gone) => Cell[]} */
  const trace = ({ node, stopped, seconds_ago }) => [
    {
      text: node,
      tone: stopped ? "quiet" : "warn",
      note: `${stopped ? "stopped" : "lost, last heard of about"} ${duration(seconds_ago)} ago`,
    },
    ...Array(8).fill(""),
  ];
  /** @type {(node: Member) => Cell[]} */
  const row = (node) => [
    { text: node.node, note: history(node) },
    node.version,
    state(judgeOrigin(node)),
    state(judgeRedis(node)),
    ...numbers(node, [node]),
  ];
  fillTable("nodes", [...nodes.map(row), ...absentNodes(fleet).map(trace)]);
  fillTable("node-sums", [[`Sum of ${counted(nodes.length, "node")}`, "", "", "", ...numbers(total, nodes)]]);
}

/** @type {(fleet: Fleet) => void} */
function drawRoutes({ nodes, total }) {
  const shadowed = shadowedRoutes(nodes);
  const rows = Object.entries(total.routes).map(([name, route]) => {
    const reasons = [...commonestFirst(route.bypasses_by_reason), ...commonestFirst(route.not_stored_by_reason)];
    return [
      { text: name, note: shadowed.includes(name) ? "in shadow mode" : "" },
      reasons.sort((one, other) => other[1] - one[1])[0]?.[0] ?? NONE,
      ...trafficCells(route),
      errorCell(route.pulse[60].failed, route.pulse[60].calls),
      latestLatency(nodes.flatMap((node) => node.routes[name]?.pulse ?? [])),
      ...budgetCells(route),
    ];
  });
  fillTable("routes", rows);
  show("routes-left-out", Boolean(total.routes_left_out));
}

/** @type {(fleet: Fleet) => void} */
function drawPaths({ paths }) {
  const listed = element("all-paths", HTMLInputElement).checked ? paths : paths.slice(0, FIRST_PATHS);
  const rows = listed.map(({ path, route, origin_calls, reason, culprits, cure }) => [
    { text: path, note: route === "default" ? "" : `route ${route}` },
    whole(origin_calls),
    { text: reason, note: culprits.join(", ") },
    cure ?? "",
  ]);
  fillTable("paths", rows);
  show("path-table", paths.length > 0);
  show("no-paths", paths.length === 0);
  show("more-paths", paths.length > FIRST_PATHS);
  write("path-count", whole(paths.length));
}

/** @type {(total: Figures) => void} */
function drawOutcomes(total) {
  /** @type {[string, number][]} */
  const outcomes = [
    ["Hit in the near cache", total.near_hits],
    ["Hit in the store", total.store_hits],
    ["Stale entry", total.stale],
    ["Waited for another's fill", total.collapsed],
    ["Led a fill", total.misses],
    ["Bypassed", total.bypasses],
    ["Not warmed (404)", total.absent],
    ["Refused (503 or 504)", total.refused],
  ];
  fillTable(
    "outcomes",
    outcomes.map(([name, count]) => [name, whole(count), share(count, total.requests)]),
  );
}

/** A response that a bypass brought back can count in both columns, so they are not added. @type {(total: Figures) => void} */
function drawReasons({ bypasses_by_reason: bypassed, not_stored_by_reason: unstored }) {
  const weight = (/** @type {string} */ reason) => Math.max(bypassed[reason] ?? 0, unstored[reason] ?? 0);
  const reasons = Object.keys({ ...bypassed, ...unstored }).sort((one, other) => weight(other) - weight(one));
  const row = (/** @type {string} */ reason) => [reason, whole(bypassed[reason] ?? 0), whole(unstored[reason] ?? 0)];
  fillTable("reasons", reasons.slice(0, MOST_REASONS).map(row));
  show("reason-table", reasons.length > 0);
  show("no-reasons", reasons.length === 0);
}

/** @type {(fleet: Fleet) => void} */
export function drawTables(fleet) {
  const { total } = fleet;
  drawRecent(total);
  drawNodes(fleet);
  drawRoutes(fleet);
  drawPaths(fleet);
  drawOutcomes(total);
  drawReasons(total);
  const purges = `${counted(total.purges, "purge")} so far, ${whole(total.purges_pending)} yet to reach Redis.`;
  write("store", `${purges} The near cache holds ${byteSize(total.near_bytes)}.`);
}
