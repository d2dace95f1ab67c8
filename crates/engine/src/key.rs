//! Where a key lives: its database, its slot, its shard and its place in that shard's table.

use std::fmt;
use std::ops::Deref;

use crc::{CRC_16_XMODEM, Crc};
use ochre_values::KeyHash;

use crate::lock::ShardId;

/// The number of a database, as given to SELECT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DbId(pub u32);

/// One of Redis Cluster's 16384 hash slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

/// A key's name, hashed.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) place: Place,
}

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) hash: KeyHash,
    pub(crate) slot: Slot,
}

/// A key that outlives its request.
#[derive(Clone)]
pub(crate) struct OwnedKey {
    name: Box<[u8]>,
    place: Place,
}

pub(crate) const KEY_SHARDS: u16 = 1024;
/// A shard without keys. Pub/sub commands lock it, which orders them with transactions and in the journal.
pub(crate) const CHANNEL_SHARD: ShardId = ShardId(KEY_SHARDS);

pub(crate) const SLOTS: u16 = 16384;

impl Slot {
    /// The slot of the key's `{tag}` if it has one that is not empty, or else of the whole key.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(crc16(if may_have_tag(key) { hashed_part(key) } else { key }) % SLOTS)
    }

    pub fn new(number: u16) -> Option<Self> {
        (number < SLOTS).then_some(Self(number))
    }

    pub fn number(self) -> u16 {
        self.0
    }

    /// A cluster node owns ranges of slots, so neighbouring slots go to different shards.
    #[inline]
    pub(crate) fn shard(self) -> ShardId {
        ShardId(self.0 % KEY_SHARDS)
    }

    /// That of all keys that start with `prefix`, if it has a whole tag.
    pub(crate) fn of_prefix(prefix: &[u8]) -> Option<Self> {
        (hashed_part(prefix).len() < prefix.len()).then(|| Self::of(prefix))
    }
}

/// Rules a `{` out of a short key by looking at two words, which is several times faster than a search.
#[inline(always)]
fn may_have_tag(key: &[u8]) -> bool {
    let (Some(first), Some(last), ..=16) = (key.first_chunk(), key.last_chunk(), key.len()) else { return true };
    let has_brace = |bytes: &[u8; 8]| {
        let word = u64::from_ne_bytes(*bytes) ^ u64::from_ne_bytes([b'{'; 8]);
        word.wrapping_sub(u64::from_ne_bytes([1; 8])) & !word & u64::from_ne_bytes([0x80; 8]) != 0
    };
    has_brace(first) | has_brace(last)
}

fn hashed_part(key: &[u8]) -> &[u8] {
    let tag = memchr::memchr(b'{', key).and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..memchr::memchr(b'}', rest).filter(|&len| len > 0)?])
    });
    tag.unwrap_or(key)
}

/// CRC16/XMODEM, with lookups that hardly wait for each other. The crate steps by one byte or by sixteen, and keys are
/// mostly in between.
#[inline]
fn crc16(bytes: &[u8]) -> u16 {
    const STEP: usize = 8;
    /// The checksum of each byte followed by none to seven zeros.
    static TABLES: [[u16; 256]; STEP] = {
        let (crc, mut tables, mut index) = (Crc::<u16>::new(&CRC_16_XMODEM), [[0; 256]; STEP], 0);
        while index < STEP * 256 {
            let padded = (index as u8 as u64).to_le_bytes();
            tables[index / 256][index % 256] = crc.checksum(padded.split_at(index / 256 + 1).0);
            index += 1;
        }
        tables
    };
    // The checksum is linear, so that of a few bytes is the sum of each one's.
    let of =
        |bytes: &[u8]| bytes.iter().rev().zip(&TABLES).fold(0, |sum, (&byte, table)| sum ^ table[usize::from(byte)]);
    let (head, steps) = bytes.as_rchunks::<STEP>();
    steps.iter().fold(of(head), |crc, &[a, b, ref rest @ ..]| {
        of(rest) ^ TABLES[7][usize::from(a ^ (crc >> 8) as u8)] ^ TABLES[6][usize::from(b ^ crc as u8)]
    })
}

impl Place {
    #[inline(always)]
    pub(crate) fn of(name: &[u8]) -> Self {
        Self { hash: KeyHash::of(name), slot: Slot::of(name) }
    }

    #[inline]
    pub(crate) fn shard(self) -> ShardId {
        self.slot.shard()
    }
}

impl<'a> Key<'a> {
    #[inline]
    pub(crate) fn new(name: &'a [u8]) -> Self {
        Self { name, place: Place::of(name) }
    }

    #[inline]
    pub(crate) fn shard(self) -> ShardId {
        self.place.shard()
    }
}

impl OwnedKey {
    pub(crate) fn key(&self) -> Key<'_> {
        Key { name: &self.name, place: self.place }
    }
}

impl From<Key<'_>> for OwnedKey {
    fn from(key: Key<'_>) -> Self {
        Self { name: key.name.into(), place: key.place }
    }
}

impl Deref for Key<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.name
    }
}

impl AsRef<[u8]> for Key<'_> {
    fn as_ref(&self) -> &[u8] {
        self.name
    }
}

impl fmt::Display for DbId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_right_at_any_length() {
        let (mut rng, crc) = (fastrand::Rng::with_seed(1), Crc::<u16>::new(&CRC_16_XMODEM));
        for bytes in (0..400).map(|len| Vec::from_iter((0..len / 10).map(|_| rng.u8(..)))) {
            assert_eq!(crc16(&bytes), crc.checksum(&bytes));
        }
    }

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(Slot::of(b"123456789").number(), 0x31c3);
        assert_eq!(Slot::of(b"a{123456789}b{c}"), Slot::of(b"123456789"));
        assert_eq!(Slot::of(b"a{{b}}"), Slot::of(b"{b"));
        (0..20).for_each(|at| assert_eq!(Slot::of(format!("{:at$}{{b}}123", "").as_bytes()), Slot::of(b"b")));
        assert_ne!(Slot::of(b"a{}{b}"), Slot::of(b"b"));
    }
}
