// Fetches the data again and again, and keeps the page in step with it.

import { Chart } from "./chart.js";
import { byId, element, empty, fill, reason } from "./dom.js";
import { findings } from "./findings.js";
import { bytes, count, counted, duration, microseconds, percent } from "./format.js";
import { History, census, usedMemory } from "./history.js";
import * as tables from "./tables.js";
import { topology } from "./topology.js";

/** @import { Finding } from "./findings.js" */
/** @typedef {{ figures: Figures, lists: Lists, walks: Walks }} Groups */

const PERIOD_MS = { figures: 1000, lists: 3000, walks: 5000 };
const TIME_LIMIT_MS = 8000;

const charts = {
  requests: new Chart({
    title: "Requests",
    series: [
      ["commands", "a second"],
      ["errors", "errors"],
    ],
    format: count,
    idle: "",
  }),
  latency: new Chart({
    title: "Latency",
    series: [
      ["p99", "p99"],
      ["p50", "median"],
    ],
    format: microseconds,
    idle: "No commands to time.",
  }),
  hits: new Chart({
    title: "Hit ratio",
    series: [["hits", "of reads"]],
    format: percent,
    top: 1,
    idle: "Nothing is being read.",
  }),
  memory: new Chart({ title: "Memory", series: [["memory", "in use"]], format: bytes, isBinary: true, idle: "" }),
  removals: new Chart({
    title: "Evictions and expiries",
    series: [
      ["evicted", "evicted"],
      ["expired", "expired"],
    ],
    format: count,
    idle: "",
  }),
  network: new Chart({
    title: "Network",
    series: [
      ["output", "out"],
      ["input", "in"],
    ],
    format: bytes,
    isBinary: true,
    idle: "",
  }),
};

/** All that belongs to one login, or to none. The password is kept nowhere else, and ends with the page. */
class Watch {
  #ended = new AbortController();
  /** @type {Record<string, string>} */
  #headers = {};
  #history = new History();
  /** @type {Partial<Groups>} */
  #data = {};
  /** @type {Finding | undefined} */
  #outage;

  /** @param {string} [credentials] a user, a colon and a password */
  constructor(credentials) {
    if (credentials !== undefined) {
      this.#headers.authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(credentials)))}`;
    }
    void this.#start();
  }

  end() {
    this.#ended.abort();
  }

  async #start() {
    // A wrong password is tried only once.
    await this.#fetch("figures");
    void this.#poll("figures", PERIOD_MS.figures);
    void this.#poll("lists", 0);
    void this.#poll("walks", 0);
  }

  /**
   * @param {keyof Groups} group
   * @param {number} restMs
   */
  async #poll(group, restMs) {
    for (; !this.#ended.signal.aborted; restMs = PERIOD_MS[group]) {
      await new Promise((resolve) => setTimeout(resolve, restMs));
      // For a tab in the background, only the charts are worth the server's time.
      if (group === "figures" || !document.hidden) await this.#fetch(group);
    }
  }

  /** @param {keyof Groups} group */
  async #fetch(group) {
    const signal = AbortSignal.any([this.#ended.signal, AbortSignal.timeout(TIME_LIMIT_MS)]);
    // An address that has credentials in it cannot be fetched.
    const url = new URL(`page/data/${group}`, location.origin + location.pathname);
    const { status, text } = await fetch(url, { headers: this.#headers, signal })
      .then(async (response) => ({ status: response.status, text: await response.text() }))
      .catch(() => ({ status: 0, text: "" }));
    if (this.#ended.signal.aborted) return;
    if (status === 401) {
      askForLogin(this.#headers.authorization ? "The user or the password is wrong, or the user is disabled." : "");
      return;
    }
    if (status === 200) this.#data[group] = JSON.parse(text);
    if (group === "figures") this.#record(status, text);
    this.#show(group);
  }

  /**
   * @param {number} status
   * @param {string} text
   */
  #record(status, text) {
    const { info, latency } = this.#data.figures ?? {};
    this.#outage = undefined;
    if (status === 200 && info?.value) {
      this.#history.add({ time: Date.now(), info: info.value, buckets: latency?.value ?? [] });
      return;
    }
    this.#history.interrupt();
    if (status === 403 || status === 503) {
      this.#outage = ["bad", "The server gives no figures", text];
    } else if (status !== 200) {
      this.#outage = [
        "bad",
        "The server cannot be reached",
        "Trying again every second. The figures below are the last that it gave.",
      ];
    } else if (info?.error?.startsWith("BUSY")) {
      this.#outage = ["bad", "A script is holding the server", info.error];
    }
  }

  /** @param {keyof Groups} group the one that is new */
  #show(group) {
    const { figures, lists, walks } = this.#data;
    const [recent, outage] = [this.#history.recent, this.#outage];
    const now = Number(figures?.info.value?.server_time_usec ?? Date.now() * 1000) / 1e6;
    setState(outage ? "lost" : "live");
    byId("sign-out").hidden = !this.#headers.authorization;

    const refusal = reason(figures?.info.error ?? "");
    /** @type {Finding[]} */
    const found = outage
      ? [outage]
      : recent
        ? findings(recent, lists, walks)
        : [["note", "This view is partial", refusal]];
    if (found.length === 0) {
      const panels = [lists?.hot, lists?.slow, lists?.clients, walks?.big, walks?.prefixes];
      const isPartial = panels.some((panel) => panel?.error?.startsWith("NOPERM"));
      const scope = isPartial
        ? "As far as this user may see."
        : "Memory, keys, clients, errors, disks and replicas are checked.";
      found.push(["good", "Nothing looks wrong", scope]);
    }
    fill(
      "findings",
      ...found.map(([tone, headline, advice]) =>
        element(`li.${tone}`, element("strong.dot", headline), element("p", advice)),
      ),
    );
    if (outage && figures) return;

    if (group === "figures") this.#showFigures(refusal, now);
    if (group === "lists" || !lists) {
      fill("hot", tables.hotKeys(lists?.hot));
      fill("slow", tables.slowLog(lists?.slow, now));
      fill("clients", tables.clients(lists?.clients));
    }
    if (group === "walks" || !walks) {
      fill("big", tables.bigKeys(walks?.big));
      fill("prefixes", tables.prefixes(walks?.prefixes));
      for (const name of /** @type {const} */ (["big", "prefixes"])) {
        const age = walks?.[name]?.age;
        fill(`${name}-age`, age === undefined ? "" : age < 2 ? "just now" : `${duration(age)} ago`);
      }
    }
  }

  /**
   * @param {string} refusal
   * @param {number} now
   */
  #showFigures(refusal, now) {
    const { recent, points } = this.#history;
    if (!recent) {
      for (const chart of Object.values(charts)) chart.show([], { refusal: "This needs INFO." });
      for (const id of ["commands", "persistence", "topology"]) fill(id, empty(refusal));
      for (const id of ["facts", "client-count"]) fill(id);
      return;
    }
    const { info } = recent.last;
    const [limit, isSentinel] = [Number(info.maxmemory), info.redis_mode === "sentinel"];
    const role = isSentinel
      ? "sentinel"
      : `${info.redis_mode === "cluster" ? "cluster " : ""}${info.role === "master" ? "primary" : "replica"}`;
    const facts = [
      `${role} on port ${info.tcp_port}`,
      ...(isSentinel ? [] : [counted(census(info).keys, "key")]),
      counted(Number(info.workers), "worker"),
      `up ${duration(Number(info.uptime_in_seconds))}`,
      `version ${info.ochre_version}`,
    ];
    fill("facts", ...facts.map((fact) => element("li", fact)));
    document.title = `ochre · ${location.hostname}:${info.tcp_port}`;
    document.body.dataset.mode = info.redis_mode;

    const cores = recent.rate("used_cpu_user") + recent.rate("used_cpu_sys");
    charts.requests.show(points, { note: Number.isFinite(cores) ? `${cores.toFixed(2)} cores busy` : "" });
    charts.latency.show(points, {
      note: "inside the server",
      refusal: this.#data.figures?.latency.error && "This needs LATENCY HISTOGRAM.",
    });
    charts.hits.show(points, {
      note: recent.lookups > 0 ? `${count(recent.rate("keyspace_misses"))} misses a second` : "",
    });
    charts.memory.show(points, {
      limit,
      note: limit > 0 ? `${percent(usedMemory(info) / limit)} of the ${bytes(limit)} limit` : "no limit",
    });
    charts.removals.show(points, { note: `a second, under ${info.maxmemory_policy}` });
    charts.network.show(points, { note: "a second" });

    fill("client-count", `${info.connected_clients} connected, ${info.blocked_clients} blocked`);
    fill("commands", tables.commands(recent));
    fill("persistence", tables.persistence(info, now));
    const [title, ...picture] = topology(info, this.#data.lists);
    fill("topology-title", title);
    fill("topology", ...picture);
  }
}

/** @param {"live" | "lost" | "login"} state */
function setState(state) {
  if (document.body.dataset.state === state) return;
  document.body.dataset.state = state;
  byId("state").className = { live: "dot good", lost: "dot bad", login: "" }[state];
  byId("state").textContent = { live: "Live", lost: "No answer", login: "" }[state];
}

/** @param {string} error */
function askForLogin(error) {
  watch.end();
  setState("login");
  // The next user must find nothing of what this one saw.
  getSelection()?.removeAllRanges();
  for (const node of document.querySelectorAll("#facts, #findings, #panels div[id], #panels small[id]"))
    node.replaceChildren();
  for (const chart of Object.values(charts)) chart.show([], {});
  byId("sign-out").hidden = true;
  byId("login-error").textContent = error;
  byId(error ? "password" : "user").focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const [user, password] = ["user", "password"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
  watch.end();
  watch = new Watch(`${user.value}:${password.value}`);
  password.value = "";
});
byId("sign-out").addEventListener("click", () => askForLogin(""));

const { dataset } = document.documentElement;
dataset.theme = localStorage.getItem("theme") ?? "";
byId("theme").addEventListener("click", () => {
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
});

for (const chart of [charts.hits, charts.memory, charts.removals, charts.latency]) chart.card.classList.add("data");
byId("charts").append(...Object.values(charts).map((chart) => chart.card));
let watch = new Watch();
