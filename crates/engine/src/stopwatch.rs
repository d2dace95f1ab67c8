//! Times commands with the processor's cycle counter, in ticks that are converted only when someone asks.

use std::time::Duration;

pub(crate) struct Stopwatch {
    clock: quanta::Clock,
    nanos_per_tick: f64,
    ticks_per_ms: u64,
}

impl Stopwatch {
    pub(crate) fn new(clock: quanta::Clock) -> Self {
        const SPAN: u64 = 1 << 40;
        let nanos_per_tick = clock.delta_as_nanos(0, SPAN) as f64 / SPAN as f64;
        Self { clock, nanos_per_tick, ticks_per_ms: (1e6 / nanos_per_tick) as u64 }
    }

    /// The ticks since some fixed moment.
    #[inline(always)]
    pub(crate) fn now(&self) -> u64 {
        self.clock.raw()
    }

    #[inline]
    pub(crate) fn ticks_per_ms(&self) -> u64 {
        self.ticks_per_ms
    }

    pub(crate) fn duration(&self, ticks: u64) -> Duration {
        Duration::from_nanos((ticks as f64 * self.nanos_per_tick) as u64)
    }

    pub(crate) fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 / self.nanos_per_tick) as u64
    }
}
