//! The keyspace as a handler sees it, through the locks that its command holds.
//!
//! Every lookup first removes what has expired, so no handler meets a dead key or field. Every write ends with
//! [`Db::changed`], which is the one place where its side effects happen.

mod deferred;
mod effects;
mod notifications;
mod recording;
mod speculation;
mod typed;
mod usage;
mod whole;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use ochre_config::KeyspaceEvents;
use ochre_rdb::Usage;
use ochre_values::{Entry, KeyHash, Kind, Position, Table};

use self::deferred::Deferred;
pub(crate) use self::effects::Event;
use crate::client::ClientId;
use crate::engine::{Conditions, Engine, Recording};
use crate::journal::{Audience, Recorder};
use crate::key::{DbId, Key, OwnedKey, Place, Slot};
use crate::lane::LaneShare;
use crate::lock::Held;
use crate::reclaim;
use crate::shard::Shard;
use crate::stats::{Census, Counter};

pub(crate) struct Db<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) held: Held<'a, Shard>,
    pub(crate) lane: &'a LaneShare,
    pub(crate) recorder: &'a mut Recorder,
    /// The database that keys are looked up in.
    pub(crate) id: DbId,
    /// Whether lookups count as uses of a key.
    pub(crate) touches: bool,
    /// The number of the last command that counted a use, and of which key.
    last_use: Option<(i64, KeyHash)>,
    /// Whether the request at hand came when memory was full and nothing could be evicted.
    pub(crate) lacks_memory: bool,
    /// The time in Unix milliseconds, which stands still during a command or a transaction.
    now_ms: i64,
    /// The monotonic time of the batch in nanoseconds, once the journal has needed it.
    stamp_floor: Option<u64>,
    /// As it was when the locks were taken.
    recording: Recording,
    /// Whether what the command posts waits for its end.
    is_promising: bool,
    /// The latest cut that the replies so far depend on.
    pub(crate) awaited_cut: u64,
    /// The cut of the last write through this.
    pub(crate) written_cut: u64,
    /// Whether the commands are effects, from a file or a primary. Nothing expires for them, and no limit applies.
    pub(crate) is_replaying: bool,
    /// Whether they are from a file, and so are neither journaled nor announced.
    pub(crate) is_loading: bool,
    pub(crate) notifications: KeyspaceEvents,
    /// As they were when the locks were taken.
    pub(crate) conditions: Conditions,
    /// The stopwatch when the last command ended, which is when the next one starts.
    pub(crate) lap_start: u64,
    /// The client whose writes these are.
    pub(crate) writer: Option<ClientId>,
    deferred: Option<Box<Deferred>>,
    pub(crate) effect: EffectState,
    /// Who may get the effects of commands, which a script can narrow. Expiry reaches all whatever this says.
    pub(crate) audience: Option<Audience>,
    /// Keys that were written to and have clients blocked on them.
    pub(crate) ready: VecDeque<(DbId, OwnedKey)>,
}

/// How far the current command has come with its entry in the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EffectState {
    Unchanged,
    /// The request itself will be recorded.
    Changed,
    /// The handler has recorded something in its place.
    Recorded,
}

/// What a write does to the key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ttl {
    Keep,
    Clear,
    /// In Unix milliseconds.
    At(i64),
}

/// Work on more elements than this takes about a millisecond, and is not done on a worker.
const HEAVY_ELEMENTS: usize = 100_000;

impl<'a> Db<'a> {
    #[inline]
    pub(crate) fn new(engine: &'a Engine, lane: &'a LaneShare, recorder: &'a mut Recorder, id: DbId) -> Self {
        Self {
            engine,
            held: engine.locks.hold(),
            lane,
            recorder,
            id,
            touches: true,
            last_use: None,
            lacks_memory: false,
            now_ms: engine.read_clock_ms(),
            stamp_floor: None,
            recording: Recording::empty(),
            is_promising: false,
            awaited_cut: 0,
            written_cut: 0,
            is_replaying: false,
            is_loading: false,
            notifications: KeyspaceEvents::default(),
            conditions: Conditions::empty(),
            lap_start: 0,
            writer: None,
            deferred: None,
            effect: EffectState::Unchanged,
            audience: Some(Audience::All),
            ready: VecDeque::new(),
        }
    }

    /// Reads what may have changed up to the moment when the locks were taken.
    #[inline]
    pub(crate) fn begin(&mut self, notifications: KeyspaceEvents) {
        if self.held.patient {
            self.read_clock();
            self.restart_lap();
        }
        self.conditions = self.engine.hot.conditions();
        self.now_ms = self.now_ms.max(self.engine.hot.latest_ms.load(Ordering::Relaxed));
        self.read_recording();
        self.notifications = if self.is_loading { KeyspaceEvents::default() } else { notifications };
    }

    /// Hands the effects to the journal, and only then unlocks.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        if self.is_promising {
            self.finish_recording();
        } else if self.deferred.is_some() {
            self.do_deferred();
        }
        self.held.release();
    }

    /// Keeps the time since the last command from counting as the next one's.
    #[inline]
    pub(crate) fn restart_lap(&mut self) {
        self.lap_start = self.engine.stopwatch.now();
    }

    pub(crate) fn read_clock(&mut self) {
        self.now_ms = self.engine.read_clock_ms();
    }

    #[inline]
    pub(crate) fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// Whether a deadline that a command sets has passed already, so that it deletes instead.
    #[inline]
    pub(crate) fn has_passed(&self, deadline_ms: i64) -> bool {
        deadline_ms <= self.now_ms && !self.is_replaying
    }

    /// Call this before work under the locks that visits `elements`. If that is long, the worker goes on without it.
    #[inline]
    pub(crate) fn expect_work(&self, elements: usize) {
        self.engine.expect_work(elements);
    }

    /// Looks a key up in order to read it, which counts as a hit or a miss.
    #[inline(always)]
    pub(crate) fn get(&mut self, key: Key<'_>) -> Option<&Entry> {
        let (stats, notifier) = (&self.lane.stats, self.notifier());
        // A closure here would not be inlined.
        let entry = match self.live_table(key) {
            Some((table, access)) => table.find_used(key.place.hash, &key, access),
            None => None,
        };
        if entry.is_some() {
            stats.count(Counter::Hits, 1);
        } else {
            stats.count(Counter::Misses, 1);
            notifier.notify(key, Event::MISS);
        }
        entry
    }

    /// Looks a key up in order to change it. The deadline changes through [`Db::set_deadline`] alone.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: Key<'_>) -> Option<&mut Entry> {
        let (table, access) = self.live_table(key)?;
        let entry = table.find_mut(key.place.hash, &key)?;
        entry.note_use(access);
        Some(entry)
    }

    /// Looks a key up without counting it or marking it as used.
    #[inline]
    pub(crate) fn peek(&mut self, key: Key<'_>) -> Option<&Entry> {
        let position = self.find(key)?;
        Some(self.table(key).get(position))
    }

    /// Like [`Db::get`], for commands that ask about a key rather than use it.
    pub(crate) fn inspect(&mut self, key: Key<'_>) -> Option<&Entry> {
        let touches = std::mem::replace(&mut self.touches, false);
        let exists = self.get(key).is_some();
        self.touches = touches;
        if exists { self.peek(key) } else { None }
    }

    /// Stores `entry`, whose key is `key`, in place of any value and deadline that the key has.
    pub(crate) fn put(&mut self, key: Key<'_>, entry: Entry) {
        self.announce_overwrite(key, entry.kind());
        self.replace(key, entry);
    }

    /// Like [`Db::put`], for a new state of the same value, which is no overwrite in notifications.
    pub(crate) fn replace(&mut self, key: Key<'_>, mut entry: Entry) {
        debug_assert_eq!(entry.key(), key.name);
        let Some(position) = self.find(key) else {
            self.insert(key, entry);
            return;
        };
        let access = self.use_key(key);
        let new = Census::of(entry.deadline_ms());
        let table = self.table(key);
        entry.set_access(access.unwrap_or(table.get(position).access()));
        let old = std::mem::replace(table.get_mut(position), entry);
        table.index_deadlines(position);
        self.lane.stats.recount(self.id, Census::of(old.deadline_ms()), new);
        reclaim::entry(old);
    }

    /// Stores a string in place of a value of any type. A short one reuses the allocation.
    /// Where Redis counts that as an overwrite, call [`Db::announce_overwrite`] first.
    #[inline(always)]
    pub(crate) fn set_string(&mut self, key: Key<'_>, value: &[u8], ttl: Ttl) {
        let Some(entry) = self.get_mut(key) else {
            self.insert(key, Entry::new_string(&key, value, ttl.apply(None)));
            return;
        };
        if !entry.overwrite_string(value) {
            let replaced = reclaim::is_large(entry).then(|| entry.clone());
            entry.set_string(value);
            replaced.into_iter().for_each(reclaim::entry);
        }
        let old_deadline_ms = entry.deadline_ms();
        if ttl.apply(old_deadline_ms) != old_deadline_ms {
            self.set_deadline(key, ttl.apply(old_deadline_ms));
        }
    }

    /// Sets or clears the deadline of a key, if it exists.
    pub(crate) fn set_deadline(&mut self, key: Key<'_>, deadline_ms: Option<i64>) {
        let Some(position) = self.find(key) else { return };
        let table = self.table(key);
        let old = Census::of(table.get(position).deadline_ms());
        table.get_mut(position).set_deadline_ms(deadline_ms);
        table.index_deadlines(position);
        self.lane.stats.recount(self.id, old, Census::of(deadline_ms));
    }

    /// Removes a key and gives its entry to the caller.
    pub(crate) fn take(&mut self, key: Key<'_>) -> Option<Entry> {
        let position = self.find(key)?;
        Some(self.remove_at(key, position))
    }

    /// Removes a key, and says whether it existed. If not, this still voids its lease.
    pub(crate) fn delete(&mut self, key: Key<'_>) -> bool {
        let existed = self.take(key).map(reclaim::entry).is_some();
        if !existed {
            self.void_note(key);
        }
        existed
    }

    /// Removes a key of a slot that another node has now, whether or not it has expired. Subscribers are not told.
    pub(crate) fn disown(&mut self, key: Key<'_>) {
        if let Some(position) = self.table(key).find(key.place.hash, &key) {
            reclaim::entry(self.remove_at(key, position));
            self.key_disowned(key);
        }
    }

    /// Runs `work` with another database selected.
    pub(crate) fn within<R>(&mut self, db: DbId, work: impl FnOnce(&mut Self) -> R) -> R {
        let selected = std::mem::replace(&mut self.id, db);
        let result = work(self);
        self.id = selected;
        result
    }

    /// Adds an entry from a file, or gives it back if its key exists.
    pub(crate) fn insert_loaded(&mut self, place: Place, mut entry: Entry, usage: Option<Usage>) -> Result<(), Entry> {
        entry.set_access(self.engine.meter(self.now_ms).bits(usage));
        let table = self.held.get(place.shard()).table_or_new(self.id);
        if table.find(place.hash, entry.key()).is_some() {
            return Err(entry);
        }
        self.lane.stats.recount(self.id, Census::default(), Census::of(entry.deadline_ms()));
        self.index_reserved(entry.key(), true);
        self.held.get(place.shard()).table_or_new(self.id).insert(place.hash, entry);
        self.count_in(place.slot, 1);
        Ok(())
    }

    /// Removes the key if it is past its deadline, or else up to `max_fields` of its fields that are.
    #[inline(never)]
    pub(crate) fn reap(&mut self, key: Key<'_>, max_fields: usize) {
        let (now_ms, table) = (self.now_ms, self.table(key));
        if let Some(position) = table.find(key.place.hash, &key)
            && table.get(position).earliest_deadline_ms().is_some_and(|deadline_ms| deadline_ms < now_ms)
        {
            self.reap_at(key, position, max_fields);
        }
    }

    /// The key's table, once anything of the key that has expired is gone, with the access bits for a use.
    #[inline(always)]
    fn live_table(&mut self, key: Key<'_>) -> Option<(&mut Table, Option<u32>)> {
        if self.held.get(key.shard()).table(self.id)?.may_be_due(key.place.hash, self.now_ms) {
            self.reap(key, usize::MAX);
        }
        let access = self.use_key(key);
        Some((self.held.get(key.shard()).table(self.id)?, access))
    }

    #[inline(always)]
    fn find(&mut self, key: Key<'_>) -> Option<Position> {
        let table = self.held.get(key.shard()).table(self.id)?;
        let position = table.find(key.place.hash, &key)?;
        if table.may_be_due(key.place.hash, self.now_ms)
            && table.get(position).earliest_deadline_ms().is_some_and(|deadline_ms| deadline_ms < self.now_ms)
        {
            return self.reap_at(key, position, usize::MAX);
        }
        Some(position)
    }

    /// Gives the position back if the key lives on.
    #[cold]
    fn reap_at(&mut self, key: Key<'_>, position: Position, max_fields: usize) -> Option<Position> {
        let (now_ms, entry) = (self.now_ms, self.table(key).get(position));
        let is_dead = entry.deadline_ms().is_some_and(|deadline_ms| deadline_ms < now_ms);
        let is_own_matter = !is_dead && entry.kind() == Kind::Stream;
        if !is_own_matter || self.conditions.intersects(Conditions::FROZEN | Conditions::LOADING) {
            if self.is_replaying {
                return Some(position);
            }
            if self.hides_expired() {
                return self.hide_at(key, position);
            }
        }
        if is_dead {
            reclaim::entry(self.remove_at(key, position));
            self.key_expired(key);
            return None;
        }
        if let Some(stream) = self.table(key).get_mut(position).as_stream_mut() {
            // Every copy of a stream expires its own idempotency records, so this is not an effect.
            _ = (0..max_fields).all(|_| stream.idempotency_mut().expire_one(now_ms));
            return Some(position);
        }
        // Each batch is an effect of its own, so that none is longer than a replica accepts.
        const BATCH: usize = 1000;
        let (mut fields, mut removed) = (Vec::<Box<[u8]>>::new(), 0);
        while removed < max_fields {
            let mut hash = self.table(key).get_mut(position).as_hash_mut()?;
            if hash.remove_expired(now_ms, BATCH.min(max_fields), |field| fields.push(field.into())) == 0 {
                break;
            }
            removed += fields.len();
            self.fields_expired(key, &std::mem::take(&mut fields));
            if removed == 10 * BATCH {
                self.engine.host.hand_off();
            }
        }
        (!self.remove_if_empty(key, position)).then_some(position)
    }

    #[inline(always)]
    fn touch(&mut self, key: Key<'_>, position: Position) -> &mut Entry {
        let clock = self.use_key(key);
        let entry = self.table(key).get_mut(position);
        entry.note_use(clock);
        entry
    }

    /// The key must not exist.
    #[inline]
    fn insert(&mut self, key: Key<'_>, mut entry: Entry) -> Position {
        self.mark_new(key, &mut entry);
        self.lane.stats.recount(self.id, Census::default(), Census::of(entry.deadline_ms()));
        self.count_in(key.place.slot, 1);
        self.index_reserved(&key, true);
        self.notify(key, Event::NEW);
        self.table(key).insert(key.place.hash, entry)
    }

    fn remove_at(&mut self, key: Key<'_>, position: Position) -> Entry {
        let entry = self.table(key).remove(key.place.hash, position);
        self.lane.stats.recount(self.id, Census::of(entry.deadline_ms()), Census::default());
        self.count_in(key.place.slot, -1);
        self.index_reserved(&key, false);
        entry
    }

    #[inline]
    fn count_in(&mut self, slot: Slot, change: isize) {
        if self.engine.hot.is_cluster {
            self.held.get(slot.shard()).slots.iter_mut().for_each(|index| index.count(slot, change));
        }
    }

    #[inline]
    fn remove_if_empty(&mut self, key: Key<'_>, position: Position) -> bool {
        let is_empty = self.table(key).get(position).is_empty_collection();
        if is_empty {
            reclaim::entry(self.remove_at(key, position));
            self.notify(key, Event::DEL);
        }
        is_empty
    }

    #[inline(always)]
    fn table(&mut self, key: Key<'_>) -> &mut Table {
        self.held.get(key.shard()).table_or_new(self.id)
    }
}

impl Engine {
    /// [`Db::expect_work`], for a handler that is borrowing a value from its `Db`.
    #[inline]
    pub(crate) fn expect_work(&self, elements: usize) {
        if elements > HEAVY_ELEMENTS {
            self.host.hand_off();
        }
    }

    /// The same for work of unknown length, which reports how many elements it has visited so far.
    #[inline]
    pub(crate) fn work_meter(&self) -> impl FnMut(usize) {
        let mut is_heavy = false;
        move |elements| {
            if !is_heavy {
                self.expect_work(elements);
                is_heavy = elements > HEAVY_ELEMENTS;
            }
        }
    }
}

impl Ttl {
    #[inline]
    pub(crate) fn apply(self, current_ms: Option<i64>) -> Option<i64> {
        match self {
            Self::Keep => current_ms,
            Self::Clear => None,
            Self::At(deadline_ms) => Some(deadline_ms),
        }
    }
}
