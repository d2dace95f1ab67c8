//! Heavy writes that hold no lock while they compute.
//!
//! The command keeps frozen views of its sources, lets go of its locks and computes. It then locks again and looks whether
//! each source is still the value that it saw. If so, the whole command takes effect at that moment, and the journal may
//! have it as it came. If not, it has changed nothing, and the dispatcher runs it once more, this time under its locks, so
//! that a busy source cannot starve it.

use std::mem;

use ochre_values::Entry;

use super::HEAVY_ELEMENTS;
use crate::context::Context;
use crate::engine::Conditions;
use crate::key::Key;
use crate::lock::Obstacle;
use crate::reclaim;

impl Context<'_> {
    /// Runs `compute`, which visits `elements` and depends on no keys but `sources`, as they are now. The handler must
    /// have changed nothing and written no reply. Afterwards it may touch any key, and the time may be later.
    pub(crate) fn speculate<'k, R>(
        &mut self,
        elements: usize,
        sources: impl IntoIterator<Item = Key<'k>>,
        compute: impl FnOnce() -> R,
    ) -> Result<R, Obstacle> {
        if !self.may_unlock_for(elements) {
            self.db.expect_work(elements);
            return Ok(compute());
        }
        let seen = Vec::from_iter(sources.into_iter().map(|key| (key, self.db.peek(key).cloned())));
        self.db.leave();
        self.engine.host.hand_off();
        let result = compute();
        let outcome = self.resume(&seen);
        if outcome.is_err() {
            // The result, and whatever only the views keep alive, take long to free.
            self.db.leave();
        }
        seen.into_iter().filter_map(|(_, view)| view).for_each(reclaim::entry);
        outcome.map(|()| result)
    }

    /// [`Context::speculate`] for a change to the value of a key that exists. A long one is made to a copy, which shares
    /// the chunks that stay. The caller reports the change.
    pub(crate) fn edit_value<R>(
        &mut self,
        elements: usize,
        key: Key<'_>,
        edit: impl FnOnce(&mut Entry) -> R,
    ) -> Result<R, Obstacle> {
        const FOUND: &str = "the caller found the key";
        if !self.may_unlock_for(elements) {
            self.db.expect_work(elements);
            return Ok(edit(self.db.get_mut(key).expect(FOUND)));
        }
        let mut copy = self.db.peek(key).expect(FOUND).clone();
        let result = self.speculate(elements, [key], || edit(&mut copy))?;
        copy.set_deadline_ms(self.db.peek(key).expect(FOUND).deadline_ms());
        self.db.replace(key, copy);
        Ok(result)
    }

    /// Whether work on `elements` is long, and belongs to a command that need not keep its locks.
    #[inline]
    pub(crate) fn may_unlock_for(&self, elements: usize) -> bool {
        elements > HEAVY_ELEMENTS && !self.is_nested && !self.db.is_replaying && !self.session.must_keep_locks
    }

    /// Locks again, and checks all that the dispatcher would have, and that the sources are as they were `seen`.
    fn resume(&mut self, seen: &[(Key<'_>, Option<Entry>)]) -> Result<(), Obstacle> {
        // This thread has given its other work away, so it may block.
        let was_patient = mem::replace(&mut self.db.held.patient, true);
        let locked = self.db.held.take_token().and_then(|()| {
            seen.iter().for_each(|(key, _)| _ = self.db.held.get(key.shard()));
            self.lock(&[], true)
        });
        self.db.held.patient = was_patient;
        locked.inspect_err(|_| self.session.must_keep_locks = true)?;
        self.check_pause(self.command)?;
        if self.db.conditions.contains(Conditions::LOG_FAILED) {
            return Err(Obstacle::Token);
        }
        for (key, view) in seen {
            let is_unchanged = match (view, self.db.peek(*key)) {
                (Some(view), Some(entry)) => entry.has_value_of(view),
                (view, entry) => view.is_none() && entry.is_none(),
            };
            if !is_unchanged {
                self.session.must_keep_locks = true;
                return Err(Obstacle::Shard(key.shard()));
            }
        }
        Ok(())
    }
}
