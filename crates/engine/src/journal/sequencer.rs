//! The readers of the journal: one for storage, one for replicas, and one for a move of slots.
//!
//! Any may take a cut, which the others then find in their queues. So replicas do not wait for a sync of the disk, and yet
//! a slow disk slows writers down: the others take no cut while that for storage has too much queued.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::{mem, slice};

use super::{MAX_BUFFER_BYTES, Records, Unit};
use crate::db::Db;
use crate::engine::{Engine, Recording};
use crate::lane::Lane;
use crate::memory::Overhead;
use crate::replication::Barrier;

/// A reader of the journal. Effects are recorded for as long as one exists.
pub struct Sequencer {
    engine: Arc<Engine>,
    /// Absent once it has stopped.
    seat: Option<Seat>,
    /// What the last cut was made of.
    current: Vec<Arc<Taken>>,
}

/// The units recorded since the reader's previous cut, in order.
pub struct Cut<'a> {
    number: u64,
    bytes: usize,
    later: slice::Iter<'a, Arc<Taken>>,
    lanes: &'a [Records],
    /// The stamp, lane and index of each lane's next record.
    heads: BinaryHeap<Reverse<(u64, usize, usize)>>,
}

#[derive(Default)]
pub(crate) struct Readers {
    /// For each [`Seat`] that is taken, the cuts that the other readers took.
    queues: [Option<Queue>; 3],
    spare: Vec<Taken>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Seat {
    Storage,
    Replicas,
    Slots,
}

#[derive(Default)]
struct Queue {
    cuts: Vec<Arc<Taken>>,
    bytes: usize,
}

/// The records of each lane.
type Taken = Vec<Records>;

const MAX_SPARE_CUTS: usize = 2;
/// What a queued cut counts for besides its commands.
const CUT_BYTES: usize = 1024;

impl Sequencer {
    /// Starts the reader for storage between two commands, unless there is one. This blocks until a barrier is reached.
    pub fn start(engine: &Arc<Engine>) -> Option<Self> {
        Lane::new(engine).in_barrier(engine, |db, _| Self::join(engine, Seat::Storage, db))
    }

    pub(crate) fn start_for_storage(engine: &Arc<Engine>, barrier: &mut Barrier<'_, '_>) -> Option<Self> {
        Self::join(engine, Seat::Storage, barrier.db)
    }

    /// Starts the reader for replicas, unless there is one.
    pub fn start_for_replicas(engine: &Arc<Engine>, barrier: &mut Barrier<'_, '_>) -> Option<Self> {
        Self::join(engine, Seat::Replicas, barrier.db)
    }

    /// Starts the reader for a move of slots, unless there is one.
    pub fn start_for_slots(engine: &Arc<Engine>, barrier: &mut Barrier<'_, '_>) -> Option<Self> {
        Self::join(engine, Seat::Slots, barrier.db)
    }

    /// For a caller that is in a barrier already. Dropping a reader enters one.
    pub fn stop(mut self, barrier: &mut Barrier<'_, '_>) {
        self.leave(barrier.db);
    }

    /// Takes all that has been recorded, and lets writers that were waiting for room go on.
    pub fn cut(&mut self) -> Cut<'_> {
        let (engine, seat) = (&*self.engine, self.seat());
        let mut readers = engine.readers.lock();
        let was_lagging = seat == Seat::Storage && readers.storage_lags();
        self.current.drain(..).for_each(|taken| readers.recycle(engine, taken));
        let number = readers.take_buffers(engine);
        let queue = readers.queues[seat as usize].as_mut().expect("a reader has a queue");
        mem::swap(&mut self.current, &mut queue.cuts);
        let bytes = mem::take(&mut queue.bytes) - CUT_BYTES * self.current.len();
        drop(readers);
        if was_lagging {
            engine.gate.ring();
        }
        Cut { number, bytes, later: self.current.iter(), lanes: &[], heads: BinaryHeap::new() }
    }

    /// Whether a reader other than that for storage should take no cut for now. Its waker is woken when that has changed.
    pub fn must_wait_for_storage(&self) -> bool {
        self.engine.readers.lock().storage_lags()
    }

    /// Has `waker` woken when there is something new to cut, or a client starts waiting in WAITAOF.
    pub fn wake_on_records(&self, waker: Waker) {
        self.engine.gate.bells.lock()[self.seat() as usize] = Some(waker);
    }

    /// Says that the reader now keeps a whole copy of the data, and will call [`Sequencer::declare_safe`]. Under
    /// `appendfsync always`, output waits for that from now on. This blocks until a barrier is reached.
    pub fn offer_durability(&self) {
        Lane::new(&self.engine).in_barrier(&self.engine, |_, _| {
            self.engine.gate.is_backed.store(true, Ordering::Relaxed);
            self.engine.review_gate();
        });
    }

    /// Says that the cuts up to this one will survive a crash.
    pub fn declare_safe(&self, cut: u64) {
        self.engine.gate.open(cut);
        self.engine.gate.take_waiters(cut).iter().for_each(|waiter| waiter.review(&self.engine));
    }

    /// Whether a client waits for a cut to be safe.
    pub fn is_awaited(&self) -> bool {
        self.engine.gate.is_awaited()
    }

    fn seat(&self) -> Seat {
        self.seat.expect("a reader stops only as it is dropped")
    }

    fn join(engine: &Arc<Engine>, seat: Seat, db: &mut Db<'_>) -> Option<Self> {
        db.commit_any();
        let mut readers = engine.readers.lock();
        if readers.queues[seat as usize].is_some() {
            return None;
        }
        readers.take_buffers(engine);
        readers.queues[seat as usize] = Some(Queue::default());
        engine.hot.set_recording(Recording::JOURNAL, true);
        db.read_recording();
        Some(Self { engine: Arc::clone(engine), seat: Some(seat), current: Vec::new() })
    }

    fn leave(&mut self, db: &mut Db<'_>) {
        let (engine, Some(seat)) = (&*self.engine, self.seat.take()) else { return };
        db.commit_any();
        let mut readers = engine.readers.lock();
        let queued = readers.queues[seat as usize].take().unwrap_or_default().cuts;
        self.current.drain(..).chain(queued).for_each(|taken| readers.recycle(engine, taken));
        engine.gate.bells.lock()[seat as usize] = None;
        let is_last = readers.queues.iter().all(Option::is_none);
        if is_last {
            // The lanes get new buffers, and so give their memory back.
            readers.spare.clear();
        }
        let number = readers.take_buffers(engine);
        if is_last {
            readers.spare.clear();
            engine.set_overhead(Overhead::Journal, 0);
            engine.hot.set_recording(Recording::JOURNAL, false);
        }
        drop(readers);
        if seat == Seat::Storage {
            engine.gate.is_backed.store(false, Ordering::Relaxed);
            engine.review_gate();
            engine.gate.open(number);
            engine.set_overhead(Overhead::Log, 0);
        }
        engine.gate.ring();
        db.read_recording();
    }
}

impl Drop for Sequencer {
    fn drop(&mut self) {
        if self.seat.is_some() {
            let engine = Arc::clone(&self.engine);
            Lane::new(&engine).in_barrier(&engine, |db, _| self.leave(db));
        }
    }
}

impl Readers {
    fn storage_lags(&self) -> bool {
        self.queues[Seat::Storage as usize].as_ref().is_some_and(|queue| queue.bytes > MAX_BUFFER_BYTES)
    }

    /// Queues what the lanes have for each reader, and returns the number of the cut.
    fn take_buffers(&mut self, engine: &Engine) -> u64 {
        let (lanes, mut taken) = (engine.lanes.read(), self.spare.pop().unwrap_or_default());
        taken.resize_with(lanes.len(), Records::default);
        let mut buffers: Vec<_> = lanes.iter().map(|lane| lane.journal.0.lock()).collect();
        let mut waiting = Vec::new();
        for (buffer, taken) in buffers.iter_mut().zip(&mut taken) {
            mem::swap(&mut buffer.records, taken);
            waiting.append(&mut buffer.waiting);
        }
        let number = engine.gate.taken.fetch_add(1, Ordering::SeqCst) + 1;
        drop(buffers);
        waiting.into_iter().for_each(Waker::wake);

        if taken.iter().all(|lane| lane.records.is_empty()) {
            self.spare.push(taken);
            return number;
        }
        let (bytes, taken) = (taken.iter().map(|lane| lane.bytes.len()).sum::<usize>(), Arc::new(taken));
        for queue in self.queues.iter_mut().flatten() {
            queue.cuts.push(Arc::clone(&taken));
            queue.bytes += bytes + CUT_BYTES;
        }
        number
    }

    fn recycle(&mut self, engine: &Engine, taken: Arc<Taken>) {
        let Some(mut taken) = Arc::into_inner(taken) else { return };
        let heap_bytes = |taken: &Taken| taken.iter().map(Records::heap_bytes).sum::<usize>();
        let mut freed_bytes = heap_bytes(&taken);
        if self.spare.len() < MAX_SPARE_CUTS {
            taken.iter_mut().for_each(Records::clear);
            freed_bytes -= heap_bytes(self.spare.push_mut(taken));
        }
        engine.remove_overhead(Overhead::Journal, freed_bytes);
    }
}

impl Cut<'_> {
    /// Cuts are numbered in order, from 1. This one has all up to its number that the reader has not seen.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The length of all its commands.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[cold]
    fn start_next(&mut self) -> Option<()> {
        self.lanes = self.later.next()?;
        let lanes = self.lanes.iter().enumerate();
        self.heads.extend(lanes.filter_map(|(lane, taken)| Some(Reverse((taken.records.first()?.stamp, lane, 0)))));
        Some(())
    }
}

impl<'a> Iterator for Cut<'a> {
    type Item = Unit<'a>;

    #[inline]
    fn next(&mut self) -> Option<Unit<'a>> {
        if self.heads.is_empty() {
            self.start_next()?;
        }
        let mut head = self.heads.peek_mut().expect("no empty cut is queued");
        let Reverse((stamp, lane, start)) = *head;
        let Records { bytes, records } = &self.lanes[lane];
        let end = start + records[start..].iter().take_while(|record| record.stamp == stamp).count();
        match records.get(end) {
            Some(next) => *head = Reverse((next.stamp, lane, end)),
            None => _ = PeekMut::pop(head),
        }
        Some(Unit { bytes, records: &records[start..end] })
    }
}
