// Hundreds of requests in two processes miss one key together, and the database sees one query.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

import { Redis } from "ioredis";

import { connection } from "./connection.js";
import { getOrLoad } from "./get_or_load.js";

const caches = [new Redis(connection.url), new Redis(connection.url)];
let queries = 0;

/** @param {string | null} row */
async function query(row) {
  queries += 1;
  await setTimeout(50);
  if (queries === 1) throw new Error("the first query fails");
  return row;
}

/** @type {(key: string, row: string | null) => Promise<(string | null)[]>} */
const ask = (key, row) =>
  Promise.all(
    caches.flatMap((cache) =>
      Array.from({ length: 200 }, () => getOrLoad(cache, key, () => query(row)).catch(() => "failed")),
    ),
  );

const answers = await ask("product:1", "kettle");
assert.deepEqual([answers.filter((answer) => answer === "kettle").length, queries], [399, 2]);
assert.deepEqual([new Set(await ask("product:2", null)), queries], [new Set([null]), 3]);
await Promise.all(caches.map((cache) => cache.quit()));
