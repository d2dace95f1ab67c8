//! The one ordered sequence of effects, from which a copy of the data can be kept.
//!
//! A single log behind a mutex would not scale, so each lane has its own [`Buffer`]. A command's effects form a *unit*,
//! which the lane appends while it still holds the shard locks, under a stamp that is greater than the start of its
//! batch, the lane's last stamp and those shards' last stamps. It leaves that stamp on all the shards. Two units that
//! depend on each other share a shard, so their stamps are in the order in which they ran.
//!
//! A [`Sequencer`] holds all buffers at once and empties them. A unit is appended before any that depends on it can
//! start, so such a *cut* never has the second without the first. Merged by stamp, each prefix of the cuts replays to
//! a state that the server passed through, up to the order of independent writes.

mod sequencer;

use std::ops::Range;
use std::task::Waker;

use ochre_rdb::aof::SELECT_IN_TRANSACTION;
use ochre_resp::encode;
use ochre_values::size_class;
use parking_lot::Mutex;

pub(crate) use self::sequencer::Readers;
pub use self::sequencer::{Cut, Sequencer};
use crate::engine::Engine;
use crate::key::{DbId, Slot};
use crate::memory::Overhead;

/// Past this, the lane's writers wait for the next cut before they lock anything.
const MAX_BUFFER_BYTES: usize = 8 << 20;

/// The effects of one command or transaction, which must be applied together.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    bytes: &'a [u8],
    records: &'a [Record],
}

#[derive(Clone, Copy, Debug)]
pub struct Effect<'a> {
    pub db: DbId,
    /// The slot of the first key, if there is a key.
    pub slot: Option<Slot>,
    pub audience: Audience,
    /// A command in RESP, with no dependence on time or chance.
    pub command: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// A change to the data.
    #[default]
    All,
    /// A message for subscribers, which is not worth storing.
    Replicas,
    /// A change that a script has kept from the replicas.
    Storage,
}

impl Audience {
    /// Those that are in both.
    pub(crate) fn within(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::All, only) | (only, Self::All) => Some(only),
            _ => (self == other).then_some(self),
        }
    }
}

/// Turns units into a stream of commands that Redis, Valkey or ochre can replay.
#[derive(Default)]
pub struct Encoder {
    /// Whom the stream is for, or `All` for every effect.
    audience: Audience,
    selected: Option<DbId>,
    offset: u64,
}

impl<'a> Unit<'a> {
    /// Whether this is no effect, but the place where a marked snapshot began.
    #[inline]
    pub fn is_mark(self) -> bool {
        self.records[0].bytes.is_empty()
    }

    #[inline]
    pub fn effects(self) -> impl ExactSizeIterator<Item = Effect<'a>> + Clone {
        self.records.iter().map(|record| Effect {
            db: record.db,
            slot: record.slot,
            audience: record.audience,
            command: &self.bytes[record.bytes.clone()],
        })
    }
}

impl Encoder {
    /// One that leaves out the effects that are not for `audience`.
    pub fn for_audience(audience: Audience) -> Self {
        Self { audience, ..Self::default() }
    }

    /// Appends a unit to `out`, with SELECT where the database changes, and inside MULTI if it has several effects.
    #[inline]
    pub fn encode(&mut self, unit: Unit<'_>, out: &mut Vec<u8>) {
        let audience = self.audience;
        let effects =
            unit.effects().filter(|effect| effect.audience.within(audience).is_some() && !effect.command.is_empty());
        let (start, is_compound) = (out.len(), unit.records.len() > 1 && effects.clone().nth(1).is_some());
        if is_compound {
            encode::command(out, &["MULTI"]);
        }
        let select = if is_compound && audience == Audience::Storage { SELECT_IN_TRANSACTION } else { "SELECT" };
        for effect in effects {
            if self.selected.replace(effect.db) != Some(effect.db) {
                encode::command(out, &[select, itoa::Buffer::new().format(effect.db.0)]);
            }
            out.extend_from_slice(effect.command);
        }
        if is_compound {
            encode::command(out, &["EXEC"]);
        }
        self.offset += (out.len() - start) as u64;
    }

    /// Has the next effect come with a SELECT, for a reader that starts here.
    pub fn forget_database(&mut self) {
        self.selected = None;
    }

    /// The length of the stream so far.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

/// A lane's units that the sequencer has not taken yet.
#[derive(Default)]
pub(crate) struct Buffer(Mutex<Untaken>);

#[derive(Default)]
struct Untaken {
    records: Records,
    waiting: Vec<Waker>,
    /// Kept here, since it must go on rising when another lane takes the buffer over.
    last_stamp: u64,
}

#[derive(Default)]
struct Records {
    bytes: Vec<u8>,
    records: Vec<Record>,
}

#[derive(Clone)]
struct Record {
    stamp: u64,
    bytes: Range<usize>,
    db: DbId,
    slot: Option<Slot>,
    audience: Audience,
}

impl Records {
    #[cold]
    fn grow_for(&mut self, unit: &Self, engine: &Engine) {
        let before = self.heap_bytes();
        self.bytes.reserve(unit.bytes.len());
        self.records.reserve(unit.records.len());
        engine.add_overhead(Overhead::Journal, self.heap_bytes() - before);
    }

    fn heap_bytes(&self) -> usize {
        size_class(self.bytes.capacity()) + size_class(self.records.capacity() * size_of::<Record>())
    }

    fn clear(&mut self) {
        self.records.clear();
        self.bytes.clear();
        self.bytes.shrink_to(2 * MAX_BUFFER_BYTES);
    }
}

/// Collects the unit of the command that a lane is executing.
#[derive(Default)]
pub(crate) struct Recorder {
    unit: Records,
    buffer_was_full: bool,
}

/// The words of an effect, as they are being written.
pub(crate) struct Words<'a> {
    bytes: &'a mut Vec<u8>,
    count: usize,
}

impl Recorder {
    pub(crate) fn record(
        &mut self,
        db: DbId,
        slot: Option<Slot>,
        audience: Audience,
        write: impl FnOnce(&mut Words<'_>),
    ) {
        let bytes = &mut self.unit.bytes;
        let start = bytes.len();
        // Most commands have fewer than ten words, so the header is usually right once its digit is filled in.
        bytes.extend_from_slice(b"*0\r\n");
        let mut words = Words { bytes, count: 0 };
        write(&mut words);
        match words.count {
            count @ 0..10 => bytes[start + 1] += count as u8,
            count => drop(bytes.splice(start + 1..start + 2, itoa::Buffer::new().format(count).bytes())),
        }
        self.unit.records.push(Record { stamp: 0, bytes: start..bytes.len(), db, slot, audience });
    }

    pub(crate) fn record_mark(&mut self) {
        self.unit.records.push(Record {
            stamp: 0,
            bytes: 0..0,
            db: DbId::default(),
            slot: None,
            // It changes no data, so no read must wait for it to be stored.
            audience: Audience::Replicas,
        });
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.unit.records.is_empty()
    }

    /// Moves the unit to the lane's buffer under a stamp above `floor`, and returns that stamp, its cut, and
    /// whether it is to be stored.
    pub(crate) fn commit(&mut self, buffer: &Buffer, engine: &Engine, floor: u64) -> (u64, u64, bool) {
        let (mut untaken, gate) = (buffer.0.lock(), &engine.gate);
        let Untaken { records: target, last_stamp, .. } = &mut *untaken;
        let is_first = target.records.is_empty();
        let is_stored = self.unit.records.iter().any(|record| record.audience != Audience::Replicas);
        let cut = if is_stored { gate.note_write() } else { gate.next_cut() };
        *last_stamp = floor.max(*last_stamp) + 1;
        let (stamp, base) = (*last_stamp, target.bytes.len());
        if target.bytes.capacity() - base < self.unit.bytes.len()
            || target.records.capacity() - target.records.len() < self.unit.records.len()
        {
            target.grow_for(&self.unit, engine);
        }
        target.bytes.extend_from_slice(&self.unit.bytes);
        target.records.extend(self.unit.records.iter().map(|record| Record {
            stamp,
            bytes: base + record.bytes.start..base + record.bytes.end,
            ..*record
        }));
        self.buffer_was_full = target.bytes.len() > MAX_BUFFER_BYTES;
        drop(untaken);
        self.unit.clear();
        if is_first {
            gate.ring();
        }
        (stamp, cut, is_stored)
    }

    /// Whether a writer must wait for the next cut, which will then wake `waker`.
    #[inline]
    pub(crate) fn must_wait(&mut self, buffer: &Buffer, waker: Option<&Waker>) -> bool {
        if self.buffer_was_full {
            let mut untaken = buffer.0.lock();
            self.buffer_was_full = untaken.records.bytes.len() > MAX_BUFFER_BYTES;
            if self.buffer_was_full {
                untaken.waiting.extend(waker.cloned());
            }
        }
        self.buffer_was_full
    }
}

impl Words<'_> {
    #[inline]
    pub(crate) fn word(&mut self, word: impl AsRef<[u8]>) -> &mut Self {
        encode::bulk(self.bytes, word.as_ref());
        self.count += 1;
        self
    }

    #[inline]
    pub(crate) fn words(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        words.into_iter().fold(self, Self::word)
    }

    pub(crate) fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.word(itoa::Buffer::new().format(value))
    }
}
