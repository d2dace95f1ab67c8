// ioredis: counts on whichever node the sentinels name as the primary, until that is another node than at first.
// SENTINELS lists their addresses, as in 127.0.0.1:26379,127.0.0.1:26380. They call the primary m.
import assert from "node:assert/strict";
import { env } from "node:process";
import { setTimeout } from "node:timers/promises";
import { URL } from "node:url";
import { Redis } from "ioredis";

assert(env.SENTINELS, "set SENTINELS");
const sentinels = env.SENTINELS.split(",")
  .map((address) => new URL(`redis://${address}`))
  .map((url) => ({ host: url.hostname, port: Number(url.port) }));
// Commands wait in the client for as long as there is no primary.
const db = new Redis({ sentinels, name: "m", maxRetriesPerRequest: null });
db.on("error", () => {}); // It tries again by itself.
const runId = async () => (await db.info("server")).match(/run_id:(\w+)/)?.[1];

const first = await runId();
while ((await runId()) === first) {
  await db.incr("ioredis");
  await setTimeout(10);
}
assert.equal(await db.set("ioredis:followed", 1), "OK");
await db.quit();
