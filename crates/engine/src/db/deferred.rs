//! What a command leaves to be done just before it unlocks.

use ochre_values::{Entry, Position};

use super::Db;
use crate::engine::Conditions;
use crate::key::{DbId, Key, OwnedKey};
use crate::reclaim;
use crate::tracking::Changes;

#[derive(Default)]
pub(super) struct Deferred {
    /// For clients in BCAST mode, who get all the keys of a unit together.
    pub(super) changes: Changes,
    /// The entries to put back, in the order in which they were hidden.
    hidden: Vec<(DbId, OwnedKey, Entry)>,
    /// The keys that the current command has stored during their holdoffs, and when those end.
    caps: Vec<(DbId, OwnedKey, i64)>,
}

impl Db<'_> {
    /// A pause must leave the data as it is. A replica's primary may have renewed the key in a write that is on its way.
    pub(crate) fn hides_expired(&self) -> bool {
        self.conditions.intersects(Conditions::FROZEN)
            || self.engine.hot.is_replica() && !self.conditions.contains(Conditions::WRITING)
    }

    /// Makes what has expired of an entry invisible to this command alone.
    /// Gives the position of a stand-in with the fields that live on, if there are any.
    pub(super) fn hide_at(&mut self, key: Key<'_>, position: Position) -> Option<Position> {
        let (id, now_ms) = (self.id, self.now_ms);
        let entry = self.table(key).remove(key.place.hash, position);
        let mut stand_in = entry.deadline_ms().is_none_or(|deadline_ms| deadline_ms >= now_ms).then(|| entry.clone());
        if let Some(mut hash) = stand_in.as_mut().and_then(Entry::as_hash_mut) {
            self.expect_work(hash.view().len());
            hash.remove_expired(now_ms, usize::MAX, |_| {});
        }
        if let Some(stream) = stand_in.as_mut().and_then(Entry::as_stream_mut) {
            while stream.idempotency_mut().expire_one(now_ms) {}
        }
        self.deferred.get_or_insert_default().hidden.push((id, key.into(), entry));
        let stand_in = stand_in.filter(|stand_in| !stand_in.is_empty_collection());
        if let (None, Some(observers)) = (&stand_in, &mut self.held.get(key.shard()).observers) {
            observers.alert_watchers(id, &key);
        }
        stand_in.map(|stand_in| self.table(key).insert(key.place.hash, stand_in))
    }

    /// Lets the rest of this unit write, although it began during a pause or on a replica.
    pub(crate) fn stop_hiding(&mut self) {
        self.conditions = self.conditions.difference(Conditions::FROZEN) | Conditions::WRITING;
        let hidden = self.deferred.as_mut().map(|deferred| std::mem::take(&mut deferred.hidden));
        hidden.into_iter().for_each(|hidden| self.put_back(hidden));
    }

    /// Has [`Db::cap`] follow the current command, whose own effect must come first.
    pub(crate) fn cap_later(&mut self, key: Key<'_>, until_ms: i64) {
        self.deferred.get_or_insert_default().caps.push((self.id, key.into(), until_ms));
    }

    #[inline(always)]
    pub(crate) fn apply_caps(&mut self) {
        #[cold]
        fn apply(db: &mut Db<'_>) {
            let caps = db.deferred.as_mut().map(|deferred| std::mem::take(&mut deferred.caps));
            for (id, key, until_ms) in caps.into_iter().flatten() {
                db.within(id, |db| db.cap(key.key(), until_ms));
            }
        }
        if self.deferred.is_some() {
            apply(self);
        }
    }

    #[cold]
    pub(super) fn do_deferred(&mut self) {
        let Some(deferred) = self.deferred.take() else { return };
        self.put_back(deferred.hidden);
        self.engine.trackers.broadcast(&deferred.changes);
    }

    fn put_back(&mut self, hidden: Vec<(DbId, OwnedKey, Entry)>) {
        for (db, key, entry) in hidden.into_iter().rev() {
            let key = key.key();
            let table = self.held.get(key.shard()).table_or_new(db);
            if let Some(stand_in) = table.find(key.place.hash, &key) {
                reclaim::entry(table.remove(key.place.hash, stand_in));
            }
            table.insert(key.place.hash, entry);
        }
    }
}
