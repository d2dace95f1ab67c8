// Usage: node browser.js SCENE PORT HTTP_PORT CHROMIUM SCREENSHOT_FOLDER

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createServer } from "node:http";

import { Redis } from "ioredis";
import { chromium } from "playwright-core";

const [scene, port, httpPort, executablePath, folder] = process.argv.slice(2);
const origin = `http://127.0.0.1:${httpPort}`;

const redis = new Redis({ host: "127.0.0.1", port: Number(port), retryStrategy: () => null });
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const mishaps = [];
page.on("pageerror", (error) => mishaps.push(error.stack));
page.on("dialog", (dialog) => mishaps.push(`a dialog: ${dialog.message()}`));
page.on(
  "request",
  (request) => request.url().startsWith(`${origin}/`) || mishaps.push(`a request for ${request.url()}`),
);
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && mishaps.push(message.text()));

const sees = (selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const shoot = (name) => page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });
const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function signIn(user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.getByRole("button", { name: "Sign in" }).click();
}

const scenes = {
  async load() {
    const markup = `<img src=x onerror="alert(1)"></td><script>alert(2)</script>`;
    const names = [
      [markup, markup],
      [Buffer.from([0xff, 0, 13, 10, 0x80]), String.raw`\xff\0\r\n\x80`],
      ["gpj.\u202eexe 日本語", String.raw`gpj.\u{202e}exe 日本語`],
      ["w".repeat(100_000), "more bytes)"],
    ];
    for (const [name] of names) {
      await redis.set(name, "v".repeat(100_000));
      await Promise.all(Array.from({ length: 60 }, () => redis.exists(name)));
    }
    await redis.mset(Array.from({ length: 50 }, (_, number) => [`<b>bold:${number}`, "v".repeat(2000)]).flat());
    await redis.client("SETNAME", "<i>client</i>");
    await redis.eval("for i = 1, 1e7 do end", 0, markup);
    await redis.config("SET", "slowlog-log-slower-than", -1);

    await page.goto(origin);
    for (const [, shown] of names) await Promise.all([sees("#big code", shown), sees("#hot code", shown)]);
    await sees("#prefixes tr", /<b>bold:.*100%/);
    await sees("#slow code", "<script>alert(2)</script>");
    await sees("#clients code", "<i>client</i>");
    assert.equal(await page.locator("#panels :is(img, script, i, b)").count(), 0);
    await sees("#commands code", "GET");
    await sees("#persistence", "off");
    await sees("#topology", "without replicas");
    for (const title of ["Requests", "Latency", "Hit ratio", "Memory", "Evictions"]) {
      await page.locator(".chart", { hasText: title }).locator(".line[d*=L]").first().waitFor({ state: "attached" });
    }
    await sees(".chart", /Requests.*[1-9][\d.]*a second/);
    await sees(".chart", "of the 64 MB limit");
    await shoot("light");

    await redis.config("SET", "maxmemory", "1");
    await sees("#findings .bad", "Writes are failing for lack of memory");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    await page.setViewportSize({ width: 360, height: 740 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await shoot("dark-narrow");
    await page.locator("#theme").click();
    assert.equal(await background(), light);

    const [, dir] = await redis.config("GET", "dir");
    await redis.shutdown("NOSAVE").catch(() => {});
    await sees("#findings", "cannot be reached");
    await shoot("disconnected");
    await writeFile(`${dir}/restart`, "");
    await sees("#state", "Live");
    await sees("#slow", "No command has been slow");
  },

  async login() {
    await page.goto(origin);
    await sees("#big", "There are no keys yet");
    await sees("#findings", "Nothing looks wrong");

    const foreign = createServer((_, response) => response.end("elsewhere")).listen(0, "127.0.0.1");
    await once(foreign, "listening");
    const other = await browser.newPage();
    await other.goto(`http://127.0.0.1:${foreign.address().port}/`);
    const read = (url) =>
      other.evaluate(
        (url) =>
          fetch(url).then(
            (response) => response.text(),
            () => "refused",
          ),
        url,
      );
    assert.deepEqual([await read("/"), await read(`${origin}/page/data/lists`)], ["elsewhere", "refused"]);
    await other.close();
    foreign.close();

    await redis.set("secret:1", "v");
    await redis.acl("SETUSER", "zoë", "on", ">pässword", "+info");
    await redis.config("SET", "requirepass", "sesame");
    await sees("#login", "Sign in");
    assert.equal((await page.reload()).status(), 401);
    await signIn("", "wrong");
    await sees("#login-error", "wrong");
    await shoot("login");
    await signIn("", "sesame");
    await sees("#hot", "secret:1");
    await page.getByRole("button", { name: "Sign out" }).click();
    assert.ok(!(await page.content()).includes("secret:1"));

    await signIn("zoë", "pässword");
    await sees("#facts", "1 key");
    for (const panel of ["hot", "big", "prefixes", "slow", "clients"])
      await sees(`#${panel}`, "zoë has no permissions");
    await shoot("restricted");
    await redis.acl("DELUSER", "zoë");
    await sees("#login-error", "disabled");
  },

  async cluster() {
    await page.goto(origin);
    await sees("#topology .own", `127.0.0.1:${port}`);
    assert.equal(await page.locator(".slots div").count(), 2);
    assert.equal(await page.locator(".tree", { hasText: "primary of 8192 slots" }).locator("li").count(), 2);
    await shoot("cluster");
    await redis.cluster("DELSLOTS", 0);
    await sees("#findings .bad", "The cluster is down");
  },
};

try {
  await scenes[scene]();
} catch (error) {
  await shoot(`failed-${scene}`);
  throw error;
} finally {
  redis.disconnect();
  await browser.close();
  assert.deepEqual(mishaps, []);
}
