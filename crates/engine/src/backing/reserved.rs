//! The keys in which a backing keeps its own state. They are ordinary hashes, so files and replicas need know nothing of them.
//!
//! | Key | Fields |
//! | --- | --- |
//! | `__ochre:{N}pending:KEY` | each column that has yet to be written, as `=` and its value, or as `-` for NULL |
//! | `__ochre:{N}failed:KEY` | the same for a row that the database rejects, and under the empty name its reason |
//! | `__ochre:position:ORIGIN` | `position`: how far the change feed has been applied |
//!
//! N is the least number whose slot is that of KEY. The key's own tag would not do, since not every key has one that can be quoted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use ochre_values::{Collection, Entry, FieldTtl, HashLimits};
use parking_lot::Mutex;

use super::Changes;
use crate::db::Db;
use crate::engine::Engine;
use crate::key::{DbId, Key, SLOTS, Slot};
use crate::lock::Obstacle;
use crate::stats::Census;

/// The names of the reserved keys that exist, by shelf and database. Its lock comes after a shard's.
#[derive(Default)]
pub(crate) struct Index(Mutex<[Names; 3]>);

type Names = BTreeMap<DbId, BTreeSet<Box<[u8]>>>;

#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    Pending,
    Failed,
    Other,
}

const PREFIX: &str = "__ochre:";
pub(crate) const REASON: &[u8] = b"";

static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut tags, mut missing) = (vec![0; SLOTS.into()], SLOTS);
    for number in 1.. {
        let tag = &mut tags[usize::from(Slot::of(itoa::Buffer::new().format(number).as_bytes()).number())];
        if *tag == 0 {
            (*tag, missing) = (number, missing - 1);
        }
        if missing == 0 {
            break;
        }
    }
    tags
});

impl Shelf {
    fn word(self) -> &'static str {
        ["pending:", "failed:", "position:"][self as usize]
    }

    /// The name under which it has a row's changes.
    pub(crate) fn name_for(self, key: Key<'_>) -> Vec<u8> {
        let tag = TAGS[usize::from(key.place.slot.number())];
        [format!("{PREFIX}{{{tag}}}{}", self.word()).as_bytes(), key.name].concat()
    }

    /// The shelf of a reserved key, and the row's key in it.
    fn of(name: &[u8]) -> (Self, &[u8]) {
        let rest = memchr::memchr(b'}', name).map_or(&[][..], |end| &name[end + 1..]);
        let on = |shelf: Self| Some((shelf, rest.strip_prefix(shelf.word().as_bytes())?));
        on(Self::Pending).or_else(|| on(Self::Failed)).unwrap_or((Self::Other, name))
    }
}

pub(super) fn position_name(origin: &str) -> Vec<u8> {
    format!("{PREFIX}{}{origin}", Shelf::Other.word()).into()
}

impl Index {
    pub(crate) fn count(&self, shelf: Shelf) -> usize {
        self.0.lock()[shelf as usize].values().map(BTreeSet::len).sum()
    }

    fn count_in(&self, db: DbId) -> usize {
        self.0.lock().iter().filter_map(|names| names.get(&db)).map(BTreeSet::len).sum()
    }

    /// The keys of the rows on a shelf.
    pub(crate) fn rows(&self, shelf: Shelf) -> Vec<(DbId, Vec<u8>)> {
        each(&self.0.lock()[shelf as usize]).map(|(db, name)| (db, Shelf::of(name).1.to_vec())).collect()
    }

    /// Call this when a flush has removed them.
    pub(crate) fn clear(&self, only: Option<DbId>) {
        self.0.lock().iter_mut().for_each(|names| names.retain(|db, _| only.is_some_and(|only| only != *db)));
    }

    /// Call this when two databases have changed places.
    pub(crate) fn swap(&self, first: DbId, second: DbId) {
        for names in self.0.lock().iter_mut() {
            let moved = [(second, names.remove(&first)), (first, names.remove(&second))];
            names.extend(moved.into_iter().filter_map(|(db, names)| Some((db, names?))));
        }
    }
}

fn each(names: &Names) -> impl Iterator<Item = (DbId, &[u8])> {
    names.iter().flat_map(|(&db, names)| names.iter().map(move |name| (db, &**name)))
}

impl Engine {
    /// No client sees such a key, and neither eviction nor a flush removes it.
    #[inline]
    pub(crate) fn is_reserved(&self, name: &[u8]) -> bool {
        self.hot.is_backed && name.starts_with(PREFIX.as_bytes())
    }

    /// A database as clients see it. Reserved keys have no deadlines.
    pub(crate) fn unreserved_census(&self, db: DbId) -> Census {
        let (census, reserved) =
            (self.census(db), if self.hot.is_backed { self.backing.index.count_in(db) } else { 0 });
        Census { keys: (census.keys - reserved as i64).max(0), ..census }
    }
}

impl Db<'_> {
    /// Call this when a key is added or removed.
    #[inline]
    pub(crate) fn index_reserved(&self, name: &[u8], exists: bool) {
        #[cold]
        fn note(db: &Db<'_>, name: &[u8], exists: bool) {
            let mut shelves = db.engine.backing.index.0.lock();
            let names = shelves[Shelf::of(name).0 as usize].entry(db.id).or_default();
            _ = if exists { names.insert(name.into()) } else { names.remove(name) };
        }
        if self.engine.is_reserved(name) {
            note(self, name, exists);
        }
    }

    /// Like [`Db::flush`], for a client. The journal has the flush, and then each reserved key again.
    pub(crate) fn flush_unreserved(&mut self, only: Option<DbId>) -> Result<Vec<(DbId, Entry)>, Obstacle> {
        self.barrier()?;
        let names = Vec::from_iter(
            self.engine.backing.index.0.lock().iter().flat_map(each).map(|(db, name)| (db, name.to_vec())),
        );
        let flushed = names.into_iter().filter(|(db, _)| only.is_none_or(|only| only == *db));
        let kept =
            flushed.filter_map(|(id, name)| Some((id, self.within(id, |db| db.peek(Key::new(&name)).cloned())?)));
        let kept = kept.collect();
        self.flush(only).and(Ok(kept))
    }

    pub(crate) fn restore_reserved(&mut self, kept: Vec<(DbId, Entry)>, limits: HashLimits) {
        for (id, entry) in kept {
            let fields = entry.as_hash().into_iter().flat_map(|hash| hash.iter_from(0));
            let fields = Vec::from_iter(fields.map(|field| (field.name, field.value)));
            self.within(id, |db| db.set_fields(Key::new(entry.key()), &fields, limits));
        }
    }

    pub(crate) fn shelved(&mut self, shelf: Shelf, row: Key<'_>) -> Changes {
        let hash = self.peek(Key::new(&shelf.name_for(row))).and_then(Entry::as_hash);
        let fields = hash.into_iter().flat_map(|hash| hash.iter_from(0));
        fields.map(|field| (field.name.to_vec(), field.value.strip_prefix(b"=").map(<[u8]>::to_vec))).collect()
    }

    pub(crate) fn shelve(&mut self, shelf: Shelf, row: Key<'_>, changes: &Changes, limits: HashLimits) {
        let spell = |value: &Option<Vec<u8>>| value.as_ref().map_or(b"-".into(), |value| [b"=", &value[..]].concat());
        let fields = Vec::from_iter(changes.iter().map(|(name, value)| (name, spell(value))));
        self.set_fields(Key::new(&shelf.name_for(row)), &fields, limits);
    }

    /// Removes the columns for which `is_done` holds, and the reason if no other is left.
    pub(crate) fn unshelve(&mut self, shelf: Shelf, row: Key<'_>, is_done: impl Fn(&[u8], &Option<Vec<u8>>) -> bool) {
        let (changes, name) = (self.shelved(shelf, row), shelf.name_for(row));
        let is_over = changes.iter().all(|(column, value)| column == REASON || is_done(column, value));
        let done = changes.iter().filter(|(column, value)| is_over || *column != REASON && is_done(column, value));
        let (done, key) = (Vec::from_iter(done.map(|(column, _)| column)), Key::new(&name));
        if let Some(mut hash) = self.hash_mut(key).ok().flatten().filter(|_| !done.is_empty()) {
            done.iter().for_each(|column| _ = hash.remove(column));
            self.settle_quietly(key);
            self.journal(key, |effect| _ = effect.word("HDEL").word(key).words(&done));
        }
    }

    /// Stores fields of a hash, as an effect of its own and with no notification.
    pub(crate) fn set_fields(
        &mut self,
        key: Key<'_>,
        fields: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
        limits: HashLimits,
    ) {
        if fields.is_empty() {
            return;
        }
        let notifications = std::mem::take(&mut self.notifications);
        if let Ok(mut hash) = self.hash_or_new(key) {
            let pairs = || fields.iter().map(|(name, value)| [name.as_ref(), value.as_ref()]);
            pairs().for_each(|[name, value]| _ = hash.insert(name, value, FieldTtl::Clear, limits));
            self.settle_quietly(key);
            self.journal(key, |effect| _ = effect.word("HSET").word(key).words(Vec::from_iter(pairs().flatten())));
        }
        self.notifications = notifications;
    }

    fn settle_quietly(&mut self, key: Key<'_>) {
        let notifications = std::mem::take(&mut self.notifications);
        self.settle(key);
        self.count_change();
        self.notifications = notifications;
    }
}
