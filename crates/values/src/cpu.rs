//! Hints to the processor, stores that pass its cache, and the choice of its vector instructions.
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

/// Copies bytes that are to be kept. Memory for a long value is rarely in the cache, and ordinary stores would read all of
/// it first, which takes as long again and pushes out the buckets.
pub(crate) fn copy_to_keep(bytes: &[u8]) -> Vec<u8> {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() >= 64 * 1024 {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let mut copy = Vec::with_capacity(bytes.len());
        // SAFETY: any bytes are valid as `MaybeUninit`, every x86-64 has SSE2, and each load and store is of one whole
        // element. The fence makes the stores visible before anything else touches them. The three parts make up the length.
        unsafe {
            let room = &mut copy.spare_capacity_mut()[..bytes.len()];
            let (head, body, tail) = room.align_to_mut::<std::mem::MaybeUninit<__m128i>>();
            let (first, rest) = bytes.split_at(head.len());
            let (middle, last) = rest.split_at(size_of_val(body));
            for (to, from) in body.iter_mut().zip(middle.as_chunks::<16>().0) {
                _mm_stream_si128(to.as_mut_ptr(), _mm_loadu_si128(from.as_ptr().cast()));
            }
            _mm_sfence();
            head.write_copy_of_slice(first);
            tail.write_copy_of_slice(last);
            copy.set_len(bytes.len());
        }
        return copy;
    }
    bytes.to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_copy_is_equal_at_any_length_and_alignment() {
        let mut bytes = vec![0; 70_000];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for (start, len) in (0..17).flat_map(|start| (65_535..65_554).chain([0, 1]).map(move |len| (start, len))) {
            assert_eq!(copy_to_keep(&bytes[start..][..len]), bytes[start..][..len]);
        }
    }
}
