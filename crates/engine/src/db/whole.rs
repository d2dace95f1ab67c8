//! Operations on whole databases.

use ochre_values::Table;

use super::Db;
use crate::key::{DbId, KEY_SHARDS, Key};
use crate::lock::{Obstacle, ShardId};
use crate::memory::Overhead;
use crate::reclaim;
use crate::stats::Census;

impl Db<'_> {
    /// The selected database's table in any shard. Without the token, this lets go of the shard visited before.
    pub(crate) fn visit(&mut self, shard: ShardId) -> Result<Option<&Table>, Obstacle> {
        if !self.held.has_token() {
            self.leave();
            self.held.lock(&[shard])?;
            self.begin(self.notifications);
        }
        Ok(self.held.get(shard).table(self.id).map(|table| &*table))
    }

    /// Lets go of all locks after work that changed nothing but what had expired.
    pub(crate) fn leave(&mut self) {
        // Removing a key serves nobody who waits for it.
        self.ready.clear();
        self.finish();
    }

    /// Empties one database, or all of them.
    pub(crate) fn flush(&mut self, only: Option<DbId>) -> Result<(), Obstacle> {
        self.barrier()?;
        self.engine.fail_migrations("the data was flushed");
        self.engine.backing.index.clear(only);
        self.void_notes(|db| only.is_none_or(|only| only == db));
        let (mut flushed, mut garbage) = (Vec::new(), Vec::new());
        let keys: usize = self.held.iter_mut().flat_map(|shard| shard.tables()).map(|(_, table)| table.len()).sum();
        for shard in (0..KEY_SHARDS).map(ShardId) {
            let present = self.held.get(shard).tables().map(|(db, _)| db);
            for db in present.filter(|&db| only.is_none_or(|only| only == db)).collect::<Vec<_>>() {
                self.alert_for_keys_of(shard, db, &[db]);
                garbage.extend(self.held.get(shard).take_table(db));
                flushed.push(db);
            }
        }
        flushed.sort_unstable();
        flushed.dedup();
        flushed.into_iter().for_each(|db| self.lane.stats.recount(db, self.engine.census(db), Census::default()));
        let unsaved = Vec::from_iter(garbage.extract_if(.., |table| table.is_saving()));
        let data_bytes = self.engine.host.used_bytes().saturating_sub(self.engine.overhead_bytes());
        let share = unsaved.iter().map(Table::len).sum::<usize>() as f64 / keys.max(1) as f64;
        self.engine.add_overhead(Overhead::Flushed, (data_bytes as f64 * share) as usize);
        self.engine.flushed_tables.lock().extend(unsaved);
        reclaim::tables(garbage);
        self.invalidate_everything();
        self.count_change();
        Ok(())
    }

    pub(crate) fn swap(&mut self, first: DbId, second: DbId) -> Result<(), Obstacle> {
        self.barrier()?;
        self.count_change();
        if first == second {
            return Ok(());
        }
        for id in (0..KEY_SHARDS).map(ShardId) {
            [first, second].into_iter().for_each(|db| self.alert_for_keys_of(id, db, &[first, second]));
            let shard = self.held.get(id);
            for (db, table) in [(second, shard.take_table(first)), (first, shard.take_table(second))] {
                table.into_iter().for_each(|table| *shard.table_or_new(db) = table);
            }
        }
        self.engine.backing.index.swap(first, second);
        let (of_first, of_second) = (self.engine.census(first), self.engine.census(second));
        self.lane.stats.recount(first, of_first, of_second);
        self.lane.stats.recount(second, of_second, of_first);
        self.void_notes(|db| db == first || db == second);
        [first, second].into_iter().for_each(|db| self.within(db, Self::cap_held_off_keys));
        self.invalidate_everything();
        Ok(())
    }

    /// Stops all other commands until this one ends.
    pub(crate) fn barrier(&mut self) -> Result<(), Obstacle> {
        self.held.barrier()?;
        // A command that declares no keys began without a lock, and so before it could be sure of this.
        self.read_recording();
        Ok(())
    }

    fn invalidate_everything(&mut self) {
        let mut garbage = Vec::new();
        for shard in self.held.iter_mut() {
            garbage.extend(shard.observers.as_mut().map(|observers| std::mem::take(&mut observers.readers)));
            shard.drop_idle_observers();
        }
        reclaim::later(garbage);
        self.engine.invalidate_everything();
    }

    /// Alerts the observers, in each of `affected`, of the live keys that `source` has in a shard.
    fn alert_for_keys_of(&mut self, shard: ShardId, source: DbId, affected: &[DbId]) {
        let observed = self.held.get(shard).observers.iter().flat_map(|observers| observers.keys());
        for name in observed.map(Box::<[u8]>::from).collect::<Vec<_>>() {
            let key = Key::new(&name);
            if self.within(source, |db| db.peek(key).is_some()) {
                affected.iter().for_each(|&db| self.within(db, |db| db.alert_watchers_and_waiters(key)));
            }
        }
    }
}
