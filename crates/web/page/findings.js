// What is wrong, in sentences, each with what to do about it.

import { bytes, count, counted, duration, microseconds, percent, quoted } from "./format.js";
import { census, numbered, usedMemory } from "./history.js";

/** @import { Span } from "./history.js" */
/** @typedef {[tone: Tone, headline: string, advice: string]} Finding */

const MB = 1024 * 1024;
const ORDER = ["bad", "warning", "note", "good"];

/**
 * The gravest first.
 * @param {Span} recent
 * @param {Lists | undefined} lists
 * @param {Walks | undefined} walks
 * @returns {Finding[]}
 */
export function findings(recent, lists, walks) {
  const { info } = recent.last;
  const all = [...availability(info, lists), ...memory(recent, walks), ...traffic(recent, lists)];
  return all.sort(([one], [other]) => ORDER.indexOf(one) - ORDER.indexOf(other));
}

/**
 * @param {Fields} info
 * @param {Lists | undefined} lists
 * @returns {Generator<Finding>}
 */
function* availability(info, lists) {
  if (info.loading === "1") {
    const progress = percent(Number(info.loading_loaded_perc) / 100);
    yield ["warning", `Loading the data: ${progress}`, "Commands are refused until that is done."];
  }
  if (info.aof_last_write_status === "err") {
    yield ["bad", "The append-only file cannot be written", "Writes are refused. The log has the disk's error."];
  }
  if (info.rdb_last_bgsave_status === "err") {
    yield ["bad", "The last snapshot failed", "By default, writes are refused until one succeeds. The log says why."];
  }
  if (info.aof_last_bgrewrite_status === "err") {
    yield ["warning", "The last rewrite of the append-only file failed", "It keeps growing. The log says why."];
  }
  if (info.master_sync_in_progress === "1") {
    yield ["warning", "This replica is in a full sync", "Its data is out of date until that ends."];
  } else if (info.master_link_status === "down") {
    yield [
      "bad",
      "This replica has no link to its primary",
      `Check ${info.master_host}:${info.master_port}, and the log here.`,
    ];
  }
  for (const { ip, port, lag } of numbered(info, "slave").filter((replica) => Number(replica.lag) >= 10)) {
    yield [
      "warning",
      `The replica ${ip}:${port} has been silent for ${duration(Number(lag))}`,
      "A failover to it would lose writes.",
    ];
  }
  for (const { name = "" } of numbered(info, "master").filter((primary) => primary.status !== "ok")) {
    yield ["bad", `The primary ${quoted(name)} is down`, "A failover needs a quorum of sentinels, and a replica."];
  }
  const failed = (lists?.shards.value ?? []).flatMap((shard) => shard.nodes).filter((node) => node.health === "fail");
  if (info.cluster_state === "fail") {
    const unserved = 16384 - Number(info.cluster_slots_ok);
    yield [
      "bad",
      "The cluster is down",
      unserved > 0 ? `${unserved} slots have no primary that answers.` : "This node is waiting for a majority.",
    ];
  } else if (failed.length > 0) {
    yield [
      "warning",
      `${counted(failed.length, "node")} of the cluster failed`,
      "Restart or replace what is marked below.",
    ];
  }
}

/**
 * @param {Span} recent
 * @param {Walks | undefined} walks
 * @returns {Generator<Finding>}
 */
function* memory(recent, walks) {
  const { info } = recent.last;
  const [used, limit, policy] = [usedMemory(info), Number(info.maxmemory), info.maxmemory_policy ?? ""];
  const { keys, expiring } = census(info);
  const isFull = limit > 0 && used > 0.9 * limit;
  if (recent.growth("errorstat_OOM", "count") > 0) {
    yield [
      "bad",
      "Writes are failing for lack of memory",
      "Raise maxmemory, unlink a big key, or choose an allkeys policy.",
    ];
  } else if (isFull && (policy === "noeviction" || (policy.startsWith("volatile") && expiring < keys / 10))) {
    yield [
      "bad",
      `Memory is ${percent(used / limit)} full, with little to evict`,
      `Under ${policy}, writes fail at the limit.`,
    ];
  } else if (limit === 0 && used > 0.75 * Number(info.total_system_memory)) {
    yield ["warning", "The data fills most of the machine", "Set maxmemory before the kernel ends the process."];
  } else if (recent.growth("evicted_keys") > 0) {
    const headline = `Evicting ${counted(Math.ceil(recent.rate("evicted_keys")), "key")} a second`;
    yield recent.hitRatio < 0.8
      ? [
          "warning",
          `${headline}, and ${percent(1 - recent.hitRatio)} of reads miss`,
          "The keys in use may not fit in maxmemory.",
        ]
      : ["note", headline, "That is normal for a full cache while the hit ratio holds."];
  }
  const idle = Number(info.used_memory_rss) - Number(info.used_memory);
  if (idle > 256 * MB && idle > used / 2) {
    yield [
      "warning",
      `${bytes(idle)} is resident but not in use`,
      "MEMORY PURGE returns free pages, and activedefrag frees more.",
    ];
  }
  const [big] = walks?.big?.value ?? [];
  if (big && big.bytes > 8 * MB && big.bytes > used / 5) {
    yield ["warning", `${quoted(big.key)} alone takes ${bytes(big.bytes)}`, "Trim it, or split it over several keys."];
  }
  const lasting = walks?.prefixes?.value?.find(
    (it) => it["without-ttl"] > 0.9 && it.keys >= 100 && it.bytes > used / 4,
  );
  if (lasting && limit > 0 && used > limit / 2) {
    const owner = lasting.prefix === "" ? "Keys without a prefix" : `Keys under ${quoted(lasting.prefix)}`;
    yield [
      "warning",
      `${owner} never expire`,
      `They hold ${bytes(lasting.bytes)}. If they are a cache, give them a TTL.`,
    ];
  }
}

/**
 * @param {Span} recent
 * @param {Lists | undefined} lists
 * @returns {Generator<Finding>}
 */
function* traffic(recent, lists) {
  const { info } = recent.last;
  const [clients, most] = [Number(info.connected_clients), Number(info.maxclients)];
  if (recent.growth("rejected_connections") > 0) {
    yield [
      "bad",
      "Connections are being turned away",
      `${clients} of ${most} are in use. Protected mode turns some away too.`,
    ];
  } else if (clients >= 0.9 * most) {
    yield ["warning", `${clients} of ${most} connections are in use`, "Look for a leak, or raise maxclients."];
  }
  const [client] = lists?.clients.value ?? [];
  if (client && Number(client["tot-mem"]) > 16 * MB) {
    yield [
      "warning",
      `The client at ${client.addr} holds ${bytes(Number(client["tot-mem"]))}`,
      "It may not be reading its replies.",
    ];
  }
  const [commands, errors] = [recent.rate("total_commands_processed"), recent.rate("total_error_replies")];
  if (errors >= 1 && errors > commands / 20) {
    const codes = Object.keys(info).filter((name) => name.startsWith("errorstat_"));
    const [code = "errorstat_ERR"] = codes.sort(
      (one, other) => recent.growth(other, "count") - recent.growth(one, "count"),
    );
    yield ["warning", `${count(errors)} errors a second`, `The most common is ${code.slice("errorstat_".length)}.`];
  }
  const [hot] = lists?.hot.value ?? [];
  const uses = hot ? hot["reads-per-second"] + hot["writes-per-second"] : 0;
  if (hot && uses >= 500 && uses > commands / 5 && commands >= 500) {
    const advice =
      hot["reads-per-second"] > uses / 2
        ? "Cache it in the clients, with CLIENT TRACKING."
        : "Split it over several keys.";
    yield ["warning", `${quoted(hot.key)} gets ${count(uses)} requests a second`, advice];
  }
  const now = Number(info.server_time_usec) / 1e6;
  const [slowest] = (lists?.slow.value ?? [])
    .filter(([, time]) => now - time < 60)
    .sort((one, other) => other[2] - one[2]);
  if (slowest && slowest[2] >= 10_000) {
    const [, , usec, [command]] = slowest;
    yield [
      usec >= 100_000 ? "warning" : "note",
      `${command.toUpperCase()} just took ${microseconds(usec)}`,
      "The slow log has its arguments and its client.",
    ];
  }
}
