//! The figures of memory: MEMORY STATS, PURGE and MALLOC-STATS, and the section of INFO.

use std::sync::atomic::Ordering;

use super::info::Report;
use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::error::Outcome;
use crate::host::Memory;
use crate::key::DbId;
use crate::memory::Overhead;
use crate::reclaim;

commands! {
    group: "server";

    /// Says what the memory is used for, and how much the allocator holds beyond that.
    "MEMORY|STATS" => stats { since: "4.0.0", complexity: "O(1)",
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }

    /// Gives the allocator's free pages back to the system at once.
    "MEMORY|PURGE" => purge { since: "4.0.0", complexity: "O(N) for N free pages",
        tips: "request_policy:all_shards response_policy:all_succeeded" }

    /// Gives the allocator's own report.
    "MEMORY|MALLOC-STATS" => malloc_stats { since: "4.0.0", complexity: "O(N) for N arenas",
        tips: "nondeterministic_output request_policy:all_shards response_policy:special" }
}

/// A key's part of a bucket at the average load.
const TABLE_BYTES_PER_KEY: u64 = 11;

struct Figures {
    allocator: Memory,
    used: u64,
    peak: u64,
    start_up: u64,
    clients: u64,
    journal: u64,
    /// The backlog up to its size, and what lagging replicas keep beyond that.
    backlog: u64,
    replicas: u64,
    machines: [u64; 2],
    /// The number of keys in each database that has any.
    keys: Vec<(u32, u64)>,
}

impl Figures {
    fn of(cx: &Context<'_>) -> Self {
        let (engine, (used, peak)) = (cx.engine, cx.engine.used_and_peak_bytes());
        let keys = (0..cx.config.databases).map(|db| (db, engine.unreserved_census(DbId(db)).keys.unsigned_abs()));
        let stream = engine.replication_status().backlog.map_or(0, |backlog| backlog.memory_bytes);
        let replicas = engine.bytes_of(Overhead::Replicas).min(stream);
        Self {
            backlog: stream - replicas,
            replicas,
            allocator: engine.host.memory(),
            used,
            peak,
            start_up: engine.budget.start_up_bytes.load(Ordering::Relaxed),
            clients: engine.client_memory_bytes() as u64,
            journal: engine.bytes_of(Overhead::Journal) + engine.bytes_of(Overhead::Log),
            machines: [engine.scripts.cache.figures(), engine.scripts.libraries.figures()].map(|it| it.bytes as u64),
            keys: keys.filter(|&(_, keys)| keys > 0).collect(),
        }
    }

    fn key_count(&self) -> u64 {
        self.keys.iter().map(|&(_, keys)| keys).sum()
    }

    fn overhead(&self) -> u64 {
        let tables = self.key_count() * TABLE_BYTES_PER_KEY;
        let buffers = self.clients + self.journal + self.backlog + self.replicas;
        (self.start_up + buffers + self.machines[0] + self.machines[1] + tables).min(self.used)
    }

    fn dataset(&self) -> u64 {
        self.used - self.overhead()
    }

    fn growth(&self) -> u64 {
        self.used.saturating_sub(self.start_up)
    }

    /// Each layer against the one within it, under the names of INFO and of MEMORY STATS.
    fn layers(&self) -> [([&'static str; 2], [&'static str; 2], f64, i64); 4] {
        let Memory { allocated_bytes, active_bytes, held_bytes, resident_bytes, .. } = self.allocator;
        let layer =
            |info, stats, outer: u64, inner: u64| (info, stats, ratio(outer, inner), outer as i64 - inner as i64);
        [
            layer(
                ["allocator_frag_ratio", "allocator_frag_bytes"],
                ["allocator-fragmentation.ratio", "allocator-fragmentation.bytes"],
                active_bytes,
                allocated_bytes,
            ),
            layer(
                ["allocator_rss_ratio", "allocator_rss_bytes"],
                ["allocator-rss.ratio", "allocator-rss.bytes"],
                held_bytes,
                active_bytes,
            ),
            layer(
                ["rss_overhead_ratio", "rss_overhead_bytes"],
                ["rss-overhead.ratio", "rss-overhead.bytes"],
                resident_bytes,
                held_bytes,
            ),
            layer(
                ["mem_fragmentation_ratio", "mem_fragmentation_bytes"],
                ["fragmentation", "fragmentation.bytes"],
                resident_bytes,
                self.used,
            ),
        ]
    }
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let figures = Figures::of(cx);
    let Figures { allocator, used, peak, .. } = figures;
    let counts = [
        ("peak.allocated", peak),
        ("total.allocated", used),
        ("startup.allocated", figures.start_up),
        ("replication.backlog", figures.backlog),
        ("clients.slaves", figures.replicas),
        ("clients.normal", figures.clients),
        ("aof.buffer", figures.journal),
        ("lua.caches", figures.machines[0]),
        ("functions.caches", figures.machines[1]),
        ("overhead.total", figures.overhead()),
        ("keys.count", figures.key_count()),
        ("keys.bytes-per-key", figures.growth().checked_div(figures.key_count()).unwrap_or(0)),
        ("dataset.bytes", figures.dataset()),
        ("allocator.allocated", allocator.allocated_bytes),
        ("allocator.active", allocator.active_bytes),
        ("allocator.resident", allocator.held_bytes),
    ];
    let shares =
        [("dataset.percentage", ratio(figures.dataset(), figures.growth())), ("peak.percentage", ratio(used, peak))];
    let (layers, reply) = (figures.layers(), &mut *cx.reply);
    reply.map(counts.len() + figures.keys.len() + shares.len() + 2 * layers.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply.integer(count);
    }
    for &(db, keys) in &figures.keys {
        reply.bulk(format!("db.{db}"));
        reply.map(2);
        // Deadlines lie in the entries, and have no table.
        for (name, bytes) in
            [("overhead.hashtable.main", keys * TABLE_BYTES_PER_KEY), ("overhead.hashtable.expires", 0)]
        {
            reply.bulk(name);
            reply.integer(bytes);
        }
    }
    for (name, share) in shares {
        reply.bulk(name);
        reply.double(100.0 * share);
    }
    for (_, [ratio_name, bytes_name], ratio, bytes) in layers {
        reply.bulk(ratio_name);
        reply.double(ratio);
        reply.bulk(bytes_name);
        reply.integer(bytes);
    }
    Ok(())
}

fn purge(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.host.hand_off();
    cx.engine.host.purge();
    cx.reply.ok();
    Ok(())
}

fn malloc_stats(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.engine.host.hand_off();
    cx.reply.verbatim(cx.engine.host.allocator_report());
    Ok(())
}

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    let figures = Figures::of(cx);
    let Figures { allocator, used, peak, machines: [scripts, functions], .. } = figures;
    let percent = |part, whole| format!("{:.2}%", 100.0 * ratio(part, whole));
    report.add_bytes("used_memory", used);
    report.add_bytes("used_memory_rss", allocator.resident_bytes);
    report.add_bytes("used_memory_peak", peak);
    report.add("used_memory_peak_perc", percent(used, peak));
    report.add("used_memory_overhead", figures.overhead());
    report.add("used_memory_startup", figures.start_up);
    report.add("used_memory_dataset", figures.dataset());
    report.add("used_memory_dataset_perc", percent(figures.dataset(), figures.growth()));
    report.add("allocator_allocated", allocator.allocated_bytes);
    report.add("allocator_active", allocator.active_bytes);
    report.add("allocator_resident", allocator.held_bytes);
    report.add_bytes("total_system_memory", allocator.system_bytes);
    report.add_bytes("used_memory_lua", scripts);
    report.add("used_memory_vm_eval", scripts);
    report.add("used_memory_vm_functions", functions);
    report.add_bytes("used_memory_vm_total", scripts + functions);
    let libraries = cx.engine.scripts.libraries.figures();
    report.add("number_of_cached_scripts", cx.engine.scripts.cache.figures().sources);
    report.add("number_of_functions", libraries.functions);
    report.add("number_of_libraries", libraries.sources);
    report.add_bytes("maxmemory", cx.config.maxmemory);
    report.add("maxmemory_policy", cx.config.maxmemory_policy);
    for ([ratio_name, bytes_name], _, ratio, bytes) in figures.layers() {
        report.add(ratio_name, format_args!("{ratio:.2}"));
        report.add(bytes_name, bytes);
    }
    report.add("mem_not_counted_for_evict", cx.engine.overhead_bytes());
    report.add("mem_replication_backlog", figures.backlog);
    report.add("mem_total_replication_buffers", figures.backlog + figures.replicas);
    report.add("mem_clients_slaves", figures.replicas);
    report.add("mem_clients_normal", figures.clients);
    report.add("mem_aof_buffer", figures.journal);
    report.add("mem_allocator", "jemalloc");
    report.add("active_defrag_running", u8::from(cx.engine.budget.defragmentation.is_running.load(Ordering::Relaxed)));
    report.add("lazyfree_pending_objects", reclaim::PENDING.load(Ordering::Acquire));
    report.add("lazyfreed_objects", reclaim::FREED.load(Ordering::Relaxed));
}
