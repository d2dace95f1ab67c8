// BullMQ on a cluster: adds jobs until the key "stop" exists, and waits until each has been done.
import { exit } from "node:process";
import { setTimeout } from "node:timers/promises";
import { Queue, Worker } from "bullmq";
import { connect } from "./cluster_connection.js";

// The braces keep all keys of the queue in one slot.
const [db, name] = [connect(), "{w347}"];
const queue = new Queue(name, { connection: connect() }).on("error", () => {});
const done = new Set();
// A job whose hand-over is cut off by a failure is stalled, and is given out again.
const options = { connection: connect(), lockDuration: 1000, stalledInterval: 500, maxStalledCount: 100, runRetryDelay: 100 };
new Worker(name, async (job) => void done.add(job.id), { ...options, drainDelay: 1 }).on("error", () => {});

for (let round = 1; !(await db.exists("stop")); round++) {
  // While the slot is half moved, a script may be refused. The ID makes it safe to add the job again.
  const jobId = `job-${round}`;
  while (!(await queue.add("count", {}, { jobId }).catch(() => false))) await setTimeout(20);
  while (!done.has(jobId)) await setTimeout(20);
  await db.set("rounds:bullmq", round);
}
exit(0);
