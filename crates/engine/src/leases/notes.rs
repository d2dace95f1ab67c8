//! A shard's notes: found by key and by time, and counted against their limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Note, Token};
use crate::key::DbId;
use crate::reclaim;

#[derive(Default)]
pub(crate) struct Notebook(BTreeMap<DbId, Notes>);

/// The bytes of all shards' notes, for each [`Class`].
#[derive(Default)]
pub(crate) struct Volume([AtomicU64; 2]);

#[derive(Default)]
struct Notes {
    by_name: BTreeMap<Arc<[u8]>, Box<Note>>,
    /// For each [`Class`], its notes by when they are due, and their bytes.
    by_time: [BTreeSet<(i64, Arc<[u8]>)>; 2],
    bytes: [u64; 2],
    held_off: BTreeSet<Arc<[u8]>>,
}

#[derive(Clone, Copy)]
enum Class {
    /// An absence, a plain GET's turn to load, or tokens whose leases have lapsed. The one that is due first makes room.
    Loose,
    Firm,
}

/// What a note takes besides its key and its tokens: itself, its places in the trees, and its debt.
const NOTE_BYTES: usize = size_of::<Note>() + 144;

impl Volume {
    pub(crate) fn bytes(&self) -> u64 {
        self.of(Class::Loose) + self.of(Class::Firm)
    }

    pub(super) fn has_firm_room(&self, key_len: usize, max_bytes: u64) -> bool {
        self.of(Class::Firm) + (NOTE_BYTES + key_len) as u64 <= max_bytes
    }

    fn of(&self, class: Class) -> u64 {
        self.0[class as usize].load(Ordering::Relaxed)
    }
}

impl Notebook {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, db: DbId, name: &[u8]) -> Option<&Note> {
        self.0.get(&db)?.by_name.get(name).map(|note| &**note)
    }

    /// `edit` gets the note as it is at `now_ms`, or an empty one. One that it leaves empty is dropped.
    pub(super) fn edit<R>(
        &mut self,
        db: DbId,
        name: &[u8],
        now_ms: i64,
        volume: &Volume,
        edit: impl FnOnce(&mut Note) -> R,
    ) -> R {
        let notes = self.0.entry(db).or_default();
        let (name, mut note) = notes.take(name, volume).unwrap_or_else(|| (name.into(), Box::default()));
        note.age(now_ms);
        let result = edit(&mut note);
        notes.put(name, note, volume);
        if notes.by_name.is_empty() {
            self.0.remove(&db);
        }
        result
    }

    /// Says whether a note was due.
    pub(super) fn age_one(&mut self, now_ms: i64, volume: &Volume) -> bool {
        let mut firsts =
            self.0.iter().flat_map(|(&db, it)| it.by_time.iter().filter_map(move |it| Some((db, it.first()?))));
        let due = firsts.find(|(_, (due_ms, _))| *due_ms <= now_ms).map(|(db, (_, name))| (db, Arc::clone(name)));
        due.map(|(db, name)| self.edit(db, &name, now_ms, volume, |_| {})).is_some()
    }

    /// Forgets loose notes until one more fits. If that takes those of other shards, the housekeeper does the rest.
    pub(super) fn make_room(&mut self, db: DbId, key_len: usize, max_bytes: u64, volume: &Volume) {
        let max_bytes = max_bytes.saturating_sub((NOTE_BYTES + key_len) as u64);
        let Some(notes) = self.0.get_mut(&db) else { return };
        // Two for one, so that a flood of absences cannot outrun this.
        _ = (0..2).all(|_| volume.of(Class::Loose) > max_bytes && notes.forget_one(volume));
    }

    /// Forgets up to `max_notes` of this shard's share of the excess, and says whether it could forget more.
    pub(super) fn trim(&mut self, max_notes: usize, max_bytes: u64, volume: &Volume) -> bool {
        let mut has_forgotten = false;
        for notes in self.0.values_mut() {
            let (bytes, len) = (volume.of(Class::Loose), notes.by_time[Class::Loose as usize].len());
            let share = (len as u64 * bytes.saturating_sub(max_bytes)).div_ceil(bytes.max(1));
            (0..max_notes.min(share as usize)).for_each(|_| has_forgotten |= notes.forget_one(volume));
        }
        self.0.retain(|_, notes| !notes.by_name.is_empty());
        has_forgotten && volume.of(Class::Loose) > max_bytes
    }

    pub(super) fn held_off(&self, db: DbId) -> Vec<Arc<[u8]>> {
        self.0.get(&db).into_iter().flat_map(|notes| &notes.held_off).cloned().collect()
    }

    /// This visits only the notes that have a holdoff.
    pub(super) fn void_all(&mut self, in_db: impl Fn(DbId) -> bool, volume: &Volume) {
        for (_, notes) in self.0.iter_mut().filter(|(db, _)| in_db(**db)) {
            let mut old = std::mem::take(notes);
            for name in old.held_off.clone() {
                let (name, mut note) = old.take(&name, volume).expect("the index is exact");
                note.void();
                notes.put(name, note, volume);
            }
            old.discard(volume);
        }
        self.0.retain(|_, notes| !notes.by_name.is_empty());
    }

    pub(super) fn forget_all(&mut self, volume: &Volume) {
        std::mem::take(&mut self.0).into_values().for_each(|notes| notes.discard(volume));
    }

    pub(super) fn forget_where(&mut self, is_gone: impl Fn(&[u8]) -> bool, volume: &Volume) {
        for notes in self.0.values_mut() {
            let names = Vec::from_iter(notes.by_name.keys().filter(|name| is_gone(name)).cloned());
            names.iter().for_each(|name| _ = notes.take(name, volume));
        }
        self.0.retain(|_, notes| !notes.by_name.is_empty());
    }
}

impl Notes {
    fn take(&mut self, name: &[u8], volume: &Volume) -> Option<(Arc<[u8]>, Box<Note>)> {
        let (name, note) = self.by_name.remove_entry(name)?;
        let (class, bytes, due_ms) = place(&name, &note).expect("no empty note is kept");
        self.by_time[class].remove(&(due_ms, Arc::clone(&name)));
        self.held_off.remove(&name);
        self.bytes[class] -= bytes;
        volume.0[class].fetch_sub(bytes, Ordering::Relaxed);
        Some((name, note))
    }

    fn put(&mut self, name: Arc<[u8]>, note: Box<Note>, volume: &Volume) {
        let Some((class, bytes, due_ms)) = place(&name, &note) else { return };
        self.by_time[class].insert((due_ms, Arc::clone(&name)));
        self.held_off.extend(note.holdoff_until_ms.map(|_| Arc::clone(&name)));
        self.bytes[class] += bytes;
        volume.0[class].fetch_add(bytes, Ordering::Relaxed);
        self.by_name.insert(name, note);
    }

    /// Says whether there was one.
    fn forget_one(&mut self, volume: &Volume) -> bool {
        let first = self.by_time[Class::Loose as usize].first().map(|(_, name)| Arc::clone(name));
        first.and_then(|name| self.take(&name, volume)).is_some()
    }

    fn discard(self, volume: &Volume) {
        volume.0.iter().zip(self.bytes).for_each(|(total, bytes)| _ = total.fetch_sub(bytes, Ordering::Relaxed));
        // Those of all shards add up.
        reclaim::sized(self.bytes.iter().sum::<u64>() as usize * 64, self);
    }
}

/// A note's class, its bytes and when it is due, unless it is empty.
fn place(name: &[u8], note: &Note) -> Option<(usize, u64, i64)> {
    let class = if note.is_firm() { Class::Firm } else { Class::Loose };
    Some((
        class as usize,
        (NOTE_BYTES + name.len() + note.tokens.capacity() * size_of::<Token>()) as u64,
        note.due_ms()?,
    ))
}
