// The form that purges.

import { call } from "./api.js";
import { element, onSubmit, write } from "./dom.js";

/** @type {Record<string, string>} */
const EXAMPLES = { path: "/shops/1", prefix: "/shops/", tag: "shop-1" };

export function offerPurge() {
  const kind = element("kind", HTMLSelectElement);
  const target = element("target", HTMLInputElement);

  async function purge() {
    const everything = kind.value === "all";
    const soft = element("soft", HTMLInputElement).checked;
    if (everything && !confirm("Purge every entry on every node?")) return;
    const subject = everything ? "everything" : `${kind.value} ${target.value}`;
    await call("purge", { [kind.value]: everything || target.value, soft });
    write("purge-result", `${soft ? "Marked stale" : "Purged"}: ${subject}`, "good");
  }

  onSubmit("purge", () => {
    write("purge-result", "");
    purge().catch((error) => write("purge-result", error.message, "bad"));
  });
  kind.addEventListener("change", () => {
    target.disabled = kind.value === "all";
    target.placeholder = EXAMPLES[kind.value] ?? "";
  });
}
