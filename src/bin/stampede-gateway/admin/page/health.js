// Judges the origin and Redis. It goes by route and by node, since a sum would hide one that is sick.

import { counted, duration, meanTime, whole } from "./format.js";

/** @import { Fleet, Gone, Member, Origin, Pulse, Tally, Timing, Tone, Verdict } from "./types.js" */

/** The same bound as for `slow` in a pulse. */
export const SLOW_SECONDS = 1;
/** This share of a route's calls makes it failing or slow. */
const TELLING_SHARE = 0.05;
/** A busy site always has a few errors. */
const USUAL_ERROR_SHARE = 0.001;

/** @type {Tone[]} */
const TONES_BY_URGENCY = ["bad", "warn", "info", "good", "quiet"];

/** @type {(one: Verdict, other: Verdict) => number} */
export function byUrgency(one, other) {
  return TONES_BY_URGENCY.indexOf(one.tone) - TONES_BY_URGENCY.indexOf(other.tone);
}

/** @type {(origin: Origin) => number} */
export function failedCalls({ codes, cut_bodies }) {
  return codes["5xx"] + codes.error + cut_bodies;
}

/** @type {(timing: Timing) => number} */
export function meanSeconds({ calls, total_seconds }) {
  return calls ? total_seconds / calls : 0;
}

/** @type {(failed: number, calls: number) => Tone | undefined} */
export function errorTone(failed, calls) {
  if (failed === 0 || failed < calls * USUAL_ERROR_SHARE) return undefined;
  return failed < calls * TELLING_SHARE ? "warn" : "bad";
}

/** A body may be cut long after its call was counted. @type {(tally: Tally, span: string) => string} */
function describeFailures({ failed, cut, calls }, span) {
  const how = cut ? `, ${whole(cut)} with a body that was cut` : "";
  return `${whole(failed)} of ${counted(Math.max(calls, failed), "call")} failed in the last ${span}${how}`;
}

/** @type {(pulse: Pulse) => Verdict | undefined} */
function judgeErrors({ 10: now, 60: minute }) {
  const tone = errorTone(now.failed, now.calls);
  if (tone) return { tone, label: tone === "bad" ? "failing" : "errors", detail: describeFailures(now, "10 s") };
  if (!errorTone(minute.failed, minute.calls)) return undefined;
  return { tone: "warn", label: "errors", detail: describeFailures(minute, "minute") };
}

/** How long a telling share of a route's calls or bodies have hung, or 0. @type {(pulse: Pulse) => number} */
export function hangingSeconds({ 10: now, overdue }) {
  const hanging = overdue.calls + overdue.bodies;
  return hanging && hanging >= (now.calls + overdue.calls) * TELLING_SHARE ? Math.floor(overdue.max_seconds) : 0;
}

/** @type {(pulse: Pulse) => string | undefined} */
function slowness(pulse) {
  const { 10: now, latest, unanswered, overdue } = pulse;
  // Calls that are merely as slow as the last ones are no news.
  if (unanswered.max_seconds >= Math.max(SLOW_SECONDS, meanSeconds(latest))) {
    const silence = duration(Math.floor(unanswered.max_seconds));
    return `No answer for over ${silence}, with ${counted(unanswered.calls, "call")} waiting`;
  }
  const hanging = hangingSeconds(pulse);
  if (hanging && overdue.bodies) {
    return `The body has stalled on ${counted(overdue.bodies, "call")}, and the longest wait is over ${duration(hanging)}`;
  }
  if (hanging > meanSeconds(latest)) {
    return `No answer yet to ${counted(overdue.calls, "call")}, and the longest wait is over ${duration(hanging)}`;
  }
  if (meanSeconds(latest) >= SLOW_SECONDS) return `The latest calls took ${meanTime(latest)}`;
  if (now.slow === 0 || now.slow < now.calls * TELLING_SHARE) return undefined;
  return `${whole(now.slow)} of ${counted(now.calls, "call")} took over ${SLOW_SECONDS} s in the last 10 s`;
}

/** What is wrong with each of a node's routes, worst first. @type {(node: Member) => (Verdict & { route: string })[]} */
export function originTroubles(node) {
  const troubles = Object.entries(node.routes).flatMap(([route, { pulse }]) => {
    const [errors, detail] = [judgeErrors(pulse), slowness(pulse)];
    /** @type {Verdict[]} */
    const verdicts = detail ? [{ tone: "warn", label: "slow", detail }] : [];
    return verdicts.concat(errors ?? []).map((verdict) => ({ ...verdict, route }));
  });
  return troubles.sort(byUrgency);
}

/** @type {(node: Member) => Verdict} */
export function judgeOrigin(node) {
  if (node.probe_failure) return { tone: "bad", label: "fails its probe" };
  const [worst] = originTroubles(node);
  return worst ?? (node.recent[60].calls ? { tone: "good", label: "healthy" } : { tone: "quiet", label: "idle" });
}

/** @type {(node: Member) => Verdict} */
export function judgeRedis({ redis: { state, problem } }) {
  if (state === "unused") return { tone: "quiet", label: state };
  if (state === "healthy") return { tone: "good", label: state };
  return { tone: ["connecting", "degraded"].includes(state) ? "warn" : "bad", label: state, detail: problem ?? "" };
}

/** The latest trace of each node that has gone and is not back. @type {(fleet: Fleet) => Gone[]} */
export function absentNodes({ nodes, gone }) {
  const latest = gone.filter(({ node }, index) => gone.findIndex((other) => other.node === node) === index);
  return latest.filter(({ node }) => !nodes.some((live) => live.node === node));
}

/** The routes that any of these nodes has in shadow mode. @type {(nodes: Member[]) => string[]} */
export function shadowedRoutes(nodes) {
  const routes = nodes.flatMap((node) => Object.entries(node.routes));
  return [...new Set(routes.filter(([, route]) => route.shadow).map(([name]) => name))];
}
