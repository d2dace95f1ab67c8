//! The exact state of the data at one moment, taken while writes go on and without a fork.
//!
//! A snapshot starts inside a barrier, where every table declares all its entries unsaved. The walk then takes them a few
//! at a time under their shard's lock. A writer that gets to an unsaved entry first leaves a frozen view of it, which its
//! lane hands over. A flush gives the walk whole tables.
//!
//! The extra memory is what has been handed over and not taken, which is bounded, and the chunks of large values that
//! change while a view of them exists.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use ochre_rdb::{PIECE_BYTES, Style};
use ochre_values::{Entry, Table};
use parking_lot::Mutex;

use crate::engine::{Engine, Recording};
use crate::group::Moment;
use crate::key::{DbId, KEY_SHARDS, Slot};
use crate::lane::Lane;
use crate::lock::ShardId;
use crate::memory::{Meter, Overhead};
use crate::migration::SlotSet;
use crate::reclaim;
use crate::replication::{Barrier, Position};

/// A walk over the keys of one moment. Only one may exist at a time. Dropping it early takes as long as its buckets do.
pub struct Snapshot {
    engine: Arc<Engine>,
    next_shard: u16,
    /// Flushed tables that have keys left.
    detached: Vec<Table>,
    /// Entries that are out of their tables, and not visited yet.
    taken: Vec<(DbId, Entry)>,
    large: Vec<(DbId, Entry)>,
    functions: Vec<Box<[u8]>>,
    sizes: Vec<DbSize>,
    changes: i64,
    position: Option<Position>,
    moment: Moment,
    /// Those whose keys it has, unless that is all.
    slots: Option<SlotSet>,
    style: Style,
    meter: Option<Meter>,
}

#[derive(Clone, Copy, Debug)]
pub struct DbSize {
    pub db: DbId,
    pub keys: u64,
    pub expiring: u64,
}

/// The old values that a lane's writers have left for the walk.
#[derive(Default)]
pub(crate) struct HandOver(Mutex<HandedOver>);

#[derive(Default)]
struct HandedOver {
    entries: Vec<(DbId, Entry)>,
    bytes: usize,
    waiting: Vec<Waker>,
}

/// Past this, the lane's writers wait for the walk before they lock anything.
const MAX_HANDED_OVER_BYTES: usize = 4 << 20;
/// A larger entry is copied, or shared, and visited after the lock is released.
const MAX_LOCKED_BYTES: usize = 512;

impl Snapshot {
    /// Blocks until a barrier is reached.
    pub fn start(engine: &Arc<Engine>) -> Self {
        Self::start_at(engine, |barrier| engine.replication().ok()?.position(barrier))
    }

    /// Leaves a mark in the journal, between the units that the snapshot includes and those that it does not.
    pub fn start_marked(engine: &Arc<Engine>) -> Self {
        Self::start_at(engine, |barrier| {
            barrier.db.mark_journal();
            None
        })
    }

    /// `locate` runs at the moment of the snapshot, and gives its [`Snapshot::position`].
    pub fn start_at(engine: &Arc<Engine>, locate: impl FnOnce(&mut Barrier<'_, '_>) -> Option<Position>) -> Self {
        Self::start_with(engine, None, locate)
    }

    /// One of the keys of some slots, without the functions. It visits only their shards. `begin` runs at its moment.
    pub fn of_slots(engine: &Arc<Engine>, slots: &SlotSet, begin: impl FnOnce(&mut Barrier<'_, '_>)) -> Self {
        let mut snapshot = Self::start_with(engine, Some(slots.clone()), |barrier| {
            begin(barrier);
            None
        });
        snapshot.functions.clear();
        snapshot
    }

    fn start_with(
        engine: &Arc<Engine>,
        slots: Option<SlotSet>,
        locate: impl FnOnce(&mut Barrier<'_, '_>) -> Option<Position>,
    ) -> Self {
        let shards = match &slots {
            Some(slots) => BTreeSet::from_iter(slots.iter().map(Slot::shard)),
            None => (0..KEY_SHARDS).map(ShardId).collect(),
        };
        Lane::new(engine).in_barrier(engine, |db, settings| {
            assert!(!engine.hot.recording().contains(Recording::SNAPSHOT), "one snapshot is taken at a time");
            engine.hot.set_recording(Recording::SNAPSHOT, true);
            for shard in shards {
                db.held.get(shard).tables_mut().for_each(|(db, table)| table.start_saving(db.0));
            }
            let (moment, position) = (Barrier { db }.moment(), locate(&mut Barrier { db }));
            let sizes =
                (0..settings.databases).map(DbId).map(|db| (db, engine.census(db))).filter(|(_, it)| it.keys > 0);
            Self {
                engine: Arc::clone(engine),
                next_shard: 0,
                detached: Vec::new(),
                taken: Vec::new(),
                large: Vec::new(),
                functions: engine.scripts.library_sources(),
                sizes: sizes
                    .map(|(db, it)| DbSize { db, keys: it.keys as u64, expiring: it.expiring as u64 })
                    .collect(),
                changes: engine.sum(|stats| &stats.changes),
                position,
                moment,
                slots,
                style: settings.style(),
                meter: engine.meter_for_snapshot(db.now_ms()),
            }
        })
    }

    /// The source of each library.
    pub fn functions(&self) -> &[Box<[u8]>] {
        &self.functions
    }

    /// The databases that have keys.
    pub fn sizes(&self) -> &[DbSize] {
        &self.sizes
    }

    /// What to give [`Engine::note_saved`] once this is stored.
    pub fn changes(&self) -> i64 {
        self.changes
    }

    /// Where it stands in the stream of replication, if a replica could go on from there.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn moment(&self) -> Moment {
        self.moment
    }

    pub fn style(&self) -> Style {
        self.style
    }

    /// Tells how each key has been used, if the eviction policy goes by that.
    pub fn meter(&self) -> Option<Meter> {
        self.meter
    }

    /// Visits some more keys, perhaps under a lock, and says whether there may be others. Those whose values are larger
    /// than [`PIECE_BYTES`] go to [`Snapshot::next_large`] instead.
    pub fn step(&mut self, mut visit: impl FnMut(DbId, &Entry)) -> bool {
        let Self { engine, next_shard, detached, taken, slots, .. } = self;
        let sort = |label, entry: &Entry| match entry.memory_bytes() {
            _ if !is_among(slots.as_ref(), entry) => {}
            ..=MAX_LOCKED_BYTES => visit(DbId(label), entry),
            _ => taken.push((DbId(label), entry.clone())),
        };
        let mut has_more = true;
        if let Some(table) = detached.last_mut() {
            table.save_some(sort);
            detached.pop_if(|table| !table.is_saving()).into_iter().for_each(|table| reclaim::tables(vec![table]));
        } else if *next_shard < KEY_SHARDS {
            let mut held = engine.locks.hold();
            held.patient = true;
            held.lock(&[ShardId(*next_shard)]).expect("a patient thread waits");
            match held.get(ShardId(*next_shard)).tables_mut().find(|(_, table)| table.is_saving()) {
                Some((_, table)) => table.save_some(sort),
                None => *next_shard += 1,
            }
        } else {
            // No shard has an unsaved entry now, so nothing joins what is taken here and below.
            *detached = mem::take(&mut *engine.flushed_tables.lock());
            has_more = !detached.is_empty();
        }
        self.take_handed_over(visit);
        has_more
    }

    /// While it writes this, the caller must call [`Snapshot::take_handed_over`] often, or writers will stall.
    pub fn next_large(&mut self) -> Option<(DbId, Entry)> {
        self.large.pop()
    }

    /// Visits the keys that writers have left, with no lock held. Large ones go to [`Snapshot::next_large`].
    pub fn take_handed_over(&mut self, mut visit: impl FnMut(DbId, &Entry)) {
        for lane in &*self.engine.lanes.read() {
            let handed_over = &mut *lane.hand_over.0.lock();
            self.taken.append(&mut handed_over.entries);
            handed_over.bytes = 0;
            handed_over.waiting.drain(..).for_each(Waker::wake);
        }
        for (db, entry) in self.taken.drain(..).filter(|(_, entry)| is_among(self.slots.as_ref(), entry)) {
            if entry.memory_bytes() > PIECE_BYTES { self.large.push((db, entry)) } else { visit(db, &entry) }
        }
    }
}

#[inline]
fn is_among(slots: Option<&SlotSet>, entry: &Entry) -> bool {
    slots.is_none_or(|slots| slots.contains(Slot::of(entry.key())))
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // The next snapshot counts on every entry being marked.
        while self.step(|_, _| {}) {
            self.large.clear();
        }
        self.engine.lanes.read().iter().for_each(|lane| lane.hand_over.0.lock().entries = Vec::new());
        self.engine.set_overhead(Overhead::Flushed, 0);
        self.engine.hot.set_recording(Recording::SNAPSHOT, false);
    }
}

impl HandOver {
    /// Takes what writes have put aside in a table, under its lock.
    #[inline]
    pub(crate) fn collect(&self, table: &mut Table) {
        table.take_preserved(|label, entry| {
            let mut handed_over = self.0.lock();
            // A view of a large value takes little, but holds the writer up if it is counted whole.
            handed_over.bytes += size_of::<(DbId, Entry)>() + entry.memory_bytes().min(PIECE_BYTES);
            handed_over.entries.push((DbId(label), entry));
        });
    }

    /// Whether a writer must wait for the walk, which will then wake `waker`.
    pub(crate) fn must_wait(&self, waker: Option<&Waker>) -> bool {
        let mut handed_over = self.0.lock();
        let is_full = handed_over.bytes > MAX_HANDED_OVER_BYTES;
        handed_over.waiting.extend(waker.filter(|_| is_full).cloned());
        is_full
    }
}
