//! Overlaps the cache misses of a batch's keys.
//!
//! A lookup misses twice, on a bucket and then on an entry, and in a large keyspace each also misses the TLB. A prefetch
//! that walks the page tables holds up the instructions behind it, so walks overlap only if the prefetches stand side
//! by side. Each stage therefore loads all its addresses in one burst. Prefetching during parsing lost by a third.
//!
//! The lane remembers where each segment's buckets were, so the first stage takes no lock. The second locks each shard
//! for a moment to read the bucket. Where a segment has moved, both are repeated.

use std::ops::Range;
use std::ptr::without_provenance;

use ochre_values::{Outline, prefetch};

use crate::engine::{Engine, Recording};
use crate::key::{DbId, KEY_SHARDS, Place};

pub(crate) struct Prefetcher {
    expected: Vec<Place>,
    outlines: Outlines,
    entries: Vec<Range<usize>>,
}

/// The segments that were met last, by shard and the first `depth` bits of a hash.
struct Outlines {
    list: Box<[Outline]>,
    depth: u8,
}

/// More keys than this would push the first ones out of the cache again.
const MAX_KEYS: usize = 256;
/// The outlines then take 512 KB, and tell the segments of some 200 million keys apart.
const MAX_DEPTH: u8 = 6;

impl Default for Prefetcher {
    fn default() -> Self {
        Self { expected: Vec::new(), outlines: Outlines::new(0), entries: Vec::new() }
    }
}

impl Prefetcher {
    #[inline(always)]
    pub(crate) fn expect(&mut self, place: Place) {
        // A hot key is in the cache already, and other workers want its lock.
        if self.expected.len() < MAX_KEYS && self.expected.last().is_none_or(|last| last.hash != place.hash) {
            self.expected.push(place);
        }
    }

    /// Starts loading the expected keys, and forgets them.
    #[inline(never)]
    pub(crate) fn load(&mut self, engine: &Engine, db: DbId) {
        let is_journaling = engine.hot.recording().contains(Recording::JOURNAL);
        for place in &self.expected {
            let lock = engine.locks.address(place.shard());
            [0, 64].into_iter().for_each(|offset| prefetch(lock.wrapping_add(offset)));
            if is_journaling {
                // The shard's stamp and cut.
                prefetch(lock.wrapping_add(128));
            }
        }
        for _ in 0..2 {
            self.expected.iter().for_each(|&place| self.outlines.of(place).prefetch_bucket(place.hash));
            self.gather(engine, db);
        }
        self.expected.clear();

        let load = |address: usize| prefetch(without_provenance::<u8>(address));
        self.entries.iter().for_each(|entry| load(entry.start));
        // These need no walk of their own by now.
        for entry in self.entries.drain(..) {
            load(entry.end - 1);
            (entry.start + 64..entry.end).step_by(64).for_each(load);
        }
    }

    /// Notes the entries, and keeps the keys whose buckets were elsewhere. A busy shard is skipped: this is only a hint.
    #[inline(always)]
    fn gather(&mut self, engine: &Engine, db: DbId) {
        let mut kept = 0;
        for index in 0..self.expected.len() {
            let place = self.expected[index];
            let Some(mut shard) = engine.locks.try_lock(place.shard()) else { continue };
            let Some(table) = shard.table(db) else { continue };
            if let Err(outline) = table.likely_entries(place.hash, *self.outlines.of(place), &mut self.entries) {
                self.outlines.learn(place, outline);
                self.expected[kept] = place;
                kept += 1;
            }
        }
        self.expected.truncate(kept);
    }
}

impl Outlines {
    fn new(depth: u8) -> Self {
        Self { list: vec![Outline::default(); usize::from(KEY_SHARDS) << depth].into(), depth }
    }

    #[inline(always)]
    fn of(&mut self, place: Place) -> &mut Outline {
        let position = u64::from(place.shard().0) << 32 | u64::from(place.hash.bits());
        &mut self.list[(position >> (32 - self.depth)) as usize]
    }

    #[cold]
    fn learn(&mut self, place: Place, outline: Outline) {
        let depth = outline.depth().min(MAX_DEPTH);
        if depth > self.depth {
            *self = Self::new(depth);
        }
        *self.of(place) = outline;
    }
}
