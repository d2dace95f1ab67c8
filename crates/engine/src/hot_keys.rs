//! The most used keys of the last minute, for TOPKEYS HOT.
//!
//! Each lane samples its own commands into its own [`Summary`], and a reader adds the lanes up. A command that is not
//! sampled only counts down. The gaps between samples are random, so that no rhythm in the traffic can hide a key, and
//! they widen as a second fills: on a quiet lane every command counts, and on a busy one a sample stands for many.

mod profile;
mod summary;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::profile::{Plan, Profile, ProfileShare};
use self::summary::Summary;
use crate::args::Args;
use crate::command::key_spec::KeyFlags;
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::engine::Engine;
use crate::key::{DbId, Key};

/// One lane's part. Only that lane writes the atomics.
#[derive(Default)]
pub(crate) struct Sampler {
    /// The commands that are left until the next sample.
    countdown: AtomicI64,
    /// When the lane's current second began, in Unix milliseconds.
    second_ms: AtomicI64,
    recent: Mutex<Recent>,
}

pub(crate) struct HotKey {
    pub(crate) db: DbId,
    pub(crate) name: Vec<u8>,
    pub(crate) reads_per_second: f64,
    pub(crate) writes_per_second: f64,
}

#[derive(Default)]
struct Recent {
    /// Reads and writes, in a ring of time slices.
    keys: Summary<[[u32; 2]; SLICES]>,
    /// The number of the latest slice since the Unix epoch.
    slice: u64,
    /// The keys sampled in this second.
    samples: usize,
    /// The mean of the gap that is being counted down, and so the weight of the sample that ends it.
    gap: u32,
}

const SLICES: usize = 12;
const SLICE_MS: u64 = 5000;

/// The mean gap after so many samples in a second. A sample takes about a seventh of the instructions of a GET.
fn gap_after(samples: usize) -> u32 {
    match samples {
        0..256 => 1,
        256..512 => 4,
        512..16_384 => 16,
        16_384..32_768 => 32,
        _ => 64,
    }
}

impl Context<'_> {
    /// Counts a command that has run as a use of its keys.
    #[inline(always)]
    pub(crate) fn note_key_uses(&mut self, command: &Command, args: Args<'_>) {
        let sampler = &self.db.lane.sampler;
        let countdown = sampler.countdown.load(Ordering::Relaxed) - 1;
        sampler.countdown.store(countdown, Ordering::Relaxed);
        if countdown <= 0 || sampler.is_past_second(self.db.now_ms()) {
            self.sample_key_uses(command, args);
        }
    }

    #[cold]
    #[inline(never)]
    fn sample_key_uses(&mut self, command: &Command, args: Args<'_>) {
        let (sampler, now_ms) = (&self.db.lane.sampler, self.db.now_ms());
        let recent = &mut *sampler.recent.lock();
        if sampler.is_past_second(now_ms) {
            sampler.second_ms.store(now_ms - now_ms % 1000, Ordering::Relaxed);
            (recent.samples, recent.gap) = (0, 1);
            recent.advance(now_ms);
        }
        recent.samples += usize::from(command.keys.is_empty() || self.db.is_loading);
        // A script's keys count as its commands use them.
        if !command.runs_script() && !self.db.is_loading {
            let (slice, weight) = (recent.slice as usize % SLICES, recent.gap);
            for_each_use(command, args, |key, writes| {
                recent.samples += 1;
                if let Some(slices) = recent.keys.count(self.db.id, key, weight.into(), self.rng) {
                    let uses = &mut slices[slice][usize::from(writes)];
                    *uses = uses.saturating_add(weight);
                }
            });
        }
        recent.gap = gap_after(recent.samples);
        sampler.countdown.store(self.rng.u32(1..2 * recent.gap).into(), Ordering::Relaxed);
    }
}

impl Engine {
    /// The most used keys first.
    pub(crate) fn hot_keys(&self, now_ms: i64, count: usize) -> Vec<HotKey> {
        let mut totals = BTreeMap::<_, [u64; 2]>::new();
        for lane in self.lanes.read().clone() {
            let mut recent = lane.sampler.recent.lock();
            recent.advance(now_ms);
            let keys = recent.keys.copy();
            drop(recent);
            for (identity, slices) in keys {
                let total = totals.entry(identity).or_default();
                (0..2).for_each(|kind| total[kind] += slices.iter().map(|uses| u64::from(uses[kind])).sum::<u64>());
            }
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|(_, [reads, writes])| Reverse(reads + writes));
        let window = Duration::from_millis((SLICES as u64 - 1) * SLICE_MS + now_ms as u64 % SLICE_MS);
        let seconds = window.min(self.host.monotonic_time() - self.started_at).as_secs_f64().max(1.0);
        let hottest = totals.into_iter().take(count).map(|(identity, [reads, writes])| HotKey {
            db: identity.db,
            name: identity.name,
            reads_per_second: reads as f64 / seconds,
            writes_per_second: writes as f64 / seconds,
        });
        hottest.collect()
    }
}

impl Sampler {
    /// Also true if the clock has been set back.
    #[inline(always)]
    fn is_past_second(&self, now_ms: i64) -> bool {
        now_ms.wrapping_sub(self.second_ms.load(Ordering::Relaxed)) as u64 >= 1000
    }
}

impl Recent {
    /// Forgets the slices that have left the minute.
    #[inline(never)]
    fn advance(&mut self, now_ms: i64) {
        let (old, new) = (self.slice, now_ms as u64 / SLICE_MS);
        let steps = old.abs_diff(new).min(SLICES as u64);
        // A lane's time may be a little behind a reader's. Much more means that the clock was set back.
        if new > old || steps == SLICES as u64 {
            self.slice = new;
            self.keys.rescore(|slices| {
                (1..=steps).for_each(|step| slices[(old + step) as usize % SLICES] = [0; 2]);
                slices.as_flattened().iter().copied().map(u64::from).sum()
            });
        }
    }
}

/// Gives each key of a request, and whether it is written to.
#[inline(always)]
fn for_each_use<'a>(command: &Command, args: Args<'a>, mut visit: impl FnMut(Key<'a>, bool)) {
    if command.has_sole_key {
        visit(args.key(1), command.is(Flags::WRITE));
    } else {
        for_each_of_several(command, args, &mut visit);
    }
}

#[inline(never)]
fn for_each_of_several<'a>(command: &Command, args: Args<'a>, visit: &mut impl FnMut(Key<'a>, bool)) {
    let mut visit = |index, flags: KeyFlags| {
        if !flags.contains(KeyFlags::NOT_KEY) {
            visit(args.key(index), command.is(Flags::WRITE) && !flags.contains(KeyFlags::RO));
        }
    };
    if let Some(find) = command.exact_keys {
        return find(&args).into_iter().for_each(|(index, flags)| visit(index, flags));
    }
    for spec in &command.keys {
        spec.locate(&args).into_iter().flatten().for_each(|index| visit(index, spec.flags));
    }
}
