//! Counters. Each lane has its own, which only it writes, and a reader adds them up.

mod calls;
mod errors;

use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};

pub(crate) use self::calls::Resolution;
use self::calls::{CallBaselines, Calls};
use self::errors::{ErrorCodes, ErrorCounts};
use crate::engine::Engine;
use crate::key::DbId;
use crate::reclaim;

/// What CONFIG RESETSTAT sets back to zero.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Commands,
    Hits,
    Misses,
    InputBytes,
    OutputBytes,
    ErrorReplies,
    ExpiredKeys,
    ExpiredFields,
    EvictedKeys,
    EvictedScripts,
    EvictedClients,
    Leases,
    CoalescedWaits,
    RefusedFills,
    AbsentHits,
    DeniedLogins,
    DeniedCertificates,
    DeniedCommands,
    DeniedKeys,
    DeniedChannels,
    Connections,
    RejectedConnections,
    InputLimitDisconnections,
    OutputLimitDisconnections,
}

const COUNTERS: usize = Counter::OutputLimitDisconnections as usize + 1;

pub(crate) struct Stats {
    counters: [Tally; COUNTERS],
    pub(crate) changes: Tally,
    pub(crate) calls: Calls,
    errors: ErrorCounts,
    /// What this lane has added to each database, less what it has removed.
    censuses: Box<[CensusShare]>,
}

/// A sum with a single writer, which therefore needs no atomic addition.
#[derive(Default)]
pub(crate) struct Tally(AtomicI64);

/// The size of a database, or a change in it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub(crate) keys: i64,
    pub(crate) expiring: i64,
    /// The sum of the deadlines in seconds, for the average TTL.
    pub(crate) deadlines_s: i64,
}

#[derive(Default)]
#[repr(align(64))]
struct CensusShare([Tally; 3]);

/// Figures that change too rarely to need a copy in each lane.
#[derive(Default)]
pub(crate) struct Gauges {
    /// The counters' totals at the last reset.
    baseline: [AtomicI64; COUNTERS],
    call_baselines: CallBaselines,
    error_codes: ErrorCodes,
    pub(crate) blocked_clients: AtomicUsize,
    pub(crate) peak_memory_bytes: AtomicU64,
    /// The recent rate of each of [`RATED`].
    pub(crate) per_second: [AtomicI64; RATED.len()],
}

pub(crate) const RATED: [Counter; 3] = [Counter::Commands, Counter::InputBytes, Counter::OutputBytes];

impl Stats {
    pub(crate) fn new(databases: u32) -> Self {
        let censuses = (0..databases).map(|_| CensusShare::default()).collect();
        let (counters, changes, calls, errors) = Default::default();
        Self { counters, changes, calls, errors, censuses }
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: usize) {
        self.counters[counter as usize].add(amount as i64);
    }

    #[inline]
    pub(crate) fn get(&self, counter: Counter) -> i64 {
        self.counters[counter as usize].get()
    }

    /// Records that a part of a database that was `old` is now `new`.
    #[inline]
    pub(crate) fn recount(&self, db: DbId, old: Census, new: Census) {
        let [keys, expiring, deadlines_s] = &self.censuses[db.0 as usize].0;
        keys.add(new.keys - old.keys);
        expiring.add(new.expiring - old.expiring);
        deadlines_s.add(new.deadlines_s.wrapping_sub(old.deadlines_s));
    }
}

impl Tally {
    #[inline]
    pub(crate) fn add(&self, amount: i64) {
        self.0.store(self.get().wrapping_add(amount), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Census {
    /// One key.
    #[inline]
    pub(crate) fn of(deadline_ms: Option<i64>) -> Self {
        // A few deadlines at the end of time must not overflow the sum.
        let deadlines_s = deadline_ms.map_or(0, |ms| (ms / 1000).min(1 << 35));
        Self { keys: 1, expiring: deadline_ms.is_some().into(), deadlines_s }
    }
}

impl Engine {
    /// A counter's total since the last reset.
    pub(crate) fn counter(&self, counter: Counter) -> i64 {
        let baseline = self.gauges.baseline[counter as usize].load(Ordering::Acquire);
        self.lifetime_counter(counter) - baseline
    }

    /// Counts a rare event from any thread.
    pub(crate) fn count_without_lane(&self, counter: Counter) {
        self.gauges.baseline[counter as usize].fetch_sub(1, Ordering::Release);
    }

    pub(crate) fn lifetime_counter(&self, counter: Counter) -> i64 {
        self.seen_total(counter as usize)
    }

    fn seen_total(&self, index: usize) -> i64 {
        let lanes = self.lanes.read();
        lanes.iter().filter(|lane| lane.is_seen).fold(0, |sum, lane| sum.wrapping_add(lane.stats.counters[index].get()))
    }

    pub(crate) fn reset_counters(&self) {
        for (index, baseline) in self.gauges.baseline.iter().enumerate() {
            baseline.store(self.seen_total(index), Ordering::Release);
        }
        reclaim::FREED.store(0, Ordering::Relaxed);
        self.budget.behind_ms.store(0, Ordering::Relaxed);
        self.budget.defragmentation.moved.store(0, Ordering::Relaxed);
        self.budget.defragmentation.left.store(0, Ordering::Relaxed);
        self.reset_call_totals();
        self.reset_error_totals();
        self.diagnostics.slowlog.lock().totals.clear();
    }

    /// Exact inside a barrier. Outside one it may count part of a command that is under way.
    pub(crate) fn census(&self, db: DbId) -> Census {
        let [keys, expiring, deadlines_s] =
            [0, 1, 2].map(|part| self.sum(|stats| &stats.censuses[db.0 as usize].0[part]));
        Census { keys: keys.max(0), expiring: expiring.max(0), deadlines_s }
    }

    pub(crate) fn sum(&self, tally: impl Fn(&Stats) -> &Tally) -> i64 {
        self.lanes.read().iter().fold(0, |sum, lane| sum.wrapping_add(tally(&lane.stats).get()))
    }
}
