//! The packed form of small hashes, sets and sorted sets.
//!
//! ```text
//! count | member length | value length | member | value | member length | ...
//! ```
//!
//! Numbers are LEB128, and a set has no values or value lengths. Both lengths come first, so that stepping over a pair
//! waits for one load rather than two. No bytes at all are an empty sequence.
//!
//! Most fields of a small hash are short, so where there are values the first byte of a pair has three forms:
//!
//! | Byte | Meaning |
//! | --- | --- |
//! | `1mmm_vvvv` | both lengths: a member of `m + 1` bytes and a value of `v` |
//! | 0 to 126 | the member's length; the value's follows |
//! | 127 | both follow |

use std::ops::Range;

use crate::entry::{Body, Entry};

/// The size past which a value leaves its packed form whatever the limits say, as it does in Redis.
pub(crate) const MAX_PACKED_BYTES: usize = 1 << 30;

const BOTH_LENGTHS: usize = 0x80;
const LENGTHS_FOLLOW: usize = 0x7f;

/// What is left of a packed sequence. It is its own iterator.
#[derive(Clone)]
pub(crate) struct Pairs<'a, const VALUES: bool = true> {
    bytes: &'a [u8],
    at: usize,
    len: usize,
}

pub(crate) struct Pair<'a> {
    pub(crate) member: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Where the pair lies, with its lengths.
    pub(crate) span: Range<usize>,
}

/// Somewhere to keep a packed sequence.
pub(crate) trait Buffer {
    fn bytes(&self) -> &[u8];
    fn replace(&mut self, range: Range<usize>, parts: &[&[u8]]);
}

impl<'a, const VALUES: bool> Pairs<'a, VALUES> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        let mut at = 0;
        let len = if bytes.is_empty() { 0 } else { read_number(bytes, &mut at) };
        Self { bytes, at, len }
    }

    /// Where the next pair starts.
    #[inline]
    pub(crate) fn offset(&self) -> usize {
        self.at
    }

    /// Whether a pair of this many bytes can be added without passing [`MAX_PACKED_BYTES`].
    #[inline]
    pub(crate) fn has_room_for(&self, len: usize) -> bool {
        self.bytes.len().saturating_add(len) <= MAX_PACKED_BYTES
    }

    #[inline]
    pub(crate) fn skipping(mut self, count: usize) -> Self {
        self.by_ref().take(count).for_each(drop);
        self
    }

    /// A member's pair, and how many come before it.
    #[inline]
    pub(crate) fn lookup(&self, member: &[u8]) -> Option<(usize, Pair<'a>)> {
        let (bytes, mut at) = (self.bytes, self.at);
        for index in 0..self.len {
            let start = at;
            let (member_len, value_len) = Self::read_lengths(bytes, &mut at);
            let (value_at, end) = (at + member_len, at + member_len + value_len);
            // Members tend to share a prefix, so the last byte rules out most of them without a call to `memcmp`.
            if member_len == member.len()
                && member.last().is_none_or(|&last| last == bytes[value_at - 1] && bytes[at..value_at] == *member)
            {
                let (member, value) = (&bytes[at..value_at], &bytes[value_at..end]);
                return Some((index, Pair { member, value, span: start..end }));
            }
            at = end;
        }
        None
    }

    /// Replaces the pair at `span`, or inserts one if `span` is empty.
    #[inline]
    pub(crate) fn put(buffer: &mut impl Buffer, span: Range<usize>, member: &[u8], value: &[u8]) {
        if buffer.bytes().is_empty() {
            return buffer.replace(0..0, &[&[1], Self::lengths(member, value).bytes(), member, value]);
        }
        Self::write(buffer, span.clone(), member, value);
        if span.is_empty() {
            recount(buffer, |len| len + 1);
        }
    }

    /// Replaces `span` with a pair, leaving the count to the caller.
    #[inline]
    pub(crate) fn write(buffer: &mut impl Buffer, span: Range<usize>, member: &[u8], value: &[u8]) {
        buffer.replace(span, &[Self::lengths(member, value).bytes(), member, value]);
    }

    /// Replaces a member's value where it is, or else appends the pair. Says whether it is new.
    #[inline]
    pub(crate) fn set(buffer: &mut impl Buffer, member: &[u8], value: &[u8]) -> bool {
        let bytes = buffer.bytes();
        let span = Pairs::<VALUES>::new(bytes).lookup(member).map_or(bytes.len()..bytes.len(), |(_, pair)| pair.span);
        Self::put(buffer, span.clone(), member, value);
        span.is_empty()
    }

    /// Removes a member, and returns the index that it had.
    pub(crate) fn remove_member(buffer: &mut impl Buffer, member: &[u8]) -> Option<usize> {
        let (index, Pair { span, .. }) = Pairs::<VALUES>::new(buffer.bytes()).lookup(member)?;
        Self::remove(buffer, span, 1);
        Some(index)
    }

    /// Removes the pairs at those of `indices` that exist.
    pub(crate) fn remove_range(buffer: &mut impl Buffer, indices: Range<usize>) {
        let first = Pairs::<VALUES>::new(buffer.bytes()).skipping(indices.start);
        let (start, count) = (first.offset(), indices.len().min(first.len));
        let end = first.skipping(count).offset();
        Self::remove(buffer, start..end, count);
    }

    /// Removes the `count` pairs at `span`.
    fn remove(buffer: &mut impl Buffer, span: Range<usize>, count: usize) {
        if count > 0 {
            buffer.replace(span, &[]);
            recount(buffer, |len| len - count);
        }
    }

    pub(crate) fn pack(pairs: impl ExactSizeIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Vec<u8> {
        let mut bytes = Numbers::of(&[pairs.len()]).bytes().to_vec();
        for (member, value) in pairs {
            let (member, value) = (member.as_ref(), value.as_ref());
            let lengths = Self::lengths(member, value);
            [lengths.bytes(), member, value].into_iter().for_each(|part| bytes.extend_from_slice(part));
        }
        bytes
    }

    #[inline]
    fn lengths(member: &[u8], value: &[u8]) -> Numbers {
        match (member.len(), value.len()) {
            (member_len, _) if !VALUES => Numbers::of(&[member_len]),
            (member_len @ 1..=8, value_len @ ..16) => Numbers::byte(BOTH_LENGTHS | (member_len - 1) << 4 | value_len),
            (member_len @ ..LENGTHS_FOLLOW, value_len) => Numbers::of(&[member_len, value_len]),
            (member_len, value_len) => Numbers::of(&[LENGTHS_FOLLOW, member_len, value_len]),
        }
    }

    #[inline(always)]
    fn read_lengths(bytes: &[u8], at: &mut usize) -> (usize, usize) {
        if !VALUES {
            return (read_number(bytes, at), 0);
        }
        let first = usize::from(bytes[*at]);
        *at += 1;
        match first {
            ..LENGTHS_FOLLOW => (first, read_number(bytes, at)),
            LENGTHS_FOLLOW => (read_number(bytes, at), read_number(bytes, at)),
            _ => ((first >> 4 & 7) + 1, first & 15),
        }
    }
}

impl<'a, const VALUES: bool> Iterator for Pairs<'a, VALUES> {
    type Item = Pair<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Pair<'a>> {
        self.len = self.len.checked_sub(1)?;
        let start = self.at;
        let (member_len, value_len) = Self::read_lengths(self.bytes, &mut self.at);
        let (member, value) = self.bytes[self.at..][..member_len + value_len].split_at(member_len);
        self.at += member_len + value_len;
        Some(Pair { member, value, span: start..self.at })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl<const VALUES: bool> ExactSizeIterator for Pairs<'_, VALUES> {}

impl Buffer for Entry {
    #[inline]
    fn bytes(&self) -> &[u8] {
        let Body::Inline(_, bytes) = self.body() else { unreachable!("only inline values are packed in an entry") };
        bytes
    }

    #[inline]
    fn replace(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        self.splice(range, parts);
    }
}

impl Buffer for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn replace(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let inserted = parts.concat();
        self.reserve_exact(inserted.len().saturating_sub(range.len()));
        self.splice(range, inserted);
    }
}

#[inline]
fn recount(buffer: &mut impl Buffer, change: impl FnOnce(usize) -> usize) {
    let mut end = 0;
    let len = change(read_number(buffer.bytes(), &mut end));
    buffer.replace(0..end, &[Numbers::of(&[len]).bytes()]);
}

#[inline(always)]
fn read_number(bytes: &[u8], at: &mut usize) -> usize {
    let mut byte = bytes[*at];
    *at += 1;
    if byte < 0x80 {
        return byte.into();
    }
    std::hint::cold_path();
    let (mut number, mut shift) = (usize::from(byte & 0x7f), 7);
    while byte >= 0x80 {
        byte = bytes[*at];
        *at += 1;
        number |= usize::from(byte & 0x7f) << shift;
        shift += 7;
    }
    number
}

/// A count or the lengths of a pair, encoded.
struct Numbers {
    bytes: [u8; 21],
    len: usize,
}

impl Numbers {
    #[inline]
    fn byte(byte: usize) -> Self {
        Self { bytes: [byte as u8; _], len: 1 }
    }

    #[inline]
    fn of(numbers: &[usize]) -> Self {
        let mut encoded = Self { bytes: [0; _], len: 0 };
        for mut number in numbers.iter().copied() {
            while number >= 0x80 {
                encoded.bytes[encoded.len] = number as u8 | 0x80;
                encoded.len += 1;
                number >>= 7;
            }
            encoded.bytes[encoded.len] = number as u8;
            encoded.len += 1;
        }
        encoded
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
