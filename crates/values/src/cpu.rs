//! Hints to the processor, and the choice of its vector instructions.
#![expect(unsafe_code)]

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vectors(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// What every processor of the architecture has: SSE2, or NEON.
    Baseline,
}

impl Vectors {
    pub(crate) const BASELINE: Self = Self(Level::Baseline);

    #[inline]
    pub(crate) fn widest() -> Self {
        Self::available().next().unwrap_or(Self::BASELINE)
    }

    /// From the widest down.
    #[inline]
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let levels = {
            use std::arch::is_x86_feature_detected as has;
            let has_avx2 = has!("avx2") && has!("popcnt");
            let has_avx512 = has_avx2 && has!("avx512bw") && has!("avx512vl") && has!("avx512vpopcntdq");
            [(Level::Avx512, has_avx512), (Level::Avx2, has_avx2), (Level::Baseline, true)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [(Level::Baseline, true)];
        levels.into_iter().filter_map(|(level, is_present)| is_present.then_some(Self(level)))
    }

    /// Runs a copy of `kernel` that the compiler has vectorized with these instructions. That reaches only what is
    /// inlined, so the closure must be `#[inline(always)]`, and its loops plain.
    #[inline]
    pub(crate) fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,popcnt,avx512bw,avx512vl,avx512vpopcntdq")]
        fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `available` makes this level, after detecting its features.
            Level::Avx512 => unsafe { with_avx512(kernel) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: likewise.
            Level::Avx2 => unsafe { with_avx2(kernel) },
            Level::Baseline => kernel(),
        }
    }
}

/// Starts loading all of a value.
#[inline(always)]
pub fn prefetch_whole<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    (0..size_of::<T>() + 63).step_by(64).for_each(|at| prefetch(start.wrapping_add(at)));
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault or change memory, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault or change memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
