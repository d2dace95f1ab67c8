//! What a [`Tree`](super::Tree) holds, and the orders it can hold it in.

use triomphe::Arc;

use crate::KeyHash;
use crate::entry::size_class;

/// A member with what belongs to it: nothing in a set, a score, or a field's value and deadline.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) member: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) deadline_ms: Option<i64>,
    /// Where the member and the value are, if not in a leaf.
    pub(crate) long: Option<&'a Arc<Long>>,
}

/// Records are sorted by a 64-bit key, and by member where keys are equal.
pub(crate) trait Order: Clone {
    /// Whether keys are 32-bit hashes: spread evenly, and too costly to compute at each step of a search.
    const HASHED: bool = false;

    fn key(record: Record<'_>) -> u64;
}

/// A member and its value in an allocation of their own, which leaves and trees share.
#[derive(Clone)]
pub(crate) struct Long {
    bytes: Box<[u8]>,
    member_len: u32,
    hash: KeyHash,
}

impl<'a> Record<'a> {
    /// The most bytes of member and value that a leaf holds itself.
    pub(crate) const MAX_SHORT_LEN: usize = 160;

    #[inline]
    pub(crate) fn new(member: &'a [u8], value: &'a [u8], deadline_ms: Option<i64>) -> Self {
        Self { member, value, deadline_ms, long: None }
    }

    #[inline]
    pub(crate) fn hash(self) -> KeyHash {
        self.long.map_or_else(|| KeyHash::of(self.member), |long| long.hash)
    }

    #[inline]
    pub(super) fn is_short(self) -> bool {
        self.long.is_none() && self.member.len() + self.value.len() <= Self::MAX_SHORT_LEN
    }

    pub(super) fn to_long(self) -> Arc<Long> {
        self.long.map_or_else(|| Long::new(self.member, self.value), Arc::clone)
    }
}

impl Long {
    pub(crate) fn should_move(this: &Arc<Self>, should_move: crate::ShouldMove<'_>) -> bool {
        should_move(this.bytes.as_ptr().addr()) || should_move(this.as_ptr().addr())
    }

    pub(crate) fn new(member: &[u8], value: &[u8]) -> Arc<Self> {
        let member_len = u32::try_from(member.len()).expect("a member is no longer than a key may be");
        Arc::new(Self { bytes: [member, value].concat().into(), member_len, hash: KeyHash::of(member) })
    }

    #[inline]
    pub(crate) fn record(this: &Arc<Self>, deadline_ms: Option<i64>) -> Record<'_> {
        let (member, value) = this.bytes.split_at(this.member_len as usize);
        Record { member, value, deadline_ms, long: Some(this) }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_class(size_of::<usize>() + size_of::<Self>()) + size_class(self.bytes.len())
    }
}
