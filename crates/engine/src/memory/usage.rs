//! What an entry's 24 access bits mean under each policy.
//!
//! | Scheme | Bits |
//! | --- | --- |
//! | recency, modification | the time in seconds |
//! | frequency | the time in minutes (16), then Redis's logarithmic counter (8) |
//! | adaptive | see [`adaptive`](super::adaptive) |
//!
//! A change of policy leaves the bits as they are, so keys are misjudged until they are used again, as in Redis.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use ochre_config::{Config, MaxmemoryPolicy};
use ochre_rdb::Usage;
use ochre_values::Entry;

use super::adaptive::{Adaptive, Moment};
use crate::engine::Engine;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    Recency,
    /// Like recency, but reads do not count.
    Modification,
    Frequency,
    Adaptive,
}

/// The parameters that a lookup needs, where it can reach them.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Tuning {
    log_factor: AtomicU32,
    decay_minutes: AtomicU32,
    /// Whether the policy evicts by the access bits, so that a snapshot should keep them.
    is_ranking: AtomicBool,
    pub(crate) adaptive: Adaptive,
}

/// Reads and writes access bits at one moment.
#[derive(Clone, Copy)]
pub struct Meter(Reading);

#[derive(Clone, Copy)]
enum Reading {
    Recency { seconds: u32 },
    Frequency { minutes: u16, log_factor: u32, decay_minutes: u32 },
    Adaptive(Moment),
}

/// The counter of a new key, which lets it outlive those that have fallen out of use.
const NEW_COUNTER: u8 = 5;

impl Scheme {
    fn of(policy: MaxmemoryPolicy) -> Self {
        match policy {
            MaxmemoryPolicy::AllKeysLrm | MaxmemoryPolicy::VolatileLrm => Self::Modification,
            MaxmemoryPolicy::AllKeysLfu | MaxmemoryPolicy::VolatileLfu => Self::Frequency,
            MaxmemoryPolicy::AllKeysAdaptive => Self::Adaptive,
            _ => Self::Recency,
        }
    }

    #[inline(always)]
    pub(crate) fn from_number(number: u8) -> Self {
        match number {
            0 => Self::Recency,
            1 => Self::Modification,
            2 => Self::Frequency,
            _ => Self::Adaptive,
        }
    }

    #[inline(always)]
    pub(crate) fn counts_uses(self) -> bool {
        matches!(self, Self::Frequency | Self::Adaptive)
    }
}

impl Engine {
    pub(crate) fn tune_eviction(&self, config: &Config) {
        use MaxmemoryPolicy::{AllKeysRandom, NoEviction, VolatileRandom, VolatileTtl};
        let is_ranking = !matches!(config.maxmemory_policy, NoEviction | AllKeysRandom | VolatileRandom | VolatileTtl);
        self.tuning.is_ranking.store(is_ranking, Ordering::Relaxed);
        self.tuning.log_factor.store(config.lfu_log_factor, Ordering::Relaxed);
        self.tuning.decay_minutes.store(config.lfu_decay_time, Ordering::Relaxed);
        self.hot.set_scheme(Scheme::of(config.maxmemory_policy));
    }

    /// A meter, if the policy has a use for what it reads.
    pub(crate) fn meter_for_snapshot(&self, now_ms: i64) -> Option<Meter> {
        self.tuning.is_ranking.load(Ordering::Relaxed).then(|| self.meter(now_ms))
    }

    #[inline]
    pub(crate) fn meter(&self, now_ms: i64) -> Meter {
        Meter(match self.hot.scheme() {
            Scheme::Recency | Scheme::Modification => Reading::Recency { seconds: Meter::clock(now_ms) },
            Scheme::Frequency => Reading::Frequency {
                minutes: (now_ms / 60_000) as u16,
                log_factor: self.tuning.log_factor.load(Ordering::Relaxed),
                decay_minutes: self.tuning.decay_minutes.load(Ordering::Relaxed),
            },
            Scheme::Adaptive => Reading::Adaptive(self.tuning.adaptive.moment()),
        })
    }
}

impl Meter {
    /// How long ago or how often an entry was used.
    pub fn usage(self, entry: &Entry) -> Usage {
        match self.0 {
            Reading::Recency { .. } => Usage::IdleSeconds(self.coldness(entry.access()).unsigned_abs()),
            Reading::Frequency { .. } => Usage::Frequency(self.counter(entry.access())),
            Reading::Adaptive(moment) => Usage::Frequency(moment.uses(entry.access())),
        }
    }

    /// The bits of a use under the schemes that keep the time.
    #[inline(always)]
    pub(crate) fn clock(now_ms: i64) -> u32 {
        (now_ms as u64 / 1000) as u32 & Entry::MAX_ACCESS
    }

    /// The bits of a new key. What `usage` says counts only if it is what the scheme keeps.
    #[inline]
    pub(crate) fn bits(self, usage: Option<Usage>) -> u32 {
        match (self.0, usage) {
            (Reading::Recency { seconds }, Some(Usage::IdleSeconds(idle))) => {
                seconds.wrapping_sub(idle.min((Entry::MAX_ACCESS / 2).into()) as u32) & Entry::MAX_ACCESS
            }
            (Reading::Recency { seconds }, _) => seconds,
            (Reading::Frequency { minutes, .. }, Some(Usage::Frequency(counter))) => pack(minutes, counter),
            (Reading::Frequency { minutes, .. }, _) => pack(minutes, NEW_COUNTER),
            (Reading::Adaptive(moment), Some(Usage::Frequency(uses))) => moment.with_uses(uses),
            (Reading::Adaptive(moment), _) => moment.first_use(),
        }
    }

    /// The bits after one more use.
    #[inline]
    pub(crate) fn used(self, bits: u32) -> u32 {
        match self.0 {
            Reading::Recency { seconds } => seconds,
            Reading::Frequency { minutes, log_factor, .. } => {
                let counter = self.counter(bits);
                let odds = u64::from(counter.saturating_sub(NEW_COUNTER)) * u64::from(log_factor);
                pack(minutes, counter.saturating_add((fastrand::u64(..=odds) == 0).into()))
            }
            Reading::Adaptive(moment) => moment.used(bits),
        }
    }

    /// The higher, the sooner the key should go.
    #[inline]
    pub(super) fn coldness(self, bits: u32) -> i64 {
        match self.0 {
            // Another thread's clock may be a moment ahead, which must not look like the longest time possible.
            Reading::Recency { seconds } => (((seconds + 1).wrapping_sub(bits) & Entry::MAX_ACCESS).max(1) - 1).into(),
            // Of keys that are used equally often, the one that has waited longest goes first.
            Reading::Frequency { minutes, .. } => {
                i64::from(u8::MAX - self.counter(bits)) << 16 | i64::from(idle_minutes(minutes, bits))
            }
            Reading::Adaptive(moment) => moment.coldness(bits).into(),
        }
    }

    /// The logarithmic counter, less one for each `lfu-decay-time` since the last use.
    #[inline]
    fn counter(self, bits: u32) -> u8 {
        let Reading::Frequency { minutes, decay_minutes, .. } = self.0 else { return 0 };
        let periods = match idle_minutes(minutes, bits) {
            0 => 0,
            idle => u32::from(idle).checked_div(decay_minutes).unwrap_or(0),
        };
        (bits & 0xff).saturating_sub(periods) as u8
    }
}

#[inline]
pub(super) fn pack(time: u16, count: u8) -> u32 {
    u32::from(time) << 8 | u32::from(count)
}

#[inline]
fn idle_minutes(minutes: u16, bits: u32) -> u16 {
    minutes.wrapping_add(1).wrapping_sub((bits >> 8) as u16).saturating_sub(1)
}
