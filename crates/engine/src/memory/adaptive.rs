//! `allkeys-adaptive`: a count of uses that fades, at a speed that is chosen by trial.
//!
//! A key's worth is the number of its uses, each halved for every *half-life* since. With a short half-life that is LRU,
//! with a long one LFU, and in between a scan's keys are worth one use while a popular key keeps many. The 24 bits hold
//! the time of the last use (16) and the logarithm of the worth then (8), so the worth now is a subtraction.
//!
//! Time is counted in *turnovers*: one has passed when as many keys have been added as there are. So the policy behaves
//! alike at any size and rate, and an idle night forgets nothing.
//!
//! An evicted key leaves a *ghost*, its bits and a byte of its hash, and takes up its count again if it returns.
//!
//! No one half-life suits both a steady popularity and a moving one. So about a thousand keys, picked by their hashes,
//! also go through seven miniature caches that differ in nothing else, and the real one follows whichever has lately hit
//! most. Steering by which kind of ghost returns more, as ARC does, lost: it can settle far from the best half-life.
//! S3-FIFO and SIEVE need links or queues of keys, and are well behind LRU when the hot set moves fast.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::CachePadded;
use ochre_values::KeyHash;
use parking_lot::Mutex;

use super::usage::pack;
use crate::key::DbId;

pub(crate) struct Adaptive {
    /// In ticks, with 16 more bits of fraction.
    clock: AtomicU32,
    /// That of the winning trial.
    fading: AtomicU32,
    /// The keys whose marks are below this go through the trials.
    sampled_below: AtomicU32,
    /// Apart from the above, which every request reads.
    trials: CachePadded<Mutex<Trials>>,
}

/// The time and the half-life.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    ticks: u16,
    /// How much of a step of worth is lost in a tick, in 64ths.
    fading: u32,
}

/// The bits of lately evicted keys. A ghost lasts until another takes its place.
#[derive(Default)]
pub(crate) struct Ghosts(Box<[u32]>);

#[derive(Default)]
struct Trials {
    /// The size of the real cache when these were laid out.
    keys: u64,
    all: Vec<Trial>,
    insertions: usize,
}

/// A cache of marks in which each can lie in one set, and pushes out the coldest there.
struct Trial {
    fading: u32,
    sets: Box<[Set]>,
    ghosts: Ghosts,
    hits: f32,
}

#[derive(Clone, Default)]
struct Set {
    marks: [u32; WAYS],
    bits: [u32; WAYS],
}

const TICKS_PER_TURNOVER: u32 = 256;
/// The steps of the logarithm in one doubling of worth.
const STEPS: i32 = 32;
/// Half-lives from a sixteenth of a turnover to eight.
const FADINGS: [u32; 7] = [128, 32, 16, 8, 4, 2, 1];
const FIRST_FADING: u32 = 4;
const WAYS: usize = 16;
const MAX_SAMPLED_KEYS: u64 = 1024;
/// At most one key in this many is sampled.
const MIN_SPACING: u64 = 16;
/// How often in a turnover the trials are judged, and how much of their hits then carries over.
const VERDICTS_PER_TURNOVER: usize = 8;
const CARRIED_OVER: f32 = 0.85;

impl Default for Adaptive {
    fn default() -> Self {
        Self { clock: 0.into(), fading: FIRST_FADING.into(), sampled_below: 0.into(), trials: CachePadded::default() }
    }
}

impl Adaptive {
    #[inline]
    pub(super) fn moment(&self) -> Moment {
        Moment { ticks: (self.clock.load(Ordering::Relaxed) >> 16) as u16, fading: self.fading.load(Ordering::Relaxed) }
    }

    /// Tells the trials of a use of a key. If another thread is doing so, this one goes uncounted.
    #[inline]
    pub(crate) fn observe(&self, db: DbId, hash: KeyHash, is_new: bool) {
        let mark = mark(db, hash);
        if mark < self.sampled_below.load(Ordering::Relaxed) {
            self.try_out(mark, is_new);
        }
    }

    /// Keeps the trials in proportion to the real cache, which has this many keys.
    pub(crate) fn resize(&self, keys: u64) {
        let mut trials = self.trials.lock();
        if keys == 0 || keys.abs_diff(trials.keys) <= trials.keys / 8 {
            return;
        }
        let sets = ((keys / MIN_SPACING).min(MAX_SAMPLED_KEYS) as usize / WAYS).max(1);
        let share = (sets * WAYS) as f64 / keys as f64;
        self.sampled_below.store((share * f64::from(u32::MAX)) as u32, Ordering::Relaxed);
        trials.keys = keys;
        if trials.all.first().is_none_or(|trial| trial.sets.len() != sets) {
            let trial = |fading| Trial {
                fading,
                sets: vec![Set::default(); sets].into(),
                ghosts: Ghosts::for_keys(sets * WAYS),
                hits: 0.0,
            };
            trials.all = FADINGS.map(trial).into();
        }
    }

    #[inline(never)]
    fn try_out(&self, mark: u32, is_new: bool) {
        let Some(mut trials) = self.trials.try_lock() else { return };
        let (ticks, capacity) = (self.moment().ticks, trials.all[0].sets.len() * WAYS);
        // The sample has kept only low marks, so they are spread again. Zero is a free way.
        let mark = mark.wrapping_mul(0x9e37_79b1).max(1);
        trials.all.iter_mut().for_each(|trial| trial.access(mark, ticks));
        if !is_new {
            return;
        }
        self.clock.fetch_add((TICKS_PER_TURNOVER << 16) / capacity as u32, Ordering::Relaxed);
        trials.insertions += 1;
        if trials.insertions.is_multiple_of(capacity / VERDICTS_PER_TURNOVER) {
            // While nothing tells them apart, the one that is in use stays.
            let current = self.fading.load(Ordering::Relaxed);
            let rank = |trial: &&Trial| (trial.hits.to_bits(), trial.fading == current);
            self.fading
                .store(trials.all.iter().max_by_key(rank).map_or(current, |best| best.fading), Ordering::Relaxed);
            trials.all.iter_mut().for_each(|trial| trial.hits *= CARRIED_OVER);
        }
    }
}

impl Trial {
    fn access(&mut self, mark: u32, ticks: u16) {
        let moment = Moment { ticks, fading: self.fading };
        let set = &mut self.sets[scale(mark, self.sets.len())];
        if let Some(way) = set.marks.iter().position(|&other| other == mark) {
            set.bits[way] = moment.used(set.bits[way]);
            self.hits += 1.0;
            return;
        }
        let coldness = |&way: &usize| if set.marks[way] == 0 { i32::MAX } else { moment.coldness(set.bits[way]) };
        let way = (0..WAYS).max_by_key(coldness).expect("a set has ways");
        let bits = self.ghosts.take(mark).map_or(moment.first_use(), |bits| moment.used(bits));
        self.ghosts.put(set.marks[way], set.bits[way]);
        (set.marks[way], set.bits[way]) = (mark, bits);
    }
}

impl Moment {
    #[inline]
    pub(super) fn first_use(self) -> u32 {
        pack(self.ticks, 0)
    }

    #[inline]
    pub(super) fn used(self, bits: u32) -> u32 {
        /// For each worth from -256 steps on, that of one more use. Above some 90 uses it no longer grows.
        static PLUS_ONE: LazyLock<[u8; 512]> =
            LazyLock::new(|| std::array::from_fn(|index| steps_of(1.0 + worth_of(index as i32 - 256))));
        pack(self.ticks, PLUS_ONE[(self.steps(bits).max(-256) + 256) as usize])
    }

    /// The worth, negated, in 64ths of a step.
    #[inline]
    pub(super) fn coldness(self, bits: u32) -> i32 {
        // Another thread's clock may be a little ahead.
        let idle = self.ticks.wrapping_add(64).wrapping_sub((bits >> 8) as u16).saturating_sub(64);
        i32::from(idle) * self.fading as i32 - (bits & 0xff) as i32 * 64
    }

    /// The worth in uses.
    pub(super) fn uses(self, bits: u32) -> u8 {
        worth_of(self.steps(bits)).round() as u8
    }

    pub(super) fn with_uses(self, uses: u8) -> u32 {
        pack(self.ticks, steps_of(uses.max(1).into()))
    }

    #[inline]
    fn steps(self, bits: u32) -> i32 {
        (32 - self.coldness(bits)) >> 6
    }
}

fn worth_of(steps: i32) -> f32 {
    (steps as f32 / STEPS as f32).exp2()
}

fn steps_of(worth: f32) -> u8 {
    (worth.log2() * STEPS as f32).round() as u8
}

impl Ghosts {
    /// Leaves the ghost of a key that was evicted from among `keys`.
    pub(crate) fn leave(&mut self, db: DbId, hash: KeyHash, bits: u32, keys: usize) {
        if !(keys / 2..=keys * 2 + 8).contains(&self.0.len()) || self.0.is_empty() {
            *self = Self::for_keys(keys);
        }
        self.put(mark(db, hash), bits);
    }

    #[inline]
    pub(crate) fn recall(&mut self, db: DbId, hash: KeyHash) -> Option<u32> {
        self.take(mark(db, hash))
    }

    fn for_keys(keys: usize) -> Self {
        Self(vec![0; (keys * 3 / 4).max(4)].into())
    }

    fn put(&mut self, mark: u32, bits: u32) {
        self.0[scale(mark, self.0.len())] = tag(mark) | bits;
    }

    #[inline]
    fn take(&mut self, mark: u32) -> Option<u32> {
        let ghost = self.0.get_mut(scale(mark, self.0.len())).filter(|ghost| **ghost & 0xff00_0000 == tag(mark))?;
        Some(std::mem::take(ghost) & 0x00ff_ffff)
    }
}

/// What stands for a key among the ghosts and in the trials.
#[inline]
fn mark(db: DbId, hash: KeyHash) -> u32 {
    hash.bits() ^ db.0.wrapping_mul(0x9e37_79b1)
}

/// The low byte, since the high bits choose the place. Zero is a free place.
#[inline]
fn tag(mark: u32) -> u32 {
    (mark & 0xff).max(1) << 24
}

#[inline]
fn scale(mark: u32, len: usize) -> usize {
    ((u64::from(mark) * len as u64) >> 32) as usize
}
