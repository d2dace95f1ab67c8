//! Frees large values on a thread of their own.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use ochre_values::{Entry, Table};

/// Below this, freeing a value costs less than sending it.
const LARGE_BYTES: usize = 256 * 1024;
/// When this much is waiting, the caller frees its own, so that garbage cannot outgrow the thread.
const MAX_WAITING: usize = 1024;

/// Stands for the size of flushed tables, which nobody has added up. It is more than any machine has.
const UNKNOWN_BYTES: u64 = 1 << 48;

static PENDING_BYTES: AtomicU64 = AtomicU64::new(0);
/// How many values or batches of tables are waiting or being freed.
pub(crate) static PENDING: AtomicU64 = AtomicU64::new(0);
/// How many the thread has freed since the statistics were reset.
pub(crate) static FREED: AtomicU64 = AtomicU64::new(0);

/// Drops an entry, in the background if its value is large.
#[inline]
pub(crate) fn entry(entry: Entry) {
    if is_large(&entry) {
        counted(entry.heap_bytes() as u64, entry);
    }
}

/// Drops the tables of a flush. No key is evicted meanwhile.
pub(crate) fn tables(tables: Vec<Table>) {
    counted(if tables.is_empty() { 0 } else { UNKNOWN_BYTES }, tables);
}

/// How much of the keyspace's former memory is about to be free.
pub(crate) fn pending_bytes() -> u64 {
    PENDING_BYTES.load(Ordering::Acquire)
}

#[cold]
fn counted(bytes: u64, garbage: impl Send + 'static) {
    later((garbage, Receipt::new(bytes)));
}

/// An entry that counts as pending until it is dropped.
pub(crate) struct Counted {
    pub(crate) entry: Entry,
    _receipt: Receipt,
}

struct Receipt(u64);

impl From<Entry> for Counted {
    fn from(entry: Entry) -> Self {
        Self { _receipt: Receipt::new(entry.heap_bytes() as u64), entry }
    }
}

impl Receipt {
    fn new(bytes: u64) -> Self {
        PENDING_BYTES.fetch_add(bytes, Ordering::Relaxed);
        Self(bytes)
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        PENDING_BYTES.fetch_sub(self.0, Ordering::Release);
    }
}

/// Drops anything else, in the background if it is large.
pub(crate) fn sized(bytes: usize, garbage: impl Send + 'static) {
    if bytes >= LARGE_BYTES {
        later(garbage);
    }
}

#[inline]
pub(crate) fn is_large(entry: &Entry) -> bool {
    entry.heap_bytes() >= LARGE_BYTES
}

#[cold]
pub(crate) fn later(garbage: impl Send + 'static) {
    static QUEUE: LazyLock<SyncSender<Box<dyn Send>>> = LazyLock::new(|| {
        let (sender, receiver) = sync_channel(MAX_WAITING);
        // Without the thread, each send fails and drops its garbage on the spot.
        _ = thread::Builder::new().name("reclaimer".into()).spawn(move || receiver.into_iter().for_each(free));
        sender
    });
    PENDING.fetch_add(1, Ordering::Relaxed);
    if QUEUE.try_send(Box::new(garbage)).is_err() {
        PENDING.fetch_sub(1, Ordering::Relaxed);
    }
}

fn free(garbage: Box<dyn Send>) {
    drop(garbage);
    FREED.fetch_add(1, Ordering::Relaxed);
    // Whoever sees nothing pending also sees the count above.
    PENDING.fetch_sub(1, Ordering::Release);
}
