// The status page in headless Chromium, served by a real gateway. scripts/check-page runs this.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

const { GATEWAY, CHROMIUM } = process.env;
assert(GATEWAY && CHROMIUM, "GATEWAY and CHROMIUM must name the two programs");

const browser = await chromium.launch({ executablePath: CHROMIUM });
const origin = createServer((_, response) => response.setHeader("content-type", "text/html").end("shop"));
await once(origin.listen(0, "127.0.0.1"), "listening");
const originUrl = `http://127.0.0.1:${/** @type {AddressInfo} */ (origin.address()).port}`;

after(async () => {
  origin.close();
  await browser.close();
});

/**
 * Starts a gateway and opens its status page. The test fails if a script throws or the page loads an outside asset.
 * @param {TestContext} context
 * @param {string[]} flags
 */
async function start(context, ...flags) {
  const ports = ["--upstream", originUrl, "--listen=127.0.0.1:0", "--admin=127.0.0.1:0"];
  const gateway = spawn(String(GATEWAY), [...ports, "--log-format=json", "--ttl=1h", ...flags], { env: {} });
  const page = await browser.newPage();
  /** @type {string[]} */
  const faults = [];
  context.after(async () => {
    await page.close();
    gateway.kill("SIGKILL");
    assert.deepEqual(faults, []);
  });

  /** @type {{ address: string, admin: string }} */
  const { address, admin } = await new Promise((resolve, reject) => {
    gateway.on("error", reject).on("exit", () => reject(new Error("the gateway exited")));
    createInterface(gateway.stderr).on("line", (line) => line.includes('"listening"') && resolve(JSON.parse(line)));
  });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => {
    if (![admin, new URL(originUrl).host].includes(new URL(request.url()).host)) faults.push(request.url());
  });
  await page.goto(`http://${admin}/`);

  /** Whether a request to the public port is a hit. @type {(path: string, method?: string) => Promise<boolean>} */
  const visit = async (path, method = "GET") => {
    const response = await fetch(`http://${address}${path}`, { method });
    await response.text();
    return /\bhit\b/.test(response.headers.get("cache-status") ?? "");
  };
  return { page, gateway, admin, visit };
}

/** @type {(page: Page, selector: string, hasText: RegExp) => Promise<void>} */
function shows(page, selector, hasText) {
  return page.locator(selector, { hasText }).waitFor();
}

/** @type {(page: Page, kind: string, target?: string) => Promise<void>} */
async function purge(page, kind, target) {
  await page.getByLabel("Purge by").selectOption(kind);
  if (target !== undefined) await page.getByLabel("What to purge").fill(target);
  await page.getByRole("button", { name: "Purge" }).click();
}

test("the figures and the chart follow the traffic", async (context) => {
  const { page, visit } = await start(context);
  await shows(page, "#state", /^In memory$/);
  await shows(page, "#hit-ratio", /^–$/);
  for (let count = 0; count < 9; count++) await visit("/shops/1");
  await visit("/orders", "POST");

  await shows(page, "#requests", /^10$/);
  await shows(page, "#origin-calls", /^2$/);
  await shows(page, "#hit-ratio", /^80%$/);
  await shows(page, "#reasons tr", /^method110%$/);
  const [requests = 0, calls = 0] = await page.locator("#traffic-chart polyline").evaluateAll((lines) => {
    const heights = (/** @type {Element} */ line) => [...(line.getAttribute("points") ?? "").matchAll(/,(\S+)/g)];
    return lines.map((line) => Math.min(...heights(line).map(([, y]) => Number(y))));
  });
  assert(requests < calls, `requests peak at y=${requests}, which is not above origin calls at y=${calls}`);
  assert.doesNotMatch(await page.locator("main").innerHTML(), /NaN|undefined|Infinity/);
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
  const { page } = await start(context, "--admin-token=secret");
  await page.getByLabel("Admin token").fill("sécret");
  await page.keyboard.press("Enter");
  await shows(page, "#sign-in-result", /wrong/);
  assert(await page.locator("main").isHidden());

  await page.getByLabel("Admin token").fill(" secret ");
  await page.keyboard.press("Enter");
  await purge(page, "Tag", "shops");
  await shows(page, "#purge-result", /^Purged: tag shops$/);
});

test("a Redis that is down and a gateway that is gone are both shown", async (context) => {
  const { page, gateway } = await start(context, `--redis=${originUrl.replace("http", "redis")}`);
  await shows(page, "#state.bad", /^Redis down$/);
  await shows(page, "#problem", /\w/);
  gateway.kill();
  await shows(page, "#state.bad", /^No answer$/);
});

test("a page on another site cannot purge", async (context) => {
  const { page, admin, visit } = await start(context);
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

test("the page fits a phone", async (context) => {
  const { page } = await start(context);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.reload();
  await shows(page, "#requests", /^0$/);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});
