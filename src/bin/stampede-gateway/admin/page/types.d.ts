// What the admin port gives, as far as the page reads it.

export type Counts = Record<string, number>;

export interface Timing {
  calls: number;
  total_seconds: number;
}

export interface Origin extends Timing {
  codes: Record<"2xx" | "3xx" | "4xx" | "5xx" | "error", number>;
  within_millis: Record<"1000", number>;
  cut_bodies: number;
}

export interface Tally extends Timing {
  failed: number;
  cut: number;
  slow: number;
}

export interface Pulse extends Record<"10" | "60" | "latest", Tally> {
  unanswered: { calls: number; max_seconds: number };
  overdue: { calls: number; bodies: number; max_seconds: number };
}

export type Answers = Record<"requests" | "hits" | "stale" | "collapsed" | "shadowed" | "would_hit", number>;

export type CheckVerdict = "same" | "volatile" | "stale" | "personal";

export interface Traffic
  extends Record<"requests" | "hits" | "stale" | "misses" | "collapsed" | "bypasses" | "absent" | "refused", number> {
  origin_calls: number;
  bypasses_by_reason: Counts;
  not_stored_by_reason: Counts;
  origin: Origin;
  minute: Answers;
}

export interface Route extends Traffic {
  fill_limit: number;
  queued: number;
  pulse: Pulse;
  shadowed: number;
  would_hit: number;
  checks_by_verdict: Record<CheckVerdict, number>;
  /** It is in shadow mode now. Sums leave this out. */
  shadow?: boolean;
  /** Its TTL is 0. Sums leave this out. */
  stores_only_marked?: boolean;
}

/** One node's figures, or the sums of a fleet's. */
export interface Figures
  extends Traffic,
    Record<"near_hits" | "store_hits" | "purges" | "purges_pending" | "waiting" | "near_bytes", number> {
  wait_time: { count: number; total_seconds: number };
  recent: Record<"10" | "60" | "300", Origin>;
  routes: Record<string, Route>;
  /** Only a report to the fleet leaves any out. */
  routes_left_out?: number;
}

export interface Member extends Figures {
  node: string;
  id: string;
  version: string;
  uptime_seconds: number;
  is_self: boolean;
  redis: { state: string; problem: string | null };
  probe_failure: string | null;
  reload: { failure: string | null; needing_restart: string[] };
}

export interface Gone {
  node: string;
  stopped: boolean;
  seconds_ago: number;
}

export interface CostlyPath {
  path: string;
  route: string;
  origin_calls: number;
  reason: string;
  culprits: string[];
  cure: string | null;
}

export interface Finding {
  route: string;
  path: string;
  verdict: CheckVerdict;
  checks: number;
  age_seconds: number | null;
  headers: string[];
  seconds_ago: number;
}

/** One node counts as a fleet of one. */
export interface Fleet {
  nodes: Member[];
  gone: Gone[];
  total: Figures;
  paths: CostlyPath[];
  checked: Finding[];
  problem: string | null;
}

export interface Entry {
  state: "fresh" | "stale" | "purged" | "absent";
  reason: string | null;
  route: string;
  bypassed: boolean;
  purged: boolean;
  warmed: boolean;
  status: number | null;
  age: number | null;
  lifetime: number | null;
  size: number | null;
  variants: number;
  vary: string[];
  headers: string[];
  tags: string[];
  filled_by: string | null;
  node: string | null;
}

export type Tone = "quiet" | "info" | "good" | "warn" | "bad";

export interface Verdict {
  tone: Tone;
  label: string;
  /** A sentence on what is wrong. */
  detail?: string;
}

/** A note goes on a line of its own, under the text. */
export type Cell = string | { text: string; tone?: Tone; note?: string };
