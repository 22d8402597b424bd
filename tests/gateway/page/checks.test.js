// What the status page shows of shadow mode and sampled checks.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { lookUp, repeat, shop, shows, start, startNode, startRedis } from "./rig.js";

/** @import { Page } from "playwright-core" */

/**
 * A check follows a hit at its own pace, so this keeps the hits coming.
 * @type {(page: Page, selector: string, hasText: RegExp, visit: (index: number) => Promise<unknown>) => Promise<void>}
 */
async function visitUntil(page, selector, hasText, visit) {
  for (let index = 0; index < 400 && !(await page.locator(selector, { hasText }).count()); index++) {
    await visit(index);
    await setTimeout(25);
  }
  await shows(page, selector, hasText, 3000);
}

test("shadow mode is named, with its would-be hit ratio, until a reload ends it", async (context) => {
  const { page, address, gateway, file, visit } = await start(context, { config: "shadow = true" });
  await shows(page, "#notices .info", /^Shadow mode on route default/);
  await visit("/shops/1");
  await shows(page, "#checked-routes small", /^of 1$/);
  await repeat(9, () => visit("/shops/1"));
  await shows(page, "#checked-routes tr", /^defaultshadow90%of 1090%/);
  await shows(page, ".tiles div", /^Hit ratio, 60 s0%90% without shadow mode$/);
  await shows(page, "#routes tr", /^defaultin shadow mode/);
  await shows(page, "#findings tr", /^\/shops\/1\d+same/);
  await lookUp(page, `http://${address}/shops/1`);
  await shows(page, "#lookup-result", /in shadow mode/);

  await writeFile(file, "");
  gateway.kill("SIGHUP");
  await shows(page, "#checked-routes tr", /^defaultcaching90%/);
  assert.equal(await page.locator("#notices li").count(), 0);
});

test("a cure says whether checks found the page the same for all", async (context) => {
  const { page, visit } = await start(context, {
    flags: ["--shadow"],
    origin: (request, response) =>
      request.url === "/account" ? response.end(request.headers.cookie) : shop(request, response),
  });
  /** @type {(path: string) => (index: number) => Promise<unknown>} */
  const signedIn = (path) => (index) => visit(path, { headers: { cookie: `session=secret${index % 2}` } });
  await visitUntil(page, "#paths tr", /^\/about.*ignore-credentials.*found it the same/, signedIn("/about"));
  await visitUntil(page, "#paths tr", /^\/account.*must not be shared/, signedIn("/account"));
  assert.doesNotMatch(await page.locator("main").innerHTML(), /secret|Personal page/);
});

test("the fleet shows another node's stale page, with its age", async (context) => {
  const { flags } = await startRedis(context);
  let price = "1";
  const other = await startNode(context, { flags: [...flags, "--verify=1"], origin: (_, answer) => answer.end(price) });
  const { page } = await start(context, { flags });
  await shows(page, "#no-checks", /Nothing has been checked/);
  await page.getByRole("link", { name: "Fleet" }).click();
  await other.visit("/price");
  price = "2";
  await visitUntil(page, "#findings tr", /^\/price1stalethe entry was .* old.*nothing purged it/, () =>
    other.visit("/price"),
  );
  await shows(page, "#notices .warn", /^Stale page found\/price/);
  await shows(page, '#checked-routes [data-label="Stale"].warn', /^1$/);
});

test("a personal page is named, fits a phone, and can be shared again", async (context) => {
  const { page, address, visit } = await start(context, {
    flags: ["--verify=1"],
    origin: (request, response) =>
      response.setHeader("cache-control", "max-age=600").end(request.headers["user-agent"]),
  });
  const caller = (/** @type {number} */ index) => visit("/me", { headers: { "user-agent": `agent ${index % 2}` } });
  await visitUntil(page, "#findings tr", /^\/me1personalcallers differed in user-agent/, caller);
  await shows(page, "#notices .bad", /^Personal page found/);
  await lookUp(page, `http://${address}/me`);
  await shows(page, "#entry", /Reasonpersonal/);
  await page.setViewportSize({ width: 320, height: 740 });
  await page.waitForFunction(() => document.documentElement.scrollWidth <= document.documentElement.clientWidth);

  await page.getByLabel("A personal path").fill("/you");
  await page.keyboard.press("Enter");
  await shows(page, "#share-result.bad", /not listed as personal/);
  await page.getByLabel("A personal path").fill(" /me ");
  await page.keyboard.press("Enter");
  await shows(page, "#share-result.good", /^Shared again on every node: \/me$/);
  await caller(0);
  assert(await caller(0));
});
