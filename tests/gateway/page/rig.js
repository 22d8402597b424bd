// A real gateway, its origin and its Redis, and its status page in headless Chromium.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { chromium } from "playwright-core";

/** @import { ChildProcessWithoutNullStreams } from "node:child_process" */
/** @import { IncomingMessage, RequestListener, Server } from "node:http" */
/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

/** @typedef {{ flags?: string[], config?: string, ttl?: string, origin?: RequestListener, port?: string }} Setup */

const { GATEWAY, CHROMIUM, REDIS_SERVER } = process.env;
assert(GATEWAY && CHROMIUM, "GATEWAY and CHROMIUM must name the two programs");

const browser = await chromium.launch({ executablePath: CHROMIUM });
const folder = await mkdtemp(join(tmpdir(), "status-page-"));

after(async () => {
  await browser.close();
  await rm(folder, { recursive: true });
});

/** @type {RequestListener} */
export const shop = (_, response) => response.setHeader("content-type", "text/html").end("shop");

/** Returns its port. @type {(server: Server) => Promise<number>} */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {AddressInfo} */ (server.address()).port;
}

/** @type {(context: TestContext, child: ChildProcessWithoutNullStreams, ready: string) => Promise<string>} */
function lineOf(context, child, ready) {
  context.after(() => child.kill("SIGKILL"));
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", () => reject(new Error(`${child.spawnfile} exited`)));
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on("line", (line) => line.includes(ready) && resolve(line));
    }
  });
}

/** @param {TestContext} context */
export async function startRedis(context) {
  const placeholder = createServer();
  const port = await listen(placeholder);
  await once(placeholder.close(), "close");
  const redis = spawn(REDIS_SERVER || "redis-server", ["--bind", "127.0.0.1", "--port", `${port}`, "--save", ""], {
    cwd: folder,
  });
  await lineOf(context, redis, "Ready to accept connections");
  return { redis, flags: [`--redis=redis://127.0.0.1:${port}`, "--redis-timeout=5s"] };
}

/**
 * Starts a gateway with an origin of its own.
 * @param {TestContext} context
 * @param {Setup} setup
 */
export async function startNode(context, { flags = [], config = "", ttl = "1h", origin = shop, port: own = "0" }) {
  const server = createServer(origin);
  const port = await listen(server);
  context.after(() => server.close().closeAllConnections());
  const [originUrl, file] = [`http://127.0.0.1:${port}`, join(folder, `${port}.toml`)];
  await writeFile(file, config);

  const ports = ["--upstream", originUrl, `--listen=127.0.0.1:${own}`, "--admin=127.0.0.1:0"];
  const gateway = spawn(String(GATEWAY), [...ports, "--config", file, "--log-format=json", ...flags], {
    env: { STAMPEDE_TTL: ttl },
  });
  /** @type {{ address: string, admin: string }} */
  const { address, admin } = JSON.parse(await lineOf(context, gateway, '"listening"'));

  /** Whether a request is a hit. Unlike fetch, it sends the path as it is. @type {(path: string, options?: object) => Promise<boolean>} */
  const visit = async (path, options = {}) => {
    const [response] = /** @type {[IncomingMessage]} */ (
      await once(request(`http://${address}`, { path, ...options }).end(), "response")
    );
    await once(response.resume(), "end");
    return /\bhit\b/.test(String(response.headers["cache-status"]));
  };
  return { gateway, address, admin, originUrl, file, visit };
}

/**
 * Starts a gateway and opens its status page. The test fails if a script throws or the page loads an outside asset.
 * @param {TestContext} context
 * @param {Setup} [setup]
 */
export async function start(context, setup = {}) {
  const node = await startNode(context, setup);
  const page = await browser.newPage();
  /** @type {string[]} */
  const faults = [];
  context.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (sent) => {
    if (![node.admin, new URL(node.originUrl).host].includes(new URL(sent.url()).host)) faults.push(sent.url());
  });
  await page.goto(`http://${node.admin}/`);
  return { page, ...node };
}

/** @type {(page: Page, selector: string, hasText: RegExp, timeout?: number) => Promise<void>} */
export function shows(page, selector, hasText, timeout) {
  return page.locator(selector, { hasText }).first().waitFor({ timeout });
}

/** @type {(page: Page, url: string, headers?: string) => Promise<void>} */
export async function lookUp(page, url, headers) {
  if (headers !== undefined) await page.getByLabel("Request headers").fill(headers);
  await page.getByLabel("Look up a URL").fill(url);
  await page.keyboard.press("Enter");
}

/** @type {(page: Page, kind: string, target?: string) => Promise<void>} */
export async function purge(page, kind, target) {
  await page.getByLabel("Purge by").selectOption(kind);
  if (target !== undefined) await page.getByLabel("What to purge").fill(target);
  await page.getByRole("button", { name: "Purge" }).click();
}

/** @type {(count: number, action: (index: number) => Promise<unknown>) => Promise<void>} */
export async function repeat(count, action) {
  for (let index = 0; index < count; index++) await action(index);
}
