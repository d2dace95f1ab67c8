//! A walk that judges entries by their handles, and reads only those that it wants.

use super::Table;
use super::segment::PREFETCH_DISTANCE;
use crate::{Entry, KeyHash};

impl Table {
    /// Goes through the rest of the cursor's segment, a few thousand entries at most, and gives the next cursor. A
    /// survey starts at zero, and has the guarantee of [`Table::scan`].
    ///
    /// `select` is given an upper bound on each entry's [`Entry::memory_bytes`], which costs no memory access. Those
    /// that it picks go to `visit`.
    pub fn survey<T: Copy>(
        &self,
        cursor: u32,
        mut select: impl FnMut(usize) -> Option<T>,
        mut visit: impl FnMut(T, &Entry),
    ) -> Option<u32> {
        let segment = &self.segments[self.segment_of(cursor)];
        let mut picked = Vec::new();
        segment.iter().for_each(|entry| {
            if let Some(reason) = select(entry.max_memory_bytes()) {
                if picked.len() < PREFETCH_DISTANCE {
                    entry.prefetch();
                }
                picked.push((reason, entry));
            }
        });
        // Only a merge since the last step leaves a cursor inside a segment.
        let is_whole = segment.hashes().start == cursor.into();
        for (index, &(reason, entry)) in picked.iter().enumerate() {
            if let Some((_, ahead)) = picked.get(index + PREFETCH_DISTANCE) {
                ahead.prefetch();
            }
            if is_whole || KeyHash::of(entry.key()).0 >= cursor {
                visit(reason, entry);
            }
        }
        u32::try_from(segment.hashes().end).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(table: &mut Table, id: u32, len: usize) {
        let key = id.to_le_bytes();
        table.insert(KeyHash::of(&key), Entry::new_string(&key, &vec![0; len], None));
    }

    #[test]
    fn no_entry_exceeds_its_bound_and_few_small_ones_look_large() {
        let (mut table, mut rng) = (Table::default(), fastrand::Rng::with_seed(1));
        (0..20_000).for_each(|id| insert(&mut table, id, if id < 1000 { rng.usize(..20_000) } else { 30 }));
        let (mut cursor, mut mistaken) = (Some(0), 0);
        while let Some(at) = cursor {
            cursor = table.survey(at, Some, |bound, entry| {
                assert!(entry.memory_bytes() <= bound);
                mistaken += usize::from(entry.memory_bytes() < 100 && bound > 16 * 1024);
            });
        }
        assert!(mistaken < 1000, "{mistaken}");
    }

    #[test]
    fn each_lasting_entry_is_met_once_although_segments_merge() {
        let mut table = Table::default();
        (0..20_000).for_each(|id| insert(&mut table, id, 0));
        let mut seen = Vec::new();
        let mut note = |_, entry: &Entry| seen.push(u32::from_le_bytes(entry.key().try_into().unwrap()));
        let cursor = table.survey(0, Some, &mut note).unwrap();
        for key in (500..20_000).map(u32::to_le_bytes) {
            table.remove(KeyHash::of(&key), table.find(KeyHash::of(&key), &key).unwrap());
        }
        assert_eq!(table.survey(cursor, Some, &mut note), None);
        seen.retain(|&id| id < 500);
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..500));
    }
}
