//! The sequences that Redis has kept small collections in, and stores as they are. All numbers are little-endian.
//!
//! ```text
//! listpack   bytes: u32, count: u16, (head, content, their length backwards)..., 0xff
//! ziplist    bytes: u32, last: u32, count: u16, (previous length, head, content)..., 0xff
//! zipmap     count: u8, (length, name, length, free: u8, value, free bytes)..., 0xff
//! intset     width: u32, count: u32, integers
//! ```
//!
//! A count that has saturated means "unknown".

use ochre_values::number::parse_i64;

use crate::fault::{Fault, ensure, ensure_room};
use crate::wire::{Reader, Word};

const END: u8 = 0xff;
const LISTPACK_HEADER_LEN: usize = 6;

/// Takes a sequence, and the most elements that it may have.
pub(crate) type Unpack = for<'a> fn(&'a [u8], usize) -> Result<Vec<Word<'a>>, Fault>;

pub(crate) fn listpack(bytes: &[u8], max_words: usize) -> Result<Vec<Word<'_>>, Fault> {
    unpack(bytes, "a listpack is damaged", |reader| {
        let (size, count) = (u32::from_le_bytes(reader.array()?), u16::from_le_bytes(reader.array()?));
        let words = until_end(reader, count, max_words, |reader| {
            let before = reader.rest.len();
            let word = listpack_element(reader)?;
            let len = before - reader.rest.len();
            // Older servers give a length that just fills its bytes, such as 16383, a further one that is zero.
            let is_padded = len > 127 && reader.rest.first() == Some(&0);
            reader.bytes(backward_len(len) + usize::from(is_padded))?;
            Ok(word)
        })?;
        ensure(size as usize == bytes.len() && (count == u16::MAX || usize::from(count) == words.len()), "")?;
        Ok(words)
    })
}

pub(crate) fn ziplist(bytes: &[u8], max_words: usize) -> Result<Vec<Word<'_>>, Fault> {
    unpack(bytes, "a ziplist is damaged", |reader| {
        let (size, _last) = (u32::from_le_bytes(reader.array()?), reader.bytes(4)?);
        let count = u16::from_le_bytes(reader.array()?);
        let words = until_end(reader, count, max_words, ziplist_element)?;
        ensure(size as usize == bytes.len() && (count == u16::MAX || usize::from(count) == words.len()), "")?;
        Ok(words)
    })
}

pub(crate) fn zipmap(bytes: &[u8], max_words: usize) -> Result<Vec<Word<'_>>, Fault> {
    unpack(bytes, "a zipmap is damaged", |reader| {
        let (count, mut is_value) = (reader.byte()?, true);
        let words = until_end(reader, count.into(), max_words, |reader| {
            is_value = !is_value;
            let len = short_or_long(reader)?;
            let free = if is_value { reader.byte()? } else { 0 };
            let word = Word::Borrowed(reader.bytes(len)?);
            reader.bytes(free.into()).and(Ok(word))
        })?;
        ensure(count >= 254 || usize::from(count) * 2 == words.len(), "")?;
        Ok(words)
    })
}

pub(crate) fn intset(bytes: &[u8], max_words: usize) -> Result<Vec<Word<'_>>, Fault> {
    unpack(bytes, "an intset is damaged", |reader| {
        let (width, count) = (u32::from_le_bytes(reader.array()?), u32::from_le_bytes(reader.array()?));
        ensure(matches!(width, 2 | 4 | 8), "")?;
        ensure_room(reader.rest.len() / width as usize, max_words)?;
        (0..count).map(|_| reader.integer(width as usize).map(Word::from)).collect()
    })
}

/// A sequence is all there when it is read, so any fault in it is damage, and not the end of the file.
fn unpack<'a>(
    bytes: &'a [u8],
    problem: &'static str,
    read: impl FnOnce(&mut Reader<'a>) -> Result<Vec<Word<'a>>, Fault>,
) -> Result<Vec<Word<'a>>, Fault> {
    let mut reader = Reader::new(bytes);
    match read(&mut reader) {
        Ok(words) if reader.rest.is_empty() => Ok(words),
        Err(Fault::TooLarge) => Err(Fault::TooLarge),
        _ => Err(Fault::Malformed(problem)),
    }
}

fn until_end<'a>(
    reader: &mut Reader<'a>,
    expected: u16,
    max_words: usize,
    mut element: impl FnMut(&mut Reader<'a>) -> Result<Word<'a>, Fault>,
) -> Result<Vec<Word<'a>>, Fault> {
    let mut words = Vec::with_capacity(usize::from(expected).min(reader.rest.len()));
    while reader.rest.first() != Some(&END) {
        words.push(element(reader)?);
        ensure_room(words.len(), max_words)?;
    }
    reader.byte().and(Ok(words))
}

#[inline]
fn listpack_element<'a>(reader: &mut Reader<'a>) -> Result<Word<'a>, Fault> {
    let len = match reader.byte()? {
        head @ ..0x80 => return Ok(i64::from(head).into()),
        head @ 0x80..0xc0 => usize::from(head & 0x3f),
        head @ 0xc0..0xe0 => return Ok(i64::from(i16::from_be_bytes([head, reader.byte()?]) << 3 >> 3).into()),
        head @ 0xe0..0xf0 => u16::from_be_bytes([head & 0x0f, reader.byte()?]).into(),
        0xf0 => u32::from_le_bytes(reader.array()?) as usize,
        head @ 0xf1..=0xf4 => return reader.integer([2, 3, 4, 8][usize::from(head - 0xf1)]).map(Word::from),
        _ => return Err(Fault::Truncated),
    };
    reader.bytes(len).map(Word::Borrowed)
}

fn ziplist_element<'a>(reader: &mut Reader<'a>) -> Result<Word<'a>, Fault> {
    short_or_long(reader)?;
    let len = match reader.byte()? {
        head @ ..0x40 => usize::from(head),
        head @ 0x40..0x80 => u16::from_be_bytes([head & 0x3f, reader.byte()?]).into(),
        0x80..0xc0 => u32::from_be_bytes(reader.array()?) as usize,
        head @ (0xc0 | 0xd0 | 0xe0 | 0xf0) => {
            return reader.integer([2, 4, 8, 3][usize::from(head >> 4 & 3)]).map(Word::from);
        }
        head @ 0xf1..=0xfd => return Ok(i64::from(head - 0xf1).into()),
        0xfe => return reader.integer(1).map(Word::from),
        _ => return Err(Fault::Truncated),
    };
    reader.bytes(len).map(Word::Borrowed)
}

fn short_or_long(reader: &mut Reader<'_>) -> Result<usize, Fault> {
    match reader.byte()? {
        254 => Ok(u32::from_le_bytes(reader.array()?) as usize),
        len => Ok(len.into()),
    }
}

/// The bytes in which a listpack repeats an element's length, seven bits to each.
fn backward_len(len: usize) -> usize {
    len.ilog2() as usize / 7 + 1
}

/// Builds listpacks, one after another, in one buffer.
pub(crate) struct Listpack {
    bytes: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub(crate) fn new() -> Self {
        Self { bytes: vec![0; LISTPACK_HEADER_LEN], count: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn push(&mut self, word: &[u8]) {
        if let Some(integer) = parse_i64(word) {
            return self.push_integer(integer);
        }
        let start = self.bytes.len();
        match word.len() {
            len @ ..64 => self.bytes.push(0x80 | len as u8),
            len @ 64..4096 => self.bytes.extend((0xe000 | len as u16).to_be_bytes()),
            len => self.bytes.extend([0xf0].into_iter().chain((len as u32).to_le_bytes())),
        }
        self.bytes.extend_from_slice(word);
        self.close_element(start);
    }

    pub(crate) fn push_integer(&mut self, integer: i64) {
        let start = self.bytes.len();
        match integer {
            0..128 => self.bytes.push(integer as u8),
            -4096..4096 => self.bytes.extend((0xc000 | integer as u16 & 0x1fff).to_be_bytes()),
            _ => {
                let fits = |&(_, len): &(u8, usize)| matches!(integer >> (8 * len - 1), 0 | -1);
                let (head, len) = [(0xf1, 2), (0xf2, 3), (0xf3, 4)].into_iter().find(fits).unwrap_or((0xf4, 8));
                self.bytes.push(head);
                self.bytes.extend_from_slice(&integer.to_le_bytes()[..len]);
            }
        }
        self.close_element(start);
    }

    /// Shows `take` the finished listpack, and starts the next.
    pub(crate) fn finish<R>(&mut self, take: impl FnOnce(&[u8]) -> R) -> R {
        self.bytes.push(END);
        let size = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..6].copy_from_slice(&u16::try_from(self.count).unwrap_or(u16::MAX).to_le_bytes());
        let result = take(&self.bytes);
        self.bytes.truncate(LISTPACK_HEADER_LEN);
        self.count = 0;
        result
    }

    fn close_element(&mut self, start: usize) {
        let len = self.bytes.len() - start;
        let last = backward_len(len) - 1;
        self.bytes
            .extend((0..=last).map(|index| (len >> (7 * (last - index))) as u8 & 0x7f | u8::from(index > 0) << 7));
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_just_fills_its_bytes_is_read_in_both_forms() {
        let (word, mut builder) = (vec![b'a'; 16_378], Listpack::new());
        [&word[..], b"next"].into_iter().for_each(|word| builder.push(word));
        let current = builder.finish(<[u8]>::to_vec);
        let (head, tail) = current.split_at(LISTPACK_HEADER_LEN + 16_383);
        assert_eq!(tail[..3], [0x7f, 0xff, 0x84]);
        let older = [&(current.len() as u32 + 1).to_le_bytes(), &head[4..], &[0, 0xff], &tail[1..]].concat();
        for bytes in [&current, &older] {
            assert!(listpack(bytes, 2).unwrap().iter().map(|word| &**word).eq([&word[..], b"next"]));
        }
    }
}
