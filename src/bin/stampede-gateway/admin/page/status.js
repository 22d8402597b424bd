// Polls this node or the fleet, and has the rest draw it.

import { call, Locked, readNode, setToken } from "./api.js";
import { drawCharts } from "./charts.js";
import { drawChecks, offerSharing } from "./checks.js";
import { element, onSubmit, show, write } from "./dom.js";
import { duration } from "./format.js";
import { offerLookup } from "./lookup.js";
import { offerPurge } from "./purge.js";
import { drawOutage, drawSignals } from "./signals.js";
import { drawTables } from "./tables.js";
import { drawTiles } from "./tiles.js";
import { Trend } from "./trend.js";

/** @import { Fleet } from "./types.js" */

const POLL_MS = 1000;

const trends = { node: new Trend(), fleet: new Trend() };
/** @type {Fleet | undefined} */
let shown;
/** A poll that a newer one has overtaken draws nothing. */
let polls = 0;
let shownAt = 0;

/** It is in the address, so that a reload or a link keeps it. */
function scope() {
  return location.hash === "#fleet" ? "fleet" : "node";
}

/** @type {(fleet: Fleet) => void} */
function draw(fleet) {
  const own = fleet.nodes.filter((node) => node.is_self);
  trends.node.record(own);
  if (scope() === "fleet") trends.fleet.record(fleet.nodes);
  else trends.fleet.interrupt();
  const { points, now } = trends[scope()];
  shown = fleet;
  shownAt = Date.now();

  write("node", own.map(({ node, version }) => `${node} · ${version}`).join());
  for (const name of Object.keys(trends)) {
    element(`to-${name}`, HTMLAnchorElement).ariaCurrent = String(name === scope());
  }
  show("scopes", scope() === "fleet" || own.some((node) => node.redis.state !== "unused"));
  show("node-card", scope() === "fleet");
  show("sign-in", false);
  show("figures", true);
  element("figures", HTMLElement).className = "";
  drawSignals(fleet, now);
  drawTiles(fleet, now);
  drawTables(fleet);
  drawChecks(fleet);
  drawCharts(points);
}

/** @type {(error: Error) => void} */
function drawFailure(error) {
  if (error instanceof Locked) {
    for (const id of ["figures", "scopes"]) show(id, false);
    show("sign-in", true);
    write("sign-in-result", error.message);
    drawOutage({ tone: "warn", label: "Token needed" });
  } else {
    element("figures", HTMLElement).className = "outdated";
    const age = shown ? ` The figures below are ${duration(Math.ceil((Date.now() - shownAt) / 1000))} old.` : "";
    drawOutage({ tone: "bad", label: "No answer", detail: `${error.message}${age} This page keeps trying.` });
  }
}

async function poll() {
  const [turn, began] = [++polls, performance.now()];
  /** @type {Promise<Fleet>} */
  const reading = scope() === "fleet" ? call("fleet") : readNode();
  await reading.then((fleet) => turn === polls && draw(fleet)).catch((error) => turn === polls && drawFailure(error));
  setTimeout(() => turn === polls && poll(), Math.max(POLL_MS / 4, began + POLL_MS - performance.now()));
}

onSubmit("sign-in", () => {
  setToken(element("token", HTMLInputElement).value);
  poll();
});
const lookAgain = offerLookup(() => shown?.paths ?? []);
offerPurge(lookAgain);
offerSharing();
element("all-paths", HTMLInputElement).addEventListener("change", () => shown && drawTables(shown));
element("all-findings", HTMLInputElement).addEventListener("change", () => shown && drawChecks(shown));
addEventListener("resize", () => drawCharts(trends[scope()].points));
addEventListener("hashchange", poll);
poll();
