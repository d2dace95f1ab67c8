//! The source's side of a move of whole slots. `ochre_engine`'s `migration` has the protocol.
//!
//! One thread talks to the target. Another keeps taking the slots' part of the journal into a file, so that no writer
//! waits for the target.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ochre_config::Config;
use ochre_engine::{Endpoint, Engine, MigrationPhase, Sequencer, SlotMigration};
use ochre_resp::encode;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::link::{self, Link};
use crate::persistence::{Errand, Persistence};
use crate::spool::Spool;

struct Exporter<'a> {
    engine: &'a Arc<Engine>,
    persistence: &'a Persistence,
    migration: &'a SlotMigration,
    errand: Errand,
    tap: Mutex<Tap>,
}

/// The writes to the slots since the snapshot, as far as they have not been sent.
struct Tap {
    sequencer: Option<Sequencer>,
    spool: Spool,
    bytes: u64,
    buffer: Vec<u8>,
}

struct Target {
    runtime: Runtime,
    reader: BufReader<ReadHalf<Link>>,
    writer: WriteHalf<Link>,
    patience: Patience,
}

#[derive(Clone, Copy)]
enum Patience {
    EachStep(Duration),
    Until(Instant),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the link to the target fails: {0}")]
    Link(#[from] io::Error),
    #[error("the target answers: {0}")]
    Refused(String),
    #[error("{0}")]
    Here(String),
}

const PIECE_BYTES: usize = 256 * 1024;
const MAX_REPLY_BYTES: u64 = 4096;
const MAX_VAIN_ROUNDS: u32 = 5;
/// A node that knows of a later owner says so in answer to a heartbeat.
const NEWS_TIME: Duration = Duration::from_millis(100);
const RECHECK: Duration = Duration::from_millis(1);

/// The journal has one reader for this, so moves take turns.
static TURN: Mutex<()> = Mutex::new(());

pub(crate) fn start(persistence: &Arc<Persistence>, migration: Arc<SlotMigration>, target: Endpoint) {
    let (shared, engine) = ((Arc::clone(persistence), Arc::clone(&migration)), persistence.engine());
    let export = move || {
        let ((persistence, migration), _turn) = (shared, TURN.lock());
        let (engine, errand) = (persistence.engine(), Errand::default());
        let tap = Tap { sequencer: None, spool: Spool::new(engine.config().dir.clone()), bytes: 0, buffer: Vec::new() };
        let exporter = Exporter { engine, persistence: &persistence, migration: &migration, errand, tap: tap.into() };
        if let Err(failure) = exporter.run(&target) {
            _ = migration.advance(engine, MigrationPhase::Failed, &failure.to_string());
        }
    };
    if let Err(error) = thread::Builder::new().name("exporter".into()).spawn(export) {
        _ = migration.advance(engine, MigrationPhase::Failed, &error.to_string());
    }
}

impl Exporter<'_> {
    fn run(&self, endpoint: &Endpoint) -> Result<(), Failure> {
        let SlotMigration { name, source, slots, .. } = self.migration;
        self.migration.check().map_err(Failure::Here)?;
        let mut target = Target::connect(endpoint, &self.engine.config())?;
        let ranges = slots.ranges().into_iter().flatten().map(|slot| slot.to_string());
        target.step(["BEGIN".to_owned(), name.clone(), source.clone()].into_iter().chain(ranges))?;
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            thread::Builder::new().name("tap".into()).spawn_scoped(scope, || self.keep_tapping(&is_over))?;
            let outcome = self.copy(&mut target).and_then(|()| self.hand_over(&mut target));
            is_over.store(true, Ordering::Relaxed);
            outcome
        })
    }

    fn keep_tapping(&self, is_over: &AtomicBool) {
        while !is_over.load(Ordering::Relaxed) {
            if let Err(failure) = self.take_journal(false) {
                _ = self.migration.advance(self.engine, MigrationPhase::Failed, &failure.to_string());
            }
            if self.migration.check().is_err() {
                self.errand.cancel();
            }
            thread::sleep(RECHECK);
        }
    }

    /// Ends when the target is close behind, or comes no closer.
    fn copy(&self, target: &mut Target) -> Result<(), Failure> {
        self.advance(MigrationPhase::Snapshot)?;
        let export = self.persistence.export_slots(&self.errand, &self.migration.slots, |barrier| {
            self.tap.lock().sequencer = Sequencer::start_for_slots(self.engine, barrier);
        });
        let export = export.map_err(|error| Failure::Here(format!("the snapshot cannot be written: {error}")))?;
        let (mut file, mut piece) = (export.reader(), vec![0; PIECE_BYTES]);
        while let len @ 1.. = file.read(&mut piece).map_err(|error| Failure::Here(error.to_string()))? {
            self.migration.check().map_err(Failure::Here)?;
            target.send(&piece[..len])?;
        }
        self.advance(MigrationPhase::Streaming)?;
        let (mut least_bytes, mut vain_rounds) = (u64::MAX, 0);
        loop {
            self.send_journal(target)?;
            target.step(["SYNC".into()])?;
            self.migration.note_answer(self.engine);
            let bytes = self.take_journal(true)?;
            vain_rounds += u32::from(bytes >= least_bytes);
            least_bytes = least_bytes.min(bytes);
            let is_close = bytes <= self.engine.config().cluster_slot_migration_handoff_max_lag_bytes;
            if is_close || vain_rounds == MAX_VAIN_ROUNDS {
                return Ok(());
            }
        }
    }

    fn hand_over(&self, target: &mut Target) -> Result<(), Failure> {
        let max_pause = Duration::from_millis(self.engine.config().cluster_slot_migration_write_pause_timeout);
        let (_pause, paused_at) = self.engine.in_barrier(|barrier| {
            if !self.migration.is_owned(self.engine) {
                return Err(Failure::Here("the slots have changed hands meanwhile".into()));
            }
            self.advance(MigrationPhase::HandingOver).map(|()| (barrier.stop_writes(self.engine), Instant::now()))
        })?;
        target.patience = Patience::Until(paused_at + max_pause);
        self.take_journal(true)?;
        self.send_journal(target)?;
        let max_doubt = max_pause + Duration::from_millis(self.engine.config().cluster_node_timeout);
        let epoch = self.migration.offer(self.engine, max_doubt);
        match target.step(["COMMIT".into(), (max_pause / 2).as_millis().to_string(), epoch.to_string()]) {
            Ok(()) => self.engine.in_barrier(|barrier| self.migration.hand_over(barrier)).map_err(Failure::Here)?,
            Err(failure @ Failure::Link(_)) => {
                while self.migration.is_owned(self.engine) && paused_at.elapsed() < max_doubt {
                    let paused = paused_at.elapsed();
                    if paused >= max_pause && self.migration.is_informed(self.engine, paused - max_pause / 2) {
                        thread::sleep(NEWS_TIME);
                        self.engine.in_barrier(|barrier| self.migration.reclaim(barrier)).map_err(Failure::Here)?;
                        break;
                    }
                    thread::sleep(RECHECK);
                }
                if !self.migration.has_arrived(self.engine) {
                    return Err(failure);
                }
            }
            Err(failure) => return Err(failure),
        }
        self.advance(MigrationPhase::Succeeded)
    }

    fn advance(&self, phase: MigrationPhase) -> Result<(), Failure> {
        self.migration.advance(self.engine, phase, "").map_err(Failure::Here)
    }

    /// Gives how much is waiting to be sent. Unless `is_urgent`, it lets writers wait for an append-only file that lags.
    fn take_journal(&self, is_urgent: bool) -> Result<u64, Failure> {
        let Tap { sequencer, spool, bytes, buffer } = &mut *self.tap.lock();
        if let Some(sequencer) = sequencer.as_mut().filter(|it| is_urgent || !it.must_wait_for_storage()) {
            let effects = sequencer.cut().flat_map(|unit| unit.effects());
            let ours = effects.filter(|effect| effect.slot.is_some_and(|slot| self.migration.slots.contains(slot)));
            ours.for_each(|effect| buffer.extend_from_slice(effect.command));
        }
        if !buffer.is_empty() {
            spool.push(buffer).map_err(|error| Failure::Here(error.to_string()))?;
            *bytes += buffer.len() as u64;
            buffer.clear();
            buffer.shrink_to(PIECE_BYTES);
        }
        self.migration.note_waiting(*bytes);
        Ok(*bytes)
    }

    /// Sends what is waiting now, which ends with a whole command.
    fn send_journal(&self, target: &mut Target) -> Result<(), Failure> {
        let (mut left, mut piece) = (self.tap.lock().bytes, Vec::new());
        self.migration.check().map_err(Failure::Here)?;
        while left > 0 {
            piece.clear();
            let mut tap = self.tap.lock();
            let popped = tap.spool.pop(PIECE_BYTES.min(left as usize), &mut piece);
            (tap.bytes, left) = (tap.bytes - piece.len() as u64, left - piece.len() as u64);
            drop(tap);
            popped.map_err(|error| error.to_string()).and(self.migration.check()).map_err(Failure::Here)?;
            target.send(&piece)?;
        }
        Ok(())
    }
}

impl Target {
    /// Logs in as this node would to a primary.
    fn connect(endpoint: &Endpoint, config: &Config) -> Result<Self, Failure> {
        let (runtime, patience) =
            (Builder::new_current_thread().enable_all().build()?, Duration::from_secs(config.repl_timeout.into()));
        let port = if config.tls_cluster { endpoint.tls_port } else { endpoint.port };
        let link =
            runtime.block_on(within(patience, link::connect(&endpoint.host, port, config, config.tls_cluster)))?;
        let (reader, writer) = tokio::io::split(link);
        let mut target =
            Self { runtime, reader: BufReader::new(reader), writer, patience: Patience::EachStep(patience) };
        if let Some(login) = link::login(&config.masteruser, &config.masterauth) {
            target.ask(&login)?;
        }
        Ok(target)
    }

    fn step(&mut self, words: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        self.ask(&Vec::from_iter(["CLUSTER".into(), "IMPORTSLOTS".into()].into_iter().chain(words)))
    }

    fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Result<(), Failure> {
        let mut request = Vec::new();
        encode::command(&mut request, words);
        self.send(&request)?;
        self.runtime.block_on(answer(&mut self.reader, self.patience.left()))
    }

    /// The target says nothing meanwhile, unless it gives up.
    fn send(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let Self { runtime, reader, writer, patience } = self;
        runtime.block_on(async {
            let write = within(patience.left(), async {
                writer.write_all(bytes).await?;
                writer.flush().await
            });
            let error = tokio::select! {
                biased;
                written = write => match written {
                    Ok(()) => return Ok(()),
                    Err(error) => error,
                },
                _ = reader.fill_buf() => io::Error::other("it has spoken out of turn"),
            };
            match answer(reader, RECHECK).await {
                Err(refusal @ Failure::Refused(_)) => Err(refusal),
                _ => Err(error.into()),
            }
        })
    }
}

impl Patience {
    fn left(self) -> Duration {
        match self {
            Self::EachStep(time) => time,
            Self::Until(end) => end.saturating_duration_since(Instant::now()),
        }
    }
}

async fn answer(reader: &mut BufReader<ReadHalf<Link>>, patience: Duration) -> Result<(), Failure> {
    let mut line = Vec::new();
    within(patience, reader.take(MAX_REPLY_BYTES).read_until(b'\n', &mut line)).await?;
    match line.strip_suffix(b"\r\n") {
        Some(b"+OK") => Ok(()),
        Some(error) if error.starts_with(b"-NOAUTH") => {
            Err(Failure::Here("the target needs a login: set masterauth".into()))
        }
        Some([b'-', error @ ..]) => {
            Err(Failure::Refused(String::from_utf8_lossy(error).replace(char::is_control, " ")))
        }
        _ => Err(io::Error::other("it has closed the connection").into()),
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await?
}
