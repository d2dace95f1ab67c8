//! `maxmemory`: who evicts, how much, and when a write is refused.
//!
//! The host counts every allocation in its size class, so the figure is known at each request. A writer that finds it
//! over the limit evicts before it locks, for about half a millisecond and for at least as many bytes as its request
//! has. If that was not enough the write goes ahead, as in Redis, and the housekeeper evicts the rest. A write is refused
//! only if nothing is left that the policy may evict.
//!
//! Only what eviction could make room for is held against the limit. That leaves out what is on its way to being freed,
//! the working memory of long commands and of Lua, and the buffers of the journal, which each eviction makes longer.

mod adaptive;
mod defragmenter;
mod evictor;
mod usage;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use ochre_config::{Config, MaxmemoryPolicy};
use parking_lot::Mutex;

pub(crate) use self::adaptive::Ghosts;
pub(crate) use self::defragmenter::Defragmentation;
pub use self::defragmenter::Defragmenter;
pub(crate) use self::evictor::Evictor;
use self::evictor::Outcome;
pub use self::usage::Meter;
pub(crate) use self::usage::{Scheme, Tuning};
use crate::args::Args;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::db::Db;
use crate::engine::{Conditions, Engine};
use crate::error::CommandError;
use crate::lane::Settings;
use crate::reclaim::{self, Counted};
use crate::replication::Standing;
use crate::session::Next;

/// What is known of the server's memory, besides the host's count. What every write reads has lines of its own.
#[derive(Default)]
pub(crate) struct Budget {
    /// For each [`Overhead`].
    overhead_bytes: [AtomicU64; 4],
    /// Evicted values that a snapshot or a reply still shares. They count as freed, or more would go in their place.
    pub(crate) lingering: Mutex<Vec<Counted>>,
    /// Since when, in Unix milliseconds, eviction has been failing to reach the limit, or zero.
    behind_since_ms: CachePadded<AtomicI64>,
    /// How long it was before that, in all.
    pub(crate) behind_ms: AtomicI64,
    /// Whether writes wait for the defragmenter.
    is_crowded: CachePadded<AtomicBool>,
    pub(crate) defragmentation: Defragmentation,
    pub(crate) start_up_bytes: AtomicU64,
}

/// Memory that does not count against `maxmemory`.
#[derive(Clone, Copy)]
pub enum Overhead {
    Journal,
    /// What the append-only file keeps until it is synced.
    Log,
    /// An estimate of the flushed keys that a snapshot has yet to save.
    Flushed,
    /// What replicas have yet to be sent, beyond `repl-backlog-size`.
    Replicas,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Enough,
    /// More must be evicted, and can be.
    Coming,
    None,
}

/// How often a write that waits for the defragmenter looks again.
const CROWDED_RECHECK: Duration = Duration::from_millis(1);
/// Evictions between two looks at the clock.
const EVICTIONS_PER_LAP: usize = 16;

impl Engine {
    pub fn set_overhead(&self, overhead: Overhead, bytes: usize) {
        self.budget.overhead_bytes[overhead as usize].store(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn add_overhead(&self, overhead: Overhead, bytes: usize) {
        self.budget.overhead_bytes[overhead as usize].fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn remove_overhead(&self, overhead: Overhead, bytes: usize) {
        self.budget.overhead_bytes[overhead as usize].fetch_sub(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn bytes_of(&self, overhead: Overhead) -> u64 {
        self.budget.overhead_bytes[overhead as usize].load(Ordering::Relaxed)
    }

    /// All that lasts and is not held against the limit.
    pub(crate) fn overhead_bytes(&self) -> u64 {
        let machines = self.scripts.cache.figures().bytes + self.scripts.libraries.figures().bytes;
        self.budget.overhead_bytes.iter().map(|bytes| bytes.load(Ordering::Relaxed)).sum::<u64>() + machines as u64
    }

    /// The bytes in use now, and the most that there have been.
    pub(crate) fn used_and_peak_bytes(&self) -> (u64, u64) {
        let used = self.host.used_bytes();
        (used, self.gauges.peak_memory_bytes.fetch_max(used, Ordering::Relaxed).max(used))
    }

    /// For how many milliseconds eviction has been failing to reach the limit.
    pub(crate) fn behind_ms(&self, now_ms: i64) -> i64 {
        match self.budget.behind_since_ms.load(Ordering::Relaxed) {
            0 => 0,
            since_ms => (now_ms - since_ms).max(0),
        }
    }

    /// How far memory is over `limit`, which is not zero.
    #[inline]
    fn excess_bytes(&self, limit: u64) -> u64 {
        match self.host.used_bytes().saturating_sub(limit) {
            0 => 0,
            excess => {
                excess.saturating_sub(self.overhead_bytes() + self.host.scratch_bytes() + reclaim::pending_bytes())
            }
        }
    }

    fn note_room(&self, room: Room, now_ms: i64) {
        let since_ms = &self.budget.behind_since_ms;
        match (room, since_ms.load(Ordering::Relaxed)) {
            (Room::Enough, 1..) => {
                self.budget.behind_ms.fetch_add(self.behind_ms(now_ms), Ordering::Relaxed);
                since_ms.store(0, Ordering::Relaxed);
            }
            (Room::Coming | Room::None, 0) => since_ms.store(now_ms, Ordering::Relaxed),
            _ => {}
        }
    }
}

impl Context<'_> {
    /// Whether a request must go through [`Context::make_room`], or be checked against the role.
    #[inline(always)]
    pub(crate) fn needs_care(&self, command: &Command) -> bool {
        command.is(Flags::WRITE | Flags::MAY_REPLICATE) && self.config.guards_writes && self.is_guarded()
    }

    #[inline(never)]
    fn is_guarded(&self) -> bool {
        if self.config.standing.is_replica {
            return !self.db.is_replaying;
        }
        self.engine.excess_bytes(self.config.memory_limit) > 0 || self.engine.budget.is_crowded.load(Ordering::Relaxed)
    }

    /// Evicts for a request that holds no lock yet, and notes whether it lacks memory. With an `Err`, it must wait.
    pub(crate) fn make_room(&mut self, command: &Command, args: Args<'_>) -> Result<(), Next> {
        let may_grow = command.is(Flags::WRITE | Flags::MAY_REPLICATE) || self.session.transaction.is_some();
        if self.config.memory_limit == 0 || !may_grow || self.db.is_replaying && self.session.import.is_none() {
            return Ok(());
        }
        if self.engine.budget.is_crowded.load(Ordering::Relaxed) && self.flags_of(command).contains(Flags::DENYOOM) {
            return Err(Next::Wait(Some(CROWDED_RECHECK)));
        }
        let request_bytes = args.words().iter().map(|word| word.len() as u64).sum();
        self.db.lacks_memory = self.db.evict(self.config, request_bytes) == Room::None;
        Ok(())
    }

    /// The most that a request may build from a size that it claims. Eviction could never make room for more.
    #[inline]
    pub(crate) fn max_value_bytes(&self) -> usize {
        let limit = usize::try_from(self.config.memory_limit).ok().filter(|&limit| limit != 0 && !self.db.is_replaying);
        limit.unwrap_or(usize::MAX)
    }

    /// Evicts what the last requests took beyond the limit, unless that is a long job which others are at.
    #[inline(always)]
    pub(crate) fn restore_room(&mut self) {
        #[inline(never)]
        fn restore(cx: &mut Context<'_>) {
            if cx.engine.budget.behind_since_ms.load(Ordering::Relaxed) == 0 && !cx.db.is_loading {
                cx.db.evict(cx.config, 0);
            }
        }
        if self.config.memory_limit != 0 {
            restore(self);
        }
    }
}

impl Db<'_> {
    /// Evicts until memory is within the limit, or else until the time is up and `min_bytes` are freed. Call it with no
    /// lock held. It never waits for one.
    #[inline]
    pub(crate) fn evict(&mut self, settings: &Settings, min_bytes: u64) -> Room {
        let is_within = settings.memory_limit == 0 || self.engine.excess_bytes(settings.memory_limit) == 0;
        let room = if is_within { Room::Enough } else { self.evict_excess(settings, min_bytes) };
        self.engine.note_room(room, self.now_ms());
        room
    }

    fn evict_excess(&mut self, settings: &Settings, min_bytes: u64) -> Room {
        let (engine, selected) = (self.engine, self.id);
        // A pause must leave the data as it is, and a load must be whole.
        if engine.hot.conditions().intersects(Conditions::FROZEN | Conditions::LOADING) {
            return Room::Enough;
        }
        if settings.maxmemory_policy == MaxmemoryPolicy::NoEviction {
            return Room::None;
        }
        let (start, patience) = (engine.stopwatch.now(), patience(settings.maxmemory_eviction_tenacity));
        let elapsed = || engine.stopwatch.duration(engine.stopwatch.now().saturating_sub(start));
        let (mut evictor, mut freed_bytes, mut is_heavy) = (self.lane.evictor.lock(), 0, false);
        let mut tries = 1usize..;
        let room = loop {
            match evictor.evict_one(self, settings) {
                Outcome::Evicted { bytes } => freed_bytes += bytes as u64,
                Outcome::Missed => {}
                Outcome::Obstructed => break Room::Coming,
                Outcome::Exhausted => break Room::None,
            }
            if engine.excess_bytes(settings.memory_limit) == 0 {
                break Room::Enough;
            }
            if tries.next().is_some_and(|tries| tries.is_multiple_of(EVICTIONS_PER_LAP)) && elapsed() >= patience {
                if freed_bytes >= min_bytes || freed_bytes == 0 {
                    break Room::Coming;
                }
                if !std::mem::replace(&mut is_heavy, true) {
                    // Freeing a byte of small keys takes about as long as visiting an element.
                    engine.expect_work((min_bytes - freed_bytes) as usize);
                }
            }
        };
        self.id = selected;
        if settings.latency_monitor_threshold != 0 {
            engine.note_latency(settings, "eviction-cycle", elapsed());
        }
        self.restart_lap();
        room
    }
}

/// A replica leaves eviction to its primary, unless it is told otherwise.
pub(crate) fn limit_of(config: &Config, standing: Standing) -> u64 {
    if standing.is_replica && config.replica_ignore_maxmemory || standing.is_follower { 0 } else { config.maxmemory }
}

/// `max_bytes` is from [`Context::max_value_bytes`].
#[inline]
pub(crate) fn check_value(bytes: usize, max_bytes: usize) -> Result<(), CommandError> {
    if bytes <= max_bytes { Ok(()) } else { Err(CommandError::ValueTooLarge) }
}

/// How long one turn at evicting may take, on Redis's scale: 500 µs by default, and without end at 100.
fn patience(tenacity: u32) -> Duration {
    match tenacity {
        ..=10 => Duration::from_micros(50) * tenacity,
        11..100 => Duration::from_micros(500).mul_f64(1.15f64.powi(tenacity as i32 - 10)),
        _ => Duration::MAX,
    }
}

#[cfg(test)]
mod tests;
