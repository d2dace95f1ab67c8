//! The file that commands are appended to.
//!
//! A failed sync may drop the pages that it could not write, and the next one then succeeds without them. So bytes stay
//! in memory until they are synced, and after any failure all of those are written again, to the same place.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::persistence::disk::File;

pub(super) struct Increment {
    file: Arc<dyn File>,
    synced_len: u64,
    /// What follows the synced part.
    unsynced: Vec<u8>,
    /// How much of that the file has been given.
    written: usize,
    /// The last cut that is complete in the file and those bytes, and the last that is in the synced part.
    cut: u64,
    safe_cut: u64,
    syncing: Option<Syncing>,
}

/// How soon to sync.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urgency {
    /// Only if much is waiting.
    None,
    Background,
    Now,
}

struct Syncing {
    thread: JoinHandle<io::Result<()>>,
    len: usize,
    cut: u64,
}

/// With this much unsynced, a sync starts under any policy.
const SYNC_BYTES: usize = 16 << 20;
/// With this much, appending waits for the disk, and in turn so do writers.
const MAX_UNSYNCED_BYTES: usize = 64 << 20;
const MIN_CAPACITY: usize = 64 * 1024;

impl Increment {
    /// A process that was killed may have left the file unsynced, and what was loaded from it is about to be served.
    pub(super) fn over(file: Arc<dyn File>) -> io::Result<Self> {
        file.sync()?;
        let synced_len = file.size()?;
        Ok(Self { file, synced_len, unsynced: Vec::new(), written: 0, cut: 0, safe_cut: 0, syncing: None })
    }

    pub(super) fn len(&self) -> u64 {
        self.synced_len + self.unsynced.len() as u64
    }

    /// Makes room for `len` more bytes. `announce` hears of the buffer's size before that is allocated.
    pub(super) fn reserve(&mut self, len: usize, announce: impl FnOnce(usize)) {
        let (needed, capacity) = (self.unsynced.len() + len, self.unsynced.capacity());
        let capacity = if needed > capacity { needed.max(2 * capacity) } else { capacity };
        announce(ochre_values::size_class(capacity));
        self.unsynced.reserve_exact(capacity - self.unsynced.len());
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        self.unsynced.len() - self.written
    }

    /// Whether there are bytes that no sync, finished or not, covers.
    pub(super) fn has_unclaimed_bytes(&self) -> bool {
        self.unsynced.len() > self.syncing.as_ref().map_or(0, |syncing| syncing.len)
    }

    pub(super) fn safe_cut(&self) -> u64 {
        self.safe_cut
    }

    /// Where to append.
    pub(super) fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.unsynced
    }

    /// Notes that all of a cut has been appended.
    pub(super) fn reach(&mut self, cut: u64) {
        self.cut = cut;
    }

    pub(super) fn flush(&mut self, urgency: Urgency) -> io::Result<()> {
        let must_wait = urgency == Urgency::Now || self.unsynced.len() >= MAX_UNSYNCED_BYTES;
        if let Some(Syncing { thread, len, cut }) = self.syncing.take_if(|it| must_wait || it.thread.is_finished()) {
            self.settle(thread.join().expect("a sync does not panic"), len, cut)?;
        }
        if self.unsynced.is_empty() {
            self.safe_cut = self.cut;
            return Ok(());
        }
        if self.unwritten_bytes() > 0 {
            self.file.write_all_at(&self.unsynced[self.written..], self.synced_len + self.written as u64)?;
            self.written = self.unsynced.len();
        }
        if urgency == Urgency::Now {
            return self.settle(self.file.sync(), self.written, self.cut);
        }
        if self.syncing.is_none() && (urgency == Urgency::Background || self.written >= SYNC_BYTES) {
            let file = Arc::clone(&self.file);
            let thread = thread::Builder::new().name("syncer".into()).spawn(move || file.sync())?;
            self.syncing = Some(Syncing { thread, len: self.written, cut: self.cut });
        }
        Ok(())
    }

    /// Takes in the outcome of a sync that began when `len` bytes, up to the end of `cut`, had been written.
    fn settle(&mut self, outcome: io::Result<()>, len: usize, cut: u64) -> io::Result<()> {
        outcome.inspect_err(|_| self.written = 0)?;
        let used = self.unsynced.len();
        self.unsynced.drain(..len);
        if used < self.unsynced.capacity() / 4 {
            self.unsynced.shrink_to(MIN_CAPACITY.max(2 * used));
        }
        self.synced_len += len as u64;
        self.written -= len;
        self.safe_cut = cut;
        Ok(())
    }
}
