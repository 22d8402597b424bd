// The six large figures.

import { write } from "./dom.js";
import { brief, counted, duration, hitRatio, NONE, share, short } from "./format.js";
import { errorTone, failedCalls, hangingSeconds, meanSeconds, SLOW_SECONDS } from "./health.js";

/** @import { Point } from "./trend.js" */
/** @import { Cell, Fleet, Pulse, Tone } from "./types.js" */

/**
 * The time of the slowest of these routes' latest calls, or of its waits if they are longer.
 * @param {Pulse[]} pulses
 * @returns {Extract<Cell, object> & { slowest: number }} `slowest` is its index, or -1 if none was called.
 */
export function latestLatency(pulses) {
  const silence = (/** @type {Pulse} */ pulse) =>
    Math.max(Math.floor(pulse.unanswered.max_seconds), hangingSeconds(pulse));
  const isBusy = pulses.some((pulse) => pulse[10].calls > 0);
  const times = pulses.map((pulse) => {
    const time = Math.max(meanSeconds(pulse.latest), silence(pulse));
    // An old call that was quick enough says less than a new one.
    return isBusy && pulse[10].calls === 0 && time < SLOW_SECONDS ? 0 : time;
  });
  const longest = Math.max(0, ...times);
  const slowest = longest ? times.indexOf(longest) : -1;
  const pulse = pulses[slowest];
  if (!pulse) return { text: NONE, slowest };
  const text = longest > meanSeconds(pulse.latest) ? `> ${duration(longest)}` : duration(longest);
  return { text, tone: longest >= SLOW_SECONDS ? "warn" : undefined, slowest };
}

/** @type {(id: string, text: string, note: string, tone?: Tone) => void} */
function drawTile(id, text, note, tone) {
  write(id, text, tone ?? "");
  write(`${id}-note`, note);
}

/** @type {(fleet: Fleet, now: Point | undefined) => void} */
export function drawTiles({ nodes, total }, now) {
  const { requests, origin_calls, minute } = total;
  drawTile("requests", short(requests), now ? `${brief(now.requests)} a second now` : "since the start");
  const shared = minute.shadowed
    ? `${hitRatio({ ...minute, hits: minute.hits + minute.would_hit })} without shadow mode`
    : `${share(minute.collapsed, minute.requests)} shared a fill`;
  drawTile("hit-ratio", hitRatio(minute), minute.requests ? shared : "no request in 60 s");
  drawTile("waiting", short(total.waiting), now?.wait ? `the latest took ${duration(now.wait)}` : "for a fill");
  drawTile("origin-calls", short(origin_calls), `${share(origin_calls, requests)} of all requests`);

  const [failed, { calls }] = [failedCalls(total.recent[60]), total.recent[60]];
  drawTile("origin-errors", short(failed), `of ${counted(calls, "call")} in 60 s`, errorTone(failed, calls));

  const routes = nodes.flatMap((node) => Object.entries(node.routes));
  const { text, tone, slowest } = latestLatency(routes.map(([, route]) => route.pulse));
  const name = routes[slowest]?.[0];
  const note = Object.keys(total.routes).length > 1 ? `slowest: ${name}` : "of the latest calls";
  drawTile("origin-latency", text, name ? note : "no call in 60 s", tone);
}
