// NODES lists the addresses of some nodes of a cluster, as in 127.0.0.1:7000,127.0.0.1:7001.
import assert from "node:assert/strict";
import { env } from "node:process";
import { Cluster } from "ioredis";

/** Commands wait in the client for as long as their slot has no primary. */
export function connect() {
  assert(env.NODES, "set NODES");
  const cluster = new Cluster(env.NODES.split(","), {
    maxRedirections: 1000,
    redisOptions: { maxRetriesPerRequest: null },
  });
  return cluster.on("error", () => {}); // It tries again by itself.
}
