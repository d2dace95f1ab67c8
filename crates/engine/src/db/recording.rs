//! What a command does, before it unlocks, for the journal, the durability gate and a snapshot.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::Db;
use crate::engine::Recording;
use crate::gate;
use crate::key::KEY_SHARDS;

impl Db<'_> {
    /// Whether effects are recorded, for a handler that would have to collect something for [`Db::journal`].
    #[inline]
    pub(crate) fn is_journaling(&self) -> bool {
        self.recording.contains(Recording::JOURNAL)
    }

    /// Keeps the messages that this command posts from their receivers until it has ended. One that locks shards as it
    /// goes needs this, or a receiver could find one that it has yet to change.
    #[inline]
    pub(crate) fn hold_messages(&mut self) {
        self.is_promising = true;
        gate::begin_promise();
    }

    /// Whether a reply must not tell of a write before that is safe. It then depends on the shards that are held.
    #[inline]
    pub(crate) fn is_gated(&self) -> bool {
        self.recording.contains(Recording::GATE)
    }

    /// For a command that holds shards but tells nothing of their data, and must answer while the disk fails.
    pub(crate) fn pass_gate(&mut self) {
        self.recording.remove(Recording::GATE);
    }

    /// Whether a writer must wait, before it locks, for the journal or a snapshot to catch up. They then wake `waker`.
    #[inline(always)]
    pub(crate) fn must_wait(&mut self, waker: Option<&Waker>) -> bool {
        self.recorder.must_wait(&self.lane.journal, waker)
            || self.engine.hot.recording().contains(Recording::SNAPSHOT) && self.lane.hand_over.must_wait(waker)
    }

    /// Call this inside a barrier.
    pub(crate) fn mark_journal(&mut self) {
        if self.is_journaling() {
            self.recorder.record_mark();
        }
    }

    /// Hands any effects so far to the journal, as one unit.
    #[inline]
    pub(crate) fn commit_any(&mut self) {
        if !self.recorder.is_empty() {
            self.commit();
        }
    }

    fn commit(&mut self) {
        let batch_start = *self.stamp_floor.get_or_insert_with(|| self.engine.host.monotonic_time().as_nanos() as u64);
        let floor = self.held.iter_mut().fold(batch_start, |floor, shard| floor.max(shard.stamp));
        let (stamp, cut, is_stored) = self.recorder.commit(&self.lane.journal, self.engine, floor);
        self.held
            .iter_mut()
            .for_each(|shard| (shard.stamp, shard.cut) = (stamp, if is_stored { cut } else { shard.cut }));
        self.written_cut = cut;
        if !is_stored {
            return;
        }
        if self.is_gated() {
            self.awaited_cut = cut;
        }
        if self.held.has_token() && self.held.iter_mut().count() > KEY_SHARDS.into() {
            self.engine.gate.last_global.store(cut, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn read_recording(&mut self) {
        self.recording = self.engine.hot.recording();
        if !self.recording.is_empty() {
            self.recording.set(Recording::JOURNAL, self.is_journaling() && !self.is_loading);
            self.recording.set(Recording::GATE, self.recording.contains(Recording::GATE | Recording::JOURNAL));
            self.hold_messages();
        }
    }

    pub(super) fn finish_recording(&mut self) {
        self.commit_any();
        if self.deferred.is_some() {
            self.do_deferred();
        }
        if self.is_gated() && self.engine.hot.is_strong {
            if self.held.has_token() || self.held.iter_mut().next().is_some() {
                self.awaited_cut = self.engine.gate.next_cut();
            }
        } else if self.is_gated() {
            let global = if self.held.has_token() { self.engine.gate.last_global.load(Ordering::Relaxed) } else { 0 };
            self.awaited_cut = self.held.iter_mut().fold(self.awaited_cut.max(global), |cut, shard| cut.max(shard.cut));
        }
        if self.recording.contains(Recording::SNAPSHOT) {
            let tables = self.held.iter_mut().flat_map(|shard| shard.tables_mut());
            tables.for_each(|(_, table)| self.lane.hand_over.collect(table));
        }
        self.is_promising = false;
        gate::keep_promise(self.awaited_cut);
    }
}
