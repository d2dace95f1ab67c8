// What `src/panels.rs` sends. Every string is already escaped for reading, but is not markup.

type Panel<T> = { value: T; error?: undefined; age?: number } | { value?: undefined; error: string; age?: undefined };

/** The fields of INFO and CLUSTER INFO, or of a line of CLIENT LIST. */
type Fields = Record<string, string | undefined>;

/** Ascending bounds in microseconds, each with the calls in its bucket. */
type Buckets = [number, number][];

interface Figures {
  info: Panel<Fields>;
  latency: Panel<Buckets>;
}

interface Lists {
  clients: Panel<Fields[]>;
  hot: Panel<{ db: number; key: string; "reads-per-second": number; "writes-per-second": number }[]>;
  slow: Panel<[id: number, time: number, usec: number, words: string[], address: string, name: string][]>;
  shards: Panel<Shard[]>;
  myId: Panel<string>;
}

interface Shard {
  slots: number[];
  nodes: { id: string; endpoint: string; port?: number; "tls-port"?: number; role: string; health: string }[];
}

interface Walks {
  big: Panel<{ db: number; key: string; type: string; bytes: number; elements: number; ttl: number }[]> | null;
  prefixes: Panel<{ prefix: string; keys: number; bytes: number; "without-ttl": number }[]> | null;
}

type Tone = "good" | "note" | "warning" | "bad";
type Content = Node | string;
