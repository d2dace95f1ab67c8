//! A large sorted set.
//!
//! Both trees hold the whole record, so that neither a score nor a range needs the other. That is smaller than
//! pointers to shared records as long as members are short; longer ones are shared.

use std::ops::Range;

use triomphe::Arc;

use super::score::{self, StoredScore};
use crate::ShouldMove;
use crate::members::Members;
use crate::ranked::{Long, Order, Record, Tree};

#[derive(Clone)]
pub(crate) struct Ranking {
    pub(super) members: Members,
    pub(super) by_score: Tree<ByScore>,
}

#[derive(Clone)]
pub(super) struct ByScore;

impl Order for ByScore {
    #[inline]
    fn key(record: Record<'_>) -> u64 {
        score::key(score::load(record.value))
    }
}

/// The longest member that is stored twice.
const MAX_COPIED_LEN: usize = 44;

/// A record on its way into both trees.
struct Prepared<'a> {
    member: &'a [u8],
    score: StoredScore,
    long: Option<Arc<Long>>,
}

impl Ranking {
    /// A ranking of distinct members.
    pub(super) fn new<'a>(members: impl Iterator<Item = (&'a [u8], f64)>) -> Self {
        let prepared: Vec<_> = members.map(|(member, score)| Prepared::new(member, score)).collect();
        let records = || prepared.iter().map(Prepared::record);
        Self { members: Tree::new(records()), by_score: Tree::new(records()) }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.members.heap_bytes() + self.by_score.chunk_bytes()
    }

    #[inline]
    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.members.member(member).map(|record| score::load(record.value))
    }

    #[inline]
    pub(super) fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<f64> {
        self.members.edit_member(member, |spot| {
            let old = spot.get().map(|record| score::load(record.value));
            if let Some(new) = decide(old).filter(|&new| Some(new) != old) {
                let prepared = Prepared::new(member, new);
                spot.put(prepared.record());
                if let Some(old) = old {
                    self.by_score.remove(score::key(old), member);
                }
                self.by_score.edit(score::key(new), member, |spot| spot.put(prepared.record()));
            }
            old
        })
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> bool {
        let (key, _) = self.members.edit_member(member, |spot| (spot.get().map(ByScore::key), spot.remove()));
        key.is_some_and(|key| self.by_score.remove(key, member))
    }

    pub(crate) fn move_leaves(&mut self, [first, second]: [&mut usize; 2], should_move: ShouldMove<'_>) -> bool {
        let start = *second;
        let has_more = self.members.move_leaf(first, should_move) | self.by_score.move_leaf(second, should_move);
        // A record that the two trees share, and nothing else does, must be replaced in both.
        let longs = self.by_score.range(start..*second).filter_map(|record| record.long);
        let longs = longs.filter(|long| Arc::count(long) == 2 && Long::should_move(long, should_move));
        for long in Vec::from_iter(longs.map(|long| Arc::new(Long::clone(long)))) {
            self.members.insert(Long::record(&long, None));
            self.by_score.insert(Long::record(&long, None));
        }
        has_more
    }

    pub(super) fn remove_range(&mut self, ranks: Range<usize>) {
        for record in self.by_score.range(ranks.clone()) {
            self.members.edit_member(record.member, |spot| spot.remove());
        }
        self.by_score.remove_range(ranks);
    }
}

impl<'a> Prepared<'a> {
    #[inline]
    fn new(member: &'a [u8], score: f64) -> Self {
        let score = StoredScore::padded(score);
        Self { member, score, long: (member.len() > MAX_COPIED_LEN).then(|| Long::new(member, score.as_ref())) }
    }

    #[inline]
    fn record(&self) -> Record<'_> {
        Record { member: self.member, value: self.score.as_ref(), deadline_ms: None, long: self.long.as_ref() }
    }
}
