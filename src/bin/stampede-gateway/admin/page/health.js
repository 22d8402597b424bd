// Judges the origin and Redis. It goes by route and by node, since a sum would hide one that is sick.

import { counted, duration, meanTime, whole } from "./format.js";

/** @import { Member, Origin, Pulse, Timing, Tone, Verdict } from "./types.js" */

/** The same bound as for `slow` in a pulse. */
export const SLOW_SECONDS = 1;
/** This share of a route's calls makes it failing or slow. */
const TELLING_SHARE = 0.05;
/** A busy site always has a few errors. */
const USUAL_ERROR_SHARE = 0.001;

/** @type {Tone[]} */
const TONES_BY_URGENCY = ["bad", "warn", "good", "quiet"];

/** @type {(one: Verdict, other: Verdict) => number} */
export function byUrgency(one, other) {
  return TONES_BY_URGENCY.indexOf(one.tone) - TONES_BY_URGENCY.indexOf(other.tone);
}

/** @type {(origin: Origin) => number} */
export function failedCalls({ codes }) {
  return codes["5xx"] + codes.error;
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

/** @type {(pulse: Pulse) => Verdict | undefined} */
function judgeErrors({ 10: now, 60: minute }) {
  const tone = errorTone(now.failed, now.calls);
  if (tone) {
    const detail = `${whole(now.failed)} of ${counted(now.calls, "call")} failed in the last 10 s`;
    return { tone, label: tone === "bad" ? "failing" : "errors", detail };
  }
  if (!errorTone(minute.failed, minute.calls)) return undefined;
  const detail = `${whole(minute.failed)} of ${counted(minute.calls, "call")} failed in the last minute`;
  return { tone: "warn", label: "errors", detail };
}

/** @type {(pulse: Pulse) => string | undefined} */
function slowness({ 10: now, latest, unanswered }) {
  // Calls that are merely as slow as the last ones are no news.
  if (unanswered.max_seconds >= Math.max(SLOW_SECONDS, meanSeconds(latest))) {
    const silence = duration(Math.floor(unanswered.max_seconds));
    return `No answer for over ${silence}, with ${counted(unanswered.calls, "call")} waiting`;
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
  const [worst] = originTroubles(node);
  return worst ?? (node.recent[60].calls ? { tone: "good", label: "healthy" } : { tone: "quiet", label: "idle" });
}

/** @type {(node: Member) => Verdict} */
export function judgeRedis({ redis: { state, problem } }) {
  if (state === "unused") return { tone: "quiet", label: state };
  if (state === "healthy") return { tone: "good", label: state };
  return { tone: ["connecting", "degraded"].includes(state) ? "warn" : "bad", label: state, detail: problem ?? "" };
}
