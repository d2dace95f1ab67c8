//! One cache line of a table.

use crate::{Entry, KeyHash};

pub(super) const SLOTS: usize = 8;

#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Bucket {
    /// A byte of each slot's hash, or zero for a free slot.
    tags: [u8; SLOTS],
    entries: [Option<Entry>; SLOTS],
    pub(super) earliest: Bound,
    /// How many entries passed this bucket on their way to a free slot. Once it saturates, it stays.
    overflow: u8,
    /// A bit for each slot, which tells whether a snapshot has its entry yet.
    marks: u8,
}

const _: () = assert!(size_of::<Bucket>() == 64);

/// A lower bound on some deadlines, in 48 bits of Unix milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Bound([u8; 6]);

impl Bucket {
    /// The slots that may hold `hash`.
    #[inline]
    pub(super) fn candidates(&self, hash: KeyHash) -> impl Iterator<Item = usize> + use<> {
        self.slots_tagged(tag(hash))
    }

    #[inline]
    pub(super) fn free_slot(&self) -> Option<usize> {
        self.slots_tagged(0).next()
    }

    #[inline]
    pub(super) fn get(&self, slot: usize) -> Option<&Entry> {
        self.entries[slot % SLOTS].as_ref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, slot: usize) -> Option<&mut Entry> {
        self.entries[slot % SLOTS].as_mut()
    }

    #[inline]
    pub(super) fn put(&mut self, slot: usize, hash: KeyHash, entry: Entry, mark: bool) {
        self.tags[slot] = tag(hash);
        self.entries[slot] = Some(entry);
        self.set_mark(slot, mark);
    }

    #[inline]
    pub(super) fn mark(&self, slot: usize) -> bool {
        self.marks >> slot & 1 != 0
    }

    /// Says whether the slot had the other mark.
    #[inline]
    pub(super) fn set_mark(&mut self, slot: usize, mark: bool) -> bool {
        let differs = self.mark(slot) != mark;
        self.marks ^= u8::from(differs) << slot;
        differs
    }

    pub(super) fn take(&mut self, slot: usize) -> Option<Entry> {
        self.tags[slot] = 0;
        self.entries[slot].take()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flatten()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().flatten()
    }

    /// Each with its mark.
    pub(super) fn into_entries(self) -> impl Iterator<Item = (Entry, bool)> {
        (0..).zip(self.entries).filter_map(move |(slot, entry)| Some((entry?, self.marks >> slot & 1 != 0)))
    }

    /// Whether a search must go on to the next bucket.
    #[inline]
    pub(super) fn has_overflowed(&self) -> bool {
        self.overflow != 0
    }

    pub(super) fn add_overflow(&mut self) {
        self.overflow = self.overflow.saturating_add(1);
    }

    pub(super) fn remove_overflow(&mut self) {
        self.overflow -= u8::from(self.overflow != u8::MAX);
    }

    /// Compares all eight tags at once.
    #[inline]
    fn slots_tagged(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; SLOTS]);
        let difference = u64::from_le_bytes(self.tags) ^ u64::from_ne_bytes([tag; SLOTS]);
        // Adding 0x7f carries into the top bit of a byte unless its low bits are all zero.
        let mut equal = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
        std::iter::from_fn(move || {
            let slot = (equal != 0).then_some(equal.trailing_zeros() as usize / 8)?;
            equal &= equal - 1;
            Some(slot)
        })
    }
}

/// The low byte of the hash, since the high bits choose the bucket.
#[inline]
fn tag(hash: KeyHash) -> u8 {
    (hash.0 as u8).max(1)
}

impl Bound {
    const NEVER: i64 = (1 << 48) - 1;

    #[inline]
    pub(super) fn ms(self) -> Option<i64> {
        let mut bytes = [0; 8];
        bytes[..6].copy_from_slice(&self.0);
        Some(i64::from_le_bytes(bytes)).filter(|&ms| ms != Self::NEVER)
    }

    #[inline]
    pub(super) fn is_before(self, now_ms: i64) -> bool {
        self.ms().is_some_and(|ms| ms < now_ms)
    }

    /// Lowers the bound to cover `deadline_ms`, and says whether it had to.
    #[inline]
    pub(super) fn cover(&mut self, deadline_ms: i64) -> bool {
        let deadline_ms = deadline_ms.clamp(0, Self::NEVER - 1);
        let lower = self.ms().is_none_or(|ms| deadline_ms < ms);
        if lower {
            self.0.copy_from_slice(&deadline_ms.to_le_bytes()[..6]);
        }
        lower
    }

    pub(super) fn covering(deadlines_ms: impl Iterator<Item = i64>) -> Self {
        let mut bound = Self::default();
        if let Some(earliest_ms) = deadlines_ms.min() {
            bound.cover(earliest_ms);
        }
        bound
    }
}

impl Default for Bound {
    fn default() -> Self {
        Self([0xff; 6])
    }
}
