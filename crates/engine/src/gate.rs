//! The durability gate: output that depends on a cut of the journal waits until that cut is safe.
//!
//! Each shard knows the cut of its last write, and a reply depends on the latest among the shards that its command
//! locked, and for the token on the last write inside a barrier. The session puts a [`Hold`] before such replies in
//! its output, and goes on executing. No lock is held.
//!
//! A message to another client is posted in the middle of a command, when its cut is not known. It carries the
//! command's [`Promise`] instead, which is kept when the command ends. That also keeps a subscriber from reacting to a
//! script or a transaction that is still under way. Messages are posted from many places that know nothing of the command,
//! but always on its thread, so the promise is the thread's.

use std::cell::{Cell, RefCell};
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use crate::blocking::Waiter;

/// Cuts are numbered from 1.
#[derive(Default)]
pub(crate) struct Gate {
    /// How many cuts have been taken. It changes while the sequencer holds all buffers.
    pub(crate) taken: AtomicU64,
    /// The last cut that changes data.
    written: AtomicU64,
    /// The last that was written inside a barrier, where what the token guards changes.
    pub(crate) last_global: AtomicU64,
    safe: AtomicU64,
    /// Whether the journal's reader keeps a whole copy of the data, so that a cut can be safe.
    pub(crate) is_backed: AtomicBool,
    sleepers: Mutex<Sleepers>,
    /// Wake the journal's readers.
    pub(crate) bells: Mutex<[Option<Waker>; 3]>,
}

#[derive(Default)]
struct Sleepers {
    sessions: Vec<(u64, Waker)>,
    /// Clients in WAITAOF.
    waiters: Vec<(u64, Weak<Waiter>)>,
}

/// What must happen before the output behind it may be sent.
#[derive(Default)]
pub(crate) struct Hold {
    cut: u64,
    promises: Vec<Arc<Promise>>,
    /// Whether a wake-up is arranged for the last of the promises or, if there are none, for the cut.
    is_watched: bool,
}

/// The cut that a command depends on, or else who waits to know it.
struct Promise(Mutex<Result<u64, Vec<Waker>>>);

thread_local! {
    static IS_PROMISING: Cell<bool> = const { Cell::new(false) };
    static HAS_PROMISED: Cell<bool> = const { Cell::new(false) };
    static PROMISE: RefCell<Option<Arc<Promise>>> = const { RefCell::new(None) };
}

/// From now on, what this thread posts waits for [`keep_promise`].
#[inline]
pub(crate) fn begin_promise() {
    IS_PROMISING.set(true);
}

#[inline]
pub(crate) fn keep_promise(cut: u64) {
    IS_PROMISING.set(false);
    if HAS_PROMISED.replace(false)
        && let Some(promise) = PROMISE.take()
    {
        let wakers = mem::replace(&mut *promise.0.lock(), Ok(cut));
        wakers.err().into_iter().flatten().for_each(Waker::wake);
    }
}

impl Gate {
    /// The cut that a unit joins now, if this is called under the lock of the unit's buffer.
    #[inline]
    pub(crate) fn next_cut(&self) -> u64 {
        self.taken.load(Ordering::SeqCst) + 1
    }

    /// The same for a unit that changes data.
    #[inline]
    pub(crate) fn note_write(&self) -> u64 {
        let cut = self.next_cut();
        if self.written.load(Ordering::Relaxed) != cut {
            self.written.store(cut, Ordering::Relaxed);
        }
        cut
    }

    pub(crate) fn last_written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn is_safe(&self, cut: u64) -> bool {
        cut <= self.safe.load(Ordering::Acquire)
    }

    /// Whether a whole copy of the data, up to that cut, is safe.
    pub(crate) fn is_stored(&self, cut: u64) -> bool {
        self.is_backed.load(Ordering::Relaxed) && self.is_safe(cut)
    }

    pub(crate) fn ring(&self) {
        self.bells.lock().iter().flatten().for_each(Waker::wake_by_ref);
    }

    pub(crate) fn is_awaited(&self) -> bool {
        let sleepers = self.sleepers.lock();
        !sleepers.sessions.is_empty() || !sleepers.waiters.is_empty()
    }

    /// Releases the output that waits for these cuts.
    pub(crate) fn open(&self, cut: u64) {
        self.safe.fetch_max(cut, Ordering::Release);
        let woken = Vec::from_iter(self.sleepers.lock().sessions.extract_if(.., |(awaited, _)| *awaited <= cut));
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// The reader for storage reviews the waiter on its next round after the cut is stored.
    pub(crate) fn add_waiter(&self, cut: u64, waiter: &Arc<Waiter>) {
        let waiters = &mut self.sleepers.lock().waiters;
        if waiters.len() == waiters.capacity() {
            waiters.retain(|(_, waiter)| waiter.strong_count() > 0);
        }
        waiters.push((cut, Arc::downgrade(waiter)));
        self.ring();
    }

    /// Takes those who wait for no later cut than this.
    pub(crate) fn take_waiters(&self, cut: u64) -> Vec<Arc<Waiter>> {
        let waiters = &mut self.sleepers.lock().waiters;
        waiters.extract_if(.., |(awaited, _)| *awaited <= cut).filter_map(|(_, waiter)| waiter.upgrade()).collect()
    }
}

impl Hold {
    pub(crate) fn until(cut: u64) -> Self {
        Self { cut, ..Self::default() }
    }

    /// Makes this wait for the command that the calling thread is running, if that has begun a promise.
    #[inline]
    pub(crate) fn add_promise(&mut self) {
        if IS_PROMISING.get() {
            HAS_PROMISED.set(true);
            PROMISE.with_borrow_mut(|promise| {
                let promise = promise.get_or_insert_with(|| Arc::new(Promise(Mutex::new(Err(Vec::new())))));
                if !self.promises.last().is_some_and(|last| Arc::ptr_eq(last, promise)) {
                    self.settle();
                    self.promises.push(Arc::clone(promise));
                }
            });
        }
    }

    /// Takes what is still to be waited for, if anything may be.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Self> {
        self.settle();
        (self.cut > 0 || !self.promises.is_empty()).then(|| mem::take(self))
    }

    /// Whether the wait is over. If not, `waker` is woken when it may be.
    pub(crate) fn poll(&mut self, gate: &Gate, waker: &Waker) -> bool {
        while let Some(last) = self.promises.last() {
            match &mut *last.0.lock() {
                Ok(cut) => (self.cut, self.is_watched) = (self.cut.max(*cut), false),
                Err(wakers) => {
                    wakers.extend((!mem::replace(&mut self.is_watched, true)).then(|| waker.clone()));
                    return false;
                }
            }
            self.promises.pop();
        }
        if !gate.is_safe(self.cut) && !mem::replace(&mut self.is_watched, true) {
            let mut sleepers = gate.sleepers.lock();
            // The gate opens before it takes this lock, so either it is seen open here or it finds the waker.
            if !gate.is_safe(self.cut) {
                sleepers.sessions.push((self.cut, waker.clone()));
            }
            drop(sleepers);
            // In strong mode a read waits for a cut that no write may come to cause.
            if self.cut > gate.last_written() {
                gate.ring();
            }
        }
        gate.is_safe(self.cut)
    }

    /// Trades the promises that have been kept for their cuts.
    fn settle(&mut self) {
        self.promises.retain(|promise| promise.0.lock().as_ref().map(|&cut| self.cut = self.cut.max(cut)).is_err());
    }
}
