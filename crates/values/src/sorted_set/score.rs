//! How scores are stored and ordered.

/// A score's big-endian bytes without the trailing zeros. An integer below two million takes at most four.
#[derive(Clone, Copy)]
pub(super) struct StoredScore {
    bytes: [u8; 8],
    len: u8,
}

impl StoredScore {
    #[inline]
    pub(super) fn new(score: f64) -> Self {
        Self { bytes: score.to_be_bytes(), len: 8 - (score.to_bits().trailing_zeros() / 8) as u8 }
    }

    /// With the length of any other integer of its magnitude, or else with all eight bytes. A leaf whose records are
    /// alike saves more than the zeros take.
    #[inline]
    pub(super) fn padded(score: f64) -> Self {
        let Self { bytes, len } = Self::new(score);
        // The sign and the exponent, and as many bits of the fraction as the exponent says.
        let integer_bits = 12 + (score.to_bits() >> 52 & 0x7ff).saturating_sub(1023);
        let integer_len = integer_bits.div_ceil(8).clamp(4, 8) as u8;
        Self { bytes, len: [0, integer_len].into_iter().find(|&padded| padded >= len).unwrap_or(8) }
    }
}

impl AsRef<[u8]> for StoredScore {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

#[inline]
pub(super) fn load(stored: &[u8]) -> f64 {
    let len = stored.len();
    // Loads that may overlap cover every length without a loop.
    f64::from_bits(match (stored.first_chunk(), stored.last_chunk()) {
        (Some(&head), Some(&tail)) => {
            u64::from(u32::from_be_bytes(head)) << 32 | u64::from(u32::from_be_bytes(tail)) << (64 - 8 * len)
        }
        _ if len == 0 => 0,
        _ => [0, len / 2, len - 1].iter().fold(0, |bits, &at| bits | u64::from(stored[at]) << (56 - 8 * at)),
    })
}

/// An integer that sorts as the score does. Both zeros have the same one.
#[inline]
pub(super) fn key(score: f64) -> u64 {
    let bits = (score + 0.0).to_bits();
    bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63)
}
