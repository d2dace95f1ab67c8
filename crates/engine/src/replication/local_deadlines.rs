//! The keys with deadlines that clients have written on a writable replica. No primary will delete them.

use indexmap::IndexSet;

use crate::args::Args;
use crate::context::Context;
use crate::db::Db;
use crate::engine::Conditions;
use crate::key::{DbId, Key};
use crate::lane::Settings;

#[derive(Default)]
pub(crate) struct LocalDeadlines {
    keys: IndexSet<(DbId, Box<[u8]>)>,
    cursor: usize,
}

const KEYS_PER_PASS: usize = 1000;
const FIELDS_PER_KEY: usize = 1000;

impl Context<'_> {
    /// Call this after a client's write on a replica.
    #[cold]
    pub(crate) fn note_local_deadlines(&mut self, args: Args<'_>) {
        for index in (0..args.len()).filter(|&index| args.places()[index].is_some()) {
            let key = args.key(index);
            if self.db.peek(key).is_some_and(|entry| entry.earliest_deadline_ms().is_some()) {
                self.engine.replication.local_deadlines.lock().keys.insert((self.db.id, key.name.into()));
            }
        }
    }
}

impl Db<'_> {
    /// Looks at some of them in turn, and says whether so many had expired that another pass is due.
    pub(crate) fn expire_local_keys(&mut self, settings: &Settings) -> bool {
        let (list, mut removed) = (&self.engine.replication.local_deadlines, 0);
        let len = list.lock().keys.len();
        for _ in 0..len.min(KEYS_PER_PASS) {
            let Some((db, name)) = list.lock().next() else { break };
            let key = Key::new(&name);
            if self.must_wait(None) || self.held.lock(&[key.shard()]).is_err() {
                continue;
            }
            self.id = db;
            self.begin(settings.notify_keyspace_events);
            if !self.conditions.intersects(Conditions::FROZEN | Conditions::LOADING) {
                self.stop_hiding();
                self.reap(key, FIELDS_PER_KEY);
                let entry = self.held.get(key.shard()).table(db).and_then(|table| {
                    let position = table.find(key.place.hash, &key)?;
                    table.get(position).earliest_deadline_ms()
                });
                if entry.is_none() {
                    list.lock().keys.swap_remove(&(db, name.clone()));
                    removed += 1;
                }
            }
            self.leave();
        }
        removed > KEYS_PER_PASS / 4
    }
}

impl LocalDeadlines {
    /// Goes backwards, so that a key which takes the place of a removed one has had its turn.
    fn next(&mut self) -> Option<(DbId, Box<[u8]>)> {
        let len = self.keys.len();
        self.cursor = self.cursor.min(len).checked_sub(1).or(len.checked_sub(1))?;
        self.keys.get_index(self.cursor).cloned()
    }
}
