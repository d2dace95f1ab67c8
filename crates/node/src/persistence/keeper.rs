//! The thread that keeps the append-only file, and starts saves and rewrites when they are due.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ochre_config::{AppendFsync, Config};
use ochre_engine::{Job, LogStatus, Snapshot};
use tracing::{info, warn};

use super::aof::{Folder, Log};
use super::draft::Draft;
use super::saving::{self, Progress, Purpose};
use super::{Persistence, State, archive};

pub(super) struct Keeper {
    persistence: Arc<Persistence>,
    log: Option<Log>,
    /// [`State::stops`] when the log was opened.
    stops: u64,
    rewrite: Option<Rewrite>,
    /// Why the file cannot be written, if it cannot.
    failure: Option<String>,
    /// The dated copies for which a save has been asked.
    archived: Vec<String>,
}

struct Rewrite {
    base: Receiver<io::Result<Draft>>,
    purpose: Purpose,
    progress: Arc<Progress>,
    /// For a rewrite while the append-only file is off.
    folder: Option<Folder>,
}

struct Bell(Arc<Persistence>);

/// How often the keeper looks at the clock, and tries a failing disk again.
const TICK: Duration = Duration::from_millis(100);
/// While nobody waits for a sync, records gather for this long, so that one write takes many.
const LINGER: Duration = Duration::from_millis(1);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.wake_keeper();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.wake_keeper();
    }
}

impl Keeper {
    pub(super) fn new(persistence: Arc<Persistence>) -> Self {
        Self { persistence, log: None, stops: 0, rewrite: None, failure: None, archived: Vec::new() }
    }

    /// Appends to the files that were just loaded.
    pub(super) fn resume(&mut self, folder: Folder) -> io::Result<()> {
        self.open_log(folder).resume()?;
        self.publish_status();
        Ok(())
    }

    /// Writes the first files, and returns when they are safe.
    pub(super) fn create(&mut self, config: &Config) -> io::Result<()> {
        let progress = self.persistence.begin(Job::Rewrite).expect("nothing runs while the server loads");
        let rewrite = self.start_rewrite(config, progress)?;
        let base = rewrite.base.recv().map_err(io::Error::other)?;
        self.finish_rewrite(rewrite, base, config)
    }

    /// Runs until the server ends.
    pub(super) fn run(mut self) {
        while Arc::strong_count(&self.persistence) > 1 + usize::from(self.log.is_some()) {
            self.take_rebased();
            let config = self.persistence.engine.config();
            self.flush(&config);
            let has_records = self.store(&config, false).unwrap_or(false);
            self.tend_rewrite(&config);
            self.start_due_job(&config);
            self.persistence.release_unused_claims();
            if self.failure.is_some() {
                thread::sleep(TICK);
            } else if !has_records {
                thread::park_timeout(TICK);
            } else if config.appendfsync != AppendFsync::Always && !self.log.as_ref().is_some_and(Log::is_awaited) {
                thread::sleep(LINGER);
            }
        }
    }

    fn open_log(&mut self, folder: Folder) -> &mut Log {
        let mut state = self.persistence.state.lock();
        (self.stops, state.is_log_open) = (state.stops, true);
        drop(state);
        let bell = Waker::from(Arc::new(Bell(Arc::clone(&self.persistence))));
        self.log.insert(Log::start(&self.persistence.engine, folder, bell))
    }

    fn take_rebased(&mut self) {
        let Some((folder, sender)) = self.persistence.state.lock().rebased.take() else { return };
        _ = sender.send(self.resume(folder).inspect_err(|_| self.close_log()));
    }

    /// Answers those who wait for everything to be synced.
    fn flush(&mut self, config: &Config) {
        let waiting = std::mem::take(&mut self.persistence.state.lock().flushes);
        for sender in waiting {
            let outcome = self.store(config, true).map(drop);
            let is_on = self.persistence.engine.config().appendonly;
            let is_missing = outcome.is_ok() && is_on && self.persistence.state.lock().status.log.is_none();
            _ = sender.send(if is_missing { Err(io::Error::other("its first rewrite is not done")) } else { outcome });
        }
    }

    fn store(&mut self, config: &Config, must_sync: bool) -> io::Result<bool> {
        let Some(log) = &mut self.log else { return Ok(false) };
        let outcome = log.advance(config, must_sync);
        self.set_failure(outcome.as_ref().err().map(io::Error::to_string));
        outcome
    }

    fn set_failure(&mut self, failure: Option<String>) {
        if failure != self.failure {
            match &failure {
                Some(error) => warn!("Cannot write the append-only file, so writes are refused until it can: {error}"),
                None => info!("Writes are accepted again"),
            }
            self.persistence.engine.set_log_failure(failure.clone());
            self.failure = failure;
        }
        self.publish_status();
    }

    fn publish_status(&self) {
        let mut state = self.persistence.state.lock();
        let log = self.log.as_ref().filter(|log| log.is_whole() && state.stops == self.stops);
        state.status.log = log.map(|log| LogStatus {
            bytes: log.size(),
            base_bytes: log.base_bytes,
            unwritten_bytes: log.unwritten_bytes() as u64,
        });
    }

    /// Starts the rewrite that has the walk, ends it when its base is written, and closes a log that is switched off.
    fn tend_rewrite(&mut self, config: &Config) {
        let state = self.persistence.state.lock();
        let is_off = !config.appendonly || state.stops != self.stops;
        let progress = state.running.as_ref().filter(|it| it.job == Job::Rewrite).map(|it| Arc::clone(&it.progress));
        drop(state);
        if let Some(rewrite) = &self.rewrite {
            match &self.log {
                Some(_) if is_off => rewrite.progress.cancel(),
                Some(log) if log.has_missed_mark() => rewrite.progress.abandon(),
                _ => {}
            }
            if let Ok(base) = rewrite.base.try_recv() {
                let rewrite = self.rewrite.take().expect("it was just looked at");
                _ = self.finish_rewrite(rewrite, base, config);
            }
            return;
        }
        if is_off && self.log.is_some() {
            _ = self.store(config, true);
            self.close_log();
            info!("The append-only file is {}", if config.appendonly { "closed, to be replaced" } else { "off" });
        }
        // The job may have been claimed after `config` was read, and after a CONFIG SET.
        self.rewrite =
            progress.and_then(|progress| self.start_rewrite(&self.persistence.engine.config(), progress).ok());
    }

    fn close_log(&mut self) {
        self.log = None;
        self.persistence.state.lock().is_log_open = false;
        self.persistence.job_ended.notify_all();
        self.set_failure(None);
    }

    /// Ends the job if it fails.
    fn start_rewrite(&mut self, config: &Config, progress: Arc<Progress>) -> io::Result<Rewrite> {
        self.spawn_walker(config, progress).inspect_err(|error| self.end_rewrite(Err(error)))
    }

    fn spawn_walker(&mut self, config: &Config, progress: Arc<Progress>) -> io::Result<Rewrite> {
        let persistence = Arc::clone(&self.persistence);
        let mut folder = None;
        if self.log.is_none() {
            let opened = Folder::open(&persistence.disk, persistence.claim(config)?, config)?;
            persistence.state.lock().reserved = None;
            if config.appendonly { _ = self.open_log(opened) } else { folder = Some(opened) }
        }
        let path = self.log.iter().map(|log| &log.folder).chain(&folder).next().expect("one has it").path().to_owned();
        // The walker must not do this: it could find a new manifest that is not locked yet.
        Draft::remove_abandoned(&*persistence.disk, &path);
        let purpose = if config.aof_use_rdb_preamble { Purpose::Base } else { Purpose::CommandBase };
        let ((sender, base), is_marked, walk) = (channel(), self.log.is_some(), Arc::clone(&progress));
        thread::Builder::new().name("walker".into()).spawn(move || {
            let Persistence { engine, disk, .. } = &*persistence;
            let snapshot = if is_marked { Snapshot::start_marked(engine) } else { Snapshot::start(engine) };
            _ = sender.send(saving::write(snapshot, purpose, (disk, &path), &engine.config(), &walk));
            persistence.wake_keeper();
        })?;
        Ok(Rewrite { base, purpose, progress, folder })
    }

    fn finish_rewrite(&mut self, rewrite: Rewrite, base: io::Result<Draft>, config: &Config) -> io::Result<()> {
        // The mark is in the journal by now. A new file must not be listed with less than its clients were told.
        let stored = self.store(config, true);
        let outcome = match (rewrite.folder, &mut self.log) {
            (Some(mut folder), _) => base.and_then(|base| folder.replace_all(base, rewrite.purpose, None)),
            (None, log) => {
                log.as_mut().expect("it stays during a rewrite").finish_rewrite(stored.and(base), rewrite.purpose)
            }
        };
        if outcome.is_ok() {
            _ = self.store(config, false);
        }
        self.end_rewrite(outcome.as_ref().copied());
        outcome
    }

    fn end_rewrite(&mut self, outcome: Result<(), &io::Error>) {
        if self.log.as_ref().is_some_and(|log| !log.is_established()) {
            self.close_log();
        }
        self.publish_status();
        self.persistence.end(outcome);
    }

    fn start_due_job(&mut self, config: &Config) {
        let unsaved = self.persistence.engine.unsaved_changes();
        let persistence = Arc::clone(&self.persistence);
        let mut state = persistence.state.lock();
        if state.running.is_some() || state.is_held || persistence.engine.is_loading() {
            return;
        }
        if self.is_rewrite_due(&state, config) {
            _ = state.begin(Job::Rewrite);
            persistence.wake_keeper();
        } else if self.is_save_due(&state, config, unsaved)
            && let Ok(progress) = state.begin_due_save()
        {
            drop(state);
            persistence.spawn_save(None, progress);
        }
    }

    fn is_rewrite_due(&self, state: &State, config: &Config) -> bool {
        let has_grown = |log: &Log| {
            let (percent, base) = (u64::from(config.auto_aof_rewrite_percentage), log.base_bytes.max(1));
            percent > 0 && log.size() > config.auto_aof_rewrite_min_size && log.size() * 100 / base >= 100 + percent
        };
        let may_retry = state.rewrite.retry_at.is_none_or(|retry_at| retry_at <= Instant::now());
        state.rewrite.record.is_scheduled
            || config.appendonly && may_retry && self.failure.is_none() && self.log.as_ref().is_none_or(has_grown)
    }

    fn is_save_due(&mut self, state: &State, config: &Config, unsaved: u64) -> bool {
        if state.save.record.is_scheduled {
            return true;
        }
        if let Some(retry_at) = state.save.retry_at.filter(|_| !config.save.is_empty()) {
            return retry_at <= Instant::now();
        }
        let now = Timestamp::now();
        let age_s = u64::try_from(now.as_second() - state.status.last_save_s).unwrap_or_default();
        if config.save.iter().any(|point| unsaved >= point.changes && age_s > point.seconds) {
            return true;
        }
        // Each hour or day of `rdb-keep` gets a save if anything has changed, whatever the save points say.
        let wanted = archive::current_names(config, now);
        unsaved > 0 && !wanted.is_empty() && std::mem::replace(&mut self.archived, wanted.clone()) != wanted
    }
}
