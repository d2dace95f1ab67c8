//! Sets of hash slots.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub const SLOTS: u16 = 16384;
const WORDS: usize = SLOTS as usize / 64;

/// A bitmap that is shared until it is changed. Every slot that is given to it must be below [`SLOTS`].
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SlotSet {
    len: usize,
    /// Absent exactly when the set is empty.
    words: Option<Arc<[u64; WORDS]>>,
}

impl SlotSet {
    /// Its length on the wire, where slot 0 is the lowest bit of the first byte.
    pub(crate) const BYTES: usize = 8 * WORDS;

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, slot: u16) -> bool {
        self.words()[usize::from(slot / 64)] & 1 << (slot % 64) != 0
    }

    /// Says whether it was absent.
    pub fn insert(&mut self, slot: u16) -> bool {
        let is_new = !self.contains(slot);
        if is_new {
            self.flip(slot);
            self.len += 1;
        }
        is_new
    }

    pub fn remove(&mut self, slot: u16) {
        if self.contains(slot) {
            self.flip(slot);
            self.len -= 1;
            self.words.take_if(|_| self.len == 0);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.words.iter().flat_map(|words| words.iter().zip((0..SLOTS).step_by(64))).flat_map(|(&word, base)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| base + rest.trailing_zeros() as u16)
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u16>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = self.find(next, 0)?;
            next = self.find(start, u64::MAX).unwrap_or(SLOTS);
            Some(start..=next - 1)
        })
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        if self.is_empty() || self == other {
            return Self::default();
        } else if other.is_empty() {
            return self.clone();
        }
        let (own, other) = (self.words(), other.words());
        Self::of_words(std::array::from_fn(|index| own[index] & !other[index]))
    }

    pub(crate) fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self::of_words(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.words().map(u64::to_le_bytes).as_flattened());
    }

    fn of_words(words: [u64; WORDS]) -> Self {
        let len = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { len, words: (len > 0).then(|| Arc::new(words)) }
    }

    fn words(&self) -> &[u64; WORDS] {
        self.words.as_deref().unwrap_or(&[0; WORDS])
    }

    fn flip(&mut self, slot: u16) {
        Arc::make_mut(self.words.get_or_insert_with(|| Arc::new([0; WORDS])))[usize::from(slot / 64)] ^=
            1 << (slot % 64);
    }

    /// The first slot from `start` on whose bit differs from those of `skipped`.
    fn find(&self, start: u16, skipped: u64) -> Option<u16> {
        let (words, mut mask) = (self.words.as_deref()?, u64::MAX << (start % 64));
        (start / 64..SLOTS / 64).find_map(|index| {
            let found = (words[usize::from(index)] ^ skipped) & std::mem::replace(&mut mask, u64::MAX);
            (found != 0).then(|| 64 * index + found.trailing_zeros() as u16)
        })
    }
}

impl FromIterator<u16> for SlotSet {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut words = [0; WORDS];
        slots.into_iter().for_each(|slot| words[usize::from(slot / 64)] |= 1 << (slot % 64));
        Self::of_words(words)
    }
}

/// As in CLUSTER NODES, with a space before each range.
impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges().try_for_each(|range| match range.into_inner() {
            (start, end) if start == end => write!(f, " {start}"),
            (start, end) => write!(f, " {start}-{end}"),
        })
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self} ]")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_equals_a_plain_set() {
        let (mut rng, mut set, mut model) = (fastrand::Rng::with_seed(1), SlotSet::default(), BTreeSet::new());
        for _ in 0..2000 {
            let (before, slot) = (set.clone(), (rng.u16(..140) + SLOTS - 70) % SLOTS);
            if rng.u8(..3) > 0 {
                assert_eq!(set.insert(slot), model.insert(slot));
                assert!(set.without(&before).iter().eq(Some(slot).filter(|_| set != before)));
            } else {
                set.remove(slot);
                model.remove(&slot);
            }
            assert!(set.iter().eq(model.iter().copied()) && set.ranges().flatten().eq(set.iter()));
            assert!(set.ranges().all(|range| !model.contains(&(range.end() + 1))));
            assert_eq!(set, model.iter().copied().collect());
        }
        model.into_iter().for_each(|slot| set.remove(slot));
        assert_eq!(set, SlotSet::default());
    }
}
