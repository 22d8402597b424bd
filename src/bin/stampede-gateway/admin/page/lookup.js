// The box that looks up a request.

import { call } from "./api.js";
import { element, fillTable, onSubmit, write } from "./dom.js";
import { byteSize, counted, duration, whole } from "./format.js";

/** @import { CostlyPath, Entry, Tone } from "./types.js" */

/** The answer on show is asked for again this often, since an entry expires and is purged. */
const LOOK_AGAIN_MS = 3000;

/** These causes are of responses that were stored, so they do not explain why one is not. */
const STORED_CAUSES = ["uri-miss", "query", "partition", "vary-miss", "stale", "purged", "request"];

/** What this browser sends for a page, since a request without them may get another variant. */
function browserHeaders() {
  const weighted = navigator.languages.map((tag, rank) => (rank ? `${tag};q=0.${Math.max(1, 10 - rank)}` : tag));
  return [
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br, zstd",
    `Accept-Language: ${weighted.join(",")}`,
    `User-Agent: ${navigator.userAgent}`,
  ].join("\n");
}

/** @type {(text: string) => Record<string, string>} */
function parseHeaders(text) {
  /** @type {Map<string, string>} */
  const headers = new Map();
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    const colon = line.indexOf(":");
    const name = line.slice(0, colon).trim().toLowerCase();
    if (colon < 0 || !name) throw new Error(`Write line ${index + 1} of the headers as Name: value.`);
    const earlier = headers.has(name) ? `${headers.get(name)}${name === "cookie" ? ";" : ","} ` : "";
    headers.set(name, earlier + line.slice(colon + 1).trim());
  }
  return Object.fromEntries(headers);
}

/** @type {(entry: Entry) => [string, Tone]} */
function summary({ state, reason, bypassed, purged, variants }) {
  if (reason === "shadow") return ["Bypassed: its route is in shadow mode, so the origin answers.", "info"];
  if (bypassed) return ["Bypassed: this request goes straight to the origin.", "warn"];
  if (state === "fresh") return ["Fresh: a request with these headers gets it as a hit.", "good"];
  if (state === "purged") return ["Purged: the next request fills it again.", "warn"];
  if (reason === "credentials") return ["Absent: this request has credentials, and the entry is not public.", "warn"];
  if (reason) return [`Absent for these headers: the cache has only ${counted(variants, "other variant")}.`, "warn"];
  if (state === "absent") return ["Absent: the cache has no entry for it.", "warn"];
  return [purged ? "Stale: a soft purge has passed it." : "Stale: it has expired, or cannot be confirmed.", "warn"];
}

/**
 * Costs are kept by path, whatever the host and the query. So they are told as the path's, and not for a URL with a query.
 * @type {(entry: Entry, url: string, costliest: CostlyPath[]) => string | undefined}
 */
function costOfPath(entry, url, costliest) {
  const { pathname, search } = new URL(url);
  if (entry.state !== "absent" || entry.reason || search) return undefined;
  const cost = costliest.find(({ path, route }) => path === pathname && route === entry.route);
  if (!cost || STORED_CAUSES.includes(cost.reason)) return undefined;
  const cause = [cost.reason, ...cost.culprits].join(", ");
  return `Over all hosts and queries, its main reason is ${cause}. This URL's own may differ.`;
}

/** @type {(entry: Entry, cost: string | undefined) => string[][]} */
function facts({ route, reason, status, age, lifetime, size, variants, vary, warmed, ...entry }, cost) {
  const rows = [
    ["Route", route],
    ["Reason", reason],
    ["Status", status && String(status)],
    ["Age", age !== null && duration(age)],
    ["Lifetime", lifetime !== null && `${duration(lifetime)}${warmed ? ", and warmed" : ""}`],
    ["Size", size !== null && byteSize(size)],
    ["Variants", variants && `${whole(variants)}${vary.length ? `, by ${vary.join(", ")}` : ""}`],
    ["Tags", entry.tags.join(" ")],
    ["Filled by", entry.filled_by && `${entry.node ?? "A node that is not in the fleet"} (id ${entry.filled_by})`],
    ["Headers", entry.headers.join("\n")],
    ["Same path", cost],
  ];
  return rows.flatMap(([name, value]) => (value ? [[String(name), String(value)]] : []));
}

/**
 * @param {() => CostlyPath[]} costliest They may know why a path has no entry.
 * @returns {() => void} Renews the answer on show.
 */
export function offerLookup(costliest) {
  const headers = element("headers", HTMLTextAreaElement);
  headers.value = browserHeaders();
  /** @type {{ url: string, lines: string } | undefined} */
  let subject;
  let asked = 0;

  async function look() {
    if (!subject) return;
    const { url, lines } = subject;
    const turn = ++asked;
    try {
      /** @type {Entry} */
      const entry = await call("entry", { url, headers: parseHeaders(lines) });
      if (turn !== asked) return;
      write("lookup-result", ...summary(entry));
      fillTable("entry", facts(entry, costOfPath(entry, url, costliest())));
    } catch (error) {
      if (turn !== asked) return;
      write("lookup-result", error instanceof Error ? error.message : String(error), "bad");
      fillTable("entry", []);
    }
    setTimeout(() => turn === asked && !document.hidden && look(), LOOK_AGAIN_MS);
  }

  onSubmit("lookup", () => {
    subject = { url: element("url", HTMLInputElement).value.trim(), lines: headers.value };
    write("lookup-result", "Looking…", "quiet");
    fillTable("entry", []);
    look();
  });
  document.addEventListener("visibilitychange", () => document.hidden || look());
  return look;
}
