// The two badges, and the notices that explain them.

import { checkNotices } from "./checks.js";
import { fillList, show, write } from "./dom.js";
import { brief, counted, duration } from "./format.js";
import { absentNodes, byUrgency, judgeOrigin, judgeRedis, originTroubles } from "./health.js";

/** @import { Point } from "./trend.js" */
/** @import { Fleet, Member, Verdict } from "./types.js" */

const MOST_NOTICES = 5;

/** @type {(id: string, verdicts: Verdict[], name: string) => void} */
function drawBadge(id, verdicts, name) {
  const [{ tone, label } = { tone: "quiet", label: "unknown" }] = verdicts.sort(byUrgency);
  write(id, label === "unused" ? "In memory" : `${name} ${label}`, `badge ${tone}`);
}

/** The routes that have cached nothing for want of a TTL. @type {(node: Member) => Verdict[]} */
function missingTtls(node) {
  return Object.entries(node.routes).flatMap(([name, route]) => {
    const unmarked = route.not_stored_by_reason["no-lifetime"] || route.bypasses_by_reason["no-lifetime"];
    if (!route.stores_only_marked || !unmarked || route.hits + route.stale > 0) return [];
    const detail = "Its responses state no lifetime. Have the app send max-age, or give the gateway --ttl";
    return [{ tone: "warn", label: `Nothing is cached on route ${name}`, detail }];
  });
}

/** @type {(node: Member) => Verdict[]} */
function ownTroubles({ probe_failure, reload }) {
  /** @type {Verdict[]} */
  const troubles = [];
  if (probe_failure) {
    troubles.push({
      tone: "bad",
      label: "Origin fails its probe",
      detail: `/readyz gives 503, since ${probe_failure}`,
    });
  }
  if (reload.failure) {
    troubles.push({ tone: "bad", label: "Reload failed", detail: `The old settings hold: ${reload.failure}` });
  }
  if (reload.needing_restart.length) {
    const detail = `A reload does not apply the change to ${reload.needing_restart.join(", ")}`;
    troubles.push({ tone: "warn", label: "Restart needed", detail });
  }
  return troubles;
}

/** A node that was told to stop, or that is back, is no trouble. @type {(fleet: Fleet) => Verdict[]} */
function lostNodes(fleet) {
  const lost = absentNodes(fleet).filter(({ stopped }) => !stopped);
  const [latest] = lost;
  if (!latest) return [];
  const since = `was last heard of about ${duration(latest.seconds_ago)} ago`;
  const detail = `${latest.node} ${since}. It has died, or cannot reach Redis`;
  return [{ tone: "warn", label: `${counted(lost.length, "node")} lost`, detail }];
}

/** @type {(node: Member) => Verdict[]} */
function noticesOf(node) {
  const redis = judgeRedis(node);
  const troubles = originTroubles(node).map(({ tone, label, route, detail }) => {
    return { tone, label: `Origin ${label} on route ${route}`, detail };
  });
  const notices = [...ownTroubles(node), ...troubles, ...missingTtls(node)];
  return redis.detail === undefined ? notices : [{ ...redis, label: `Redis ${redis.label}` }, ...notices];
}

/** A trouble that several nodes have is told once, in the first one's figures. @type {(nodes: Member[]) => Verdict[]} */
function gatherNotices(nodes) {
  const all = nodes.flatMap((node) => noticesOf(node).map((notice) => ({ ...notice, node: node.node })));
  return [...new Set(all.map(({ label }) => label))].flatMap((label) => {
    const [first, ...rest] = all.filter((notice) => notice.label === label);
    if (!first || nodes.length === 1) return first ?? [];
    const others = rest.length ? `, and likewise on ${counted(rest.length, "other node")}` : "";
    return { ...first, detail: `${first.detail} (on ${first.node}${others})` };
  });
}

/** @type {(notices: Verdict[]) => void} */
function drawNotices(notices) {
  const items = notices.slice(0, MOST_NOTICES).map(({ tone, label, detail }) => ({ tone, text: label, note: detail }));
  const more = notices.length - items.length;
  fillList("notices", more ? [...items, { tone: "quiet", text: `And ${more} more` }] : items);
}

/** @type {(fleet: Fleet, now: Point | undefined) => void} */
export function drawSignals(fleet, now) {
  const { nodes, problem } = fleet;
  drawBadge("origin-state", nodes.map(judgeOrigin), "Origin");
  drawBadge("state", nodes.map(judgeRedis), "Redis");
  show("origin-state", true);
  const notices = [...gatherNotices(nodes), ...lostNodes(fleet), ...checkNotices(fleet)];
  if (problem) {
    const isExplained = nodes.some((node) => node.redis.problem);
    const detail = `These figures are this node's alone${isExplained ? "" : ` (${problem})`}`;
    notices.push({ tone: "warn", label: "Other nodes unknown", detail });
  }
  if (now?.refused) {
    const detail = `${brief(now.refused)} a second get the cache's own 503 or 504`;
    notices.push({ tone: "bad", label: "Requests refused", detail });
  }
  drawNotices(notices.sort(byUrgency));
}

/** For when there are no figures to judge. @type {(verdict: Verdict) => void} */
export function drawOutage(verdict) {
  write("state", verdict.label, `badge ${verdict.tone}`);
  show("origin-state", false);
  drawNotices(verdict.detail ? [verdict] : []);
}
