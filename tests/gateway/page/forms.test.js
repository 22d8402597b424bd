// The status page's two forms: the purge and the lookup.

import assert from "node:assert/strict";
import { test } from "node:test";
import { lookUp, purge, shows, start, startNode, startRedis } from "./rig.js";

/** @import { RequestListener } from "node:http" */

/** @type {RequestListener} */
const negotiated = (_, response) =>
  response
    .writeHead(200, {
      "cache-control": "max-age=600",
      "surrogate-key": "shops shop-1",
      vary: "accept-encoding",
      "x-trace": "secret",
    })
    .end("shop");

test("the form purges one URL, one host or several paths, and nothing else", async (context) => {
  const { page, visit } = await start(context);
  const urls = ["a.test/p?n=1", "a.test/p?n=2", "b.test/p?n=1", "a.test/q", "a.test/r,s"];
  const missing = async () => {
    const hits = await Promise.all(urls.map((url) => visit(url.slice(6), { headers: { host: url.slice(0, 6) } })));
    return urls.filter((_, index) => !hits[index]).join(" ");
  };
  await missing();
  /** @type {[string, string, RegExp, string][]} */
  const cases = [
    ["URL", "http://a.test/p?n=1", /^Purged: URL http:\/\/a.test\/p\?n=1$/, "a.test/p?n=1"],
    ["Host", " B.test ", /^Purged: host B.test$/, "b.test/p?n=1"],
    ["Path", "/q /r,s", /^Purged: 2 paths \/q and \/r,s, on every host and with every query$/, "a.test/q a.test/r,s"],
    ["Path", "/r,s,/q,", /^Purged: 2 paths \/r,s and \/q,/, "a.test/q a.test/r,s"],
    ["URL", "http://a.test/q, http://a.test/p?n=2", /^Purged: 2 URLs/, "a.test/p?n=2 a.test/q"],
  ];
  for (const [kind, typed, said, purged] of cases) {
    await purge(page, kind, typed);
    await shows(page, "#purge-result.good", said);
    assert.equal(await missing(), purged, typed);
  }

  /** @type {[string, string, RegExp][]} */
  const slips = [
    ["Path", "/p?n=1", /every query.*choose URL/],
    ["Path", "http://a.test/q", /is a URL/],
    ["Tag", "http://a.test/q", /^http.*looks like a URL/],
    ["Tag", "/q", /^\/q looks like a URL or a path/],
    ["Path", "/q r", /starts with "\/"/],
    ["Host", ", ,", /^Name what to purge/],
  ];
  for (const [kind, typed, said] of slips) {
    await purge(page, kind, typed);
    await shows(page, "#purge-result.bad", said);
    assert.equal(await missing(), "", typed);
  }
});

test("a lookup goes by its headers, and names an entry's headers, tags and node", async (context) => {
  const { flags } = await startRedis(context);
  const other = await startNode(context, { flags, origin: negotiated });
  const { page } = await start(context, { flags });
  await other.visit("/", { headers: { host: "shop.test" } });
  await lookUp(page, "http://shop.test/");
  await shows(page, "#lookup-result.warn", /^Absent for these headers: the cache has only 1 other variant/);
  await shows(page, "#entry", /Variants1, by accept-encoding$/);

  await lookUp(page, "http://shop.test/", "cookie: session=1");
  await shows(page, "#lookup-result.warn", /has credentials/);
  await lookUp(page, "http://shop.test/", "gzip");
  await shows(page, "#lookup-result.bad", /line 1 of the headers/);

  await lookUp(page, "http://shop.test/", "");
  await shows(page, "#lookup-result.good", /^Fresh/);
  await shows(page, "#entry", new RegExp(`Tagsshop-1 shopsFilled by.*:${other.address.split(":")[1]} \\(id \\w{8}\\)`));
  await shows(page, "#entry", /cache-control: max-age=600[\s\S]*x-trace: \(hidden\)/);
  assert.doesNotMatch(await page.locator("main").innerHTML(), /secret/);

  await fetch(`http://${other.admin}/purge`, { method: "POST", body: '{"tag":"shop-1"}' });
  await shows(page, "#lookup-result.warn", /^Purged/);
});
