//! The entries of one range of hashes, in buckets with linear probing.

use std::mem;
use std::ops::Range;

use super::Outline;
use super::bucket::{Bound, Bucket, SLOTS};
use crate::{Entry, KeyHash};

/// A segment of this size splits instead of growing.
pub(super) const MAX_BUCKETS: usize = 512;
/// Past this depth the hash has too few bits left, and a segment grows instead of splitting.
const MAX_DEPTH: u8 = 20;
/// Buckets under one bound on deadlines, and so in one step of the search for due entries.
const GROUP_LEN: usize = 16;
/// A segment grows when it averages this many entries in a bucket, and shrinks below `SPARSE`.
const FULL: usize = 7;
const SPARSE: usize = 2;
/// How many entries ahead a rebuild or a survey loads.
pub(super) const PREFETCH_DISTANCE: usize = 12;

#[repr(C)] // What a lookup reads comes first.
pub(super) struct Segment {
    buckets: Box<[Bucket]>,
    /// The number of leading bits that all hashes here share.
    depth: u8,
    earliest: Bound,
    /// The lowest hash that belongs here.
    start: u32,
    len: u32,
    /// The bound of each group of buckets, or empty if no entry has had a deadline.
    groups: Box<[Bound]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    bucket: u32,
    slot: u8,
}

impl Segment {
    pub(super) fn build(start: u32, depth: u8, buckets: usize, entries: impl IntoIterator<Item = Hashed>) -> Self {
        let buckets = std::iter::repeat_with(Bucket::default).take(buckets).collect();
        let mut segment = Self { buckets, depth, earliest: Bound::default(), start, len: 0, groups: Box::default() };
        for (hash, entry, mark) in entries {
            segment.insert(hash, entry, mark);
        }
        segment
    }

    pub(super) fn depth(&self) -> u8 {
        self.depth
    }

    pub(super) fn hashes(&self) -> Range<u64> {
        u64::from(self.start)..u64::from(self.start) + (1 << (32 - self.depth))
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len as usize >= self.buckets.len() * FULL
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.buckets.len() > 1 && (self.len as usize) < self.buckets.len() * SPARSE
    }

    #[inline]
    pub(super) fn outline(&self) -> Outline {
        Outline::new(&self.buckets, self.depth)
    }

    #[inline(always)]
    pub(super) fn likely_entries(&self, hash: KeyHash, spans: &mut Vec<Range<usize>>) {
        let before = spans.len();
        for bucket in &self.buckets[self.home(hash.0)..] {
            for slot in bucket.candidates(hash) {
                spans.extend(bucket.get(slot).map(Entry::likely_span));
            }
            if spans.len() > before || !bucket.has_overflowed() {
                break;
            }
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: KeyHash, key: &[u8]) -> Option<Place> {
        let mut index = self.home(hash.0);
        for _ in 0..self.buckets.len() {
            let bucket = &self.buckets[index];
            for slot in bucket.candidates(hash) {
                if bucket.get(slot).is_some_and(|entry| same_bytes(entry.key(), key)) {
                    return Some(Place { bucket: index as u32, slot: slot as u8 });
                }
            }
            if !bucket.has_overflowed() {
                break;
            }
            index = self.after(index);
        }
        None
    }

    #[inline]
    pub(super) fn get(&self, place: Place) -> &Entry {
        self.buckets[place.bucket as usize].get(place.slot.into()).expect("a position holds an entry")
    }

    #[inline]
    pub(super) fn get_mut(&mut self, place: Place) -> &mut Entry {
        self.buckets[place.bucket as usize].get_mut(place.slot.into()).expect("a position holds an entry")
    }

    /// There must be a free slot.
    #[inline]
    pub(super) fn insert(&mut self, hash: KeyHash, entry: Entry, mark: bool) -> Place {
        let mut index = self.home(hash.0);
        let slot = loop {
            match self.buckets[index].free_slot() {
                Some(slot) => break slot,
                None => self.buckets[index].add_overflow(),
            }
            index = self.after(index);
        };
        self.buckets[index].put(slot, hash, entry, mark);
        self.len += 1;
        let place = Place { bucket: index as u32, slot: slot as u8 };
        self.index_deadlines(place);
        place
    }

    pub(super) fn remove(&mut self, hash: KeyHash, place: Place) -> Entry {
        let mut index = self.home(hash.0);
        while index != place.bucket as usize {
            self.buckets[index].remove_overflow();
            index = self.after(index);
        }
        self.len -= 1;
        self.buckets[index].take(place.slot.into()).expect("a position holds an entry")
    }

    /// Says whether the entry had the other mark.
    #[inline]
    pub(super) fn set_mark(&mut self, place: Place, mark: bool) -> bool {
        self.buckets[place.bucket as usize].set_mark(place.slot.into(), mark)
    }

    /// Gives `mark` to the entries of a group of buckets, and visits those that lacked it. False if there is no such group.
    pub(super) fn mark_group(&mut self, group: usize, mark: bool, mut visit: impl FnMut(&Entry)) -> bool {
        let Some(buckets) = self.buckets.chunks_mut(GROUP_LEN).nth(group) else { return false };
        for bucket in &*buckets {
            (0..SLOTS)
                .filter(|&slot| bucket.mark(slot) != mark)
                .filter_map(|slot| bucket.get(slot))
                .for_each(Entry::prefetch);
        }
        for bucket in buckets {
            for slot in 0..SLOTS {
                if bucket.set_mark(slot, mark) {
                    bucket.get(slot).into_iter().for_each(&mut visit);
                }
            }
        }
        true
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.buckets.iter().flat_map(Bucket::iter)
    }

    /// Visits the entries from the hash `cursor` to the end of its home bucket's range, and returns that end.
    pub(super) fn scan(&self, cursor: u32, mut visit: impl FnMut(&Entry)) -> u64 {
        if self.len == 0 {
            return self.hashes().end;
        }
        let home = self.home(cursor);
        let end = u64::from(self.start) + ((home as u64 + 1) << (32 - self.depth)).div_ceil(self.buckets.len() as u64);
        for bucket in self.buckets[home..].iter().chain(&self.buckets[..home]) {
            bucket.iter().for_each(Entry::prefetch);
            let in_range = |entry: &&Entry| (u64::from(cursor)..end).contains(&KeyHash::of(entry.key()).0.into());
            bucket.iter().filter(in_range).for_each(&mut visit);
            if !bucket.has_overflowed() {
                break;
            }
        }
        end
    }

    pub(super) fn random(&self, rng: &mut fastrand::Rng) -> Option<&Entry> {
        let mut tries =
            std::iter::repeat_with(|| self.buckets[rng.usize(..self.buckets.len())].get(rng.usize(..SLOTS)));
        if self.len == 0 { None } else { tries.find_map(|entry| entry) }
    }

    /// All entries, from a random bucket on.
    pub(super) fn places_from_random(&self, rng: &mut fastrand::Rng) -> impl Iterator<Item = (Place, &Entry)> {
        let start = rng.usize(..self.buckets.len().max(1));
        crate::prefetch(self.buckets.as_ptr().wrapping_add(start + 1));
        (start..self.buckets.len()).chain(0..start).flat_map(move |index| {
            let place = move |slot: usize| Place { bucket: index as u32, slot: slot as u8 };
            (0..SLOTS).filter_map(move |slot| Some((place(slot), self.buckets[index].get(slot)?)))
        })
    }

    pub(super) fn try_get(&self, place: Place) -> Option<&Entry> {
        self.buckets.get(place.bucket as usize)?.get(place.slot.into())
    }

    /// The entries of a group of buckets, if there is such a group.
    pub(super) fn group_mut(&mut self, group: usize) -> Option<impl Iterator<Item = &mut Entry>> {
        Some(self.buckets.chunks_mut(GROUP_LEN).nth(group)?.iter_mut().flat_map(Bucket::iter_mut))
    }

    /// Makes all bounds exact.
    pub(super) fn reindex_deadlines(&mut self) {
        for (bound, buckets) in self.groups.iter_mut().zip(self.buckets.chunks_mut(GROUP_LEN)) {
            for bucket in buckets.iter_mut().filter(|bucket| bucket.earliest.ms().is_some()) {
                bucket.earliest = Bound::covering(bucket.iter().filter_map(Entry::earliest_deadline_ms));
            }
            *bound = Bound::covering(buckets.iter().filter_map(|bucket| bucket.earliest.ms()));
        }
        self.earliest = Bound::covering(self.groups.iter().filter_map(|bound| bound.ms()));
    }

    #[inline]
    pub(super) fn earliest_deadline_ms(&self) -> Option<i64> {
        self.earliest.ms()
    }

    #[inline]
    pub(super) fn index_deadlines(&mut self, place: Place) -> Option<i64> {
        let due_ms = self.get(place).earliest_deadline_ms()?;
        if self.buckets[place.bucket as usize].earliest.cover(due_ms) {
            if self.groups.is_empty() {
                self.groups = vec![Bound::default(); self.buckets.len().div_ceil(GROUP_LEN)].into();
            }
            self.groups[place.bucket as usize / GROUP_LEN].cover(due_ms);
            self.earliest.cover(due_ms);
        }
        Some(due_ms)
    }

    /// Searches the first group that may hold a due entry and tightens its bounds. False if there is no such group.
    pub(super) fn visit_due(&mut self, now_ms: i64, mut visit: impl FnMut(&Entry)) -> bool {
        if !self.earliest.is_before(now_ms) {
            return false;
        }
        let mut groups = self.groups.iter_mut().zip(self.buckets.chunks_mut(GROUP_LEN));
        let Some((bound, buckets)) = groups.find(|(bound, _)| bound.is_before(now_ms)) else {
            self.earliest = Bound::covering(self.groups.iter().filter_map(|bound| bound.ms()));
            return false;
        };
        for bucket in buckets.iter().filter(|bucket| bucket.earliest.is_before(now_ms)) {
            bucket.iter().filter(|entry| entry.may_have_deadlines()).for_each(Entry::prefetch);
        }
        for bucket in buckets.iter_mut().filter(|bucket| bucket.earliest.is_before(now_ms)) {
            bucket.earliest = Bound::covering(bucket.iter().filter_map(|entry| {
                entry.earliest_deadline_ms().inspect(|&ms| {
                    if ms < now_ms {
                        visit(entry)
                    }
                })
            }));
        }
        *bound = Bound::covering(buckets.iter().filter_map(|bucket| bucket.earliest.ms()));
        true
    }

    /// Makes room. A segment at the largest size keeps the lower half of its range and returns the upper.
    pub(super) fn grow_or_split(&mut self) -> Option<Self> {
        let splits = self.buckets.len() >= MAX_BUCKETS && self.depth < MAX_DEPTH;
        let entries = self.take_entries();
        if !splits {
            *self = Self::fit(self.start, self.depth, entries);
            return None;
        }
        let (depth, middle) = (self.depth + 1, self.start | 1 << (31 - self.depth));
        let (lower, upper) = entries.into_iter().partition(|(hash, ..)| hash.0 < middle);
        *self = Self::fit(self.start, depth, lower);
        Some(Self::fit(middle, depth, upper))
    }

    pub(super) fn shrink(&mut self) {
        *self = Self::fit(self.start, self.depth, self.take_entries());
    }

    /// Where the other half of this segment's parent starts.
    pub(super) fn buddy_start(&self) -> Option<u32> {
        (self.depth > 0).then(|| self.start ^ 1 << (32 - self.depth))
    }

    pub(super) fn can_merge(&self, buddy: &Self) -> bool {
        self.depth == buddy.depth && (self.len + buddy.len) as usize <= MAX_BUCKETS * FULL / 2
    }

    pub(super) fn merge(&mut self, mut buddy: Self) {
        let mut entries = self.take_entries();
        entries.append(&mut buddy.take_entries());
        *self = Self::fit(self.start.min(buddy.start), self.depth - 1, entries);
    }

    /// A segment with room to grow. Sizes go 1, 2, 3, 4, 6, 8, 12 and so on, which are all size classes.
    fn fit(start: u32, depth: u8, entries: Vec<Hashed>) -> Self {
        let needed = (entries.len() + entries.len() / 8) / FULL + 1;
        let power = needed.next_power_of_two();
        Self::build(start, depth, if power / 4 * 3 >= needed { power / 4 * 3 } else { power }, entries)
    }

    fn take_entries(&mut self) -> Vec<Hashed> {
        let mut entries = Vec::with_capacity(self.len as usize);
        let buckets = mem::take(&mut self.buckets).into_iter();
        entries.extend(buckets.flat_map(Bucket::into_entries).map(|(entry, mark)| (KeyHash(0), entry, mark)));
        for index in 0..entries.len() {
            if let Some((_, ahead, _)) = entries.get(index + PREFETCH_DISTANCE) {
                ahead.prefetch();
            }
            entries[index].0 = KeyHash::of(entries[index].1.key());
        }
        entries
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        home(hash, self.depth, self.buckets.len())
    }

    #[inline]
    fn after(&self, index: usize) -> usize {
        if index + 1 == self.buckets.len() { 0 } else { index + 1 }
    }
}

/// The bucket in which a lookup begins.
#[inline]
pub(super) fn home(hash: u32, depth: u8, buckets: usize) -> usize {
    ((u64::from(hash << depth) * buckets as u64) >> 32) as usize
}

/// An entry with its hash and its mark.
type Hashed = (KeyHash, Entry, bool);

/// Compares keys of the commonest lengths as two overlapping words, without a call.
#[inline(always)]
fn same_bytes(one: &[u8], other: &[u8]) -> bool {
    if one.len() == other.len() && (8..=16).contains(&one.len()) {
        return one.first_chunk::<8>() == other.first_chunk() && one.last_chunk::<8>() == other.last_chunk();
    }
    one == other
}
