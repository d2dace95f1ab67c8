//! Hit ratios: a client reads each key of a trace, and stores those that it misses.
//!
//! All servers go through a trace side by side, at a pace that lets a cache last some seconds, since Redis's LRU tells
//! time in whole seconds.

mod models;
mod traces;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ochre_testkit::{Client, Peer, Server, encode};

use self::traces::Trace;
use super::Bench;
use super::report::{Table, Verdict};

/// In this Redis holds a tenth of the popular keys.
const MAXMEMORY: &str = "9mb";
const VALUE: &[u8] = &[b'v'; 100];
const BATCH: usize = 200;
const REQUESTS_PER_SECOND: u32 = 60_000;
/// The share of a trace that only warms the caches.
const WARM_UP: f64 = 0.25;

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!(
        "Hits in percent, at maxmemory {MAXMEMORY}. The adaptive policy is held to as many keys as Redis has, and so are \
         the models, which are exact and simulated."
    );
    let mut table = Table::new(title, &[&["ochre", "Redis", "Valkey", "model", "points ahead"]]);
    for trace in Trace::ALL.into_iter().filter(|trace| bench.wants(trace.name())) {
        eprintln!("replaying the trace with {}", trace.name());
        let mut caches = Vec::new();
        for policy in ["allkeys-lru", "allkeys-lfu"] {
            let arguments = ["--maxmemory", MAXMEMORY, "--maxmemory-policy", policy];
            caches.extend(bench.start_contestants(&bench.cores.both(), &arguments)?.map(Cache::new));
        }
        let arguments = ["--maxmemory", MAXMEMORY, "--maxmemory-policy", "allkeys-adaptive"];
        caches.push(Cache::new(bench.start_ochre(&bench.cores.both(), &arguments)?));
        let keys = trace.keys();
        let counted = replay(&keys, &mut caches)?;

        let [ochre_lru, redis_lru, valkey_lru, ochre_lfu, redis_lfu, valkey_lfu, adaptive] =
            std::array::from_fn(|index| 100.0 * caches[index].hits as f64 / counted as f64);
        let capacity = caches[REDIS].keys.iter().sum::<usize>() / caches[REDIS].keys.len();
        let most = caches[ADAPTIVE].keys.iter().max().context("no size was taken")?;
        ensure!(*most <= capacity, "the adaptive policy had {most} keys, and {} only {capacity}", Peer::Redis);
        let model = |mut model: Box<dyn models::Model>| {
            let hits =
                keys.iter().enumerate().filter(|&(index, &key)| model.read(key) && index >= keys.len() - counted);
            Some(100.0 * hits.count() as f64 / counted as f64)
        };
        let mut add = |name: &str, figures: [Option<f64>; 4], lead: f64, target: f64| {
            let cells =
                figures.into_iter().chain([Some(lead)]).map(|it| it.map_or(String::new(), |it| format!("{it:.1}")));
            table.add(&format!("{}: {name}", trace.name()), cells, Verdict::at_least(target, lead));
        };
        let exact_lru = model(models::lru(capacity));
        if trace == Trace::Scans {
            add("LRU", [Some(ochre_lru), Some(redis_lru), Some(valkey_lru), exact_lru], ochre_lru - redis_lru, 0.0);
            add("LFU", [Some(ochre_lfu), Some(redis_lfu), Some(valkey_lfu), None], ochre_lfu - redis_lfu, 0.0);
            add(
                "adaptive against LRU",
                [Some(adaptive), Some(redis_lru), Some(valkey_lru), exact_lru],
                adaptive - redis_lru,
                5.0,
            );
        }
        let (redis, valkey) = (redis_lru.max(redis_lfu), valkey_lru.max(valkey_lfu));
        add(
            "adaptive against the better of both",
            [Some(adaptive), Some(redis), Some(valkey), None],
            adaptive - redis,
            -1.0,
        );
        for (name, rival) in [("S3-FIFO", models::s3_fifo(capacity)), ("SIEVE", models::sieve(capacity))] {
            let rival = model(rival);
            add(
                &format!("adaptive against {name}"),
                [Some(adaptive), None, None, rival],
                adaptive - rival.unwrap_or(0.0),
                -1.0,
            );
        }
    }
    Ok(table)
}

/// Among the caches.
const REDIS: usize = 1;
const ADAPTIVE: usize = 6;

struct Cache {
    _server: Server,
    client: Client,
    hits: usize,
    /// Its number of keys, now and then after the warm-up.
    keys: Vec<usize>,
}

/// Returns how many of the requests were counted.
fn replay(keys: &[u32], caches: &mut [Cache]) -> anyhow::Result<usize> {
    let (start, first_counted) = (Instant::now(), ((keys.len() / BATCH) as f64 * WARM_UP) as usize);
    for (number, batch) in keys.chunks(BATCH).enumerate() {
        let due = start + Duration::from_secs(1) * (number * BATCH) as u32 / REQUESTS_PER_SECOND;
        sleep(due.saturating_duration_since(Instant::now()));
        let names = Vec::from_iter(batch.iter().map(|key| format!("key:{key:08}")));
        let reads = Vec::from_iter(names.iter().flat_map(|name| encode(["GET", name])));
        caches.iter_mut().try_for_each(|cache| cache.client.try_send_raw(&reads))?;
        let misses = caches.iter_mut().map(|cache| cache.store_misses(&names)).collect::<anyhow::Result<Vec<_>>>()?;
        for (cache, misses) in caches.iter_mut().zip(misses) {
            ensure!((0..misses).all(|_| !cache.client.read().is_error()), "a write was refused");
            if number >= first_counted {
                cache.hits += batch.len() - misses;
                let size = number.is_multiple_of(50).then(|| cache.size());
                cache.keys.extend(size);
            }
        }
        if number < first_counted && number.is_multiple_of(50) {
            match_size(caches);
        }
    }
    Ok(keys.len() - first_counted * BATCH)
}

/// Sets the limit under which the adaptive policy holds a little fewer keys than Redis, once that is full.
fn match_size(caches: &mut [Cache]) {
    if caches[REDIS].figure("evicted_keys") == 0 {
        return;
    }
    let (wanted, ours) = (caches[REDIS].size() * 98 / 100, &mut caches[ADAPTIVE]);
    let limit = ours.figure("used_memory") + wanted * VALUE.len() - ours.size() * VALUE.len();
    ours.client.run(&format!("CONFIG SET maxmemory {limit}"));
}

impl Cache {
    fn new(server: Server) -> Self {
        Self { client: server.client(), _server: server, hits: 0, keys: Vec::new() }
    }

    /// Takes the replies to a batch of reads, sends a write for each key that was missing, and gives their number.
    fn store_misses(&mut self, names: &[String]) -> anyhow::Result<usize> {
        let mut missing = Vec::from_iter(names.iter().filter(|_| self.client.read().is_null()));
        // A client that waited for each reply would have missed a key only once.
        missing.sort_unstable();
        missing.dedup();
        let writes = missing.iter().flat_map(|name| encode([b"SET", name.as_bytes(), VALUE]));
        self.client.try_send_raw(Vec::from_iter(writes))?;
        Ok(missing.len())
    }

    fn size(&mut self) -> usize {
        self.client.run("DBSIZE").integer() as usize
    }

    fn figure(&mut self, name: &str) -> usize {
        self.client.info(name).parse().expect("the field is a number")
    }
}
