//! Keeps the append-only file: appends the journal, syncs it, and swaps the files of a rewrite.
//!
//! A rewrite starts with a snapshot, which leaves a mark in the journal. At the mark a new increment is added to the
//! manifest, so the old files stay a complete copy for as long as the new base is being written. Then one rename makes
//! the manifest name the new base and that increment alone.

mod folder;
mod increment;

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use ochre_config::{AppendFsync, Config};
use ochre_engine::{Audience, Encoder, Engine, Overhead, Sequencer};
use ochre_rdb::aof::Part;

pub(super) use self::folder::{Claim, Folder};
use self::increment::{Increment, Urgency};
use super::draft::Draft;
use super::saving::Purpose;

pub(super) struct Log {
    pub(super) folder: Folder,
    engine: Arc<Engine>,
    sequencer: Sequencer,
    encoder: Encoder,
    /// Absent until the mark of the first snapshot.
    increment: Option<Increment>,
    /// Whether the manifest leads to that increment. Until then nothing is durable.
    is_established: bool,
    /// Whether writes that were acknowledged before that may still be unsynced.
    is_behind: bool,
    /// The increment that starts at the mark of the current rewrite, or why there is none.
    since_mark: Option<io::Result<Part>>,
    /// The size of the files before that increment.
    closed_bytes: u64,
    pub(super) base_bytes: u64,
    synced_at: Instant,
    has_failed: bool,
    /// The last time that was noted in the increment, in Unix seconds.
    annotated_s: u64,
}

/// `everysec` syncs early enough that a sync of moderate length still ends within the second.
const SYNC_PERIOD: Duration = Duration::from_millis(900);

impl Log {
    /// Turns the journal on. Nothing is stored before the first rewrite.
    pub(super) fn start(engine: &Arc<Engine>, folder: Folder, waker: Waker) -> Self {
        let sequencer = Sequencer::start(engine).expect("only the keeper reads for storage");
        sequencer.wake_on_records(waker);
        Self {
            folder,
            engine: Arc::clone(engine),
            sequencer,
            encoder: Encoder::for_audience(Audience::Storage),
            increment: None,
            is_established: false,
            is_behind: false,
            since_mark: None,
            closed_bytes: 0,
            base_bytes: 0,
            synced_at: Instant::now(),
            has_failed: false,
            annotated_s: 0,
        }
    }

    /// Goes on from the files that were just loaded.
    pub(super) fn resume(&mut self) -> io::Result<()> {
        let increment = Increment::over(self.folder.open_last_increment()?)?;
        self.base_bytes = self.folder.size()?;
        self.closed_bytes = self.base_bytes - increment.len();
        self.increment = Some(increment);
        self.establish();
        Ok(())
    }

    pub(super) fn is_established(&self) -> bool {
        self.is_established
    }

    /// Whether it keeps the promise of `appendfsync` for all writes so far.
    pub(super) fn is_whole(&self) -> bool {
        self.is_established && !self.is_behind
    }

    pub(super) fn size(&self) -> u64 {
        self.closed_bytes + self.increment.as_ref().map_or(0, Increment::len)
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        self.increment.as_ref().map_or(0, Increment::unwritten_bytes)
    }

    /// Whether a client is waiting for a sync.
    pub(super) fn is_awaited(&self) -> bool {
        self.is_established && self.sequencer.is_awaited()
    }

    /// Stores what has been journaled, and says whether there was anything. After an error it is all kept for the next try.
    pub(super) fn advance(&mut self, config: &Config, must_sync: bool) -> io::Result<bool> {
        let has_records = self.take_cut(config);
        let is_always = config.appendfsync == AppendFsync::Always && self.is_established;
        let urgency = if must_sync || is_always || self.has_failed || self.is_behind || self.is_awaited() {
            Urgency::Now
        } else if config.appendfsync != AppendFsync::No && self.synced_at.elapsed() >= SYNC_PERIOD {
            Urgency::Background
        } else {
            Urgency::None
        };
        let Some(increment) = &mut self.increment else { return Ok(has_records) };
        let outcome = increment.flush(urgency);
        self.has_failed = outcome.is_err();
        self.is_behind &= self.has_failed;
        if urgency != Urgency::None && !increment.has_unclaimed_bytes() {
            self.synced_at = Instant::now();
        }
        if self.is_established {
            self.sequencer.declare_safe(increment.safe_cut());
        }
        outcome.and(Ok(has_records))
    }

    /// Whether the rewrite can no longer be finished.
    pub(super) fn has_missed_mark(&self) -> bool {
        matches!(self.since_mark, Some(Err(_)))
    }

    /// Ends a rewrite, whose mark must have been seen, with its base or with what went wrong.
    pub(super) fn finish_rewrite(&mut self, base: io::Result<Draft>, purpose: Purpose) -> io::Result<()> {
        let increment = self.since_mark.take().transpose()?;
        let base = base?;
        let base_bytes = base.len();
        self.folder.replace_all(base, purpose, Some(increment.expect("a snapshot leaves its mark")))?;
        self.closed_bytes = base_bytes;
        self.base_bytes = self.size();
        self.is_behind |= !self.is_established;
        self.establish();
        Ok(())
    }

    fn establish(&mut self) {
        if !std::mem::replace(&mut self.is_established, true) {
            self.sequencer.offer_durability();
        }
    }

    fn take_cut(&mut self, config: &Config) -> bool {
        let Self { sequencer, encoder, increment, folder, .. } = self;
        let (cut, mut has_records) = (sequencer.cut(), false);
        let number = cut.number();
        if let Some(increment) = increment {
            // An eighth more is for the SELECTs and MULTIs between the commands.
            increment.reserve(cut.bytes() + cut.bytes() / 8, |bytes| self.engine.set_overhead(Overhead::Log, bytes));
        }
        let now_s =
            config.aof_timestamp_enabled.then(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        for unit in cut {
            has_records = true;
            if unit.is_mark() {
                self.since_mark = Some(rotate(folder, increment, self.is_established).map(|(part, closed_bytes)| {
                    *encoder = Encoder::for_audience(Audience::Storage);
                    self.closed_bytes += closed_bytes;
                    self.annotated_s = 0;
                    part
                }));
            } else if let Some(increment) = increment {
                if let Some(now_s) = now_s.filter(|&now_s| now_s > self.annotated_s) {
                    increment.buffer().extend_from_slice(format!("#TS:{now_s}\r\n").as_bytes());
                    self.annotated_s = now_s;
                }
                encoder.encode(unit, increment.buffer());
            }
        }
        increment.iter_mut().for_each(|increment| increment.reach(number));
        has_records
    }
}

/// Closes the increment and opens the next, or changes nothing. Gives the new part and the size of the old.
fn rotate(folder: &mut Folder, increment: &mut Option<Increment>, is_listed: bool) -> io::Result<(Part, u64)> {
    // Only the last file may be torn, so this one is synced before the next gets a byte.
    increment.iter_mut().try_for_each(|old| old.flush(Urgency::Now))?;
    let (part, file) = folder.create_increment()?;
    let new = Increment::over(file)?;
    if is_listed {
        folder.list_increment(part.clone())?;
    }
    Ok((part, increment.replace(new).map_or(0, |old| old.len())))
}
