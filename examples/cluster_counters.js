// ioredis: writes to every node of a cluster until the key "stop" exists, and then finds all that it wrote.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { connect } from "./cluster_connection.js";

const db = connect();
const keys = ["{w347}:ioredis", ...Array.from({ length: 10 }, (_, number) => `ioredis:${number}`)];

let rounds = 0;
while (!(await db.exists("stop"))) {
  // A command may be sent again after a failure, which does no harm to SADD.
  await Promise.all(keys.map((key) => db.sadd(key, rounds)));
  await db.set("rounds:ioredis", ++rounds);
  await setTimeout(20);
}
for (const key of keys) assert.equal(await db.scard(key), rounds);
db.disconnect();
