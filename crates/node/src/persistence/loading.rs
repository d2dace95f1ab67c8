//! Loads a snapshot or an append-only file. Nothing on disk changes unless all of it has loaded.
//!
//! One thread reads a file and splits it. Those that take the pieces decode a snapshot's side by side, and replay
//! commands in order.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use ochre_config::Config;
use ochre_engine::{Arrival, Loading, Position};
use ochre_rdb::aof::{self, Chunk, Scanner, Step};
use ochre_rdb::{Batch, Fault, ReadError, Splitter};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::disk::{Access, Cursor, Disk, File};
use super::draft::{Draft, copy_from};
use super::position::Properties;
use super::saving::test_delay;
use crate::error::{Doing, Error};

pub(super) struct Loader<'a> {
    pub(super) loading: &'a Loading,
    pub(super) disk: &'a Arc<dyn Disk>,
    pub(super) config: &'a Config,
    pub(super) progress: &'a Progress,
}

pub(super) struct Progress {
    pub(super) started_at: Instant,
    pub(super) total_bytes: AtomicU64,
    pub(super) loaded_bytes: AtomicU64,
    /// The seconds after the start at which the log last said how far it is.
    reported_s: AtomicU64,
}

/// Where the whole units of a file end, if that is not its end.
type Tear = Option<u64>;

const REPORT_PERIOD: Duration = Duration::from_secs(2);
/// More decoders than this outrun the thread that reads.
const MAX_DECODERS: usize = 16;

impl Progress {
    pub(super) fn new() -> Self {
        Self { started_at: Instant::now(), total_bytes: 0.into(), loaded_bytes: 0.into(), reported_s: 0.into() }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.total_bytes.load(Ordering::Relaxed) > 0
    }

    fn add(&self, bytes: usize) {
        let loaded = self.loaded_bytes.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64;
        let elapsed_s = self.started_at.elapsed().as_secs();
        let is_due = |reported_s| (elapsed_s >= reported_s + REPORT_PERIOD.as_secs()).then_some(elapsed_s);
        if self.reported_s.try_update(Ordering::Relaxed, Ordering::Relaxed, is_due).is_ok() {
            let total = self.total_bytes.load(Ordering::Relaxed).max(1);
            info!("Loading: {}% of {} MB", loaded * 100 / total, total >> 20);
        }
    }
}

impl Loader<'_> {
    pub(super) fn snapshot(&self, path: &Path, arrival: Arrival) -> Result<(), Error> {
        let (file, size) = self.open(path)?;
        info!("Loading the snapshot {path:?}, of {size} bytes");
        let advice = "replace it with a sound copy, or move it away to start empty";
        self.keys_of(&*file, arrival).map_err(|error| explain(path, error, advice))
    }

    /// Where a snapshot stands in the stream of replication, if it says so.
    pub(super) fn position(&self, path: &Path) -> Option<Position> {
        let (file, mut properties) = (self.disk.open(path, Access::Read).ok()?, Properties::default());
        properties.read(&Splitter::new(Cursor(&*file, 0)).ok()?.next_batch().ok()??);
        properties.position(self.config.databases)
    }

    /// Loads a primary's snapshot.
    pub(super) fn import(&self, draft: &Draft) -> Result<(), Error> {
        info!("Loading the primary's snapshot, of {} bytes", draft.len());
        self.progress.total_bytes.fetch_add(draft.len(), Ordering::Relaxed);
        let outcome = self.keys_of(draft.file(), Arrival::Base);
        outcome.map_err(io::Error::other).doing(|| "load the primary's snapshot".into())
    }

    fn keys_of(&self, file: &dyn File, arrival: Arrival) -> Result<(), ReadError> {
        let mut splitter = Splitter::new(Cursor(file, 0))?;
        self.decode(&mut || splitter.next_batch(), arrival)
    }

    /// Loads the parts of an append-only file, and cuts a torn tail off the last that has any data, unless it is
    /// among the first `whole`.
    pub(super) fn log(&self, paths: &[PathBuf], whole: usize) -> Result<(), Error> {
        let files: Vec<_> = paths.iter().map(|path| self.open(path)).collect::<Result<_, _>>()?;
        let tearable = aof::tearable_part(&Vec::from_iter(files.iter().map(|&(_, size)| size)), whole);
        for (index, (path, (file, size))) in paths.iter().zip(&files).enumerate() {
            info!("Loading {path:?}, of {size} bytes");
            let advice = "replace it with a sound copy, or see what 'ochre check-aof' can do for it";
            let may_be_torn = tearable == Some(index);
            let tolerance = if may_be_torn { self.config.aof_load_corrupt_tail_max_size } else { 0 };
            let tear = self
                .part(path, &**file, size.saturating_sub(tolerance))
                .map_err(|error| explain(path, error, advice))?;
            match tear {
                None => {}
                Some(offset) if may_be_torn && self.config.aof_load_truncated => {
                    self.cut(path, &**file, offset).doing(|| format!("cut the torn end off {path:?}"))?;
                    warn!("Cut the last {} bytes off {path:?}, which were never finished", size - offset);
                }
                Some(offset) => return Err(explain(path, ReadError::Data { offset, fault: Fault::Truncated }, advice)),
            }
        }
        Ok(())
    }

    fn open(&self, path: &Path) -> Result<(Arc<dyn File>, u64), Error> {
        let opened = self.disk.open(path, Access::Read).and_then(|file| Ok((file.size()?, file)));
        let (size, file) = opened.doing(|| format!("open {path:?}"))?;
        self.progress.total_bytes.fetch_add(size, Ordering::Relaxed);
        Ok((file, size))
    }

    /// Damage in a unit that starts at `tolerated_from` or later counts as a tear.
    fn part(&self, path: &Path, file: &dyn File, tolerated_from: u64) -> Result<Tear, ReadError> {
        let scanner = aof::open(path, Cursor(file, 0), |next_batch| self.decode(next_batch, Arrival::Base))?;
        let (sender, chunks) = sync_channel(4);
        thread::scope(|scope| {
            let reader = scope.spawn(move || scan(scanner, tolerated_from, |chunk| sender.send(chunk).is_ok()));
            self.replay(chunks)?;
            reader.join().expect("the reader does not panic")
        })
    }

    fn replay(&self, chunks: Receiver<Chunk>) -> Result<(), ReadError> {
        let mut replayer = self.loading.replayer();
        for chunk in chunks {
            for (offset, commands) in chunk.runs() {
                let count = replayer.replay(commands).map_err(|failure| ReadError::Data {
                    offset: offset + failure.offset as u64,
                    fault: Fault::Unsupported(format!(
                        "a command fails with {:?}",
                        String::from_utf8_lossy(&failure.error)
                    )),
                })?;
                self.delay(count);
            }
            self.progress.add(chunk.len());
        }
        Ok(())
    }

    fn decode(
        &self,
        next_batch: &mut dyn FnMut() -> Result<Option<Batch>, ReadError>,
        arrival: Arrival,
    ) -> Result<(), ReadError> {
        let decoders = self.config.workers.min(MAX_DECODERS);
        let (sender, batches) = sync_channel::<Batch>(decoders);
        let (batches, has_failed) = (Mutex::new(batches), AtomicBool::new(false));
        let decode = || {
            let (mut inserter, mut outcome) = (self.loading.inserter(arrival), Ok(()));
            // After a failure the batches are still taken, so that the reader is not left waiting.
            while let Ok(batch) = { batches.lock().recv() } {
                outcome = outcome.and_then(|()| inserter.insert(&batch).map(|keys| self.delay(keys)));
                has_failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
                self.progress.add(batch.len());
            }
            outcome
        };
        thread::scope(|scope| {
            let decoders = Vec::from_iter((0..decoders).map(|_| scope.spawn(decode)));
            let mut batches = std::iter::from_fn(|| next_batch().transpose());
            let read = batches
                .by_ref()
                .take_while(|_| !has_failed.load(Ordering::Relaxed))
                .try_for_each(|batch| batch.map(|batch| _ = sender.send(batch)));
            drop(sender);
            let failures = decoders.into_iter().filter_map(|decoder| decoder.join().expect("it does not panic").err());
            failures.chain(read.err()).min_by_key(ReadError::offset).map_or(Ok(()), Err)
        })
    }

    fn delay(&self, keys: u64) {
        if self.config.key_load_delay != 0 {
            thread::sleep(test_delay(self.config.key_load_delay, keys));
        }
    }

    /// What goes is kept beside the file, in place of what went the last time, unless the disk is too full for that.
    fn cut(&self, path: &Path, file: &dyn File, offset: u64) -> io::Result<()> {
        let name = format!("{}.torn", self.config.appendfilename.display());
        let kept = Draft::new(self.disk, path.parent().expect("a file is in a folder")).and_then(|mut copy| {
            copy_from(file, offset, |bytes| copy.append(bytes))?;
            copy.publish(&name)
        });
        match kept {
            Ok(()) => info!("The torn end is kept in {name:?}"),
            Err(error) => warn!("Cannot keep a copy of the torn end: {error}"),
        }
        let file = self.disk.open(path, Access::Write)?;
        file.truncate(offset)?;
        file.sync()
    }
}

/// `send` says whether to go on.
fn scan(
    mut scanner: Scanner<Cursor<'_>>,
    tolerated_from: u64,
    send: impl Fn(Chunk) -> bool,
) -> Result<Tear, ReadError> {
    loop {
        match scanner.step() {
            Ok(Step::Units(chunk)) => {
                if !send(chunk) {
                    return Ok(None);
                }
            }
            Ok(Step::End { .. }) => return Ok(None),
            Ok(Step::Torn { whole_len, .. }) => return Ok(Some(whole_len)),
            Err(ReadError::Data { .. }) if scanner.offset() >= tolerated_from => return Ok(Some(scanner.offset())),
            Err(error) => return Err(error),
        }
    }
}

fn explain(path: &Path, error: ReadError, advice: &str) -> Error {
    let cause = match error {
        ReadError::Io(error) => error,
        ReadError::Data { fault: Fault::Unsupported(_), .. } => {
            let advice = "unless it is damaged, remove the cause with the server that wrote it, and save again";
            io::Error::other(format!("{error}. The file is unchanged: {advice}"))
        }
        ReadError::Data { .. } => io::Error::other(format!("{error}. The file is unchanged: {advice}")),
    };
    Error::new(format!("load {path:?}"), cause)
}
