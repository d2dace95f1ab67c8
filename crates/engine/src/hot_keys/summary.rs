//! The heaviest keys of a stream, in fixed memory.
//!
//! A key's hash chooses a set of eight cells. A key that has none there takes the lightest one with a chance of its own
//! weight over the two together, and inherits that cell's score: Space-Saving with randomized admission. Plain
//! Space-Saving admits every key, so a long tail of keys that come once churns the cells, and each copies its name.
//!
//! Scores only decide who stays. What is reported is what was counted since a key got its cell.

use crate::key::{DbId, Key};

pub(super) struct Summary<T> {
    sets: Box<[Set; SETS]>,
    cells: Box<[[Cell<T>; WAYS]; SETS]>,
}

/// What tells keys apart, in the order in which ties are listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    pub(super) db: DbId,
    /// A long one is cut short, and says so as in the slow log.
    pub(super) name: Vec<u8>,
    hash: u32,
}

const SETS: usize = 64;
const WAYS: usize = 8;
const MAX_NAME_LEN: usize = 256;

/// What a search reads of its cells.
#[derive(Clone, Copy, Default)]
#[repr(align(128))]
struct Set {
    /// The database above the key's hash.
    tags: [u64; WAYS],
    /// Zero for a free cell.
    scores: [u64; WAYS],
}

#[derive(Clone, Copy)]
struct Cell<T> {
    counts: T,
    name_len: usize,
    name: [u8; MAX_NAME_LEN],
}

impl<T: Copy + Default> Default for Summary<T> {
    fn default() -> Self {
        let cells = vec![[Cell { counts: T::default(), name_len: 0, name: [0; MAX_NAME_LEN] }; WAYS]; SETS];
        Self {
            sets: Box::new([Set::default(); SETS]),
            cells: cells.try_into().ok().expect("there is one for each set"),
        }
    }
}

impl<T: Copy + Default> Summary<T> {
    /// Adds a positive weight to a key's score, and gives its counts if it has a cell or wins one.
    #[inline(always)]
    pub(super) fn count(&mut self, db: DbId, key: Key<'_>, weight: u64, rng: &mut fastrand::Rng) -> Option<&mut T> {
        let hash = key.place.hash.bits();
        let (tag, index) = (u64::from(db.0) << 32 | u64::from(hash), (hash ^ db.0) as usize % SETS);
        let (set, cells) = (&mut self.sets[index], &mut self.cells[index]);
        let way = match set.tags.iter().position(|&other| other == tag) {
            Some(way) if set.scores[way] > 0 => way,
            former => {
                let least = set.scores.into_iter().fold(u64::MAX, u64::min);
                if rng.u64(..least + weight) >= weight {
                    return None;
                }
                let way = former.or_else(|| set.scores.iter().position(|&score| score == least))?;
                let (cell, kept) = (&mut cells[way], key.len().min(MAX_NAME_LEN));
                cell.name[..kept].copy_from_slice(&key[..kept]);
                (set.tags[way], cell.counts, cell.name_len) = (tag, T::default(), key.len());
                way
            }
        };
        set.scores[way] += weight;
        Some(&mut cells[way].counts)
    }

    /// Gives each key a new score. Zero frees its cell.
    pub(super) fn rescore(&mut self, mut score_of: impl FnMut(&mut T) -> u64) {
        let scores = self.sets.iter_mut().flat_map(|set| &mut set.scores);
        for (score, cell) in scores.zip(self.cells.as_flattened_mut()).filter(|(score, _)| **score > 0) {
            *score = score_of(&mut cell.counts);
        }
    }

    pub(super) fn copy(&self) -> Vec<(Identity, T)> {
        let heads = self.sets.iter().flat_map(|set| set.tags.into_iter().zip(set.scores));
        let taken = heads.zip(self.cells.as_flattened()).filter(|((_, score), _)| *score > 0);
        let copies = taken.map(|((tag, _), cell)| {
            let mut name = cell.name[..cell.name_len.min(MAX_NAME_LEN)].to_vec();
            if cell.name_len > MAX_NAME_LEN {
                name.extend(format!("... ({} more bytes)", cell.name_len - MAX_NAME_LEN).bytes());
            }
            (Identity { db: DbId((tag >> 32) as u32), name, hash: tag as u32 }, cell.counts)
        });
        copies.collect()
    }
}
