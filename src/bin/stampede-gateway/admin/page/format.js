// Numbers as people read them.

/** @import { Answers, Timing } from "./types.js" */

export const NONE = "–";

export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;

/** A count that has to fit a tile. @type {(count: number) => string} */
export function short(count) {
  return count < 1e6 ? whole(count) : brief(count);
}

/** @type {(part: number, total: number) => string} */
export function share(part, total) {
  return total ? percent(part / total) : NONE;
}

/** @type {(answers: Answers) => string} */
export function hitRatio({ hits, stale, requests }) {
  return share(hits + stale, requests);
}

/** @type {(count: number, noun: string) => string} */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.01) return `${brief(seconds * 1000)} ms`;
  if (seconds < 0.9995) return `${whole(seconds * 1000)} ms`;
  if (seconds < 10) return `${brief(seconds)} s`;
  if (seconds < 120) return `${whole(seconds)} s`;
  if (seconds < 2 * 3600) return `${whole(seconds / 60)} min`;
  return seconds < 2 * 86_400 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86_400)} days`;
}

/** @type {(timing: Timing) => string} */
export function meanTime({ calls, total_seconds }) {
  return calls ? duration(total_seconds / calls) : NONE;
}

/** @type {(bytes: number) => string} */
export function byteSize(bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  const power = Math.min(3, Math.floor(Math.log2(bytes) / 10));
  return `${(bytes / 1024 ** power).toFixed(1)} ${"KMG"[power - 1]}iB`;
}
