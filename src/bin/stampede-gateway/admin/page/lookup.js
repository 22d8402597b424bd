// The box that looks up a URL.

import { call } from "./api.js";
import { element, fillTable, onSubmit, write } from "./dom.js";
import { byteSize, duration, whole } from "./format.js";

/** @import { CostlyPath, Entry, Tone } from "./types.js" */

/** @type {(entry: Entry) => [string, Tone]} */
function summary({ state, bypassed, purged }) {
  if (bypassed) return ["Bypassed: requests for it go straight to the origin.", "warn"];
  if (state === "fresh") return ["Fresh: a request gets it as a hit.", "good"];
  if (state === "purged") return ["Purged: the next request fills it again.", "warn"];
  if (state === "absent") return ["Absent: the cache has no entry for it.", "warn"];
  return [purged ? "Stale: a soft purge has passed it." : "Stale: it has expired, or cannot be confirmed.", "warn"];
}

/** @type {(entry: Entry, cost: CostlyPath | undefined) => string[][]} */
function facts({ route, status, age, lifetime, size, variants, vary, warmed }, cost) {
  const rows = [
    ["Route", route],
    ["Status", status && String(status)],
    ["Age", age !== null && duration(age)],
    ["Lifetime", lifetime !== null && `${duration(lifetime)}${warmed ? ", and warmed" : ""}`],
    ["Size", size !== null && byteSize(size)],
    ["Variants", variants && `${whole(variants)}${vary.length ? `, by ${vary.join(", ")}` : ""}`],
    ["Reason", cost && [cost.reason, ...cost.culprits].join(", ")],
    ["Cure", cost?.cure],
  ];
  return rows.flatMap(([name, value]) => (value ? [[String(name), String(value)]] : []));
}

/** @param {() => CostlyPath[]} costliest They may know why a URL has no entry. */
export function offerLookup(costliest) {
  let asked = 0;
  onSubmit("lookup", async () => {
    const [url, turn] = [element("url", HTMLInputElement).value.trim(), ++asked];
    write("lookup-result", "Looking…", "quiet");
    fillTable("entry", []);
    try {
      /** @type {Entry} */
      const entry = await call(`entry?${new URLSearchParams({ url })}`);
      if (turn !== asked) return;
      const { pathname } = new URL(url);
      const cost = costliest().find(({ path, route }) => path === pathname && route === entry.route);
      write("lookup-result", ...summary(entry));
      fillTable("entry", facts(entry, entry.state === "absent" ? cost : undefined));
    } catch (error) {
      if (turn === asked) write("lookup-result", error instanceof Error ? error.message : String(error), "bad");
    }
  });
}
