//! A large hash.

use super::{FieldTtl, Hash};
use crate::Collection;
use crate::members::Members;
use crate::ranked::{Order, Record, Tree};

#[derive(Clone)]
pub(crate) struct HashTable {
    members: Members,
    /// The names of the fields that have deadlines, if any do.
    deadlines: Option<Box<Tree<ByDeadline>>>,
    next_deadline_ms: Option<i64>,
}

#[derive(Clone)]
struct ByDeadline;

impl Order for ByDeadline {
    #[inline]
    fn key(record: Record<'_>) -> u64 {
        deadline_key(record.deadline_ms.unwrap_or(i64::MAX))
    }
}

impl HashTable {
    pub(crate) fn move_leaves(&mut self, [first, second]: [&mut usize; 2], should_move: crate::ShouldMove<'_>) -> bool {
        self.members.move_leaf(first, should_move)
            | self.deadlines.as_mut().is_some_and(|deadlines| deadlines.move_leaf(second, should_move))
    }

    pub(super) fn new(hash: Hash<'_>) -> Self {
        let members = Members::new(hash.iter().map(|field| Record::new(field.name, field.value, field.deadline_ms)));
        let mut table = Self { members, deadlines: None, next_deadline_ms: None };
        hash.iter().for_each(|field| table.reindex(field.name, None, field.deadline_ms));
        table
    }

    #[inline]
    pub(super) fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub(super) fn next_deadline_ms(&self) -> Option<i64> {
        self.next_deadline_ms
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.members.heap_bytes() + self.deadlines.as_ref().map_or(0, |deadlines| deadlines.heap_bytes())
    }

    pub(super) fn insert(&mut self, name: &[u8], value: &[u8], ttl: FieldTtl) -> bool {
        let (is_new, old_ms, new_ms) = self.members.edit_member(name, |spot| {
            let old_ms = spot.get().and_then(|old| old.deadline_ms);
            let new_ms = old_ms.filter(|_| ttl == FieldTtl::Keep);
            (spot.put(Record::new(name, value, new_ms)), old_ms, new_ms)
        });
        self.reindex(name, old_ms, new_ms);
        is_new
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        let (old_ms, existed) =
            self.members.edit_member(name, |spot| (spot.get().and_then(|old| old.deadline_ms), spot.remove()));
        self.reindex(name, old_ms, None);
        existed
    }

    pub(super) fn set_deadline_ms(&mut self, name: &[u8], deadline_ms: Option<i64>) -> bool {
        let old = self.members.edit_member(name, |spot| {
            let old_ms = spot.get()?.deadline_ms;
            if old_ms != deadline_ms {
                spot.set_deadline_ms(deadline_ms);
            }
            Some(old_ms)
        });
        old.map(|old_ms| self.reindex(name, old_ms, deadline_ms)).is_some()
    }

    pub(super) fn remove_expired(
        &mut self,
        now_ms: i64,
        max_fields: usize,
        mut on_removed: impl FnMut(&[u8]),
    ) -> usize {
        let Some(deadlines) = &mut self.deadlines else { return 0 };
        let count = deadlines.rank_of_key(deadline_key(now_ms)).min(max_fields);
        for expired in deadlines.range(0..count) {
            self.members.edit_member(expired.member, |spot| spot.remove());
            on_removed(expired.member);
        }
        deadlines.remove_range(0..count);
        self.note_next_deadline();
        count
    }

    #[inline]
    fn reindex(&mut self, name: &[u8], old_ms: Option<i64>, new_ms: Option<i64>) {
        if old_ms == new_ms {
            return;
        }
        let deadlines = self.deadlines.get_or_insert_with(|| Box::new(Tree::new([])));
        if let Some(old_ms) = old_ms {
            deadlines.remove(deadline_key(old_ms), name);
        }
        if new_ms.is_some() {
            deadlines.insert(Record::new(name, &[], new_ms));
        }
        self.note_next_deadline();
    }

    fn note_next_deadline(&mut self) {
        self.deadlines.take_if(|deadlines| deadlines.len() == 0);
        self.next_deadline_ms = self.deadlines.as_ref().and_then(|deadlines| deadlines.at(0).deadline_ms);
    }
}

fn deadline_key(deadline_ms: i64) -> u64 {
    deadline_ms.abs_diff(i64::MIN)
}
