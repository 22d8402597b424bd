// Turns counters into rates, and keeps five minutes of them.

import { failedCalls } from "./health.js";

/** @import { Member } from "./types.js" */

/**
 * @typedef {"requests" | "origin" | "ratio" | "collapsed" | "waiting" | "failed" | "latency"} Series
 * @typedef {Record<Series | "at" | "run" | "wait" | "refused", number>} Point A ratio or a mean of nothing is NaN.
 * Points of one run were read with no gap between them.
 */

const KEPT_MS = 300_000;
/** A tab in the background, or a gateway that is away, leaves a gap. */
const GAP_MS = 5000;

export class Trend {
  /** @type {Point[]} */
  points = [];
  /** The last two reports of each node, by its id. @type {Map<string, { before?: Member, last: Member }>} */
  #reports = new Map();
  #run = 0;
  #readAt = 0;

  /** The latest point, unless a gap has followed it. */
  get now() {
    const last = this.points.at(-1);
    return last?.run === this.#run ? last : undefined;
  }

  /** Nothing is known of the time until the next reading, so no rate or line may span it. */
  interrupt() {
    this.#reports.clear();
    this.#run++;
  }

  /**
   * Nodes come and go, and report at their own pace. So each one's rates go by its own clock, and only then are added up.
   * @param {Member[]} nodes
   */
  record(nodes) {
    const at = performance.now();
    if (at - this.#readAt > GAP_MS) this.interrupt();
    this.#readAt = at;
    const pair = (/** @type {Member} */ node) => {
      const known = this.#reports.get(node.id);
      return known && known.last.uptime_seconds >= node.uptime_seconds ? known : { before: known?.last, last: node };
    };
    this.#reports = new Map(nodes.map((node) => [node.id, pair(node)]));
    const pairs = [...this.#reports.values()].flatMap(({ before, last }) => (before ? [{ before, last }] : []));
    if (pairs.length === 0) return;

    /** @type {(count: (node: Member) => number) => number} */
    const rate = (count) =>
      pairs
        .map(({ before, last }) => (count(last) - count(before)) / (last.uptime_seconds - before.uptime_seconds))
        .reduce((sum, own) => sum + own);
    this.points = this.points.filter((point) => at - point.at <= KEPT_MS);
    this.points.push({
      at,
      run: this.#run,
      requests: rate((node) => node.requests),
      origin: rate((node) => node.origin_calls),
      ratio: rate((node) => node.hits + node.stale) / rate((node) => node.requests),
      collapsed: rate((node) => node.collapsed),
      waiting: nodes.reduce((sum, node) => sum + node.waiting, 0),
      wait: rate((node) => node.wait_time.total_seconds) / rate((node) => node.wait_time.count),
      failed: rate((node) => failedCalls(node.origin)),
      latency: rate((node) => node.origin.total_seconds) / rate((node) => node.origin.calls),
      refused: rate((node) => node.refused),
    });
  }
}
