// The picture of the replicas, of the cluster's slots, or of what a sentinel watches.

import { element, empty, reason } from "./dom.js";
import { bytes, counted, duration, percent } from "./format.js";
import { numbered } from "./history.js";

const SLOTS = 16384;
const COLOURS = 6;

/**
 * @param {Fields} info
 * @param {Lists | undefined} lists
 * @returns {[title: string, ...picture: Content[]]}
 */
export function topology(info, lists) {
  if (info.redis_mode === "sentinel") return ["Watched primaries", watched(info)];
  if (info.redis_mode !== "cluster") return ["Replication", replicas(info)];
  if (!lists) return ["Cluster", empty("Looking…")];
  const { shards, myId } = lists;
  return [
    "Cluster",
    ...(shards.error === undefined ? cluster(shards.value, myId.value) : [empty(reason(shards.error))]),
  ];
}

/**
 * @param {Tone} tone
 * @param {string} address
 * @param {string} detail
 */
function node(tone, address, detail, isOwn = false) {
  const label = isOwn ? element("em", "this server") : "";
  return element(isOwn ? "div.node.own" : "div.node", label, element(`b.dot.${tone}`, address), element("p", detail));
}

/**
 * @param {Content} root
 * @param {Content[]} branches
 */
function tree(root, branches) {
  return element("div.tree", root, element("ul", ...branches.map((branch) => element("li", branch))));
}

/** @param {Fields} info */
function replicas(info) {
  const own = `${location.hostname}:${info.tcp_port}`;
  const followers = numbered(info, "slave").map(({ ip, port, state, offset, lag }) => {
    if (state !== "online") return node("warning", `${ip}:${port}`, "replica, in a full sync");
    const behind = Math.max(0, Number(info.master_repl_offset) - Number(offset));
    const detail = `replica, ${behind === 0 ? "up to date" : `${bytes(behind)} unconfirmed`}`;
    const isSilent = Number(lag) >= 10;
    return node(
      isSilent ? "warning" : "good",
      `${ip}:${port}`,
      isSilent ? `${detail}, silent for ${duration(Number(lag))}` : detail,
    );
  });
  if (info.role === "master") {
    if (followers.length === 0) return empty("This server is a primary without replicas.");
    return tree(
      node("good", own, `primary, with a backlog of ${bytes(Number(info.repl_backlog_histlen))}`, true),
      followers,
    );
  }
  const isUp = info.master_link_status === "up";
  const isSyncing = info.master_sync_in_progress === "1";
  const link = isUp
    ? `heard ${duration(Number(info.master_last_io_seconds_ago))} ago`
    : isSyncing
      ? "sending its data"
      : "out of reach";
  const state = isUp
    ? "following"
    : isSyncing
      ? `syncing, ${percent(Number(info.master_sync_perc) / 100)}`
      : "out of date";
  const self = node(isUp ? "good" : "warning", own, `replica, ${state}`, true);
  const primary = node(
    isUp || isSyncing ? "good" : "bad",
    `${info.master_host}:${info.master_port}`,
    `primary, ${link}`,
  );
  return tree(primary, [followers.length > 0 ? tree(self, followers) : self]);
}

/** @param {Fields} info */
function watched(info) {
  const primaries = numbered(info, "master").map(({ name, status, address, slaves, sentinels }) => {
    const detail = `${address}, ${counted(Number(slaves), "replica")}, ${counted(Number(sentinels), "sentinel")}`;
    return node(status === "ok" ? "good" : "bad", name ?? "", detail);
  });
  return primaries.length > 0 ? element("div.shards", ...primaries) : empty("This sentinel watches nothing.");
}

/**
 * @param {Shard[]} shards
 * @param {string | undefined} myId
 */
function cluster(shards, myId) {
  const strip = element("div.slots");
  const trees = shards.map(({ slots, nodes }, index) => {
    const colour = `shard-${index % COLOURS}`;
    /** @param {Shard["nodes"][0]} member */
    const address = (member) => `${member.endpoint || location.hostname}:${member.port ?? member["tls-port"]}`;
    let owned = 0;
    for (let at = 0; at < slots.length; at += 2) {
      const [first, last] = [slots[at], slots[at + 1]];
      const range = element(nodes[0].health === "fail" ? "div.failed" : `div.${colour}`);
      Object.assign(range.style, {
        left: `${(100 * first) / SLOTS}%`,
        width: `${(100 * (last - first + 1)) / SLOTS}%`,
      });
      range.title = `${first} to ${last}: ${address(nodes[0])}`;
      strip.append(range);
      owned += last - first + 1;
    }
    const [primary, ...others] = nodes.map((member, place) => {
      const role = member.role === "master" ? `primary of ${place === 0 ? owned : 0} slots` : "replica";
      const hasFailed = member.health === "fail";
      return node(
        hasFailed ? "bad" : "good",
        address(member),
        hasFailed ? `${role}, failed` : role,
        member.id === myId,
      );
    });
    const picture = tree(primary, others);
    if (owned > 0) picture.classList.add(colour);
    return picture;
  });
  const scale = element("div.scale", element("span", "slot 0"), element("span", String(SLOTS - 1)));
  return [strip, scale, element("div.shards", ...trees)];
}
