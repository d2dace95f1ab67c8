//! Fills the keyspace from files, while clients get LOADING.
//!
//! Nothing that is loaded is journaled or announced, and nothing expires meanwhile: a log may renew a key further on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ochre_rdb::{Batch, Fault, Item, ReadError, Usage};
use ochre_values::Entry;

use crate::db::Db;
use crate::engine::{Conditions, Engine};
use crate::key::{DbId, Key, Place};
use crate::lane::Lane;
use crate::replication::{Barrier, LocalDeadlines};
use crate::session::{Prefetcher, Session};

/// The server serves again when this is dropped.
pub struct Loading {
    engine: Arc<Engine>,
    loaded_keys: AtomicU64,
    expired_keys: AtomicU64,
    is_called_off: bool,
}

/// What keys are loaded from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// Keys that have expired are left out.
    Snapshot,
    /// A snapshot whose keys replace any that exist.
    Merge,
    /// A snapshot that commands follow, which may need the keys that have expired.
    Base,
}

/// One thread's means of loading batches.
pub struct Inserter<'a> {
    loading: &'a Loading,
    arrival: Arrival,
    lane: Lane,
}

/// Executes the commands of a log.
pub struct Replayer {
    lane: Lane,
    session: Session,
}

/// A command of a log that could not be executed.
#[derive(Debug)]
pub struct ReplayFailure {
    /// Where it starts in the input.
    pub offset: usize,
    pub error: Box<[u8]>,
}

/// Keys whose buckets are on their way to the cache.
#[derive(Default)]
struct Queue {
    prefetcher: Prefetcher,
    keys: Vec<(Place, Entry, Option<Usage>)>,
}

const QUEUED_KEYS: usize = 16;

impl Loading {
    /// Blocks until no command is under way. Gives `None` if the server is loading already.
    pub fn begin(engine: &Arc<Engine>) -> Option<Self> {
        engine.in_barrier(|barrier| Self::begin_in(engine, barrier))
    }

    pub fn begin_in(engine: &Arc<Engine>, _: &mut Barrier<'_, '_>) -> Option<Self> {
        let was_loading = engine.is_loading();
        engine.hot.set_condition(Conditions::LOADING, true);
        (!was_loading).then(|| Self {
            engine: Arc::clone(engine),
            loaded_keys: 0.into(),
            expired_keys: 0.into(),
            is_called_off: false,
        })
    }

    /// Ends a load that has changed nothing, so that what was unsaved stays so.
    pub fn call_off(mut self) {
        self.is_called_off = true;
    }

    /// Removes all keys and functions.
    pub fn clear(&self) {
        *self.engine.replication.local_deadlines.lock() = LocalDeadlines::default();
        for command in [&[&b"FLUSHALL"[..]][..], &[b"FUNCTION", b"FLUSH"]] {
            self.replayer().run(command).expect("a flush cannot fail");
        }
    }

    pub fn inserter(&self, arrival: Arrival) -> Inserter<'_> {
        Inserter { loading: self, arrival, lane: Lane::new(&self.engine) }
    }

    pub fn replayer(&self) -> Replayer {
        Replayer { lane: Lane::new(&self.engine), session: Session::for_replay(&self.engine) }
    }

    /// How many keys of snapshots were loaded, and how many were left out because they had expired.
    pub fn keys(&self) -> (u64, u64) {
        (self.loaded_keys.load(Ordering::Relaxed), self.expired_keys.load(Ordering::Relaxed))
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        if !self.is_called_off {
            self.engine.note_saved(self.engine.sum(|stats| &stats.changes));
        }
        self.engine.hot.set_condition(Conditions::LOADING, false);
    }
}

impl Inserter<'_> {
    /// Returns the number of keys in the batch.
    pub fn insert(&mut self, batch: &Batch) -> Result<u64, ReadError> {
        let (engine, arrival) = (&*self.loading.engine, self.arrival);
        let Lane { share, recorder, settings, .. } = &mut self.lane;
        let mut db = Db::new(engine, share, recorder, DbId::default());
        (db.is_replaying, db.is_loading, db.held.patient) = (true, true, true);
        let (mut queue, mut loaded, mut expired) = (Queue::default(), 0, 0);
        batch.decode(&settings.limits(), |item| match item {
            Item::Key { db: number, entry, .. } if number >= settings.databases.into() => {
                Err(Fault::Unsupported(format!(
                    "the key \"{}\" is in database {number}, which needs 'databases' raised from {}",
                    entry.key().escape_ascii(),
                    settings.databases
                )))
            }
            Item::Key { entry, .. }
                if arrival != Arrival::Base && entry.deadline_ms().is_some_and(|ms| ms < db.now_ms()) =>
            {
                expired += 1;
                Ok(())
            }
            Item::Key { db: number, entry, usage } => {
                if queue.keys.len() == QUEUED_KEYS || u64::from(db.id.0) != number {
                    queue.store(&mut db, arrival)?;
                    db.id = DbId(number as u32);
                }
                let place = Place::of(entry.key());
                queue.prefetcher.expect(place);
                queue.keys.push((place, entry, usage));
                loaded += 1;
                Ok(())
            }
            Item::Function(source) => {
                let replace: &[&[u8]] = if arrival == Arrival::Merge { &[b"REPLACE"] } else { &[] };
                let command = [&[&b"FUNCTION"[..], b"LOAD"], replace, &[source]].concat();
                self.loading.replayer().run(&command).map_err(|failure| {
                    Fault::Unsupported(format!("a library fails with \"{}\"", failure.error.escape_ascii()))
                })
            }
            Item::ModuleData(module) => {
                tracing::warn!("Passing over the data of the module {module}, which has no key");
                Ok(())
            }
            Item::Property { .. } => Ok(()),
        })?;
        queue.store(&mut db, arrival).map_err(|fault| ReadError::Data { offset: batch.offset(), fault })?;
        self.loading.loaded_keys.fetch_add(loaded, Ordering::Relaxed);
        self.loading.expired_keys.fetch_add(expired, Ordering::Relaxed);
        Ok(loaded + expired)
    }
}

impl Queue {
    fn store(&mut self, db: &mut Db<'_>, arrival: Arrival) -> Result<(), Fault> {
        self.prefetcher.load(db.engine, db.id);
        for (place, entry, usage) in self.keys.drain(..) {
            db.held.lock(&[place.shard()]).expect("a patient thread waits");
            if arrival == Arrival::Merge {
                db.delete(Key { name: entry.key(), place });
            }
            let outcome = db.insert_loaded(place, entry, usage);
            db.finish();
            outcome.map_err(|entry| Fault::repeated_key(entry.key()))?;
        }
        Ok(())
    }
}

impl Replayer {
    fn run(&mut self, words: &[&[u8]]) -> Result<(), ReplayFailure> {
        let mut command = Vec::new();
        ochre_resp::encode::command(&mut command, words);
        self.replay(&command).map(drop)
    }

    /// Executes whole commands, and returns their number.
    pub fn replay(&mut self, commands: &[u8]) -> Result<u64, ReplayFailure> {
        let (mut offset, before) = (0, self.session.commands());
        while offset < commands.len() {
            let progress = self.session.execute(&mut self.lane, &commands[offset..]);
            offset += progress.consumed;
            if let Some(error) = self.session.settle_replay(&mut self.lane, progress.next) {
                return Err(ReplayFailure { offset, error });
            }
        }
        Ok(self.session.commands() - before)
    }
}
