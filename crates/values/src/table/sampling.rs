//! How eviction and defragmentation get at a table's entries.

use smallvec::SmallVec;

use super::{Position, Table};
use crate::{Entry, KeyHash};

/// How far a sweep over a table has come. Entries that move meanwhile may be missed, or met twice.
#[derive(Debug, Default)]
pub struct SweepCursor {
    segment: usize,
    group: usize,
}

impl Table {
    /// Visits up to `count` neighbouring entries from a random place, with `only_expiring` just those that have a
    /// deadline. It searches one segment, so it may find fewer than there are.
    pub fn sample(
        &mut self,
        rng: &mut fastrand::Rng,
        count: usize,
        only_expiring: bool,
        mut visit: impl FnMut(Position, &Entry),
    ) {
        let (start, len) = (self.segment_of(rng.u32(..)), self.segments.len());
        let may_have_some = |&number: &usize| !only_expiring || self.segments[number].earliest_deadline_ms().is_some();
        let Some(number) = (start..len).chain(0..start).find(may_have_some) else { return };
        let segment = &mut self.segments[number];
        let places = segment.places_from_random(rng).filter(|(_, entry)| !only_expiring || entry.has_deadline());
        let places: SmallVec<[_; 16]> = places.take(count).collect();
        places.iter().for_each(|(_, entry)| crate::prefetch(std::ptr::without_provenance::<u8>(entry.address())));
        places.iter().for_each(|&(place, entry)| visit(Position { segment: number as u32, place }, entry));
        let found_none = places.is_empty();
        drop(places);
        if found_none {
            segment.reindex_deadlines();
        }
    }

    /// Whatever entry is now at a position that may be void.
    pub fn try_get(&self, position: Position) -> Option<&Entry> {
        self.segments.get(position.segment as usize)?.try_get(position.place)
    }

    /// Changes an entry's access bits, which a snapshot need not preserve.
    #[inline]
    pub fn note_use(&mut self, position: Position, access: u32) {
        self.segments[position.segment as usize].get_mut(position.place).note_use(Some(access));
    }

    /// An entry to be moved, which is no change to a snapshot.
    pub fn find_to_move(&mut self, hash: KeyHash, key: &[u8]) -> Option<&mut Entry> {
        let position = self.find(hash, key)?;
        Some(self.segments[position.segment as usize].get_mut(position.place))
    }

    /// Offers up to 128 entries to be moved, which is no change to a snapshot, and says whether there may be more.
    /// `is_wanted` should judge by the handle alone: the entries that it picks are loaded together.
    pub fn sweep(
        &mut self,
        cursor: &mut SweepCursor,
        mut is_wanted: impl FnMut(&Entry) -> bool,
        visit: impl FnMut(&mut Entry),
    ) -> bool {
        let Some(segment) = self.segments.get_mut(cursor.segment) else { return false };
        match segment.group_mut(cursor.group) {
            Some(entries) => {
                let wanted: SmallVec<[_; 32]> = entries.filter(|entry| is_wanted(entry)).collect();
                wanted.iter().for_each(|entry| entry.prefetch());
                wanted.into_iter().for_each(visit);
                cursor.group += 1;
            }
            None => *cursor = SweepCursor { segment: cursor.segment + 1, group: 0 },
        }
        true
    }
}
