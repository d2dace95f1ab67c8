//! A sorted run of records in one shared allocation.
//!
//! ```text
//! records | free space | slots: u16 each, unless all records are alike | tags: u8 each, in hash order only
//! ```
//!
//! The low 11 bits of a slot say where its record ends, and the high five what it is made of:
//!
//! | Code | Record |
//! | --- | --- |
//! | 0 to 28 | member, then a value of that length |
//! | 29 | member, value, the value's length: `u8` |
//! | 30 | member, value, the value's length: `u8`, deadline: `i64` |
//! | 31 | the deadline, if any; the member and the value are the leaf's next [`Long`] |
//!
//! Members are often IDs of one length. While all records of a leaf have the same code and length, it has no slots.
//!
//! A tag is a hash's place within the range of hashes that the leaf covers, so tags are sorted too, and a lookup
//! compares hardly any member but the one it wants. Records are kept in order and without gaps. Appending them would
//! spare an insert moving half a leaf, but costs a length in each record, and garbage.

use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};

use triomphe::Arc;

use super::record::{Long, Order, Record};
use super::{partition_point, prefetch_all};
use crate::{ShouldMove, size_class};

#[derive(Clone)]
pub(super) struct Leaf<O> {
    bytes: Arc<[u8]>,
    longs: Option<Arc<Longs>>,
    /// The hashes that the tags are spread over, and the tags per hash.
    lowest: u32,
    highest: u32,
    scale: f32,
    spacing: Spacing,
    len: u8,
    order: PhantomData<O>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spacing {
    /// Each record has this code and this length.
    Even { code: u8, stride: u8 },
    /// Each has a slot. The total is not a `u16`, whose alignment would make a leaf longer.
    Slotted { records_len: [u8; 2] },
}

#[derive(Clone, Default)]
struct Longs {
    list: Vec<Arc<Long>>,
    heap_bytes: usize,
}

const END_BITS: u32 = 11;
const END_MASK: u16 = (1 << END_BITS) - 1;
const WITH_LENGTH: u16 = 29;
const WITH_DEADLINE: u16 = 30;
const LONG: u16 = 31;
const SLOT_LEN: usize = size_of::<u16>();
const DEADLINE_LEN: usize = size_of::<i64>();
const ARC_HEADER_LEN: usize = size_of::<usize>();

/// A leaf past any of these is split. Until then it must be able to take one more record.
const MAX_RECORDS_LEN: usize = END_MASK as usize - (Record::MAX_SHORT_LEN + 1 + DEADLINE_LEN);
const MAX_SIZE: usize = 2048 - ARC_HEADER_LEN;
const MAX_LEN: usize = 128;
/// The most that the weights in a new leaf add up to. It is a size class.
pub(super) const FILL: usize = 1792 - ARC_HEADER_LEN;

impl<O: Order> Leaf<O> {
    const TAG_LEN: usize = O::HASHED as usize;

    /// A leaf of `records`, which are in order beside their keys and weigh at most [`FILL`].
    pub(super) fn new(records: &[(u64, Record<'_>)], keys: RangeInclusive<u64>) -> Self {
        let records_len: usize = records.iter().map(|&(_, record)| encoded_len(record)).sum();
        let [lowest, highest] = [*keys.start(), *keys.end()].map(|key| u32::try_from(key).unwrap_or(u32::MAX));
        let mut spacings = records.iter().map(|&(_, record)| Spacing::even(record));
        let even = spacings.next().filter(|&first| spacings.all(|other| other == first));
        let spacing = even.unwrap_or(Spacing::slotted(records_len));
        let mut leaf = Self {
            bytes: allocate(records_len + records.len() * (spacing.slot_len() + Self::TAG_LEN)),
            longs: None,
            lowest,
            highest,
            scale: 256.0 / ((highest - lowest) as f32 + 1.0),
            spacing,
            len: records.len() as u8,
            order: PhantomData,
        };
        let (slots_at, tags_at, tagger) = (leaf.slots_at(), leaf.tags_at(), leaf.tagger());
        let bytes = Arc::get_mut(&mut leaf.bytes).expect("a new allocation is not shared");
        let mut end = 0;
        for (index, &(key, record)) in records.iter().enumerate() {
            let start = end;
            end += encoded_len(record);
            let slot = encode(record, &mut bytes[start..end]) << END_BITS | end as u16;
            if even.is_none() {
                bytes[slots_at + SLOT_LEN * index..][..SLOT_LEN].copy_from_slice(&slot.to_le_bytes());
            }
            if O::HASHED {
                bytes[tags_at + index] = tagger(key);
            }
        }
        leaf.splice_longs(0..0, records.iter().map(|&(_, record)| record));
        leaf
    }

    /// The most room that a record takes, counting a tiny one as more so that [`FILL`] also bounds their number.
    pub(super) fn weight(record: Record<'_>) -> usize {
        (encoded_len(record) + SLOT_LEN + Self::TAG_LEN).max(16)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.len)
    }

    pub(super) fn highest_key(&self) -> u64 {
        if O::HASHED { self.highest.into() } else { u64::MAX }
    }

    #[inline]
    pub(super) fn own_bytes(&self) -> usize {
        ARC_HEADER_LEN + self.bytes.len()
    }

    #[inline]
    pub(super) fn long_bytes(&self) -> usize {
        self.longs.as_ref().map_or(0, |longs| longs.heap_bytes)
    }

    pub(super) fn relocate(&mut self, should_move: ShouldMove<'_>) {
        if self.bytes.is_unique() && should_move(self.bytes.as_ptr().addr()) {
            self.bytes = Arc::from(&*self.bytes);
        }
        let Some(longs) = self.longs.as_mut().filter(|longs| longs.is_unique()) else { return };
        if should_move(longs.as_ptr().addr()) || !longs.list.is_empty() && should_move(longs.list.as_ptr().addr()) {
            *longs = Arc::new(Longs::clone(longs));
        }
        for long in &mut Arc::make_mut(longs).list {
            if long.is_unique() && Long::should_move(long, should_move) {
                *long = Arc::new(Long::clone(long));
            }
        }
    }

    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        self.records_len() > MAX_RECORDS_LEN || self.size() > MAX_SIZE || self.len() > MAX_LEN
    }

    #[inline]
    pub(super) fn is_underfull(&self) -> bool {
        self.size() < MAX_SIZE / 5 && self.len() < MAX_LEN / 5
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Record<'_> {
        let slot = self.slot(index);
        let bytes = &self.bytes[self.start(index)..usize::from(slot & END_MASK)];
        let deadline_ms = || bytes.last_chunk().copied().map(i64::from_le_bytes);
        let (len, value_len, deadline_ms) = match slot >> END_BITS {
            LONG => return Long::record(self.long(index), deadline_ms()),
            WITH_LENGTH => (bytes.len() - 1, bytes[bytes.len() - 1].into(), None),
            WITH_DEADLINE => {
                let len = bytes.len() - 1 - DEADLINE_LEN;
                (len, bytes[len].into(), deadline_ms())
            }
            value_len => (bytes.len(), usize::from(value_len), None),
        };
        let (member, value) = bytes[..len].split_at(len - value_len);
        Record::new(member, value, deadline_ms)
    }

    /// Starts loading what a change needs beyond [`Leaf::find`]: the count of references, and the records that move.
    #[inline]
    pub(super) fn prefetch_for_edit(&self, key: u64) {
        if O::HASHED {
            crate::prefetch(self.bytes[..].as_ptr());
            let guess = usize::from(self.tagger()(key)) * self.records_len() / 256;
            prefetch_all(&self.bytes[guess..]);
        }
    }

    /// The index of a member, or else the indices between which it belongs.
    #[inline]
    pub(super) fn find(&self, key: u64, member: &[u8]) -> Result<usize, Range<usize>> {
        if !O::HASHED {
            prefetch_all(&self.bytes);
            let index = self.place(0..self.len(), key, member);
            let found = (index < self.len()).then(|| self.get(index));
            let is_match = found.is_some_and(|found| found.member == member && O::key(found) == key);
            return if is_match { Ok(index) } else { Err(index..index) };
        }
        // The tag also tells roughly where the record is, so it can be on its way while the index is read.
        let tag = self.tagger()(key);
        let guess = usize::from(tag) * self.records_len() / 256;
        prefetch_all(&self.bytes[self.slots_at()..]);
        prefetch_all(&self.bytes[guess.saturating_sub(96)..(guess + 128).min(self.bytes.len())]);
        let tags = &self.bytes[self.tags_at()..];
        let first = tags.partition_point(|&other| other < tag);
        let mut index = first;
        while tags.get(index) == Some(&tag) {
            if self.get(index).member == member {
                return Ok(index);
            }
            index += 1;
        }
        Err(first..index)
    }

    /// The index of a member, or else the index that it would have.
    #[inline]
    pub(super) fn search(&self, key: u64, member: &[u8]) -> Result<usize, usize> {
        self.find(key, member).map_err(|between| self.place(between, key, member))
    }

    /// The first index in `between` whose record does not sort before `key` and `member`.
    #[inline]
    pub(super) fn place(&self, between: Range<usize>, key: u64, member: &[u8]) -> usize {
        partition_point(between, |index| {
            let record = self.get(index);
            let other = O::key(record);
            if other == key { record.member < member } else { other < key }
        })
    }

    /// Replaces the records in `range` with a new one, which has the given key, or with none.
    pub(super) fn splice(&mut self, range: Range<usize>, new: Option<(u64, Record<'_>)>) {
        if self.longs.is_some() || new.is_some_and(|(_, record)| !record.is_short()) {
            let longs = self.longs_before(range.start)..self.longs_before(range.end);
            self.splice_longs(longs, new.iter().map(|&(_, record)| record));
        }
        if let Some((_, record)) = new {
            self.admit(record);
        }
        let (start, old_end) = (self.start(range.start), self.start(range.end));
        let end = start + new.map_or(0, |(_, record)| encoded_len(record));
        let (old_records_len, added) = (self.records_len(), usize::from(new.is_some()));
        let (records_len, len) = (old_records_len + end - old_end, self.len() + added - range.len());
        let slot_len = self.spacing.slot_len();
        let size = records_len + len * (slot_len + Self::TAG_LEN);
        if size > self.bytes.len() || !self.bytes.is_unique() {
            self.reallocate(size.max(self.size()));
        }

        let (old_slots_at, old_tags_at) = (self.slots_at(), self.tags_at());
        self.len = len as u8;
        if slot_len > 0 {
            self.spacing = Spacing::slotted(records_len);
        }
        let (slots_at, tags_at, tagger) = (self.slots_at(), self.tags_at(), self.tagger());
        let bytes = Arc::get_mut(&mut self.bytes).expect("a shared leaf was just copied");
        let later_at = slots_at + slot_len * (range.start + added);
        if slots_at != old_slots_at {
            // The later slots and the earlier tags are neighbours, and move by the same distance.
            let earlier = (old_slots_at..old_slots_at + slot_len * range.start, slots_at);
            let later = (old_slots_at + slot_len * range.end..old_tags_at + Self::TAG_LEN * range.start, later_at);
            for (source, target) in if slots_at < old_slots_at { [earlier, later] } else { [later, earlier] } {
                bytes.copy_within(source, target);
            }
        }
        if end != old_end {
            bytes.copy_within(old_end..old_records_len, end);
            let shift = (end as u16).wrapping_sub(old_end as u16);
            for slot in bytes[later_at..tags_at].as_chunks_mut().0 {
                *slot = u16::from_le_bytes(*slot).wrapping_add(shift).to_le_bytes();
            }
        }
        if let Some((key, record)) = new {
            let slot = encode(record, &mut bytes[start..end]) << END_BITS | end as u16;
            if slot_len > 0 {
                bytes[later_at - SLOT_LEN..later_at].copy_from_slice(&slot.to_le_bytes());
            }
            if O::HASHED {
                bytes[tags_at + range.start] = tagger(key);
            }
        }
        // The margin keeps a leaf at the edge of a size class from moving back and forth.
        if capacity_for(size + size / 8 + 32) < self.bytes.len() {
            self.reallocate(size);
        }
    }

    /// Makes the spacing fit one more record.
    #[inline]
    fn admit(&mut self, record: Record<'_>) {
        if self.len == 0 {
            self.spacing = Spacing::even(record);
        } else if self.spacing.slot_len() == 0 && self.spacing != Spacing::even(record) {
            self.add_slots();
        }
    }

    #[cold]
    fn add_slots(&mut self) {
        let slots = Vec::from_iter((0..self.len()).flat_map(|index| self.slot(index).to_le_bytes()));
        self.reallocate(self.size() + slots.len());
        self.spacing = Spacing::slotted(self.records_len());
        let place = self.slots_at()..self.tags_at();
        Arc::get_mut(&mut self.bytes).expect("a new allocation is not shared")[place].copy_from_slice(&slots);
    }

    fn splice_longs<'a>(&mut self, range: Range<usize>, records: impl Iterator<Item = Record<'a>>) {
        let mut added = records.filter(|record| !record.is_short()).map(Record::to_long).peekable();
        if range.is_empty() && added.peek().is_none() {
            return;
        }
        let longs = Arc::make_mut(self.longs.get_or_insert_default());
        let cost = |long: &Long| size_of::<Arc<Long>>() + long.heap_bytes();
        let added = added.inspect(|long| longs.heap_bytes += cost(long));
        let freed: usize = longs.list.splice(range, added).map(|long| cost(&long)).sum();
        longs.heap_bytes -= freed;
        if longs.list.is_empty() {
            self.longs = None;
        }
    }

    fn long(&self, index: usize) -> &Arc<Long> {
        let longs = &self.longs.as_ref().expect("each long record is listed").list;
        &longs[if longs.len() == self.len() { index } else { self.longs_before(index) }]
    }

    fn longs_before(&self, index: usize) -> usize {
        if let Spacing::Even { code, .. } = self.spacing {
            return if u16::from(code) == LONG { index } else { 0 };
        }
        let slots = self.bytes[self.slots_at()..][..SLOT_LEN * index].as_chunks().0;
        slots.iter().filter(|&&slot| u16::from_le_bytes(slot) >> END_BITS == LONG).count()
    }

    fn reallocate(&mut self, size: usize) {
        let mut moved = allocate(size);
        let bytes = Arc::get_mut(&mut moved).expect("a new allocation is not shared");
        let (records, index) = (&self.bytes[..self.records_len()], &self.bytes[self.slots_at()..]);
        let slots_at = bytes.len() - index.len();
        bytes[..records.len()].copy_from_slice(records);
        bytes[slots_at..].copy_from_slice(index);
        self.bytes = moved;
    }

    /// Maps keys to tags. Rounding and saturation both keep the order, which is all that searches rely on.
    #[inline]
    fn tagger(&self) -> impl Fn(u64) -> u8 + use<O> {
        let (lowest, scale) = (self.lowest, self.scale);
        move |key| ((key as u32).saturating_sub(lowest) as f32 * scale) as u8
    }

    #[inline]
    fn size(&self) -> usize {
        self.records_len() + self.len() * (self.spacing.slot_len() + Self::TAG_LEN)
    }

    #[inline]
    fn records_len(&self) -> usize {
        match self.spacing {
            Spacing::Even { stride, .. } => self.len() * usize::from(stride),
            Spacing::Slotted { records_len } => u16::from_ne_bytes(records_len).into(),
        }
    }

    #[inline]
    fn slots_at(&self) -> usize {
        self.tags_at() - self.len() * self.spacing.slot_len()
    }

    #[inline]
    fn tags_at(&self) -> usize {
        self.bytes.len() - self.len() * Self::TAG_LEN
    }

    #[inline]
    fn slot(&self, index: usize) -> u16 {
        match self.spacing {
            Spacing::Even { code, stride } => u16::from(code) << END_BITS | ((index as u16 + 1) * u16::from(stride)),
            Spacing::Slotted { .. } => u16::from_le_bytes(self.bytes[self.slots_at()..].as_chunks().0[index]),
        }
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| usize::from(self.slot(previous) & END_MASK))
    }
}

impl Spacing {
    #[inline]
    fn even(record: Record<'_>) -> Self {
        Self::Even { code: code(record) as u8, stride: encoded_len(record) as u8 }
    }

    #[inline]
    fn slotted(records_len: usize) -> Self {
        Self::Slotted { records_len: (records_len as u16).to_ne_bytes() }
    }

    #[inline]
    fn slot_len(self) -> usize {
        if matches!(self, Self::Even { .. }) { 0 } else { SLOT_LEN }
    }
}

#[inline]
fn code(record: Record<'_>) -> u16 {
    match record.deadline_ms {
        _ if !record.is_short() => LONG,
        Some(_) => WITH_DEADLINE,
        None => (record.value.len() as u16).min(WITH_LENGTH),
    }
}

#[inline]
fn encoded_len(record: Record<'_>) -> usize {
    let deadline_len = if record.deadline_ms.is_some() { DEADLINE_LEN } else { 0 };
    match code(record) {
        LONG => deadline_len,
        code => record.member.len() + record.value.len() + usize::from(code >= WITH_LENGTH) + deadline_len,
    }
}

/// Fills `target`, which has the record's [`encoded_len`], and returns the code for its slot.
#[inline]
fn encode(record: Record<'_>, target: &mut [u8]) -> u16 {
    let code = code(record);
    if code != LONG {
        let (member, rest) = target.split_at_mut(record.member.len());
        member.copy_from_slice(record.member);
        rest[..record.value.len()].copy_from_slice(record.value);
        if code >= WITH_LENGTH {
            rest[record.value.len()] = record.value.len() as u8;
        }
    }
    if let (Some(deadline_ms), Some(tail)) = (record.deadline_ms, target.last_chunk_mut()) {
        *tail = deadline_ms.to_le_bytes();
    }
    code
}

#[inline]
fn capacity_for(size: usize) -> usize {
    size_class(ARC_HEADER_LEN + size) - ARC_HEADER_LEN
}

fn allocate(size: usize) -> Arc<[u8]> {
    static ZEROS: [u8; 2 * MAX_SIZE] = [0; _];
    Arc::from(&ZEROS[..capacity_for(size)])
}
