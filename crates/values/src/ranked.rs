//! The ranked tree: a B+tree with subtree counts, whose nodes and leaves are shared until they are written to.
//!
//! It is every large hash, set and sorted set. In score order it is a sorted set's ranking, in deadline order the
//! index of a hash's expiring fields, and in hash order the member table of all three. Records are packed in leaves of
//! at most 2 KiB, each allocated to fit, so that a half-full leaf wastes nothing. A clone copies only the root.
//!
//! As a member table it is preferred to extendible hashing for what else it gives: ranks make samples exactly fair and iteration
//! resumable, and members that are neighbours in hash order, as a page of SCAN is, cannot blow up a directory.

mod leaf;
mod node;
mod record;
#[cfg(test)]
mod tests;

use std::ops::Range;

use smallvec::SmallVec;

use self::leaf::Leaf;
use self::node::{ALL_HASHES, Node, Path, Totals};
pub(crate) use self::record::{Long, Order, Record};
use crate::ShouldMove;

#[derive(Clone)]
pub(crate) struct Tree<O> {
    root: Node<O>,
    totals: Totals,
}

/// The place of one member in a tree, whether or not it is there.
pub(crate) struct Spot<'a, O> {
    leaf: &'a mut Leaf<O>,
    key: u64,
    member: &'a [u8],
    found: Result<usize, Range<usize>>,
}

/// The records in a range of ranks.
pub(crate) struct Iter<'a, O> {
    root: &'a Node<O>,
    ranks: Range<usize>,
    /// For each end, its leaf and the index in it of the boundary of `ranks`.
    front: Option<(&'a Leaf<O>, usize)>,
    back: Option<(&'a Leaf<O>, usize)>,
}

impl<O: Order> Tree<O> {
    /// A tree of distinct `records`, which may come in any order.
    pub(crate) fn new<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Self {
        Self::of_distinct(records).expect("the members are distinct")
    }

    /// Like [`Tree::new`], but gives `None` if two records are in the same place.
    pub(crate) fn of_distinct<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Option<Self> {
        let mut records: Vec<_> = records.into_iter().map(|record| (O::key(record), record)).collect();
        records.sort_unstable_by(|left, right| left.0.cmp(&right.0).then_with(|| left.1.member.cmp(right.1.member)));
        let mut totals = Totals::default();
        let are_distinct = records.array_windows().all(|[one, next]| one.0 != next.0 || one.1.member != next.1.member);
        are_distinct.then(|| Self { root: Node::root(&records, &mut totals), totals })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.totals.len
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.chunk_bytes() + self.totals.long_bytes
    }

    /// The size without the [`Long`] records, which another tree may share.
    pub(crate) fn chunk_bytes(&self) -> usize {
        size_of::<Self>() + self.totals.chunk_bytes
    }

    #[inline]
    pub(crate) fn get(&self, key: u64, member: &[u8]) -> Option<Record<'_>> {
        let leaf = self.root.leaf_for(key, member, |_| {});
        leaf.find(key, member).ok().map(|index| leaf.get(index))
    }

    /// The rank of a member, or else the rank that it would have.
    #[inline]
    pub(crate) fn rank(&self, key: u64, member: &[u8]) -> Result<usize, usize> {
        let mut before = 0;
        let leaf = self.root.leaf_for(key, member, |counts| before += counts.iter().sum::<usize>());
        leaf.search(key, member).map(|index| before + index).map_err(|index| before + index)
    }

    /// How many records have a smaller key.
    pub(crate) fn rank_of_key(&self, key: u64) -> usize {
        let mut before = 0;
        let leaf = self.root.leaf_for(key, &[], |counts| before += counts.iter().sum::<usize>());
        before + leaf.place(0..leaf.len(), key, &[])
    }

    /// The record at a rank below [`Tree::len`].
    pub(crate) fn at(&self, rank: usize) -> Record<'_> {
        let (leaf, index) = self.root.leaf_at(rank);
        leaf.get(index)
    }

    /// The records at those of `ranks` that exist.
    pub(crate) fn range(&self, ranks: Range<usize>) -> Iter<'_, O> {
        Iter { root: &self.root, ranks: clamp(ranks, self.len()), front: None, back: None }
    }

    /// Finds a member once, to read it and then perhaps change it.
    #[inline]
    pub(crate) fn edit<R>(&mut self, key: u64, member: &[u8], change: impl FnOnce(Spot<'_, O>) -> R) -> R {
        let result = self.root.edit(Path::Key(key, member, ALL_HASHES), &mut self.totals, |leaf, _| {
            leaf.prefetch_for_edit(key);
            change(Spot { found: leaf.find(key, member), leaf, key, member })
        });
        self.root.balance_root();
        result
    }

    /// Adds or replaces a record, and says whether it is new.
    #[inline]
    pub(crate) fn insert(&mut self, record: Record<'_>) -> bool {
        self.edit(O::key(record), record.member, |spot| spot.put(record))
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: u64, member: &[u8]) -> bool {
        self.edit(key, member, |spot| spot.remove())
    }

    /// Offers the leaf at `rank` to be moved, advances `rank` past it, and says whether there was one.
    pub(crate) fn move_leaf(&mut self, rank: &mut usize, should_move: ShouldMove<'_>) -> bool {
        let exists = *rank < self.len();
        if exists {
            *rank += self.root.edit(Path::Rank(*rank), &mut self.totals, |leaf, index| {
                leaf.relocate(should_move);
                leaf.len() - index
            });
            self.root.balance_root();
        }
        exists
    }

    /// Removes the records at those of `ranks` that exist, a leaf at a time.
    pub(crate) fn remove_range(&mut self, ranks: Range<usize>) {
        let mut ranks = clamp(ranks, self.len());
        while !ranks.is_empty() {
            ranks.end -= self.root.edit(Path::Rank(ranks.start), &mut self.totals, |leaf, index| {
                let count = ranks.len().min(leaf.len() - index);
                leaf.splice(index..index + count, None);
                count
            });
            self.root.balance_root();
        }
    }
}

impl<O: Order> Spot<'_, O> {
    #[inline]
    pub(crate) fn get(&self) -> Option<Record<'_>> {
        self.found.as_ref().ok().map(|&index| self.leaf.get(index))
    }

    /// Stores a record that has this spot's key and member, and says whether it is new.
    #[inline]
    pub(crate) fn put(self, record: Record<'_>) -> bool {
        let range = match self.found {
            Ok(index) => index..index + 1,
            Err(between) => {
                let index = self.leaf.place(between, self.key, self.member);
                index..index
            }
        };
        self.leaf.splice(range.clone(), Some((self.key, record)));
        range.is_empty()
    }

    /// Changes the deadline of the record, if there is one, without copying a long value. The key must not depend on it.
    pub(crate) fn set_deadline_ms(self, deadline_ms: Option<i64>) {
        let Some(old) = self.get() else { return };
        if let Some(long) = old.long.cloned() {
            self.put(Long::record(&long, deadline_ms));
        } else {
            let (member, value) = (self.member, SmallVec::<[u8; Record::MAX_SHORT_LEN]>::from_slice(old.value));
            self.put(Record::new(member, &value, deadline_ms));
        }
    }

    /// Removes the record, and says whether there was one.
    #[inline]
    pub(crate) fn remove(self) -> bool {
        self.found.map(|index| self.leaf.splice(index..index + 1, None)).is_ok()
    }
}

impl<'a, O: Order> Iterator for Iter<'a, O> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let rank = self.ranks.next()?;
        let (leaf, index) = match self.front {
            Some((leaf, index)) if index < leaf.len() => (leaf, index),
            _ => self.root.leaf_at(rank),
        };
        self.front = Some((leaf, index + 1));
        Some(leaf.get(index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl<O: Order> DoubleEndedIterator for Iter<'_, O> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        let (leaf, index) = match self.back {
            Some((leaf, index)) if index > 0 => (leaf, index - 1),
            _ => self.root.leaf_at(rank),
        };
        self.back = Some((leaf, index));
        Some(leaf.get(index))
    }
}

impl<O: Order> ExactSizeIterator for Iter<'_, O> {}

/// The part of `ranks` that is below `len`.
pub(crate) fn clamp(ranks: Range<usize>, len: usize) -> Range<usize> {
    let end = ranks.end.min(len);
    ranks.start.min(end)..end
}

/// The first index in `range` that is not `is_before`, which must hold for a prefix of it.
#[inline]
pub(crate) fn partition_point(range: Range<usize>, mut is_before: impl FnMut(usize) -> bool) -> usize {
    let (mut first, mut len) = (range.start, range.len());
    while len > 0 {
        let half = len / 2;
        first = std::hint::select_unpredictable(is_before(first + half), first + len - half, first);
        len = half;
    }
    first
}

/// Starts loading all of `items` at once, which a binary search would do one cache miss after another.
#[inline]
fn prefetch_all<T>(items: &[T]) {
    items.iter().step_by(64 / size_of::<T>()).chain(items.last()).for_each(|item| crate::prefetch(item));
}
