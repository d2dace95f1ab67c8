//! A run of entries, packed.
//!
//! ```text
//! node  = the field names of its first entry | entry...
//! entry = body length << 2, has own names, is deleted | ms - base ms | sequence | body
//! body  = value...   or, with its own names,   number of fields | (name | value)...
//! ```
//!
//! Numbers are LEB128. The sequence is relative to the base's while the ms is the same. Names and values are list
//! records without their tails. That is less than Redis's listpack takes, but a node also counts what that would take,
//! because where nodes end decides what approximate trimming removes.

use std::iter;

use smallvec::SmallVec;

use super::StreamId;
use crate::ListElement;
use crate::entry::size_class;
use crate::list::packed::{Record, content_len, integer_len};

/// `stream-node-max-entries` and `stream-node-max-bytes`. Zero means no limit.
#[derive(Clone, Copy, Debug)]
pub struct NodeLimits {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    node: &'a Node,
    body: &'a [u8],
    has_own_names: bool,
}

#[derive(Clone)]
pub(super) struct Node {
    bytes: Vec<u8>,
    /// The IDs of the first and the latest entry added, either of which may have been deleted since.
    pub(super) base: StreamId,
    pub(super) last: StreamId,
    /// The offset of the first entry that is not deleted.
    start: usize,
    name_count: usize,
    live: u32,
    deleted: u32,
    /// The size of Redis's listpack, without its two counts.
    listpack_bytes: usize,
}

/// The entries of a node that are not deleted.
#[derive(Clone, Copy)]
pub(super) struct Entries<'a> {
    node: &'a Node,
    rest: &'a [u8],
}

/// Whatever the limits say: a node is searched from its start, and copied whole after a frozen view.
const MAX_BYTES: usize = 1 << 20;
const DELETED: u64 = 1;
const OWN_NAMES: u64 = 2;
/// A listpack's header and end, and the zero after the names.
const LISTPACK_FRAME_BYTES: usize = 9;

impl<'a> StreamEntry<'a> {
    /// The names and values, in the order in which they were given.
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = [ListElement<'a>; 2]> {
        let (mut names, mut body) = (&self.node.bytes[..], self.body);
        let count = if self.has_own_names { take_number(&mut body) as usize } else { self.node.name_count };
        (0..count)
            .map(move |_| [take_text(if self.has_own_names { &mut body } else { &mut names }), take_text(&mut body)])
    }
}

impl Node {
    pub(super) fn relocate(&mut self, should_move: crate::ShouldMove<'_>) {
        if !self.bytes.is_empty() && should_move(self.bytes.as_ptr().addr()) {
            let mut moved = Vec::with_capacity(self.bytes.capacity());
            moved.extend_from_slice(&self.bytes);
            self.bytes = moved;
        }
    }

    /// A node for an entry that the caller goes on to push.
    pub(super) fn new(base: StreamId, fields: &[[&[u8]; 2]], capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        let names: usize = fields.iter().map(|[name, _]| put_text(&mut bytes, &Record::new(name))).sum();
        let (start, name_count) = (bytes.len(), fields.len());
        let listpack_bytes = LISTPACK_FRAME_BYTES + integer_len(name_count as i64) + names;
        Self { bytes, base, last: base, start, name_count, live: 0, deleted: 0, listpack_bytes }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.live as usize
    }

    #[inline]
    pub(super) fn heap_bytes(&self) -> usize {
        size_class(size_of::<Self>() + size_of::<usize>()) + size_class(self.bytes.capacity())
    }

    #[inline]
    pub(super) fn has_room(&self, fields: &[[&[u8]; 2]], limits: NodeLimits) -> bool {
        let counts = integer_len(self.live.into()) + integer_len(self.deleted.into());
        let bytes = self.listpack_bytes + counts + fields.as_flattened().iter().map(|text| text.len()).sum::<usize>();
        let is_below = |amount, limit| limit == 0 || amount < limit;
        bytes < MAX_BYTES
            && is_below(bytes, limits.bytes)
            && is_below((self.live + self.deleted) as usize, limits.entries)
    }

    /// Gives back the spare room, and returns the size.
    pub(super) fn seal(&mut self) -> usize {
        self.bytes.shrink_to_fit();
        self.bytes.len()
    }

    #[inline]
    pub(super) fn push(&mut self, id: StreamId, fields: &[[&[u8]; 2]]) {
        let (mut names, count) = (&self.bytes[..], fields.len());
        let has_own_names = count != self.name_count || fields.iter().any(|[name, _]| *take_text(&mut names) != **name);
        let mut records = SmallVec::<[Record<'_>; 8]>::new();
        for [name, value] in fields {
            if has_own_names {
                records.push(Record::new(name));
            }
            records.push(Record::new(value));
        }
        let count_len = if has_own_names { count.max(1).ilog2() as usize / 7 + 1 } else { 0 };
        let body_len = count_len + records.iter().map(Record::content_len).sum::<usize>();
        let (ms, sequence) = (id.ms - self.base.ms, id.sequence.wrapping_sub(self.base.sequence));

        put_number(&mut self.bytes, (body_len as u64) << 2 | if has_own_names { OWN_NAMES } else { 0 });
        put_number(&mut self.bytes, ms);
        put_number(&mut self.bytes, if ms == 0 { sequence } else { id.sequence });
        self.bytes.reserve(body_len);
        if has_own_names {
            put_number(&mut self.bytes, count as u64);
            self.listpack_bytes += integer_len(count as i64);
        }
        self.listpack_bytes += records.iter().map(|record| put_text(&mut self.bytes, record)).sum::<usize>();
        // Redis's flags, its ID, and the number of elements that a backward walk must skip.
        let numbers = [0, ms, sequence, 3 + records.len() as u64 + u64::from(has_own_names)];
        self.listpack_bytes += numbers.into_iter().map(|number| integer_len(number.cast_signed())).sum::<usize>();
        self.last = id;
        self.live += 1;
    }

    #[inline]
    pub(super) fn entries(&self) -> Entries<'_> {
        Entries { node: self, rest: &self.bytes[self.start..] }
    }

    /// Offers the IDs in order to `decide`, which says whether to delete the entry, or `None` to stop.
    pub(super) fn delete(&mut self, mut decide: impl FnMut(StreamId) -> Option<bool>) {
        let mut offset = self.start;
        while offset < self.bytes.len() {
            let mut entries = Entries { node: self, rest: &self.bytes[offset..] };
            let (StreamEntry { id, .. }, mut is_deleted) = entries.take_any();
            let end = self.bytes.len() - entries.rest.len();
            if !is_deleted {
                let Some(deletes) = decide(id) else { return };
                self.bytes[offset] |= u8::from(deletes) * DELETED as u8;
                self.live -= u32::from(deletes);
                self.deleted += u32::from(deletes);
                is_deleted = deletes;
            }
            if is_deleted && offset == self.start {
                self.start = end;
            }
            offset = end;
        }
    }
}

impl<'a> Entries<'a> {
    /// The next entry, which must exist, and whether it is deleted.
    #[inline(always)]
    fn take_any(&mut self) -> (StreamEntry<'a>, bool) {
        let [head, ms, sequence] = [(); 3].map(|()| take_number(&mut self.rest));
        let (base, body) = (self.node.base, &self.rest[..(head >> 2) as usize]);
        self.rest = &self.rest[body.len()..];
        let id = StreamId { ms: base.ms + ms, sequence: if ms == 0 { base.sequence + sequence } else { sequence } };
        (StreamEntry { id, node: self.node, body, has_own_names: head & OWN_NAMES != 0 }, head & DELETED != 0)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = StreamEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        iter::from_fn(|| (!self.rest.is_empty()).then(|| self.take_any()))
            .find_map(|(entry, is_deleted)| (!is_deleted).then_some(entry))
    }
}

#[inline]
fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            break;
        }
    }
    number
}

/// Returns what the record takes in a listpack.
#[inline]
fn put_text(bytes: &mut Vec<u8>, record: &Record<'_>) -> usize {
    record.parts()[..2].iter().for_each(|part| bytes.extend_from_slice(part));
    record.len()
}

#[inline]
fn take_text<'a>(bytes: &mut &'a [u8]) -> ListElement<'a> {
    let record;
    (record, *bytes) = bytes.split_at(content_len(bytes));
    ListElement::decode(record)
}
