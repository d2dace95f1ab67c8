// Reading through the cache, with ioredis.
import { setTimeout } from "node:timers/promises";

/**
 * @param {import("ioredis").Redis} cache
 * @param {string} key
 * @param {() => Promise<string | null>} load gives null if the database has no such row
 * @returns {Promise<string | null>}
 */
export async function getOrLoad(cache, key, load, ttlSeconds = 300) {
  for (;;) {
    // Everything in the process shares this connection, so it must never block.
    const reply = await cache.call("CACHE.GET", key, "WAIT", 0);
    const [state, value, token] = /** @type {[string, string | null, string | null]} */ (reply);
    if (state === "busy") {
      await setTimeout(10);
      continue;
    }
    if (token === null) return value;
    const fresh = await load().catch(async (error) => {
      await cache.call("CACHE.RELEASE", key, token);
      throw error;
    });
    const what = fresh === null ? ["ABSENT", "EX", Math.min(ttlSeconds, 30)] : ["VALUE", fresh, "EX", ttlSeconds];
    await cache.call("CACHE.FILL", key, token, ...what, "JITTER", 10);
    return fresh;
  }
}
