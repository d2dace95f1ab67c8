//! Keeps the resident size near the size of the data.
//!
//! The allocator cuts pages into slots of one size, and can give a page back only when all of them are free. When the
//! sizes of values change, a few lasting keys pin each page of the old size. The defragmenter moves what lies in the
//! emptier pages to new allocations.
//!
//! Tables are in hash order, so a plain sweep would empty nearly no page before its very end, and double the memory
//! meanwhile. A *round* is therefore sixteen sweeps, each of which moves only what lies in one sixteenth of the
//! addresses. A sweep reads the buckets, where the addresses are, and no small entry that it does not move.
//!
//! Under `maxmemory`, writers can fragment faster than one thread repairs. They then wait, for as long as rounds help.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ochre_config::Config;
use ochre_values::{ChunkCursor, Entry, SweepCursor};

use crate::engine::Engine;
use crate::host::{Host, Memory};
use crate::key::{DbId, KEY_SHARDS, Key};
use crate::lock::ShardId;

/// Needs a thread of its own, whose allocations bypass any cache of lately freed slots.
pub struct Defragmenter {
    engine: Arc<Engine>,
    round: Option<Round>,
    /// The waste that the last round could not remove. No other starts until there is clearly more.
    stubborn_bytes: u64,
    /// The limit, and the fewest bytes of pages in use since it was set. Writers answer only for growth beyond both.
    floor: (u64, u64),
    /// The number of writes at the last look.
    changes: i64,
}

/// What INFO shows.
#[derive(Default)]
pub(crate) struct Defragmentation {
    pub(crate) is_running: AtomicBool,
    pub(crate) moved: AtomicU64,
    pub(crate) left: AtomicU64,
}

#[derive(Default)]
struct Round {
    part: usize,
    shard: u16,
    db: DbId,
    cursor: SweepCursor,
    /// Values of the current table with more chunks than one step takes.
    long: Vec<(Box<[u8]>, ChunkCursor)>,
    moved: u64,
    least_waste_bytes: u64,
    first_waste_bytes: u64,
}

/// Decides what moves.
struct Mover<'a> {
    host: &'a dyn Host,
    part: usize,
    /// What lies in fuller pages than this stays.
    max_fullness: f32,
    moved: u64,
    left: u64,
}

const PARTS: usize = 16;
/// Addresses go to the parts in blocks of 2 MiB, which few runs of pages straddle.
const BLOCK_BITS: u32 = 21;
/// What lies in pages that are less full than the average moves, but the bar stays between these.
const FULLNESS_BAR: (f32, f32) = (0.8, 0.95);
/// A step holds a shard for at most 128 entries with this many chunks each, or for eight times that of one value.
const CHUNKS_PER_ENTRY: usize = 4;
/// How often the allocator is asked for its figures during a round or writes, and otherwise.
const BUSY_PERIOD: Duration = Duration::from_millis(10);
const IDLE_PERIOD: Duration = Duration::from_millis(100);

/// The waste, as a share of `maxmemory` and at least, from which the defragmenter works, and from which writers wait.
const WORKING: Margin = Margin { percent: 6, min_bytes: 16 << 20 };
const CROWDED: Margin = Margin { percent: 12, min_bytes: 64 << 20 };
/// Likewise the free pages that are given back at once, rather than over the next ten seconds.
const PURGING: Margin = Margin { percent: 2, min_bytes: 8 << 20 };

struct Margin {
    percent: u64,
    min_bytes: u64,
}

impl Defragmenter {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), round: None, stubborn_bytes: 0, floor: (0, 0), changes: 0 }
    }

    /// Works for a few milliseconds, if there is work, and says how long to rest.
    pub fn pass(&mut self) -> Duration {
        let engine = Arc::clone(&self.engine);
        let (config, host) = (engine.config(), &*engine.host);
        if config.maxmemory == 0 && !config.activedefrag {
            (self.round, self.floor) = (None, (0, 0));
            self.publish(false);
            return IDLE_PERIOD;
        }
        let memory = host.memory();
        let limit = (config.maxmemory != 0)
            .then(|| config.maxmemory.saturating_add(engine.overhead_bytes() + host.scratch_bytes()));
        let waste_bytes = memory.active_bytes.saturating_sub(memory.allocated_bytes);
        let is_past =
            |margin: Margin| limit.is_some_and(|limit| margin.is_passed(limit, memory.active_bytes, waste_bytes));
        if limit
            .is_some_and(|limit| PURGING.is_passed(limit, memory.active_bytes + memory.dirty_bytes, memory.dirty_bytes))
        {
            host.purge();
        }

        let (is_pressing, is_asked_for) = (is_past(WORKING), is_asked_for(&config, &memory, waste_bytes));
        self.stubborn_bytes = self.stubborn_bytes.min(waste_bytes);
        let is_new = waste_bytes - self.stubborn_bytes > self.stubborn_bytes / 4;
        if self.round.is_none() && (is_pressing || is_asked_for) && is_new {
            self.round =
                Some(Round { least_waste_bytes: u64::MAX, first_waste_bytes: waste_bytes, ..Round::default() });
        }
        let least_bytes = if self.floor.0 == config.maxmemory { self.floor.1 } else { u64::MAX };
        self.floor = (config.maxmemory, least_bytes.min(memory.active_bytes));
        let is_crowded = |limit: u64| CROWDED.is_passed(limit.max(self.floor.1), memory.active_bytes, waste_bytes);
        self.publish(self.round.is_some() && limit.is_some_and(is_crowded));
        let Some(round) = &mut self.round else {
            let changes = std::mem::replace(&mut self.changes, engine.sum(|stats| &stats.changes));
            let is_filling = changes != self.changes && limit.is_some_and(|limit| memory.active_bytes > limit / 2);
            return if is_filling { BUSY_PERIOD } else { IDLE_PERIOD };
        };

        let mean_fullness = memory.allocated_bytes as f32 / memory.active_bytes.max(1) as f32;
        let mut mover = Mover {
            host,
            part: 0,
            max_fullness: mean_fullness.clamp(FULLNESS_BAR.0, FULLNESS_BAR.1),
            moved: 0,
            left: 0,
        };
        let end = host.monotonic_time() + BUSY_PERIOD / 2;
        let mut has_more = true;
        while has_more && host.monotonic_time() < end {
            has_more = (0..32).all(|_| round.step(&engine, &mut mover));
        }
        engine.budget.defragmentation.moved.fetch_add(mover.moved, Ordering::Relaxed);
        engine.budget.defragmentation.left.fetch_add(mover.left, Ordering::Relaxed);
        round.moved += mover.moved;
        round.least_waste_bytes = round.least_waste_bytes.min(waste_bytes);
        if !has_more {
            let has_helped = round.moved > 0 && round.least_waste_bytes < round.first_waste_bytes / 10 * 9;
            self.stubborn_bytes = if has_helped { 0 } else { round.least_waste_bytes };
            self.round = None;
        }
        // Beside the workers it takes `active-defrag-cycle-max` percent of a core, unless the limit is at stake.
        let percent = if is_pressing { 100 } else { config.active_defrag_cycle_max };
        BUSY_PERIOD / 2 * (100 - percent) / percent
    }

    fn publish(&self, is_crowded: bool) {
        let budget = &self.engine.budget;
        budget.defragmentation.is_running.store(self.round.is_some(), Ordering::Relaxed);
        if budget.is_crowded.load(Ordering::Relaxed) != is_crowded {
            budget.is_crowded.store(is_crowded, Ordering::Relaxed);
        }
    }
}

/// Whether `activedefrag` and its thresholds call for a round.
fn is_asked_for(config: &Config, memory: &Memory, waste_bytes: u64) -> bool {
    let least_bytes = memory.allocated_bytes / 100 * u64::from(config.active_defrag_threshold_lower);
    config.activedefrag && waste_bytes > least_bytes.max(config.active_defrag_ignore_bytes)
}

impl Margin {
    /// Whether `total` is over the limit by this margin, and `waste` alone is as large.
    fn is_passed(&self, limit: u64, total_bytes: u64, waste_bytes: u64) -> bool {
        let margin = (limit / 100 * self.percent).max(self.min_bytes);
        total_bytes.saturating_sub(limit).min(waste_bytes) > margin
    }
}

impl Round {
    /// Says whether the round goes on. A shard that is busy is passed over.
    fn step(&mut self, engine: &Engine, mover: &mut Mover<'_>) -> bool {
        mover.part = self.part;
        let mut held = engine.locks.hold();
        let mut shard = held.lock(&[ShardId(self.shard)]).ok().map(|()| held.get(ShardId(self.shard)));
        match shard.as_mut().and_then(|shard| shard.tables_mut().find(|&(db, _)| db >= self.db)) {
            Some((_, table)) if let Some((name, cursor)) = self.long.last_mut() => {
                let entry = table.find_to_move(Key::new(name).place.hash, name);
                if !entry.is_some_and(|entry| mover.move_chunks(entry, cursor, 8 * CHUNKS_PER_ENTRY)) {
                    self.long.pop();
                }
            }
            Some((db, table)) => {
                self.db = db;
                let mover = std::cell::RefCell::new(mover);
                let is_wanted = |entry: &Entry| entry.is_large() || mover.borrow_mut().should_move(entry.address());
                let has_more = table.sweep(&mut self.cursor, is_wanted, |entry| {
                    let rest = mover.borrow_mut().move_value(entry);
                    self.long.extend(rest.map(|cursor| (entry.key().into(), cursor)));
                });
                if !has_more {
                    (self.db, self.cursor) = (DbId(db.0 + 1), SweepCursor::default());
                }
            }
            None => {
                self.long.clear();
                (self.shard, self.db, self.cursor) = ((self.shard + 1) % KEY_SHARDS, DbId(0), SweepCursor::default());
                self.part += usize::from(self.shard == 0);
            }
        }
        self.part < PARTS
    }
}

impl Mover<'_> {
    #[inline]
    fn should_move(&mut self, address: usize) -> bool {
        if (address >> BLOCK_BITS) % PARTS != self.part {
            return false;
        }
        let is_sparse = self.host.fullness(address) < self.max_fullness;
        *if is_sparse { &mut self.moved } else { &mut self.left } += 1;
        is_sparse
    }

    /// Takes a small entry that should move, or any large one. Gives a cursor if the value has more chunks.
    fn move_value(&mut self, entry: &mut Entry) -> Option<ChunkCursor> {
        if !entry.is_large() || self.should_move(entry.address()) {
            entry.move_entry();
        }
        entry.move_head(&mut |address| self.should_move(address));
        let mut cursor = ChunkCursor::default();
        self.move_chunks(entry, &mut cursor, CHUNKS_PER_ENTRY).then_some(cursor)
    }

    fn move_chunks(&mut self, entry: &mut Entry, cursor: &mut ChunkCursor, count: usize) -> bool {
        (0..count).all(|_| entry.move_chunk(cursor, &mut |address| self.should_move(address)))
    }
}
