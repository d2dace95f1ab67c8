//! The keys of one slot: counting, listing and deleting them.
//!
//! A shard's table has the keys of its sixteen slots, mixed. The shard counts those of each, and a listing looks through
//! that one table from where the last one found its first key. A table for each slot lost: every lookup of every server
//! would pay for it.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use ochre_values::{Entry, KeyHash};

use crate::db::Db;
use crate::engine::Conditions;
use crate::key::{DbId, KEY_SHARDS, Key, SLOTS, Slot};
use crate::lane::Settings;
use crate::lock::ShardId;
use crate::replication::Barrier;

/// A shard has one in cluster mode.
#[derive(Default)]
pub(crate) struct SlotIndex([Tally; (SLOTS / KEY_SHARDS) as usize]);

#[derive(Clone, Copy, Default)]
struct Tally {
    keys: usize,
    cursor: u32,
}

/// What is happening to the keys that a node has in a slot. Unless that is nothing, no listing shows them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Kept,
    /// They are coming from the owner, which alone decides when they expire.
    Arriving,
    /// The slot has left, and the housekeeper deletes them.
    Doomed,
}

pub(crate) struct Fates {
    of_slots: Box<[AtomicU8]>,
    /// How many are not [`Fate::Kept`].
    unusual: AtomicUsize,
}

/// How many keys of a doomed slot are deleted under one hold of its shard, and in one pass of the housekeeper.
const KEYS_PER_STEP: usize = 128;
const STEPS_PER_PASS: usize = 256;

impl SlotIndex {
    #[inline]
    pub(crate) fn count(&mut self, slot: Slot, change: isize) {
        let keys = &mut self.tally(slot).keys;
        *keys = keys.wrapping_add_signed(change);
    }

    fn tally(&mut self, slot: Slot) -> &mut Tally {
        &mut self.0[usize::from(slot.number() / KEY_SHARDS)]
    }
}

impl Fates {
    pub(crate) fn new(is_cluster: bool) -> Self {
        let slots = if is_cluster { SLOTS } else { 0 };
        Self { of_slots: (0..slots).map(|_| AtomicU8::new(Fate::Kept as u8)).collect(), unusual: 0.into() }
    }

    #[inline]
    pub(crate) fn are_all_kept(&self) -> bool {
        self.unusual.load(Ordering::Relaxed) == 0
    }

    pub(crate) fn is(&self, slot: Slot, fate: Fate) -> bool {
        let stored = self.of_slots.get(usize::from(slot.number()));
        stored.map_or(Fate::Kept as u8, |stored| stored.load(Ordering::Relaxed)) == fate as u8
    }

    pub(crate) fn is_kept(&self, slot: Slot) -> bool {
        self.is(slot, Fate::Kept)
    }

    /// Whether a listing may show a key.
    #[inline]
    pub(crate) fn shows(&self, name: &[u8]) -> bool {
        self.are_all_kept() || self.is_kept(Slot::of(name))
    }

    pub(crate) fn is_arriving(&self, name: &[u8]) -> bool {
        !self.are_all_kept() && self.is(Slot::of(name), Fate::Arriving)
    }

    pub(crate) fn has_arrivals(&self, shard: ShardId) -> bool {
        let mut slots = (shard.0..SLOTS).step_by(KEY_SHARDS.into()).filter_map(Slot::new);
        !self.are_all_kept() && slots.any(|slot| self.is(slot, Fate::Arriving))
    }

    pub(crate) fn set(&self, slot: Slot, fate: Fate) {
        let was_kept =
            self.of_slots[usize::from(slot.number())].swap(fate as u8, Ordering::Relaxed) == Fate::Kept as u8;
        self.unusual.fetch_add(usize::from(was_kept).wrapping_sub(usize::from(fate == Fate::Kept)), Ordering::Relaxed);
    }

    pub(crate) fn doomed(&self) -> impl Iterator<Item = Slot> {
        let slots = if self.are_all_kept() { 0 } else { SLOTS };
        (0..slots).filter_map(Slot::new).filter(|&slot| self.is(slot, Fate::Doomed))
    }
}

impl Barrier<'_, '_> {
    pub fn count_keys(&mut self, slot: Slot) -> u64 {
        self.db.count_in_slot(slot) as u64
    }

    /// Hides the keys of a slot that has gone to another node, and has them deleted soon, also from replicas and files.
    pub fn drop_slot(&mut self, slot: Slot) {
        let fates = &self.db.engine.fates;
        if self.db.count_in_slot(slot) > 0 && fates.is_kept(slot) {
            fates.set(slot, Fate::Doomed);
        }
    }
}

impl Db<'_> {
    /// Those that have expired but are still here count too. The slot's shard must be held.
    pub(crate) fn count_in_slot(&mut self, slot: Slot) -> usize {
        self.held.get(slot.shard()).slots.as_mut().map_or(0, |index| index.tally(slot).keys)
    }

    /// Up to `max` names, which are the same each time until the slot changes. The slot's shard must be held.
    pub(crate) fn names_in_slot(&mut self, slot: Slot, max: usize) -> Vec<Box<[u8]>> {
        let (engine, shard) = (self.engine, self.held.get(slot.shard()));
        let Some(Tally { keys, cursor: start }) = shard.slots.as_mut().map(|index| *index.tally(slot)) else {
            return Vec::new();
        };
        let (wanted, mut names, mut first) = (keys.min(max), Vec::new(), None);
        let (mut cursor, mut visited, mut meter) = (start, 0, engine.work_meter());
        // The counter is exact, so this has found enough by the time it is back at its start.
        while let Some(table) = shard.table(DbId(0)).filter(|_| names.len() < wanted) {
            let is_second_lap = cursor < start;
            let next = table.scan(cursor, |entry: &Entry| {
                visited += 1;
                let is_new = !is_second_lap || KeyHash::of(entry.key()).bits() < start;
                if Slot::of(entry.key()) == slot && is_new && names.len() < wanted {
                    names.push(entry.key().into());
                    first.get_or_insert(cursor);
                }
            });
            cursor = next.unwrap_or(0);
            meter(visited);
        }
        shard.slots.iter_mut().for_each(|index| index.tally(slot).cursor = first.unwrap_or(start));
        names
    }

    /// Deletes all that is left of a doomed slot, whose shard must be held.
    pub(crate) fn purge_slot(&mut self, slot: Slot) {
        let keys = self.count_in_slot(slot);
        self.expect_work(10 * keys);
        while self.delete_in_slot(slot) {}
    }

    /// Deletes some keys of doomed slots, and says whether it has stopped for lack of time. It waits for no lock.
    pub(crate) fn sweep_slots(&mut self, settings: &Settings) -> bool {
        let (fates, mut steps) = (&self.engine.fates, 0..STEPS_PER_PASS);
        for slot in fates.doomed() {
            let mut has_more = true;
            while has_more && !self.must_wait(None) && self.held.lock(&[slot.shard()]).is_ok() {
                self.begin(settings.notify_keyspace_events);
                let is_frozen = self.conditions.intersects(Conditions::FROZEN | Conditions::LOADING);
                has_more = !is_frozen && fates.is(slot, Fate::Doomed) && self.delete_in_slot(slot);
                self.leave();
                if steps.next().is_none() {
                    return !is_frozen;
                }
            }
        }
        false
    }

    /// Says whether there are more. If not, the slot is no longer doomed.
    fn delete_in_slot(&mut self, slot: Slot) -> bool {
        // A replica's keys are its primary's to delete.
        let names = if self.engine.hot.is_replica() { Vec::new() } else { self.names_in_slot(slot, KEYS_PER_STEP) };
        names.iter().for_each(|name| self.disown(Key::new(name)));
        if names.is_empty() {
            self.engine.fates.set(slot, Fate::Kept);
        }
        !names.is_empty()
    }
}
