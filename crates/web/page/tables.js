// The panels that are lists.

import { element, empty, reason } from "./dom.js";
import { bytes, count, counted, duration, microseconds, percent } from "./format.js";

/** @import { Span } from "./history.js" */
/**
 * @template T
 * @typedef {[title: string, classes: string, cell: (row: T) => Content | Content[]]} Column
 */

/**
 * @template T
 * @param {Panel<T[]> | null | undefined} panel
 * @param {string} none what to say without rows
 * @param {Column<T>[]} columns
 * @param {(row: T) => number} [weight] the length of a bar behind the first cell
 */
function table(panel, none, columns, weight) {
  if (!panel) return empty("Looking…");
  if (panel.error !== undefined) return empty(reason(panel.error));
  if (panel.value.length === 0) return empty(none);
  const heaviest = weight ? Math.max(...panel.value.map(weight)) : 0;
  const rows = panel.value.map((row) => {
    const cells = columns.map(([, classes, cell]) => element(`td.${classes}`, ...[cell(row)].flat()));
    if (weight) {
      const bar = element("span.bar");
      bar.style.width = `${(100 * weight(row)) / heaviest}%`;
      cells[0].prepend(bar);
    }
    return element("tr", ...cells);
  });
  const titles = columns.map(([title, classes]) => element(`th.${classes}`, title));
  return element("table", element("thead", element("tr", ...titles)), element("tbody", ...rows));
}

/** @param {string} text */
function name(text) {
  return Object.assign(element("code", text), { title: text });
}

/** @param {{ db: number, key: string }} row */
function key({ db, key }) {
  return [db === 0 ? "" : element("small", `db${db}`), key === "" ? element("small", "the empty name") : name(key)];
}

/** @param {Lists["hot"] | undefined} panel */
export function hotKeys(panel) {
  return table(
    panel,
    "No key was used in the last minute.",
    [
      ["Key", "name", key],
      ["Reads/s", "number", (row) => count(row["reads-per-second"])],
      ["Writes/s", "number", (row) => count(row["writes-per-second"])],
    ],
    (row) => row["reads-per-second"] + row["writes-per-second"],
  );
}

/** @param {Walks["big"] | undefined} panel */
export function bigKeys(panel) {
  return table(
    panel,
    "There are no keys yet.",
    [
      ["Key", "name", key],
      [
        "Holds",
        "faint.number.optional",
        (row) => (row.type === "string" ? row.type : `${row.type} of ${count(row.elements)}`),
      ],
      ["Size", "number", (row) => bytes(row.bytes)],
      ["TTL", "faint.number", (row) => (row.ttl < 0 ? "none" : duration(row.ttl))],
    ],
    (row) => row.bytes,
  );
}

/** @param {Walks["prefixes"] | undefined} panel */
export function prefixes(panel) {
  return table(
    panel,
    "There are no keys yet.",
    [
      ["Prefix", "name", (row) => (row.prefix === "" ? element("small", "other keys") : name(row.prefix))],
      ["Keys", "faint.number", (row) => count(row.keys)],
      ["Size", "number", (row) => bytes(row.bytes)],
      [
        "No TTL",
        "faint.number",
        ({ keys, "without-ttl": share }) =>
          element(share > 0.5 && keys >= 100 ? "span.flagged" : "span", percent(share)),
      ],
    ],
    (row) => row.bytes,
  );
}

/** @param {Span} recent */
export function commands(recent) {
  const rows = Object.keys(recent.last.info)
    .filter((field) => field.startsWith("cmdstat_"))
    .map((field) => {
      const command = field.slice("cmdstat_".length).replace("|", " ").toUpperCase();
      return { command, calls: recent.rate(field, "calls"), usec: recent.rate(field, "usec") };
    });
  const value = rows
    .filter((row) => row.calls > 0)
    .sort((one, other) => other.usec - one.usec)
    .slice(0, 8);
  return table(
    recent.seconds > 0 ? { value } : null,
    "No commands are arriving.",
    [
      ["Command", "name", (row) => name(row.command)],
      ["Calls/s", "number", (row) => count(row.calls)],
      ["Mean", "number", (row) => microseconds(row.usec / row.calls)],
    ],
    (row) => row.usec,
  );
}

/**
 * @param {Lists["slow"] | undefined} panel
 * @param {number} now the server's Unix time
 */
export function slowLog(panel, now) {
  /** @param {string} word */
  const spelled = (word) => (/^[^ "]+$/.test(word) ? word : `"${word.replaceAll('"', '\\"')}"`);
  return table(panel, "No command has been slow.", [
    ["Command", "name", ([, , , words]) => name(words.map(spelled).join(" "))],
    ["Client", "faint.optional", ([, , , , address, client]) => client.slice(0, 24) || address],
    ["Took", "number", ([, , usec]) => microseconds(usec)],
    ["When", "faint.number", ([, time]) => `${duration(now - time)} ago`],
  ]);
}

/** @param {Lists["clients"] | undefined} panel */
export function clients(panel) {
  const kinds = Object.entries({ S: "replica", M: "primary", b: "blocked", P: "subscribed", O: "monitor" });
  return table(panel, "No client is connected.", [
    [
      "Name",
      "name",
      (row) => [
        ...kinds.filter(([flag]) => row.flags?.includes(flag)).map(([, kind]) => element("small", kind)),
        name(row.name || row["lib-name"] || `#${row.id}`),
      ],
    ],
    ["Address", "faint.optional", (row) => row.addr ?? ""],
    ["User", "faint.optional", (row) => row.user?.slice(0, 24) ?? ""],
    ["Last", "faint.optional", (row) => (row.cmd === "NULL" ? "" : (row.cmd?.replace("|", " ").toUpperCase() ?? ""))],
    ["Idle", "faint.number", (row) => duration(Number(row.idle))],
    ["Commands", "number", (row) => count(Number(row["tot-cmds"]))],
    ["Memory", "number", (row) => bytes(Number(row["tot-mem"]))],
  ]);
}

/**
 * @param {Fields} info
 * @param {number} now the server's Unix time
 */
export function persistence(info, now) {
  /** @type {(tone: Tone, text: string) => Content} */
  const state = (tone, text) => element(`span.dot.${tone}`, text);
  /** @type {(isRunning?: string, status?: string, jobs?: string, seconds?: string) => Content} */
  const job = (isRunning, status, jobs, seconds) => {
    if (isRunning === "1") return state("note", `under way, ${percent(Number(info.current_fork_perc) / 100)}`);
    if (status === "err") return state("bad", "the last one failed");
    if (Number(jobs) === 0) return "none since the start";
    return state("good", `${jobs} done, the last in ${Number(seconds) < 1 ? "under 1 s" : duration(Number(seconds))}`);
  };
  const log = info.aof_last_write_status === "err" ? state("bad", "cannot be written") : state("good", "on");
  /** @type {[string, Content | false][]} */
  const rows = [
    [
      "Snapshots",
      job(info.rdb_bgsave_in_progress, info.rdb_last_bgsave_status, info.rdb_saves, info.rdb_last_bgsave_time_sec),
    ],
    ["Last snapshot", Number(info.rdb_saves) > 0 && `${duration(now - Number(info.rdb_last_save_time))} ago`],
    ["Not in a snapshot", counted(Number(info.rdb_changes_since_last_save), "change")],
    ["Append-only file", info.aof_enabled === "1" ? log : "off"],
    ["Its size", info.aof_enabled === "1" && bytes(Number(info.aof_current_size))],
    [
      "Rewrites",
      info.aof_enabled === "1" &&
        job(
          info.aof_rewrite_in_progress,
          info.aof_last_bgrewrite_status,
          info.aof_rewrites,
          info.aof_last_rewrite_time_sec,
        ),
    ],
    ["Last load", counted(Number(info.rdb_last_load_keys_loaded), "key")],
  ];
  return element("dl", ...rows.flatMap(([term, value]) => (value ? [element("dt", term), element("dd", value)] : [])));
}
