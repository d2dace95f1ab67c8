//! twemproxy's hash functions, with the ways in which they depart from the algorithms that they are named for.
//!
//! Several widen a byte as a *signed* number, as C does on x86, so a key that is not ASCII hashes otherwise than the
//! published algorithm would have it. That is why crates for those algorithms do not serve.

use crc::{CRC_16_XMODEM, CRC_32_ISO_HDLC, Crc};
use md5::{Digest, Md5};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hash {
    OneAtATime,
    Md5,
    Crc16,
    Crc32,
    Crc32a,
    Fnv1_64,
    Fnv1a64,
    Fnv1_32,
    Fnv1a32,
    Hsieh,
    Murmur,
    Jenkins,
}

/// An offset basis and a prime.
type Fnv = (u32, u32);
const FNV_32: Fnv = (0x811c_9dc5, 0x0100_0193);
/// Only the low 32 bits of the result count, and those depend only on the low 32 bits of the constants.
const FNV_64: Fnv = (0xcbf2_9ce4_8422_2325_u64 as u32, 0x0100_0000_01b3_u64 as u32);

static CRC_16: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
static CRC_32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

impl Hash {
    pub(super) const NAMES: [(&str, Self); 12] = [
        ("one_at_a_time", Self::OneAtATime),
        ("md5", Self::Md5),
        ("crc16", Self::Crc16),
        ("crc32", Self::Crc32),
        ("crc32a", Self::Crc32a),
        ("fnv1_64", Self::Fnv1_64),
        ("fnv1a_64", Self::Fnv1a64),
        ("fnv1_32", Self::Fnv1_32),
        ("fnv1a_32", Self::Fnv1a32),
        ("hsieh", Self::Hsieh),
        ("murmur", Self::Murmur),
        ("jenkins", Self::Jenkins),
    ];

    #[inline]
    pub(super) fn of(self, key: &[u8]) -> u32 {
        let fnv1 = |(basis, prime): Fnv| key.iter().fold(basis, |hash, &byte| hash.wrapping_mul(prime) ^ signed(byte));
        let fnv1a = |(basis, prime): Fnv| key.iter().fold(basis, |hash, &it| (hash ^ signed(it)).wrapping_mul(prime));
        match self {
            _ if key.is_empty() => 0,
            Self::OneAtATime => one_at_a_time(key),
            Self::Md5 => md5_words(key)[0],
            Self::Crc16 => crc16(key),
            Self::Crc32 => CRC_32.checksum(key) >> 16 & 0x7fff,
            Self::Crc32a => CRC_32.checksum(key),
            Self::Fnv1_64 => fnv1(FNV_64),
            Self::Fnv1a64 => fnv1a(FNV_64),
            Self::Fnv1_32 => fnv1(FNV_32),
            Self::Fnv1a32 => fnv1a(FNV_32),
            Self::Hsieh => hsieh(key),
            Self::Murmur => murmur2(key),
            Self::Jenkins => lookup3(key),
        }
    }
}

pub(super) fn md5_words(bytes: &[u8]) -> [u32; 4] {
    words(&Md5::digest(bytes))
}

/// Little-endian, and padded with zeros.
fn words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    let mut words = [0; N];
    for (index, &byte) in bytes.iter().enumerate() {
        words[index / 4] |= u32::from(byte) << (index % 4 * 8);
    }
    words
}

fn signed(byte: u8) -> u32 {
    i32::from(byte.cast_signed()).cast_unsigned()
}

fn add_left(hash: u32, bits: u32) -> u32 {
    hash.wrapping_add(hash << bits)
}

fn add_right(hash: u32, bits: u32) -> u32 {
    hash.wrapping_add(hash >> bits)
}

fn xor_left(hash: u32, bits: u32) -> u32 {
    hash ^ hash << bits
}

fn xor_right(hash: u32, bits: u32) -> u32 {
    hash ^ hash >> bits
}

fn one_at_a_time(key: &[u8]) -> u32 {
    let hash = key.iter().fold(0_u32, |hash, &byte| xor_right(add_left(hash.wrapping_add(signed(byte)), 10), 6));
    add_left(xor_right(add_left(hash, 3), 11), 15)
}

/// XMODEM in a register of 32 bits, which keeps the two bytes that were last shifted out.
fn crc16(key: &[u8]) -> u32 {
    key.iter().fold(0, |crc, &byte| crc << 8 ^ u32::from(CRC_16.table()[0][usize::from((crc >> 8) as u8 ^ byte)]))
}

/// SuperFastHash, starting from zero in place of the length.
fn hsieh(key: &[u8]) -> u32 {
    let half = |low, high| u32::from(u16::from_le_bytes([low, high]));
    let (blocks, rest) = key.as_chunks();
    let hash = blocks.iter().fold(0_u32, |hash, &[a, b, c, d]| {
        add_right(xor_left(hash.wrapping_add(half(a, b)), 16) ^ half(c, d) << 11, 11)
    });
    let hash = match *rest {
        [a] => add_right(xor_left(hash.wrapping_add(a.into()), 10), 1),
        [a, b] => add_right(xor_left(hash.wrapping_add(half(a, b)), 11), 17),
        [a, b, c] => add_right(xor_left(hash.wrapping_add(half(a, b)), 16) ^ signed(c) << 18, 11),
        _ => hash,
    };
    [(3, 5), (4, 17), (25, 6)].into_iter().fold(hash, |hash, (left, right)| add_right(xor_left(hash, left), right))
}

/// Seeded by the length.
fn murmur2(key: &[u8]) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(0x5bd1_e995);
    let (len, (blocks, rest)) = (key.len() as u32, key.as_chunks());
    let hash = blocks.iter().fold(len.wrapping_mul(0xdead_beef) ^ len, |hash, &block| {
        scramble(hash) ^ scramble(xor_right(scramble(u32::from_le_bytes(block)), 24))
    });
    let hash = if rest.is_empty() { hash } else { scramble(hash ^ words::<1>(rest)[0]) };
    xor_right(scramble(xor_right(hash, 13)), 15)
}

/// Bob Jenkins's `hashlittle` with the seed 13, of a key that is not empty.
fn lookup3(key: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(key.len() as u32).wrapping_add(13); 3];
    for (number, block) in key.chunks(12).enumerate() {
        if number > 0 {
            for (round, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let [this, next, last] = [0, 1, 2].map(|offset| (round + offset) % 3);
                state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(bits);
                state[last] = state[last].wrapping_add(state[next]);
            }
        }
        state.iter_mut().zip(words::<3>(block)).for_each(|(sum, word)| *sum = sum.wrapping_add(word));
    }
    for (round, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, last) = ((round + 2) % 3, (round + 1) % 3);
        state[this] = (state[this] ^ state[last]).wrapping_sub(state[last].rotate_left(bits));
    }
    state[2]
}
