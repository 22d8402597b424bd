// The status page in headless Chromium, served by a real gateway. scripts/check-page runs this.

import assert from "node:assert/strict";
import { test } from "node:test";
import { lookUp, purge, repeat, shop, shows, start, startNode, startRedis } from "./rig.js";

/** @import { RequestListener } from "node:http" */

const CHECKOUT = "[[route]]\nname = 'checkout'\nprefix = '/checkout'\nbypass = true";
const ABOUT_3_SECONDS = /^[34](\.\d)? s$/;

/** @type {RequestListener} */
const failingCheckout = (request, response) =>
  request.url === "/checkout" ? response.writeHead(502).end() : shop(request, response);

/** @type {RequestListener} */
const sessionsEverywhere = (request, response) => shop(request, response.setHeader("set-cookie", "session=secret"));

test("the figures and the chart follow the traffic", async (context) => {
  const { page, visit } = await start(context);
  await shows(page, "#state", /^In memory$/);
  await shows(page, "#origin-state", /^Origin idle$/);
  await shows(page, "#hit-ratio", /^–$/);
  await repeat(9, () => visit("/shops/1"));
  await visit("/orders", { method: "POST" });

  await shows(page, "#requests", /^10$/);
  await shows(page, "#origin-calls", /^2$/);
  await shows(page, "#hit-ratio", /^80%$/);
  await shows(page, "#reasons tr", /^method10$/);
  await shows(page, "#routes tr", /^defaultmethod1080%20/);
  const [requests = 0, calls = 0] = await page.locator("#traffic-chart polyline").evaluateAll((lines) => {
    const heights = (/** @type {Element} */ line) => [...(line.getAttribute("points") ?? "").matchAll(/,(\S+)/g)];
    return lines.map((line) => Math.min(...heights(line).map(([, y]) => Number(y))));
  });
  assert(requests < calls, `requests peak at y=${requests}, which is not above origin calls at y=${calls}`);
  assert.doesNotMatch(await page.locator("main").innerHTML(), /NaN|undefined|Infinity/);
});

test("a notice says when nothing is cached for want of a TTL", async (context) => {
  const { page, visit } = await start(context, { ttl: "" });
  await repeat(3, () => visit("/shops/1"));
  await shows(page, "#notices", /Nothing is cached on route default.*--ttl/);
  await shows(page, "#paths tr", /no-lifetimeWithout --ttl/);
});

test("the form purges, and shows a refusal as text", async (context) => {
  const { page, visit } = await start(context);
  await visit("/shops/1");
  await purge(page, "Path", "<b>shops</b>");
  await shows(page, "#purge-result.bad", /<b>shops<\/b>/);
  assert(await visit("/shops/1"));

  await purge(page, "Prefix", "/shops/");
  await shows(page, "#purge-result.good", /^Purged: prefix \/shops\/$/);
  assert(!(await visit("/shops/1")));
});

test("purging everything asks first", async (context) => {
  const { page, visit } = await start(context);
  await visit("/shops/1");
  page.once("dialog", (dialog) => dialog.dismiss());
  await purge(page, "Everything");
  assert(await visit("/shops/1"));

  page.once("dialog", (dialog) => dialog.accept());
  await purge(page, "Everything");
  await shows(page, "#purge-result", /^Purged: everything$/);
  assert(!(await visit("/shops/1")));
});

test("a token unlocks the figures and the form", async (context) => {
  const { page } = await start(context, { flags: ["--admin-token=secret"] });
  await page.getByLabel("Admin token").fill("sécret");
  await page.keyboard.press("Enter");
  await shows(page, "#sign-in-result", /wrong/);
  assert(await page.locator("main").isHidden());

  await page.getByLabel("Admin token").fill(" secret ");
  await page.keyboard.press("Enter");
  await purge(page, "Tag", "shops");
  await shows(page, "#purge-result", /^Purged: tag shops$/);
});

test("signed-in requests that fail show among many hits", async (context) => {
  const { page, visit } = await start(context, {
    origin: (request, response) => (request.headers.cookie ? response.writeHead(500).end() : shop(request, response)),
  });
  await repeat(200, () => visit("/"));
  await shows(page, "#origin-state.good", /^Origin healthy$/);
  await repeat(5, (user) => visit("/account", { headers: { cookie: `session=${user}` } }));
  await shows(page, "#origin-state.bad", /^Origin failing$/);
  await shows(page, "#origin-errors.bad", /^5$/);
  await shows(page, "#recent tr", /^5xx555$/);
});

test("a bypassed route that gets 502s is named, also on a page opened later", async (context) => {
  const { page, visit } = await start(context, { config: CHECKOUT, origin: failingCheckout });
  await repeat(500, (shop) => visit(`/shops/${shop}`));
  await repeat(20, () => visit("/checkout"));
  await page.reload();
  await shows(page, "#origin-state.bad", /^Origin failing$/);
  await shows(page, "#notices .bad", /^Origin failing on route checkout20 of 20 calls failed/);
  await shows(page, "#routes tr", /^checkoutpredicate200%2020/);
});

test("a 3 s origin reads as 3 s, whatever came before", async (context) => {
  const { page, visit } = await start(context, {
    origin: (request, response) => setTimeout(shop, request.url === "/slow" ? 3000 : 0, request, response),
  });
  await repeat(100, (shop) => visit(`/shops/${shop}`));
  await shows(page, "#origin-latency", /ms$/);
  await visit("/slow");
  await page.reload();
  await shows(page, "#origin-latency.warn", ABOUT_3_SECONDS);
  await shows(page, "#origin-state.warn", /^Origin slow$/);
});

test("an origin that hangs shows before any call has ended", async (context) => {
  const { page, visit } = await start(context, { config: CHECKOUT, origin: () => {} });
  await assert.rejects(visit("/checkout", { signal: AbortSignal.timeout(200) }));
  visit("/shops/1").catch(() => {});
  await shows(page, "#notices .warn", /^Origin slow on route defaultNo answer for over \d s, with 1 call waiting$/);
  await shows(page, "#origin-latency", /^> \d s$/);
  assert.equal(await page.locator("#notices li").count(), 1, "a call whose client has left is not waiting");
});

test("a route shows its limit, its queue and its refusals", async (context) => {
  const config = "[[route]]\nname = 'search'\nprefix = '/search'\nmax-fills = 2";
  const { page, visit } = await start(context, { config, flags: ["--max-waiting=3"], origin: () => {} });
  const cell = (/** @type {string} */ label) => `#routes tr:has-text("search") [data-label="${label}"]`;
  await shows(page, cell("Fill limit"), /^–$/);
  for (let query = 0; query < 9; query++) visit(`/search/${query}`).catch(() => {});
  await shows(page, cell("Fill limit"), /^2$/);
  await shows(page, `${cell("Queued now")}.warn`, /^3$/);
  await shows(page, `${cell("Refused")}.bad`, /^4$/);
});

test("the fleet has the sums and another node's trouble, until that node dies", async (context) => {
  const { flags } = await startRedis(context);
  const other = await startNode(context, { flags, config: CHECKOUT, origin: failingCheckout });
  const { page, visit } = await start(context, { flags });
  await repeat(3, () => visit("/"));
  await repeat(4, () => other.visit("/checkout"));
  await shows(page, "#requests", /^3$/);
  await shows(page, "#origin-state", /^Origin healthy$/);

  await page.getByRole("link", { name: "Fleet" }).click();
  await shows(page, "#requests", /^7$/);
  await shows(page, "#node-sums", /^Sum of 2 nodes728.6%54/);
  await shows(page, "#nodes tr", /this node.*\d\.\d+\.\d+healthyhealthy3/);
  await shows(page, "#notices", new RegExp(`route checkout.*\\(on .*:${other.address.split(":")[1]}\\)`));
  await shows(page, "#paths tr", /^\/checkoutroute checkout4/);

  other.gateway.kill("SIGKILL");
  await shows(page, "#node-sums", /^Sum of 1 node3/);
  await shows(page, "#requests-note", /^0 a second now$/);
  const [zero = 0, lowest = 0] = await page
    .locator("#traffic-chart")
    .evaluate((svg) =>
      [svg.querySelector("line"), svg.querySelector("polyline")]
        .map((line) => line?.getBBox())
        .map((box) => box && box.y + box.height),
    );
  assert(lowest < zero + 1, "a sum that fell drew a negative rate");
  await page.reload();
  await shows(page, "#notices .warn", /^1 node lost.*It has died/);
  await shows(page, "#nodes .warn", /lost, last heard of/);
  await page.getByRole("link", { name: "This node" }).click();
  await page.locator("#node-card").waitFor({ state: "hidden" });
});

test("a Redis that is down and a gateway that is gone are both shown", async (context) => {
  const { redis, flags } = await startRedis(context);
  const { page, gateway } = await start(context, { flags });
  await shows(page, "#state.good", /^Redis healthy$/);
  await page.getByRole("link", { name: "Fleet" }).click();
  redis.kill("SIGKILL");
  await shows(page, "#state.bad", /^Redis down$/);
  await shows(page, "#notices .bad", /^Redis down\w/);
  await shows(page, "#notices .warn", /^Other nodes unknown/);
  gateway.kill();
  await shows(page, "#state.bad", /^No answer$/);
  await shows(page, "#notices", /The gateway at 127.* cannot be reached. It has stopped.* are \d+ s old/);
  assert(await page.locator("#origin-state").isHidden());
  await purge(page, "Tag", "shops");
  await shows(page, "#purge-result.bad", /cannot be reached.*may not have been made/);
});

test("a costly path has its reason and its cure, and stays text", async (context) => {
  const { page, visit } = await start(context, { origin: sessionsEverywhere });
  const path = "/'{a}&amp/%3Cb%3E";
  await repeat(3, () => visit(`${path}?key=secret`));
  await repeat(9, (shop) => visit(`/shops/${shop}`));
  await shows(page, "#path-count", /^10$/);
  await shows(page, "#paths tr:first-child", /3set-cookiecookie:session.*strip-response-header/);
  assert.equal(await page.locator("#paths td").first().textContent(), path);
  assert.doesNotMatch(await page.locator("main").innerHTML(), /secret/);
  assert.equal(await page.locator("#paths tr").count(), 8);
  await page.getByLabel("Show all").check();
  assert.equal(await page.locator("#paths tr").count(), 10);
});

test("a route's name stays text, and a selection outlasts a poll", async (context) => {
  const { page, visit } = await start(context, { config: CHECKOUT.replace("'checkout'", "'<b>pay</b>'") });
  await page.locator("#routes span", { hasText: "<b>pay</b>" }).selectText();
  await visit("/checkout");
  await shows(page, "#paths small", /^route <b>pay<\/b>$/);
  assert.equal(await page.evaluate(() => String(getSelection())), "<b>pay</b>");
});

test("the box looks up a URL, and never fills", async (context) => {
  const { page, address, visit } = await start(context, {
    config: CHECKOUT,
    origin: (request, response) => (request.url === "/blog" ? sessionsEverywhere : shop)(request, response),
  });
  const target = "/shops/1?a=1&b=%2B+";
  await lookUp(page, `http://${address}${target}`, "");
  await shows(page, "#lookup-result", /^Absent/);
  assert(!(await visit(target)));
  await lookUp(page, ` http://${address}${target} `);
  await shows(page, "#lookup-result.good", /^Fresh/);
  await shows(page, "#entry", /^RoutedefaultStatus200Age\d+ sLifetime\d\d minSize4 bytesVariants1(, by .*)?Filled by/);

  await visit("/blog");
  await shows(page, "#paths", /\/blog/);
  await lookUp(page, `http://${address}/blog`);
  await shows(page, "#entry", /^RoutedefaultSame pathOver all hosts and queries.* set-cookie, cookie:session/);
  await lookUp(page, `http://${address}/blog?never=asked`);
  await shows(page, "#entry", /^Routedefault$/);
  await lookUp(page, `http://${address}/checkout`);
  await shows(page, "#lookup-result", /^Bypassed/);
  await lookUp(page, "<b>shops</b>");
  await shows(page, "#lookup-result.bad", /<b>shops<\/b>.* is not one URL/);
});

test("a page on another site cannot purge", async (context) => {
  const { page, admin, originUrl, visit } = await start(context);
  await visit("/shops/1");
  await page.goto(originUrl);
  const answered = page.waitForResponse(/purge/);
  await page.evaluate(
    (url) => fetch(url, { method: "POST", mode: "no-cors", body: '{"all":true}' }).then(() => {}),
    `http://${admin}/purge`,
  );
  assert.equal((await answered).status(), 403);
  assert(await visit("/shops/1"));
});

test("the page fits a phone, a tablet and a desk, with long names", async (context) => {
  const { flags } = await startRedis(context);
  const config = CHECKOUT.replace("'checkout'", `'${"w".repeat(60)}'`);
  const { page, visit } = await start(context, { flags, config, origin: failingCheckout });
  await visit("/checkout");
  await visit(`/${"w".repeat(300)}`);
  await page.getByRole("link", { name: "Fleet" }).click();
  await shows(page, "#node-sums", /^Sum of 1 node2/);
  for (const width of [320, 360, 640, 960, 1400]) {
    await page.setViewportSize({ width, height: 740 });
    await page.waitForFunction(() =>
      [...document.querySelectorAll("html, .card, .tiles > div")].every((box) => box.scrollWidth <= box.clientWidth),
    );
  }
});
