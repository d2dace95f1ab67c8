//! Writes a snapshot to a draft.
//!
//! A value must be contiguous in the file, and a large one takes long. Meanwhile writers go on handing over the keys that
//! they change, and would stall if nobody took them. Those keys spill to a second file, which joins the first at the end.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use ochre_config::Config;
use ochre_engine::{Contents, DbId, Meter, REDIS_VERSION, Snapshot};
use ochre_rdb::aof::Rewriter;
use ochre_rdb::{Dialect, Drain, Encoder, Need, PIECE_BYTES, Seal, Style};
use ochre_values::Entry;

use super::disk::Disk;
use super::draft::{Draft, copy_from};
use super::position;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Snapshot,
    /// The base of an append-only file.
    Base,
    CommandBase,
    /// For a replica or a tool, in its dialect if it has one.
    Export(Option<Dialect>, Contents),
    /// Commands for the target of a move.
    Slots,
}

type Needs = Vec<(Need, Box<[u8]>)>;

/// What a walk shares with the threads around it.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) saved_keys: AtomicU64,
    pub(super) total_keys: AtomicU64,
    /// Whether the walk is no longer wanted, which is no failure.
    pub(super) is_cancelled: AtomicBool,
    must_stop: AtomicBool,
}

enum Format {
    Rdb(Box<Encoder>),
    Commands(Rewriter),
}

/// Records on their way to a file.
struct Stream {
    format: Format,
    meter: Option<Meter>,
    buffer: Vec<u8>,
    keys: u64,
}

/// The draft is synced.
pub(super) fn write(
    snapshot: Snapshot,
    purpose: Purpose,
    place: (&Arc<dyn Disk>, &Path),
    config: &Config,
    progress: &Progress,
) -> io::Result<Draft> {
    let (draft, _) = write_with_needs(snapshot, purpose, place, config, progress)?;
    draft.file().sync()?;
    progress.check().and(Ok(draft))
}

/// The draft is not synced.
pub(super) fn write_with_needs(
    mut snapshot: Snapshot,
    purpose: Purpose,
    (disk, folder): (&Arc<dyn Disk>, &Path),
    config: &Config,
    progress: &Progress,
) -> io::Result<(Draft, Needs)> {
    let (new_draft, contents): (fn(&_, &_) -> _, _) = match purpose {
        Purpose::Export(_, contents) => (Draft::fleeting, contents),
        Purpose::Slots => (Draft::fleeting, Contents::Everything),
        _ => (Draft::new, Contents::Everything),
    };
    progress.total_keys.store(snapshot.sizes().iter().map(|size| size.keys).sum(), Ordering::Relaxed);
    let (mut draft, mut seal) = (new_draft(disk, folder)?, Seal::default());
    let [mut main, mut spilled] = [(); 2].map(|()| Stream::new(purpose, &snapshot));
    if let Format::Rdb(encoder) = &mut main.format {
        draft.append(&Seal::PLACEHOLDER)?;
        describe(&snapshot, purpose, encoder, &mut main.buffer);
    }
    snapshot.functions().iter().filter(|_| contents != Contents::Nothing).for_each(|source| main.function(source));

    let mut store = |bytes: &[u8]| {
        seal.add(bytes);
        draft.append(bytes)
    };
    let mut spill = None;
    let mut flush_spilled = |spilled: &mut Stream, min_len: usize| {
        if spilled.buffer.len() >= min_len {
            let spill = if let Some(spill) = &mut spill { spill } else { spill.insert(Draft::new(disk, folder)?) };
            spill.append(&spilled.buffer)?;
            spilled.buffer.clear();
        }
        progress.check()
    };
    let mut has_more = contents == Contents::Everything;
    while has_more {
        let keys_before = main.keys;
        has_more = snapshot.step(|db, entry| main.small(db, entry));
        while let Some((db, entry)) = snapshot.next_large() {
            main.key(db, &entry, &mut |buffer| {
                store(buffer)?;
                buffer.clear();
                snapshot.take_handed_over(|db, entry| spilled.small(db, entry));
                flush_spilled(&mut spilled, PIECE_BYTES)
            })?;
        }
        if main.buffer.len() >= PIECE_BYTES {
            store(&main.buffer)?;
            main.buffer.clear();
        }
        progress.saved_keys.store(main.keys + spilled.keys, Ordering::Relaxed);
        progress.delay(config.rdb_key_save_delay, main.keys - keys_before)?;
    }
    drop(snapshot);
    store(&main.buffer)?;
    spill.iter().try_for_each(|spill| copy_from(spill.file(), 0, &mut store))?;
    store(&spilled.buffer)?;

    let (Format::Rdb(mut encoder), Format::Rdb(spilled)) = (main.format, spilled.format) else {
        return Ok((draft, Needs::new()));
    };
    encoder.absorb(&spilled);
    if encoder.mixes_dialects() && !matches!(purpose, Purpose::Export(..)) {
        tracing::warn!("Only ochre can load this snapshot: it has field TTLs for Valkey and streams that need Redis");
    }
    let (header, end) = seal.finish(encoder.version(), config.rdbchecksum);
    draft.append(&end)?;
    draft.file().write_all_at(&header, 0)?;
    Ok((draft, encoder.into_needs()))
}

fn describe(snapshot: &Snapshot, purpose: Purpose, encoder: &mut Encoder, out: &mut Vec<u8>) {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
    let is_base = if purpose == Purpose::Base { "1" } else { "0" };
    let version = env!("CARGO_PKG_VERSION");
    for (name, value) in [("redis-ver", REDIS_VERSION), ("ochre-ver", version), ("ctime", &time), ("aof-base", is_base)]
    {
        encoder.property(name, value, out);
    }
    snapshot.position().into_iter().for_each(|position| position::describe(position, encoder, out));
    let has_keys = !matches!(purpose, Purpose::Export(_, Contents::Functions | Contents::Nothing));
    snapshot
        .sizes()
        .iter()
        .filter(|_| has_keys)
        .for_each(|size| encoder.sizes(size.db.0, size.keys, size.expiring, out));
}

impl Stream {
    fn new(purpose: Purpose, snapshot: &Snapshot) -> Self {
        let format = match purpose {
            Purpose::Export(Some(dialect), _) => {
                Format::Rdb(Box::new(Encoder::new(Style { dialect, ..snapshot.style() })))
            }
            Purpose::Snapshot | Purpose::Base | Purpose::Export(None, _) => {
                Format::Rdb(Box::new(Encoder::new(snapshot.style())))
            }
            Purpose::CommandBase | Purpose::Slots => Format::Commands(Rewriter::new(snapshot.style().retention)),
        };
        Self { format, meter: snapshot.meter(), buffer: Vec::new(), keys: 0 }
    }

    fn function(&mut self, source: &[u8]) {
        match &mut self.format {
            Format::Rdb(encoder) => encoder.function(source, &mut self.buffer),
            Format::Commands(rewriter) => rewriter.function(source, &mut self.buffer),
        }
    }

    #[inline]
    fn key(&mut self, db: DbId, entry: &Entry, drain: Drain<'_>) -> io::Result<()> {
        self.keys += 1;
        match &mut self.format {
            Format::Rdb(encoder) => {
                encoder.key(db.0, entry, self.meter.map(|meter| meter.usage(entry)), &mut self.buffer, drain)
            }
            Format::Commands(rewriter) => rewriter.key(db.0, entry, &mut self.buffer, drain),
        }
    }

    /// This touches no file, since a lock may be held.
    #[inline]
    fn small(&mut self, db: DbId, entry: &Entry) {
        self.key(db, entry, &mut |_| Ok(())).expect("only a drain can fail");
    }
}

impl Progress {
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        self.abandon();
    }

    /// Stops the walk of a job that has failed elsewhere.
    pub(super) fn abandon(&self) {
        self.must_stop.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> io::Result<()> {
        if self.must_stop.load(Ordering::Relaxed) { Err(io::Error::other("it was cancelled")) } else { Ok(()) }
    }

    fn delay(&self, setting: i32, keys: u64) -> io::Result<()> {
        if setting != 0 {
            let end = Instant::now() + test_delay(setting, keys);
            while let (Some(left), Ok(())) = (end.checked_duration_since(Instant::now()), self.check()) {
                std::thread::sleep(left.min(Duration::from_millis(10)));
            }
        }
        self.check()
    }
}

/// What `rdb-key-save-delay` or `key-load-delay` asks for: microseconds for each key or, if negative, keys for each.
pub(super) fn test_delay(setting: i32, keys: u64) -> Duration {
    let amount = u64::from(setting.unsigned_abs());
    Duration::from_micros(if setting < 0 { keys / amount } else { keys * amount })
}
