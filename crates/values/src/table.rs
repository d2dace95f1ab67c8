//! The table of keys: one for each database in each shard.
//!
//! Entries lie in hash order. The top bits of a hash choose a segment through a directory (extendible hashing), and
//! the bits after them choose a bucket in it. A segment is rebuilt by itself when it is too full or too empty, and
//! splits or merges at [`segment::MAX_BUCKETS`], so no operation moves more than a few thousand entries.
//!
//! Because the order does not depend on the size, a scan cursor is just a hash. Whatever happens between two steps,
//! a scan meets every entry that stays, exactly once.
//!
//! The table is its own index of deadlines. Each bucket, group of buckets and segment holds a lower bound on the
//! deadlines in it. Extending or removing a deadline leaves the bounds alone, and a search tightens those that it finds
//! too low. A heap beside the table lost: it takes 12 bytes a key, and fills with the items of deleted keys.

mod bucket;
mod outline;
mod sampling;
mod saving;
mod segment;
mod survey;

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

pub use self::outline::Outline;
pub use self::sampling::SweepCursor;
use self::saving::Saving;
use self::segment::{Place, Segment};
use crate::{Entry, KeyHash};

/// A set of entries with distinct keys.
#[repr(C)] // What a lookup reads comes first.
pub struct Table {
    /// Segment numbers by hash prefix, or empty while there is one segment.
    directory: Box<[u32]>,
    segments: SmallVec<[Segment; 1]>,
    saving: Option<Box<Saving>>,
    /// The mark of an entry that is new, or that the last snapshot has.
    parity: bool,
    len: usize,
}

/// Where an entry is. An insertion or a removal voids all positions.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    segment: u32,
    place: Place,
}

/// How far a search for due entries has come.
#[derive(Debug, Default)]
pub struct DueCursor(usize);

impl Default for Table {
    fn default() -> Self {
        Self {
            directory: Box::default(),
            segments: smallvec![Segment::build(0, 0, 0, [])],
            saving: None,
            parity: false,
            len: 0,
        }
    }
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds the addresses that a lookup of `hash` is likely to read, for prefetching. This reads a bucket or two, which
    /// the caller should have prefetched by `outline`. If that is out of date, it gives the right one instead.
    #[inline(always)]
    pub fn likely_entries(
        &self,
        hash: KeyHash,
        outline: Outline,
        spans: &mut Vec<Range<usize>>,
    ) -> Result<(), Outline> {
        let segment = &self.segments[self.segment_of(hash.0)];
        if segment.outline() != outline {
            return Err(segment.outline());
        }
        segment.likely_entries(hash, spans);
        Ok(())
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<Position> {
        let segment = self.segment_of(hash.0);
        Some(Position { segment: segment as u32, place: self.segments[segment].find(hash, key)? })
    }

    /// Finds an entry to read it, and notes the use in its access bits if they are given.
    #[inline(always)]
    pub fn find_used(&mut self, hash: KeyHash, key: &[u8], access: Option<u32>) -> Option<&Entry> {
        let segment = self.segment_of(hash.0);
        let segment = &mut self.segments[segment];
        let entry = segment.get_mut(segment.find(hash, key)?);
        entry.note_use(access);
        Some(entry)
    }

    #[inline(always)]
    pub fn find_mut(&mut self, hash: KeyHash, key: &[u8]) -> Option<&mut Entry> {
        Some(self.get_mut(self.find(hash, key)?))
    }

    /// False if no entry with this hash has a deadline, or a field's, before `now_ms`. This reads no entry.
    #[inline(always)]
    pub fn may_be_due(&self, hash: KeyHash, now_ms: i64) -> bool {
        self.segments[self.segment_of(hash.0)].earliest_deadline_ms().is_some_and(|earliest_ms| earliest_ms < now_ms)
    }

    #[inline]
    pub fn get(&self, position: Position) -> &Entry {
        self.segments[position.segment as usize].get(position.place)
    }

    /// The entry must keep its key. After giving it an earlier deadline, call [`Table::index_deadlines`].
    #[inline(always)]
    pub fn get_mut(&mut self, position: Position) -> &mut Entry {
        self.preserve(position);
        self.segments[position.segment as usize].get_mut(position.place)
    }

    /// Makes sure that [`Table::visit_due`] finds the entry at its deadline, or its first field's, which it returns.
    #[inline]
    pub fn index_deadlines(&mut self, position: Position) -> Option<i64> {
        self.segments[position.segment as usize].index_deadlines(position.place)
    }

    /// Adds an entry whose key is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, entry: Entry) -> Position {
        let mut segment = self.segment_of(hash.0);
        while self.segments[segment].is_full() {
            self.grow(segment);
            segment = self.segment_of(hash.0);
        }
        self.len += 1;
        Position { segment: segment as u32, place: self.segments[segment].insert(hash, entry, self.parity) }
    }

    pub fn remove(&mut self, hash: KeyHash, position: Position) -> Entry {
        self.preserve(position);
        let segment = position.segment as usize;
        let entry = self.segments[segment].remove(hash, position.place);
        self.len -= 1;
        if self.segments[segment].is_sparse() {
            self.shrink(segment);
        }
        entry
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.segments.iter().flat_map(Segment::iter)
    }

    /// Visits about a bucket's worth of entries, and gives the next cursor. A scan starts at zero.
    pub fn scan(&self, cursor: u32, visit: impl FnMut(&Entry)) -> Option<u32> {
        u32::try_from(self.segments[self.segment_of(cursor)].scan(cursor, visit)).ok()
    }

    /// A random entry. A segment is chosen by its share of the hashes, which is its expected share of the entries.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&Entry> {
        while !self.is_empty() {
            if let Some(entry) = self.segments[self.segment_of(rng.u32(..))].random(rng) {
                return Some(entry);
            }
        }
        None
    }

    /// No key or field in the table has an earlier deadline than this.
    pub fn earliest_deadline_ms(&self) -> Option<i64> {
        self.segments.iter().filter_map(Segment::earliest_deadline_ms).min()
    }

    /// Does a bounded step of the search for entries with a deadline, or a field's, before `now_ms`, and says whether
    /// there is more to do. An entry is visited again at the next step if it is still due.
    pub fn visit_due(&mut self, now_ms: i64, cursor: &mut DueCursor, mut visit: impl FnMut(&Entry)) -> bool {
        while let Some(segment) = self.segments.get_mut(cursor.0) {
            if segment.visit_due(now_ms, &mut visit) {
                return true;
            }
            cursor.0 += 1;
        }
        false
    }

    #[inline]
    fn segment_of(&self, hash: u32) -> usize {
        self.directory.get(self.directory_index(hash.into())).map_or(0, |&segment| segment as usize)
    }

    #[inline]
    fn directory_index(&self, hash: u64) -> usize {
        ((hash * self.directory.len() as u64) >> 32) as usize
    }

    #[cold]
    fn grow(&mut self, number: usize) {
        let Some(upper) = self.segments[number].grow_or_split() else { return };
        if 1 << upper.depth() > self.directory.len() {
            let halves = if self.directory.is_empty() { &[0] } else { &*self.directory };
            self.directory = halves.iter().flat_map(|&segment| [segment; 2]).collect();
        }
        self.segments.push(upper);
        self.point_to(self.segments.len() - 1);
    }

    #[cold]
    fn shrink(&mut self, mut number: usize) {
        self.segments[number].shrink();
        while let Some(buddy) = self.segments[number].buddy_start().map(|start| self.segment_of(start))
            && self.segments[number].can_merge(&self.segments[buddy])
        {
            let removed = number.max(buddy);
            number = number.min(buddy);
            let other = self.segments.swap_remove(removed);
            self.segments[number].merge(other);
            self.point_to(number);
            if removed < self.segments.len() {
                self.point_to(removed);
            }
            if self.segments.len() == 1 {
                self.directory = Box::default();
                self.segments.shrink_to_fit();
            }
        }
    }

    fn point_to(&mut self, number: usize) {
        let hashes = self.segments[number].hashes();
        let indexes = self.directory_index(hashes.start)..self.directory_index(hashes.end);
        self.directory[indexes].fill(number as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn insert(table: &mut Table, id: u32, deadline_ms: Option<i64>) {
        let key = id.to_le_bytes();
        table.insert(KeyHash::of(&key), Entry::new_string(&key, b"", deadline_ms));
    }

    fn find(table: &Table, id: u32) -> Option<Position> {
        table.find(KeyHash::of(&id.to_le_bytes()), &id.to_le_bytes())
    }

    fn remove(table: &mut Table, id: u32) -> bool {
        find(table, id).map(|position| table.remove(KeyHash::of(&id.to_le_bytes()), position)).is_some()
    }

    fn id_of(entry: &Entry) -> u32 {
        u32::from_le_bytes(entry.key().try_into().unwrap())
    }

    #[test]
    fn it_matches_a_set_while_it_splits_and_merges() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), HashSet::new());
        for insert_percent in [90, 5, 70, 0] {
            for _ in 0..150_000 {
                let id = rng.u32(..40_000);
                if rng.u8(..100) >= insert_percent {
                    assert_eq!(remove(&mut table, id), model.remove(&id));
                } else if model.insert(id) {
                    insert(&mut table, id, None);
                }
            }
            assert_eq!(table.len(), model.len());
            assert_eq!(table.iter().map(id_of).collect::<HashSet<_>>(), model);
            assert!(insert_percent < 70 || table.segments.len() >= 8);
        }
        assert!(model.into_iter().all(|id| remove(&mut table, id)));
        assert_eq!((table.segments.len(), table.directory.len()), (1, 0));
    }

    #[test]
    fn a_scan_meets_each_lasting_entry_once_across_resizes() {
        let mut table = Table::default();
        (0..500).for_each(|id| insert(&mut table, id, None));
        let (mut seen, mut cursor, mut step) = (Vec::new(), Some(0), 0);
        while let Some(at) = cursor {
            cursor = table.scan(at, |entry| seen.push(id_of(entry)));
            match step % 40 {
                0 => (500..12_000).for_each(|id| insert(&mut table, id, None)),
                25 => assert!((500..12_000).all(|id| remove(&mut table, id))),
                _ => {}
            }
            step += 1;
        }
        seen.retain(|&id| id < 500);
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..500));
    }

    #[test]
    fn due_entries_are_found_after_their_deadlines_move() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut table, mut model) = (Table::default(), HashMap::new());
        for now_ms in (0..2000).step_by(50) {
            for _ in 0..2000 {
                let id = rng.u32(..30_000);
                let deadline_ms = [None, Some(i64::MAX), Some(now_ms + rng.i64(0..400))][rng.usize(..3)];
                model.insert(id, deadline_ms);
                if let Some(position) = find(&table, id) {
                    table.get_mut(position).set_deadline_ms(deadline_ms);
                    table.index_deadlines(position);
                } else {
                    insert(&mut table, id, deadline_ms);
                }
            }
            let (mut cursor, mut due) = (DueCursor::default(), Vec::new());
            while table.visit_due(now_ms, &mut cursor, |entry| due.push(id_of(entry))) {
                for id in due.drain(..) {
                    assert!(remove(&mut table, id) && model.remove(&id).unwrap().unwrap() < now_ms);
                }
            }
            let earliest = *model.values().flatten().min().unwrap();
            assert!((now_ms..=earliest).contains(&table.earliest_deadline_ms().unwrap()));
        }
    }

    #[test]
    fn each_snapshot_is_the_table_at_its_start_whatever_happens_meanwhile() {
        let (mut rng, mut table) = (fastrand::Rng::with_seed(4), Table::default());
        for (round, insert_percent) in (0..).zip([90, 90, 10, 50, 0, 100]) {
            let describe = |entry: &Entry| (id_of(entry), entry.deadline_ms());
            let (mut expected, mut saved) = (Vec::from_iter(table.iter().map(describe)), Vec::new());
            table.start_saving(round);
            loop {
                for _ in 0..if table.is_saving() { 300 } else { 20_000 } {
                    let id = rng.u32(..30_000);
                    match find(&table, id) {
                        _ if rng.u8(..100) >= insert_percent => _ = remove(&mut table, id),
                        Some(position) => table.get_mut(position).set_deadline_ms(Some(rng.i64(..))),
                        None => insert(&mut table, id, None),
                    }
                }
                if !table.is_saving() {
                    break;
                }
                if rng.bool() {
                    table.take_preserved(|_, entry| saved.push(describe(&entry)));
                }
                table.save_some(|label, entry| saved.extend((label == round).then(|| describe(entry))));
            }
            expected.sort_unstable();
            saved.sort_unstable();
            assert_eq!(saved, expected);
        }
    }

    #[test]
    fn random_entries_are_fair() {
        let (mut table, mut rng, mut counts) = (Table::default(), fastrand::Rng::with_seed(3), [0; 50]);
        assert!(table.random(&mut rng).is_none());
        (0..50).for_each(|id| insert(&mut table, id, None));
        (0..50_000).for_each(|_| counts[id_of(table.random(&mut rng).unwrap()) as usize] += 1);
        assert!(counts.iter().all(|count| (750..1250).contains(count)), "{counts:?}");
    }
}
