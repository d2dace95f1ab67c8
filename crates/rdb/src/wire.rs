//! The two things that an RDB file is made of: lengths and strings.
//!
//! ```text
//! 00LLLLLL | 01LLLLLL LLLLLLLL | 0x80 u32 | 0x81 u64     a length, big-endian; a string is one and then its bytes
//! 0xc0 i8 | 0xc1 i16 | 0xc2 i32                          a string of digits, little-endian
//! 0xc3, compressed length, length, bytes                 a string in LZF
//! ```

use std::io;
use std::ops::Deref;

use ochre_values::Entry;
use ochre_values::number::parse_i64;

use crate::fault::{Fault, ensure};
use crate::lzf::{self, Compressor};

const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// Output is offered to its [`Drain`] in pieces of about this size.
pub const PIECE_BYTES: usize = 128 * 1024;
/// Redis compresses from 21 bytes on, but so short a string rarely gets shorter.
const MIN_COMPRESSED_LEN: usize = 48;

/// Called while a large value is written, whenever the output has grown to a piece. It may take the output away.
pub type Drain<'a> = &'a mut dyn FnMut(&mut Vec<u8>) -> io::Result<()>;

#[derive(Clone)]
pub(crate) struct Reader<'a> {
    pub(crate) rest: &'a [u8],
    /// What the compressed strings so far stand for.
    pub(crate) expanded_bytes: usize,
}

/// A string as it is stored. Passing over one costs nothing.
#[derive(Clone, Copy)]
pub(crate) enum Stored<'a> {
    Plain(&'a [u8]),
    Integer(i64),
    Compressed(&'a [u8], usize),
}

/// A string, ready to use.
#[derive(Clone)]
pub(crate) enum Word<'a> {
    Borrowed(&'a [u8]),
    Digits([u8; 20], u8),
    Owned(Box<[u8]>),
}

pub(crate) struct Writer<'a> {
    pub(crate) out: &'a mut Vec<u8>,
    pub(crate) compression: Option<&'a mut Compression>,
    pub(crate) drain: Drain<'a>,
}

pub(crate) struct Compression {
    compressor: Compressor,
    scratch: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(input: &'a [u8]) -> Self {
        Self { rest: input, expanded_bytes: 0 }
    }

    #[inline]
    pub(crate) fn bytes(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..len).ok_or(Fault::Truncated)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    /// A signed little-endian integer of one to eight bytes.
    #[inline]
    pub(crate) fn integer(&mut self, len: usize) -> Result<i64, Fault> {
        let mut bytes = [0; 8];
        bytes[8 - len..].copy_from_slice(self.bytes(len)?);
        Ok(i64::from_le_bytes(bytes) >> (64 - 8 * len))
    }

    #[inline]
    pub(crate) fn length(&mut self) -> Result<u64, Fault> {
        match self.byte()? {
            head @ ..0x40 => Ok(head.into()),
            head @ 0x40..0x80 => Ok(u16::from_be_bytes([head & 0x3f, self.byte()?]).into()),
            0x80 => Ok(u32::from_be_bytes(self.array()?).into()),
            0x81 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Fault::Malformed("a length has an unknown form")),
        }
    }

    /// The number of things that follow, each of at least one byte.
    #[inline]
    pub(crate) fn count(&mut self) -> Result<usize, Fault> {
        usize::try_from(self.length()?).ok().filter(|&count| count <= self.rest.len()).ok_or(Fault::Truncated)
    }

    #[inline]
    pub(crate) fn stored(&mut self) -> Result<Stored<'a>, Fault> {
        let Some(&head @ INTEGER_8..=COMPRESSED) = self.rest.first() else {
            let len = self.count()?;
            ensure(len <= Entry::MAX_LEN, "a string is longer than 4 GiB")?;
            return self.bytes(len).map(Stored::Plain);
        };
        self.byte()?;
        if head != COMPRESSED {
            return self.integer(1 << (head - INTEGER_8)).map(Stored::Integer);
        }
        let (compressed_len, len) = (self.count()?, self.length()?);
        ensure(len <= Entry::MAX_LEN as u64, "a string is longer than 4 GiB")?;
        let stored = Stored::Compressed(self.bytes(compressed_len)?, len as usize);
        self.expanded_bytes += stored.max_len();
        Ok(stored)
    }

    #[inline]
    pub(crate) fn string(&mut self) -> Result<Word<'a>, Fault> {
        self.stored()?.word()
    }
}

impl<'a> Stored<'a> {
    /// A bound on the length that rests on the bytes that are there, and not only on a claim.
    pub(crate) fn max_len(self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Integer(_) => 20,
            Self::Compressed(bytes, len) => len.min(bytes.len() * lzf::MAX_RATIO),
        }
    }

    #[inline]
    pub(crate) fn word(self) -> Result<Word<'a>, Fault> {
        Ok(match self {
            Self::Plain(bytes) => Word::Borrowed(bytes),
            Self::Integer(integer) => Word::from(integer),
            Self::Compressed(bytes, len) => Word::Owned(lzf::decompress(bytes, len)?.into()),
        })
    }
}

impl From<i64> for Word<'_> {
    fn from(integer: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(integer).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Digits(digits, text.len() as u8)
    }
}

impl Deref for Word<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Digits(digits, len) => &digits[..usize::from(*len)],
            Self::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Word<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Compression {
    pub(crate) fn new() -> Self {
        Self { compressor: Compressor::new(), scratch: Vec::new() }
    }

    fn compress(&mut self, block: &[u8]) -> &[u8] {
        self.scratch.clear();
        self.compressor.compress(block, &mut self.scratch);
        &self.scratch
    }
}

impl Writer<'_> {
    #[inline]
    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.out.extend_from_slice(bytes.as_ref());
    }

    #[inline]
    pub(crate) fn length(&mut self, length: u64) {
        write_length(self.out, length);
    }

    #[inline]
    pub(crate) fn count(&mut self, count: usize) {
        self.length(count as u64);
    }

    #[inline]
    pub(crate) fn string(&mut self, string: &[u8]) -> io::Result<()> {
        if string.len() >= MIN_COMPRESSED_LEN {
            return self.long_string(string);
        }
        match parse_i64(string) {
            Some(integer) if let Ok(small) = i8::try_from(integer) => self.bytes([INTEGER_8, small as u8]),
            Some(integer) if i32::try_from(integer).is_ok() => {
                let (head, len) = if i16::try_from(integer).is_ok() { (INTEGER_16, 2) } else { (INTEGER_32, 4) };
                self.bytes([head]);
                self.bytes(&integer.to_le_bytes()[..len]);
            }
            _ => {
                self.count(string.len());
                self.bytes(string);
            }
        }
        self.offer()
    }

    #[inline]
    pub(crate) fn offer(&mut self) -> io::Result<()> {
        if self.out.len() >= PIECE_BYTES { (self.drain)(self.out) } else { Ok(()) }
    }

    /// Calls the drain now and then during a long pass that writes nothing.
    pub(crate) fn pause_at(&mut self, step: usize) -> io::Result<()> {
        if step.is_multiple_of(64) { (self.drain)(self.out) } else { Ok(()) }
    }

    /// A string of several pieces is compressed twice, first for its length, so that it needs no buffer of its size.
    fn long_string(&mut self, string: &[u8]) -> io::Result<()> {
        let blocks = string.chunks(PIECE_BYTES);
        let mut compressed_len = 0;
        for block in blocks.clone() {
            compressed_len += self.compression.as_mut().map_or(block.len(), |it| it.compress(block).len());
            if string.len() > PIECE_BYTES {
                (self.drain)(self.out)?;
            }
        }
        let is_worthwhile = compressed_len + 4 < string.len();
        if is_worthwhile {
            self.bytes([COMPRESSED]);
            self.count(compressed_len);
        }
        self.count(string.len());
        for block in blocks {
            self.out.extend_from_slice(match &mut self.compression {
                Some(compression) if is_worthwhile && string.len() > PIECE_BYTES => compression.compress(block),
                Some(compression) if is_worthwhile => &compression.scratch,
                _ => block,
            });
            self.offer()?;
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn write_length(out: &mut Vec<u8>, length: u64) {
    match length {
        ..0x40 => out.push(length as u8),
        0x40..0x4000 => out.extend_from_slice(&(length as u16 | 0x4000).to_be_bytes()),
        0x4000..0x1_0000_0000 => out.extend_from_slice(&(length | 0x80 << 32).to_be_bytes()[3..]),
        _ => out.extend([0x81].into_iter().chain(length.to_be_bytes())),
    }
}

/// Collects all that `write` writes.
pub(crate) fn write_whole(
    out: &mut Vec<u8>,
    compression: Option<&mut Compression>,
    write: impl FnOnce(&mut Writer<'_>) -> io::Result<()>,
) {
    write(&mut Writer { out, compression, drain: &mut |_| Ok(()) }).expect("only a drain can fail");
}
