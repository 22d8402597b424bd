// Calls the admin port.

/** @import { Fleet } from "./types.js" */

const REQUEST_TIMEOUT_MS = 10_000;

/** Kept for this tab only. */
let token = sessionStorage.getItem("token") ?? "";

/** The port wants a token, or another one. */
export class Locked extends Error {
  /** @param {boolean} hadToken */
  constructor(hadToken) {
    super(hadToken ? "That token is wrong." : "");
  }
}

/** A browser's own words for it, such as "Failed to fetch", name no cause. */
export class Unreachable extends Error {
  /** @param {Error} cause */
  constructor(cause) {
    super(
      cause.name === "TimeoutError"
        ? `The gateway at ${location.host} has not answered in ${REQUEST_TIMEOUT_MS / 1000} s. It may be frozen or overloaded.`
        : `The gateway at ${location.host} cannot be reached. It has stopped, or the network or tunnel to it is down.`,
    );
  }
}

/** @type {(typed: string) => void} */
export function setToken(typed) {
  // fetch throws on a header that is not ASCII. No token has such a character, so it is simply wrong.
  token = typed.trim().replace(/[^!-~]/g, "?");
  sessionStorage.setItem("token", token);
}

/**
 * @template T
 * @param {string} route
 * @param {object} [order] Makes it a POST.
 * @param {string} [method]
 * @returns {Promise<T>}
 */
export async function call(route, order, method = order ? "POST" : "GET") {
  const sent = token;
  const response = await fetch(route, {
    method,
    body: order && JSON.stringify(order),
    headers: sent ? { authorization: `Bearer ${sent}` } : {},
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch((cause) => Promise.reject(new Unreachable(cause)));
  if (response.status === 401) throw new Locked(sent !== "");
  if (response.ok) return response.json();
  // A proxy's refusal is not JSON.
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error ?? `A proxy in front of the gateway answered ${response.status}.`);
}

/** It asks nothing of Redis. @type {() => Promise<Fleet>} */
export async function readNode() {
  const [stats, { paths, checked }] = await Promise.all([call("stats"), call("top")]);
  return { nodes: [{ ...stats, is_self: true }], gone: [], total: stats, paths, checked, problem: null };
}
