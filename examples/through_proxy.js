// ioredis, knowing nothing of clusters. It runs alike on one server and through `ochre proxy`.
import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";
import { connection } from "./connection.js";

const db = new Redis(connection.url, { connectionName: "shop" });
const [worker, listener] = [db.duplicate(), db.duplicate()];

const keys = Array.from({ length: 100 }, (_, number) => `price:${number}`);
await Promise.all(keys.map((key) => db.set(key, key)));
assert.deepEqual(await db.mget(keys), keys);

const order = worker.blpop("{shop}:orders", 30);
await db.multi().incr("{shop}:count").rpush("{shop}:orders", "tea").exec();
assert.deepEqual(await order, ["{shop}:orders", "tea"]);

await listener.subscribe("news");
const news = once(listener, "message");
assert.equal(await db.publish("news", "sold out"), 1);
assert.deepEqual(await news, ["news", "sold out"]);

await Promise.all([db, worker, listener].map((client) => client.quit()));
