// The form that purges.

import { call, Unreachable } from "./api.js";
import { element, onSubmit, write } from "./dom.js";

/**
 * @typedef {object} Kind
 * @property {string} list Its field in an order.
 * @property {string} example
 * @property {RegExp} separator A path or a URL may hold a comma, so there one separates only before the next item.
 * @property {string} [reach] What else goes with it.
 * @property {(target: string) => string | false} [objection] To what the gateway would accept, though it is a slip.
 */

const BETWEEN_PATHS = /[,;]*\s+|[,;](?=\/|https?:\/\/)|[,;]$/i;

/** @type {Record<string, Kind>} */
const KINDS = {
  url: {
    list: "urls",
    example: "https://shop.test/shops?page=2",
    separator: /[,;]*\s+|[,;](?=https?:\/\/)|[,;]$/i,
  },
  path: {
    list: "paths",
    example: "/shops/1 /shops/2",
    separator: BETWEEN_PATHS,
    reach: ", on every host and with every query",
    objection: (path) =>
      (path.includes("://") && !path.startsWith("/") && `${path} is a URL. Choose URL, or give only its path.`) ||
      (path.includes("?") &&
        "A path is purged with every query. Leave the query out, or choose URL to purge only one."),
  },
  prefix: { list: "prefixes", example: "/shops/", separator: BETWEEN_PATHS },
  host: { list: "hosts", example: "shop.test", separator: /[\s,;]+/ },
  tag: {
    list: "tags",
    example: "shop-1 shop-2",
    // The gateway splits at spaces itself, since a group's name may have one.
    separator: /,/,
    objection: (tag) =>
      /(^|\s)\/|:\/\//.test(tag) &&
      `${tag} looks like a URL or a path, so choose one of those. If it is a tag, use stampede-gateway purge --tag.`,
  },
};

/** @type {(name: string, typed: string) => { order: object, subject: string }} */
function orderFor(name, typed) {
  const kind = KINDS[name];
  if (!kind) return { order: { all: true }, subject: "everything" };
  const items = typed.split(kind.separator).map((item) => item.trim());
  const targets = [...new Set(items.filter(Boolean))];
  if (targets.length === 0) throw new Error("Name what to purge.");
  const objection = targets.map((target) => kind.objection?.(target)).find(Boolean);
  if (objection) throw new Error(objection);
  const noun = targets.length > 1 ? `${targets.length} ${kind.list}` : name;
  const subject = `${noun.replace("url", "URL")} ${targets.join(" and ")}${kind.reach ?? ""}`;
  return { order: { [kind.list]: targets }, subject };
}

/** @param {() => void} onPurged */
export function offerPurge(onPurged) {
  const kind = element("kind", HTMLSelectElement);
  const target = element("target", HTMLInputElement);

  async function purge() {
    const soft = element("soft", HTMLInputElement).checked;
    if (kind.value === "all" && !confirm("Purge every entry on every node?")) return;
    const { order, subject } = orderFor(kind.value, target.value);
    await call("purge", { ...order, soft });
    write("purge-result", `${soft ? "Marked stale" : "Purged"}: ${subject}`, "good");
    onPurged();
  }

  function followKind() {
    target.disabled = kind.value === "all";
    target.placeholder = KINDS[kind.value]?.example ?? "";
  }

  onSubmit("purge", () => {
    write("purge-result", "");
    purge().catch((error) => {
      const doubt = error instanceof Unreachable ? " The purge may not have been made." : "";
      write("purge-result", `${error.message}${doubt}`, "bad");
    });
  });
  kind.addEventListener("change", followKind);
  followKind();
}
