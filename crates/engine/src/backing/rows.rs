//! The backing's way to the keyspace.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Weak};
use std::task::Waker;

use ochre_config::{Config, OriginMap};
use ochre_values::{Collection, Entry};
use parking_lot::Mutex;

use super::reserved::{REASON, Shelf, position_name};
use super::{Changes, Fields, Load, RowId};
use crate::client::{Client, ClientId, Peer};
use crate::db::{Db, Event};
use crate::engine::{Conditions, Engine};
use crate::error::CommandError;
use crate::key::{DbId, KEY_SHARDS, Key};
use crate::lane::{Lane, Settings};
use crate::leases::Token;
use crate::lock::ShardId;
use crate::memory::Room;

/// Each call blocks until it has its shard. It gives `None`, having changed nothing, on a replica, during a load or a pause
/// of writes, and while the journal lags.
pub struct Rows {
    engine: Arc<Engine>,
    config: Arc<Config>,
    lane: Mutex<Lane>,
}

/// The right to store a row that is read from the database after this was taken.
#[derive(Clone, Copy)]
pub struct Lease(Token);

const JITTER_PERCENT: i64 = 10;
/// How long a row is kept that may have changed during its load.
const DOUBTFUL_MS: i64 = 100;
const POSITION: &str = "position";

/// A client's own lease would keep it from waiting for other fills.
static HOLDER: LazyLock<Arc<Client>> =
    LazyLock::new(|| Arc::new(Client::new(Weak::new(), ClientId(0), Peer::default(), Waker::noop().clone(), 0)));

pub(super) fn deadline_ms(map: &OriginMap, now_ms: i64) -> Option<i64> {
    let ttl_ms = Some(1000 * i64::from(map.ttl_seconds)).filter(|&ttl_ms| ttl_ms > 0)?;
    Some(now_ms + ttl_ms - fastrand::i64(0..=ttl_ms * JITTER_PERCENT / 100))
}

impl Lease {
    pub(super) fn take(db: &mut Db<'_>, key: Key<'_>, settings: &Settings) -> Result<Self, CommandError> {
        db.lease(key, &HOLDER, settings.origin_timeout.cast_signed(), settings).map(Self)
    }

    pub(super) fn is_good(self, db: &mut Db<'_>, key: Key<'_>) -> bool {
        db.is_good(key, self.0)
    }
}

impl Rows {
    /// How many parts [`Rows::drop_part`] has.
    pub const PARTS: u16 = KEY_SHARDS;

    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), config: engine.config(), lane: Lane::new(engine).into() }
    }

    /// It changes with the role. Only a primary that has loaded its data has one.
    pub fn term(&self) -> Option<u64> {
        Some(self.engine.term()).filter(|_| !self.engine.hot.is_replica() && !self.engine.is_loading())
    }

    /// Ends a load with its row, or none, or an error's whole text.
    pub fn land(&self, load: &Arc<Load>, found: &Result<Option<Fields>, String>) -> Option<()> {
        let has_room = self.make_room();
        let outcome = self.with_row(&load.row, |db, key, settings| {
            if !load.lease.is_good(db, key) {
                return Ok(0);
            }
            db.release(key, load.lease.0);
            let fields = found.clone()?;
            if fields.is_some() && !has_room {
                return Err(String::from_utf8_lossy(CommandError::OutOfMemory.text()).into_owned());
            }
            let cap_ms = load.is_doubtful.load(Ordering::Relaxed).then(|| db.now_ms() + DOUBTFUL_MS);
            store(db, key, &load.row, fields, cap_ms, settings);
            Ok(0)
        })?;
        self.end(load, outcome);
        Some(())
    }

    /// Ends a load that cannot land.
    pub fn end(&self, load: &Arc<Load>, outcome: Result<i64, String>) {
        let mut loads = self.engine.backing.loads.lock();
        if loads.get(&load.row).is_some_and(|latest| Arc::ptr_eq(latest, load)) {
            loads.remove(&load.row);
        }
        drop(loads);
        load.ticket.close(outcome);
    }

    pub fn is_cached(&self, row: &RowId) -> Option<bool> {
        self.with_row(row, |db, key, _| db.peek(key).is_some())
    }

    /// Also gives `None` if there is no room for one.
    pub fn lease(&self, row: &RowId) -> Option<Lease> {
        self.with_row(row, |db, key, settings| Lease::take(db, key, settings).ok())?
    }

    /// Stores a row that nobody waits for, and says whether memory has room for more.
    pub fn preload(&self, row: &RowId, lease: Lease, fields: Option<Fields>) -> Option<bool> {
        let has_room = self.make_room();
        self.with_row(row, |db, key, settings| {
            if lease.is_good(db, key) {
                db.release(key, lease.0);
                fields.filter(|_| has_room).into_iter().for_each(|it| store(db, key, row, Some(it), None, settings));
            }
            has_room
        })
    }

    /// The database has committed `written`, and may have committed anything if there is no `outcome`.
    pub fn settle(&self, row: &RowId, written: &Changes, outcome: Option<(Lease, Option<Fields>)>) -> Option<()> {
        let has_room = self.make_room();
        self.with_row(row, |db, key, settings| {
            db.unshelve(Shelf::Pending, key, |name, value| written.get(name) == Some(value));
            match outcome.filter(|(lease, _)| has_room && lease.is_good(db, key)) {
                Some((_, fields)) => store(db, key, row, fields, None, settings),
                // The next flush renews it. A load that began before this one's commit must not land without its changes.
                None if !db.shelved(Shelf::Pending, key).is_empty() => db.void_note(key),
                None => _ = db.delete_as_del(key),
            }
        })
    }

    /// The database no longer has the row.
    pub fn forget(&self, row: &RowId) -> Option<()> {
        self.with_row(row, |db, key, _| {
            [Shelf::Pending, Shelf::Failed].into_iter().for_each(|shelf| db.unshelve(shelf, key, |_, _| true));
            db.delete_as_del(key);
        })
    }

    /// Somebody has changed the row in the database.
    pub fn invalidate(&self, row: &RowId) -> Option<()> {
        self.with_row(row, |db, key, _| {
            let load = self.engine.backing.loads.lock().get(row).cloned();
            match load.filter(|load| load.is_stubborn.load(Ordering::Relaxed) && load.lease.is_good(db, key)) {
                Some(load) => load.is_doubtful.store(true, Ordering::Relaxed),
                None => _ = db.delete_as_del(key),
            }
        })
    }

    /// Drops some of the cached rows of a mapping, with the loads and absences beside them.
    pub fn drop_part(&self, map: usize, part: u16) -> Option<()> {
        let (map, shard) = (&self.config.origin_map[map], ShardId(part));
        self.with_shard(DbId(map.db), shard, |db, _| {
            let (mut names, mut cursor, id) = (Vec::new(), Some(0), db.id);
            while let Some((table, from)) = db.held.get(shard).table(id).zip(cursor) {
                cursor = table.scan(from, |entry| names.extend(map.id_of(entry.key()).map(|_| entry.key().to_vec())));
            }
            names
                .iter()
                .filter(|name| !self.engine.is_reserved(name))
                .for_each(|it| _ = db.delete_as_del(Key::new(it)));
            db.void_notes_of(shard, |db| db == id);
        })
    }

    /// Those with changes to write. Changes whose mapping is gone are left out.
    pub fn pending(&self) -> Vec<RowId> {
        self.rows_on(Shelf::Pending)
    }

    pub fn failed(&self) -> Vec<RowId> {
        self.rows_on(Shelf::Failed)
    }

    /// How many rows are pending, and how many have failed.
    pub fn counts(&self) -> [usize; 2] {
        [Shelf::Pending, Shelf::Failed].map(|shelf| self.engine.backing.index.count(shelf))
    }

    pub fn changes(&self, row: &RowId) -> Option<Changes> {
        self.with_row(row, |db, key, _| db.shelved(Shelf::Pending, key))
    }

    /// Moves changes that the database rejects out of the way. Reads then show the database's row again.
    pub fn fail(&self, row: &RowId, rejected: &Changes, reason: &str) -> Option<()> {
        self.with_row(row, |db, key, settings| {
            let mut changes = db.shelved(Shelf::Pending, key);
            changes.retain(|name, value| rejected.get(name) == Some(value));
            if !changes.is_empty() {
                db.unshelve(Shelf::Pending, key, |name, _| changes.contains_key(name));
                changes.insert(REASON.into(), Some(reason.into()));
                db.shelve(Shelf::Failed, key, &changes, settings.hash_limits);
                db.delete_as_del(key);
            }
        })
    }

    /// How far an origin's changes have been applied to this very data, which may have come from a file or another primary.
    pub fn position(&self, origin: &str) -> Option<Option<Vec<u8>>> {
        let name = position_name(origin);
        self.with_shard(DbId(0), Key::new(&name).shard(), |db, _| {
            db.peek(Key::new(&name))?.as_hash()?.get(POSITION.as_bytes()).map(<[u8]>::to_vec)
        })
    }

    pub fn set_position(&self, origin: &str, position: &str) -> Option<()> {
        let name = position_name(origin);
        self.with_shard(DbId(0), Key::new(&name).shard(), |db, settings| {
            // The invalidations before it were in other shards, but this thread's units keep their order.
            db.set_fields(Key::new(&name), &[(POSITION, position)], settings.hash_limits);
        })
    }

    fn rows_on(&self, shelf: Shelf) -> Vec<RowId> {
        let row = |(db, key): (DbId, Vec<u8>)| {
            let mut maps = self.config.origin_map.iter().enumerate().filter(|(_, map)| map.db == db.0);
            maps.find_map(|(index, map)| Some(RowId { map: index, id: map.id_of(&key)?.to_vec() }))
        };
        self.engine.backing.index.rows(shelf).into_iter().filter_map(row).collect()
    }

    fn make_room(&self) -> bool {
        let Lane { share, recorder, settings, .. } = &mut *self.lane.lock();
        settings.refresh(&self.engine);
        Db::new(&self.engine, share, recorder, DbId(0)).evict(settings, 0) != Room::None
    }

    fn with_row<R>(&self, row: &RowId, work: impl FnOnce(&mut Db<'_>, Key<'_>, &Settings) -> R) -> Option<R> {
        let map = &self.config.origin_map[row.map];
        let name = map.key_of(&row.id);
        let key = Key::new(&name);
        let work = |db: &mut Db<'_>, settings: &Settings| work(db, key, settings);
        self.with_shard(DbId(map.db), key.shard(), work)
    }

    fn with_shard<R>(&self, id: DbId, shard: ShardId, work: impl FnOnce(&mut Db<'_>, &Settings) -> R) -> Option<R> {
        let Lane { share, recorder, settings, .. } = &mut *self.lane.lock();
        let mut db = Db::new(&self.engine, share, recorder, id);
        if db.must_wait(None) {
            return None;
        }
        // This ends a pause that has run out.
        self.engine.current_pause();
        db.held.patient = true;
        db.held.lock(&[shard]).expect("a patient thread waits");
        settings.refresh(&self.engine);
        db.begin(settings.notify_keyspace_events);
        let is_barred =
            db.conditions.intersects(Conditions::FROZEN | Conditions::LOADING) || settings.standing.is_replica;
        let result = (!is_barred).then(|| work(&mut db, settings));
        db.apply_caps();
        db.leave();
        result
    }
}

/// Caches the database's row, under its pending changes.
fn store(db: &mut Db<'_>, key: Key<'_>, row: &RowId, found: Option<Fields>, cap_ms: Option<i64>, settings: &Settings) {
    let (map, mut fields) = (&settings.origin_map[row.map], found.unwrap_or_default());
    for (name, value) in db.shelved(Shelf::Pending, key) {
        match value {
            Some(value) => _ = fields.insert(name, value),
            None => _ = fields.remove(&name),
        }
    }
    if fields.is_empty() {
        db.delete_as_del(key);
        let until_ms = db.now_ms() + settings.origin_absence_ttl.cast_signed();
        return db.mark_absent(key, cap_ms.map_or(until_ms, |cap_ms| cap_ms.min(until_ms)), settings);
    }
    fields.insert(map.key_column.clone().into(), row.id.clone());
    let is_same = db.peek(key).and_then(Entry::as_hash).is_some_and(|hash| {
        hash.len() == fields.len() && hash.iter_from(0).all(|it| fields.get(it.name).is_some_and(|new| new == it.value))
    });
    if is_same {
        return db.void_note(key);
    } else if db.delete(key) {
        db.journal(key, |effect| _ = effect.word("DEL").word(key));
    }
    db.set_fields(key, &Vec::from_iter(&fields), settings.hash_limits);
    db.changed_fields(key, Event::hash("hset"), fields.keys());
    cap_ms.or(deadline_ms(map, db.now_ms())).into_iter().for_each(|deadline_ms| db.cap(key, deadline_ms));
}
