//! How often each command ran, and how long it took.
//!
//! A call adds its ticks to a sum and one to a bucket of a histogram. The bucket's number is the exponent and the top
//! four bits of the ticks as a float, which takes four instructions and places any duration to within about 3%.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::Tally;
use crate::command::{Command, TABLE};
use crate::engine::Engine;

/// One lane's figures for each command. A command gets its histogram when the lane first meets it.
pub(crate) struct Calls(Box<[OnceLock<Box<CallShare>>]>);

pub(crate) struct CallShare {
    ticks: Tally,
    pub(crate) rejected: Tally,
    pub(crate) failed: Tally,
    buckets: [Tally; BUCKETS],
}

/// Whether calls enter the histogram, as a mask on the bucket's number. Bucket zero counts those that do not.
#[derive(Clone, Copy)]
pub(crate) struct Resolution(u32);

/// A command's figures over all lanes.
#[derive(Clone)]
pub(crate) struct CallTotals {
    pub(crate) ticks: i64,
    pub(crate) rejected: i64,
    pub(crate) failed: i64,
    buckets: Vec<i64>,
}

/// The totals at the last reset, by [`Command::index`].
#[derive(Default)]
pub(crate) struct CallBaselines(Mutex<BTreeMap<usize, CallTotals>>);

const BUCKETS: usize = 1024;
/// The bits of an `f32` that are too fine to choose a bucket.
const DROPPED_BITS: u32 = 19;

impl Default for Calls {
    fn default() -> Self {
        Self(TABLE.of_all_modes().map(|_| OnceLock::new()).collect())
    }
}

impl Calls {
    #[inline(always)]
    pub(crate) fn of(&self, command: &Command) -> &CallShare {
        self.0[command.index].get_or_init(|| {
            let (ticks, rejected, failed) = Default::default();
            Box::new(CallShare { ticks, rejected, failed, buckets: std::array::from_fn(|_| Tally::default()) })
        })
    }
}

impl CallShare {
    #[inline(always)]
    pub(crate) fn record(&self, ticks: u64, resolution: Resolution) {
        self.ticks.add(ticks as i64);
        // With at least four ticks, no call lands in bucket zero by its duration.
        let bucket = ((ticks as i64 | 4) as f32).to_bits() >> DROPPED_BITS & resolution.0;
        self.buckets[bucket as usize % BUCKETS].add(1);
    }
}

impl Resolution {
    pub(crate) fn new(tracks_latency: bool) -> Self {
        Self(if tracks_latency { u32::MAX } else { 0 })
    }
}

impl CallTotals {
    pub(crate) fn calls(&self) -> i64 {
        self.buckets.iter().sum()
    }

    /// Ascending durations in ticks, each with the number of calls that took no longer.
    pub(crate) fn distribution(&self) -> Vec<(u64, i64)> {
        let middle =
            |bucket: u32| f32::from_bits(2f32.to_bits() + (bucket << DROPPED_BITS) + (1 << (DROPPED_BITS - 1)));
        let filled = (0..).zip(&self.buckets).skip(1).filter(|(_, count)| **count > 0);
        let accumulate = |total: &mut i64, (bucket, count)| {
            *total += count;
            Some((middle(bucket) as u64, *total))
        };
        filled.scan(0, accumulate).collect()
    }

    fn add(&mut self, share: &CallShare) {
        self.ticks += share.ticks.get();
        self.rejected += share.rejected.get();
        self.failed += share.failed.get();
        self.buckets.iter_mut().zip(&share.buckets).for_each(|(total, count)| *total += count.get());
    }

    fn subtract(&mut self, baseline: &Self) {
        self.ticks -= baseline.ticks;
        self.rejected -= baseline.rejected;
        self.failed -= baseline.failed;
        self.buckets.iter_mut().zip(&baseline.buckets).for_each(|(total, count)| *total -= count);
    }
}

impl Engine {
    /// The commands that were called or refused since the last reset, by name.
    pub(crate) fn call_totals(&self) -> Vec<(&'static Command, CallTotals)> {
        let baselines = self.gauges.call_baselines.0.lock();
        let mut all = self.lifetime_call_totals();
        all.retain_mut(|(command, totals)| {
            baselines.get(&command.index).into_iter().for_each(|baseline| totals.subtract(baseline));
            totals.calls() + totals.rejected + totals.failed > 0
        });
        all
    }

    pub(super) fn reset_call_totals(&self) {
        let mut baselines = self.gauges.call_baselines.0.lock();
        *baselines = self.lifetime_call_totals().into_iter().map(|(command, totals)| (command.index, totals)).collect();
    }

    fn lifetime_call_totals(&self) -> Vec<(&'static Command, CallTotals)> {
        let lanes = Vec::from_iter(self.lanes.read().iter().filter(|lane| lane.is_seen).cloned());
        let total = |command: &'static Command| {
            let mut shares = lanes.iter().filter_map(|lane| lane.stats.calls.0[command.index].get()).peekable();
            shares.peek()?;
            let mut totals = CallTotals { ticks: 0, rejected: 0, failed: 0, buckets: vec![0; BUCKETS] };
            shares.for_each(|share| totals.add(share));
            Some((command, totals))
        };
        let mut all: Vec<_> = TABLE.all().filter_map(total).collect();
        all.sort_by_key(|(command, _)| &command.name);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_of_any_size_is_placed_closely() {
        let mut rng = fastrand::Rng::with_seed(1);
        for ticks in (10..50).map(|bits| rng.u64(1 << bits..2 << bits)) {
            let (calls, mut totals) =
                (Calls::default(), CallTotals { ticks: 0, rejected: 0, failed: 0, buckets: vec![0; BUCKETS] });
            let share = calls.of(&TABLE.commands()[0]);
            [true, false].into_iter().for_each(|is_tracked| share.record(ticks, Resolution::new(is_tracked)));
            totals.add(share);
            let [(placed, 1)] = totals.distribution()[..] else { panic!("one call was tracked") };
            assert!(totals.calls() == 2 && placed.abs_diff(ticks) < ticks / 28, "{ticks} became {placed}");
        }
    }
}
