// What shadow mode and sampled checks have found, and the form that shares a personal path again.

import { call } from "./api.js";
import { element, fillTable, onSubmit, show, write } from "./dom.js";
import { counted, duration, NONE, share, whole } from "./format.js";
import { shadowedRoutes } from "./health.js";

/** @import { Cell, CheckVerdict, Finding, Fleet, Tone, Verdict } from "./types.js" */

const FIRST_FINDINGS = 8;
/** A finding has a notice for as long as its alert fires. */
const NOTICE_SECONDS = 3600;

/** In the order of the columns. @type {CheckVerdict[]} */
const VERDICTS = ["same", "volatile", "stale", "personal"];
/** @type {Record<CheckVerdict, Tone>} */
const VERDICT_TONES = { same: "good", volatile: "quiet", stale: "warn", personal: "bad" };

/** @type {Record<CheckVerdict, string>} */
const ADVICE = {
  same: "Nothing. The origin said what the cache had.",
  volatile:
    "Its body changes on every call, so only its status is compared. If the part that changes is a user's token, have the app mark the page private.",
  stale: "It changed and nothing purged it. Have the app purge it when it changes, or shorten its lifetime.",
  personal:
    "Callers get different pages, so no node shares it now. Have the app send Vary or mark it private, and then share it again below.",
};

/** @type {(finding: Finding) => Cell[]} */
function findingRow({ path, route, verdict, checks, age_seconds, headers, seconds_ago }) {
  const facts = [
    age_seconds !== null && `the entry was ${duration(age_seconds)} old`,
    headers.length > 0 && `callers differed in ${headers.join(", ")}`,
    seconds_ago ? `${duration(seconds_ago)} ago` : "just now",
  ];
  return [
    { text: path, note: route === "default" ? "" : `route ${route}` },
    whole(checks),
    { text: verdict, tone: VERDICT_TONES[verdict], note: facts.filter(Boolean).join("; ") },
    ADVICE[verdict],
  ];
}

/** @type {(fleet: Fleet) => Cell[][]} */
function checkedRoutes({ nodes, total }) {
  const shadowed = shadowedRoutes(nodes);
  return Object.entries(total.routes).flatMap(([name, route]) => {
    const counts = route.checks_by_verdict;
    if (!shadowed.includes(name) && !route.shadowed && !VERDICTS.some((verdict) => counts[verdict])) return [];
    /** @type {(verdict: CheckVerdict) => Cell} */
    const count = (verdict) => ({
      text: whole(counts[verdict]),
      tone: counts[verdict] ? VERDICT_TONES[verdict] : undefined,
    });
    const { would_hit, shadowed: requests, minute } = route;
    const sinceStart = { text: share(would_hit, requests), note: `of ${whole(requests)}` };
    return [
      [
        name,
        shadowed.includes(name) ? { text: "shadow", tone: "info" } : "caching",
        requests ? sinceStart : NONE,
        share(minute.would_hit, minute.shadowed),
        ...VERDICTS.map(count),
      ],
    ];
  });
}

/** @type {(fleet: Fleet) => void} */
export function drawChecks(fleet) {
  const { checked } = fleet;
  const routes = checkedRoutes(fleet);
  const listed = element("all-findings", HTMLInputElement).checked ? checked : checked.slice(0, FIRST_FINDINGS);
  const hasPersonal = checked.some(({ verdict }) => verdict === "personal");
  fillTable("checked-routes", routes);
  fillTable("findings", listed.map(findingRow));
  show("checked-route-table", routes.length > 0);
  show("finding-table", checked.length > 0);
  show("no-checks", routes.length + checked.length === 0);
  show("more-findings", checked.length > FIRST_FINDINGS);
  write("finding-count", whole(checked.length));
  show("share", hasPersonal);
}

/** @type {(fleet: Fleet) => Verdict[]} */
export function checkNotices({ nodes, checked }) {
  /** @type {Verdict[]} */
  const notices = [];
  const recent = checked.filter(({ seconds_ago }) => seconds_ago < NOTICE_SECONDS);
  const personal = recent.find(({ verdict }) => verdict === "personal");
  if (personal) {
    const detail = `Callers get different pages for ${personal.path}, so no node shares it. See Checks`;
    notices.push({ tone: "bad", label: "Personal page found", detail });
  }
  const stale = recent.find(({ verdict }) => verdict === "stale");
  if (stale) {
    const detail = `${stale.path} changed with no purge. See Checks`;
    notices.push({ tone: "warn", label: "Stale page found", detail });
  }
  const [first, ...others] = shadowedRoutes(nodes);
  if (first) {
    const label = `Shadow mode on route ${first}${others.length ? ` and ${counted(others.length, "other")}` : ""}`;
    const detail =
      "The origin answers every request there, so none is a hit. Checks has what the cache would have done";
    notices.push({ tone: "info", label, detail });
  }
  return notices;
}

export function offerSharing() {
  onSubmit("share", () => {
    const path = element("personal-path", HTMLInputElement).value.trim();
    write("share-result", "");
    call(`checks?path=${encodeURIComponent(path)}`, undefined, "DELETE").then(
      () => write("share-result", `Shared again on every node: ${path}`, "good"),
      (error) => write("share-result", error.message, "bad"),
    );
  });
}
