//! How keys are marked as used, and how one is evicted.

use ochre_rdb::Usage;
use ochre_values::{Entry, Position};
use smallvec::SmallVec;

use super::Db;
use crate::key::Key;
use crate::lock::ShardId;
use crate::memory::{Meter, Scheme};
use crate::observers::Ticket;
use crate::reclaim;
use crate::stats::Counter;

impl Db<'_> {
    /// How long ago or how often a key was used, whichever the policy keeps.
    pub(crate) fn usage(&mut self, key: Key<'_>) -> Option<Usage> {
        let meter = self.engine.meter(self.now_ms);
        self.peek(key).map(|entry| meter.usage(entry))
    }

    pub(crate) fn set_usage(&mut self, key: Key<'_>, usage: Usage) {
        let bits = self.engine.meter(self.now_ms).bits(Some(usage));
        self.find(key).into_iter().for_each(|position| self.table(key).note_use(position, bits));
    }

    /// Evicts the entry at a position in a locked shard, and gives its size.
    pub(crate) fn evict_at(&mut self, shard: ShardId, position: Position) -> usize {
        let entry = self.held.get(shard).table_or_new(self.id).get(position);
        let (name, bytes, bits) = (SmallVec::<[u8; 64]>::from_slice(entry.key()), entry.memory_bytes(), entry.access());
        let key = Key::new(&name);
        if entry.deadline_ms().is_some_and(|deadline_ms| deadline_ms < self.now_ms) {
            self.reap(key, 0);
            return bytes;
        }
        match self.remove_at(key, position) {
            entry if entry.has_views() => self.engine.budget.lingering.lock().push(entry.into()),
            entry => reclaim::entry(entry),
        }
        if self.engine.hot.scheme() == Scheme::Adaptive {
            let shard = self.held.get(shard);
            let keys = shard.tables().map(|(_, table)| table.len()).sum();
            shard.ghosts.leave(self.id, key.place.hash, bits, keys);
        }
        self.key_evicted(key);
        // Nobody serves the ready keys after an eviction, so those who follow this one look for themselves.
        let (observers, mut after) = (self.held.get(shard).observers.as_deref(), Ticket::default());
        while let Some((ticket, follower)) = observers.and_then(|it| it.next_follower(self.id, &key, after)) {
            follower.set_alarm(self.now_ms);
            after = ticket;
        }
        bytes
    }

    /// Notes a use of a key that is about to be looked up. Under the default scheme the lookup does that itself, with
    /// the bits that this gives.
    #[inline(always)]
    pub(super) fn use_key(&mut self, key: Key<'_>) -> Option<u32> {
        if self.touches && self.engine.hot.scheme() == Scheme::Recency {
            return Some(Meter::clock(self.now_ms));
        }
        self.count_use(key);
        None
    }

    /// Sets the bits of an entry that is about to be added.
    #[inline(always)]
    pub(super) fn mark_new(&mut self, key: Key<'_>, entry: &mut Entry) {
        let counts_uses = self.engine.hot.scheme().counts_uses();
        entry.set_access(if counts_uses { self.first_count(key, entry.access()) } else { Meter::clock(self.now_ms) });
    }

    /// Notes a write under the scheme that keeps the time of the last one.
    #[inline(never)]
    pub(super) fn mark_modified(&mut self, key: Key<'_>) {
        let (clock, table) = (Meter::clock(self.now_ms), self.table(key));
        table.find(key.place.hash, &key).into_iter().for_each(|position| table.note_use(position, clock));
    }

    #[inline(never)]
    fn count_use(&mut self, key: Key<'_>) {
        let scheme = self.engine.hot.scheme();
        if !self.touches || !scheme.counts_uses() {
            return;
        }
        let Some(table) = self.held.get(key.shard()).table(self.id) else { return };
        let Some(position) = table.find(key.place.hash, &key) else { return };
        // A command may look its key up several times.
        let this_use = Some((self.lane.stats.get(Counter::Commands), key.place.hash));
        if std::mem::replace(&mut self.last_use, this_use) != this_use {
            table.note_use(position, self.engine.meter(self.now_ms).used(table.get(position).access()));
            if scheme == Scheme::Adaptive {
                self.engine.tuning.adaptive.observe(self.id, key.place.hash, false);
            }
        }
    }

    /// `bits` are zero, unless the value comes from another key, whose count it keeps.
    #[inline(never)]
    fn first_count(&mut self, key: Key<'_>, bits: u32) -> u32 {
        self.last_use = Some((self.lane.stats.get(Counter::Commands), key.place.hash));
        let (meter, mut ghost) = (self.engine.meter(self.now_ms), None);
        if self.engine.hot.scheme() == Scheme::Adaptive {
            self.engine.tuning.adaptive.observe(self.id, key.place.hash, true);
            ghost = self.held.get(key.shard()).ghosts.recall(self.id, key.place.hash);
        }
        if bits != 0 { bits } else { ghost.map_or(meter.bits(None), |bits| meter.used(bits)) }
    }
}
