// The recent readings of INFO, and the rates between them.

export const KEPT_MS = 5 * 60_000;
const RECENT_MS = 60_000;

/** @typedef {{ time: number, info: Fields, buckets: Buckets }} Reading */
/** @typedef {{ time: number, values: Record<string, number> }} Point */

/**
 * The parts of a field like `keys=3,expires=2`.
 * @param {string | undefined} field
 * @returns {Fields}
 */
export function parts(field) {
  return Object.fromEntries((field ?? "").split(",").map((part) => part.split("=")));
}

/**
 * The parts of each field whose name is a prefix and a number.
 * @param {Fields} info
 * @param {string} prefix
 */
export function numbered(info, prefix) {
  const pattern = new RegExp(`^${prefix}\\d+$`);
  return Object.keys(info)
    .filter((name) => pattern.test(name))
    .map((name) => parts(info[name]));
}

/**
 * The memory that counts against `maxmemory`.
 * @param {Fields} info
 */
export function usedMemory(info) {
  return Number(info.used_memory) - Number(info.mem_not_counted_for_evict);
}

/** @param {Fields} info */
export function census(info) {
  /** @param {string} part */
  const total = (part) => numbered(info, "db").reduce((sum, db) => sum + Number(db[part]), 0);
  return { keys: total("keys"), expiring: total("expires") };
}

/** What happened between two readings. */
export class Span {
  /**
   * @param {Reading} first
   * @param {Reading} last
   */
  constructor(first, last) {
    this.first = first;
    this.last = last;
    this.seconds = this.growth("server_time_usec") / 1e6;
  }

  /**
   * @param {string} field
   * @param {string} [part]
   */
  growth(field, part) {
    /** @param {Reading} reading */
    const figure = ({ info }) => Number((part ? parts(info[field])[part] : info[field]) ?? 0);
    return figure(this.last) - figure(this.first);
  }

  /**
   * @param {string} field
   * @param {string} [part]
   */
  rate(field, part) {
    return this.growth(field, part) / this.seconds;
  }

  get lookups() {
    return this.growth("keyspace_hits") + this.growth("keyspace_misses");
  }

  get hitRatio() {
    return this.growth("keyspace_hits") / this.lookups;
  }

  /**
   * In microseconds. A bucket spans a power of two, within which calls are taken to be spread evenly.
   * @param {number} share
   */
  percentile(share) {
    const before = new Map(this.first.buckets);
    const added = this.last.buckets.map(([bound, calls]) => [bound, calls - (before.get(bound) ?? 0)]);
    let rank = share * added.reduce((sum, [, calls]) => sum + calls, 0);
    for (const [bound, calls] of added) {
      if (calls > 0 && rank <= calls) return (bound * (1 + rank / calls)) / 2;
      rank -= calls;
    }
    return NaN;
  }
}

export class History {
  /** @type {Point[]} */
  points = [];
  /** @type {Reading[]} */
  #readings = [];

  /** @param {Reading} reading */
  add(reading) {
    const { time, info } = reading;
    const last = this.#readings.at(-1);
    const step = last && new Span(last, reading);
    // After a restart or CONFIG RESETSTAT the counters begin again.
    const goesOn = step && last.info.run_id === info.run_id && step.growth("total_commands_processed") >= 0;
    const rates = goesOn && {
      commands: step.rate("total_commands_processed"),
      errors: step.rate("total_error_replies"),
      p99: step.percentile(0.99),
      p50: step.percentile(0.5),
      hits: step.hitRatio,
      evicted: step.rate("evicted_keys"),
      expired: step.rate("expired_keys"),
      output: step.rate("total_net_output_bytes"),
      input: step.rate("total_net_input_bytes"),
    };
    this.#readings = [...this.#readings.filter((old) => goesOn && time - old.time < RECENT_MS), reading];
    // The very first point has no rates, and only stands in until there are some.
    if (this.points.length === 1 && !("commands" in this.points[0].values)) this.points = [];
    this.#plot({ time, values: { ...rates, memory: usedMemory(info) } });
  }

  /** Leaves a gap in the charts. */
  interrupt() {
    this.#readings = [];
    if (this.points.length > 0) this.#plot({ time: Date.now(), values: {} });
  }

  /** The last minute, or as much of it as has been seen. */
  get recent() {
    const last = this.#readings.at(-1);
    return last && new Span(this.#readings[0], last);
  }

  /** @param {Point} point */
  #plot(point) {
    this.points = [...this.points.filter((old) => point.time - old.time <= KEPT_MS), point];
  }
}
