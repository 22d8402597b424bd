// What the status page says of an origin, a node or a fleet in trouble.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { test } from "node:test";
import { repeat, shop, shows, start, startNode, startRedis } from "./rig.js";

/** @import { RequestListener } from "node:http" */

const BYPASS = "[[route]]\nname = 'live'\nprefix = '/live'\nbypass = true";
/** Well before any timeout of the gateway's ends a call. */
const SOON_MS = 10_000;

/** @type {RequestListener} */
const stalling = (_, response) => void response.writeHead(200, { "content-length": 100 }).write("sho");

test("calls that hang show while others on their route are answered", async (context) => {
  const { page, visit } = await start(context, {
    config: BYPASS,
    origin: (request, response) => request.url === "/live/hang" || shop(request, response),
  });
  const traffic = setInterval(() => {
    for (const path of ["/live/hang", "/live/quick"]) visit(path).catch(() => {});
  }, 100);
  context.after(() => clearInterval(traffic));
  await shows(page, "#notices .warn", /^Origin slow on route liveNo answer yet to \d+ calls/, SOON_MS);
  await shows(page, "#origin-state.warn", /^Origin slow$/);
  await shows(page, "#origin-latency.warn", /^> \d+ s$/);
});

test("bodies that are cut are failures, in a fill and in a bypass", async (context) => {
  const { page, visit } = await start(context, {
    config: BYPASS,
    origin: (_, response) => response.writeHead(200, { "content-length": 100 }).write("sho", () => response.destroy()),
  });
  for (const path of ["/shops", "/live"]) await repeat(3, (index) => visit(`${path}/${index}`).catch(() => {}));
  await shows(page, "#origin-state.bad", /^Origin failing$/, SOON_MS);
  await shows(page, "#notices .bad", /route live3 of 3 calls failed.*, 3 with a body that was cut$/);
  await shows(page, "#notices .bad", /route default.* with a body that was cut$/);
  await shows(page, "#recent tr", /^Body cut[1-9]/);
});

test("bodies that stall show at once, and an event stream that pauses does not", async (context) => {
  const { page, visit } = await start(context, {
    config: `${BYPASS}\n[[route]]\nname = 'events'\npath = '/events'`,
    origin: (request, response) =>
      request.url === "/events"
        ? response.writeHead(200, { "content-type": "text/event-stream" }).write("data: 1\n\n")
        : stalling(request, response),
  });
  for (const path of ["/events", "/shops", "/live"]) visit(path).catch(() => {});
  await shows(page, "#notices .warn", /route defaultThe body has stalled on 1 call/, SOON_MS);
  await shows(page, "#notices .warn", /route liveThe body has stalled on 1 call.* over [2-9] s$/, SOON_MS);
  await shows(page, "#origin-state.warn", /^Origin slow$/);
  assert.equal(await page.locator("#notices li").count(), 2);
});

test("a probe that fails shows until it passes", async (context) => {
  let health = 503;
  const { page, visit } = await start(context, {
    flags: ["--upstream-probe=/health"],
    origin: (request, response) => response.writeHead(request.url === "/health" ? health : 200).end(),
  });
  await visit("/");
  await shows(page, "#origin-state.bad", /^Origin fails its probe$/);
  await shows(page, "#notices .bad", /answered \/health with 503/);
  health = 200;
  await shows(page, "#origin-state.good", /^Origin healthy$/);
});

test("the hit ratio is the last minute's", async (context) => {
  const { page, visit } = await start(context);
  await repeat(10, () => visit("/"));
  await shows(page, ".tiles div", /^Hit ratio, 60 s90%/);
  await page.route("**/stats", async (route) => {
    const json = await (await route.fetch()).json();
    json.minute.hits = json.routes.default.minute.hits = 0;
    await route.fulfill({ json });
  });
  await shows(page, "#hit-ratio", /^0%$/);
  await shows(page, '#routes [data-label="Hit ratio, 60 s"]', /^0%$/);
  await page.unrouteAll({ behavior: "wait" });
});

test("a failed reload shows until one succeeds", async (context) => {
  const { page, gateway, file } = await start(context);
  await shows(page, "#state", /^In memory$/);
  await writeFile(file, "tll = '1m'");
  gateway.kill("SIGHUP");
  await shows(page, "#notices .bad", /^Reload failedThe old settings hold: .*tll/);
  await writeFile(file, "lease = '9s'");
  gateway.kill("SIGHUP");
  await shows(page, "#notices", /^Restart neededA reload does not apply the change to lease$/);
});

test("a first miss needs no cure, and a failure's cure ends with it", async (context) => {
  let status = 500;
  const { page, visit } = await start(context, { origin: (_, response) => response.writeHead(status).end() });
  await repeat(4, (index) => visit(`/?n=${index}`));
  await shows(page, "#paths tr", /origin-failedThe app failed on its latest call/);
  status = 200;
  await visit("/");
  await shows(page, "#paths tr", /^\/5uri-missNone is needed/);
});

test("the fleet's charts leave a gap for the time in the other view", async (context) => {
  const { flags } = await startRedis(context);
  const { page, visit } = await start(context, { flags });
  const strokes = page.locator("#failure-chart polyline");
  await page.getByRole("link", { name: "Fleet" }).click();
  await shows(page, "#node-sums", /^Sum of 1 node/);
  await strokes.waitFor({ state: "attached" });
  await page.getByRole("link", { name: "This node" }).click();
  await page.locator("#node-card").waitFor({ state: "hidden" });
  await repeat(50, () => visit("/"));
  await page.getByRole("link", { name: "Fleet" }).click();
  await strokes.nth(1).waitFor({ state: "attached" });
  assert.equal(await page.locator("#traffic-chart polyline:not(.quiet)").count(), 0);
});

test("a quiet route that fails shows among 40 busier ones of another node", async (context) => {
  const { flags } = await startRedis(context);
  const names = [...Array(40).keys()].map((number) => `r${number}`);
  const other = await startNode(context, {
    flags,
    config: [...names, "pay"].map((name) => `[[route]]\nname = '${name}'\npath = '/${name}'\nbypass = true`).join("\n"),
    origin: (request, response) => response.writeHead(request.url === "/pay" ? 500 : 200).end(),
  });
  const { page } = await start(context, { flags });
  for (const name of [...names, ...names, "pay"]) await other.visit(`/${name}`);
  await page.getByRole("link", { name: "Fleet" }).click();
  await shows(page, "#node-sums", /^Sum of 2 nodes81/);
  await shows(page, "#notices", /on route pay/);
  await page.locator("#routes-left-out").waitFor();
});

test("a restarted node counts once, and one that was told to stop is not lost", async (context) => {
  const { flags } = await startRedis(context);
  const { page } = await start(context, { flags });
  const first = await startNode(context, { flags });
  await page.getByRole("link", { name: "Fleet" }).click();
  await first.visit("/");
  await shows(page, "#node-sums", /^Sum of 2 nodes1/);
  first.gateway.kill("SIGKILL");
  await once(first.gateway, "exit");
  const second = await startNode(context, { flags, port: first.address.split(":")[1] });
  await repeat(2, () => second.visit("/"));
  await shows(page, "#requests", /^[23]$/);
  assert.match(String(await page.locator("#node-sums").textContent()), /^Sum of 2 nodes2/);
  await shows(page, "#nodes tr", /1 restart in 10 min/);

  second.gateway.kill();
  await shows(page, "#nodes tr", /stopped \d+ s ago/);
  assert.equal(await page.locator("#notices li").count(), 0);
});
