//! Snapshots and the append-only file.
//!
//! | Thread | Job |
//! | --- | --- |
//! | the keeper | appends the journal to the file, and starts the jobs that are due |
//! | a walker | writes one snapshot or base; only one exists at a time |
//! | a syncer | syncs the increment under `everysec`, so that appending goes on meanwhile |
//!
//! No thread waits for a lock of the engine while it holds the state here, which commands read under theirs.

mod aof;
mod archive;
mod disk;
mod draft;
mod exit;
mod group;
mod keeper;
mod loading;
mod position;
mod saving;
mod start_up;
mod syncing;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ochre_config::{Config, SetError};
use ochre_engine::{
    Engine, Exit, Job, JobRecord, LoadProgress, Reload, RunningJob, Snapshot, Storage, StorageError, StorageStatus,
};
use parking_lot::{Condvar, Mutex};
use tracing::{info, warn};

use self::aof::{Claim, Folder};
pub(crate) use self::disk::{Disk, LocalDisk};
use self::draft::Draft;
use self::saving::{Progress, Purpose};
pub(crate) use self::syncing::{Errand, Export, Import};

pub(crate) struct Persistence {
    this: Weak<Self>,
    engine: Arc<Engine>,
    disk: Arc<dyn Disk>,
    state: Mutex<State>,
    job_ended: Condvar,
    keeper: OnceLock<Thread>,
    /// The folders of append-only files that are claimed. They are let go under this lock too, lest one that is on its
    /// way out be taken for another server's.
    claims: Mutex<Vec<Arc<Claim>>>,
}

pub(crate) struct Reservation(Option<Arc<Claim>>);

#[derive(Default)]
struct State {
    running: Option<Running>,
    save: History,
    rewrite: History,
    /// Whether FLUSHALL is why a save is scheduled.
    is_emptied: bool,
    /// The claim that CONFIG SET made, until the keeper has its own.
    reserved: Option<Arc<Claim>>,
    /// Those who wait for all of the journal to be synced.
    flushes: Vec<SyncSender<io::Result<()>>>,
    loading: Option<Arc<loading::Progress>>,
    /// Whether a shutdown or a reload has the hold on jobs.
    is_held: bool,
    /// How often the append-only file has been turned off. A log from before the last time is only closed.
    stops: u64,
    is_log_open: bool,
    /// The files that a full sync has left for the keeper, and who waits until it appends to them.
    rebased: Option<(Folder, SyncSender<io::Result<()>>)>,
    /// What INFO shows, apart from what the other fields tell.
    status: StorageStatus,
}

struct Running {
    job: Job,
    started_at: Instant,
    progress: Arc<Progress>,
    /// Whether a command or a replica waits for its outcome.
    is_awaited: bool,
    /// Whether FLUSHALL has asked for this save, or cancelled it. In Redis it would have ended before that command's
    /// reply, so the next save waits for it instead of being refused.
    is_of_flush: bool,
}

#[derive(Default)]
struct History {
    record: JobRecord,
    /// After a failure, when to try again unasked.
    retry_at: Option<Instant>,
}

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Each further failure doubles the wait, this many times.
const MAX_DOUBLINGS: u64 = 4;

impl Persistence {
    pub(crate) fn attach(engine: &Arc<Engine>, disk: Arc<dyn Disk>) -> Arc<Self> {
        let status = StorageStatus { last_save_s: Timestamp::now().as_second(), ..StorageStatus::default() };
        let this = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            engine: Arc::clone(engine),
            disk,
            state: Mutex::new(State { status, ..State::default() }),
            job_ended: Condvar::new(),
            keeper: OnceLock::new(),
            claims: Mutex::default(),
        });
        engine.attach_storage(Arc::<Self>::downgrade(&this));
        this
    }

    /// Claims the folder of an append-only file that is about to be turned on.
    pub(crate) fn prepare(&self, old: &Config, new: &Config) -> Result<Reservation, SetError> {
        if new.dir != old.dir && new.appendonly && old.appendonly {
            let reason = "the append-only file is in the current one: turn 'appendonly' off first, and on again after";
            return Err(SetError::failed("dir", reason));
        }
        (new.appendonly && !old.appendonly).then(|| self.claim(new)).transpose().map(Reservation).map_err(|error| {
            warn!("Cannot turn the append-only file on: {error}");
            SetError::failed("appendonly", "Unable to turn on AOF. Check server logs.")
        })
    }

    pub(crate) fn reconfigure(&self, old: &Config, new: &Config, reservation: Reservation) {
        if new.appendonly != old.appendonly {
            let mut state = self.state.lock();
            (state.reserved, state.rewrite.retry_at) = (reservation.0, None);
            if !new.appendonly {
                (state.stops, state.status.log) = (state.stops + 1, None);
            }
        }
        self.wake_keeper();
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("it was made in an Arc")
    }

    fn wake_keeper(&self) {
        self.keeper.get().into_iter().for_each(Thread::unpark);
    }

    fn claim(&self, config: &Config) -> io::Result<Arc<Claim>> {
        let mut claims = self.claims.lock();
        if let Some(claim) = claims.iter().find(|claim| claim.path() == Claim::path_in(config)) {
            return Ok(Arc::clone(claim));
        }
        Ok(Arc::clone(claims.push_mut(Arc::new(Claim::acquire(&*self.disk, config)?))))
    }

    fn release_unused_claims(&self) {
        self.claims.lock().retain(|claim| Arc::strong_count(claim) > 1);
    }

    /// Claims the one walk, or says which job has it.
    fn begin(&self, job: Job) -> Result<Arc<Progress>, Job> {
        let mut state = self.state.lock();
        self.job_ended.wait_while(&mut state, |state| state.running.as_ref().is_some_and(|it| it.is_of_flush));
        if state.is_held { Err(Job::Save) } else { state.begin(job) }
    }

    fn end(&self, outcome: Result<(), &io::Error>) {
        let mut state = self.state.lock();
        let Running { job, started_at, progress, .. } = state.running.take().expect("a job is running");
        let history = state.history(job);
        let what = if job == Job::Save { "Saving the snapshot" } else { "Rewriting the append-only file" };
        match outcome {
            Ok(()) => {
                let keys = progress.saved_keys.load(Ordering::Relaxed);
                info!("{what} is done: {keys} keys in {:.3} seconds", started_at.elapsed().as_secs_f64());
                (history.record.failures, history.retry_at) = (0, None);
                history.record.last_duration = Some(started_at.elapsed());
            }
            Err(error) if progress.is_cancelled.load(Ordering::Relaxed) => info!("{what} ends early: {error}"),
            Err(error) => {
                warn!("{what} has failed: {error}");
                history.retry_at =
                    Some(Instant::now() + FIRST_RETRY * (1 << history.record.failures.min(MAX_DOUBLINGS)));
                history.record.failures += 1;
            }
        }
        self.engine.set_save_failed(state.save.record.failures > 0);
        self.job_ended.notify_all();
        self.wake_keeper();
    }

    /// Ends the job of a save.
    fn write_snapshot(&self, snapshot: Snapshot, progress: &Progress) -> io::Result<()> {
        let (config, changes, moment) = (self.engine.config(), snapshot.changes(), snapshot.moment());
        Draft::remove_abandoned(&*self.disk, &config.dir);
        let draft = saving::write(snapshot, Purpose::Snapshot, (&self.disk, &config.dir), &config, progress);
        let outcome = draft.and_then(|draft| {
            if self.engine.await_committed(moment) {
                return draft.publish(&config.dbfilename);
            }
            progress.cancel();
            Err(io::Error::other("no group has committed this data"))
        });
        if outcome.is_ok() {
            let now = Timestamp::now();
            self.engine.note_saved(changes);
            self.state.lock().status.last_save_s = now.as_second();
            _ = archive::keep(&self.disk, &config, now).inspect_err(|error| warn!("rdb-keep has failed: {error}"));
        }
        let outcome = outcome.map_err(|error| io::Error::new(error.kind(), format!("in {:?}, {error}", config.dir)));
        self.end(outcome.as_ref().copied());
        outcome
    }

    /// Runs a save that has the walk. `snapshot` is taken on the new thread if there is none yet.
    fn spawn_save(&self, snapshot: Option<Snapshot>, progress: Arc<Progress>) {
        let this = self.shared();
        let save = move || this.write_snapshot(snapshot.unwrap_or_else(|| Snapshot::start(&this.engine)), &progress);
        if let Err(error) = thread::Builder::new().name("walker".into()).spawn(save) {
            self.end(Err(&error));
        }
    }

    /// Saves on this thread, once any rewrite has ended. `is_holder` says whether the caller has the hold on jobs.
    fn save_here(&self, is_holder: bool) -> Result<(), StorageError> {
        let mut state = self.state.lock();
        while state.running.as_ref().is_some_and(|running| running.job == Job::Rewrite || running.is_of_flush) {
            self.job_ended.wait(&mut state);
        }
        let progress = (is_holder || !state.is_held).then(|| state.begin(Job::Save).ok()).flatten();
        let progress = progress.ok_or(StorageError::SaveInProgress)?;
        state.running.iter_mut().for_each(|running| running.is_awaited = true);
        drop(state);
        self.write_snapshot(Snapshot::start(&self.engine), &progress).map_err(|_| StorageError::Failed)
    }

    /// Returns once all that has been journaled is synced, or cannot be within that time.
    fn flush_log(&self, timeout: Duration) -> io::Result<()> {
        let (sender, receiver) = sync_channel(1);
        self.state.lock().flushes.push(sender);
        self.wake_keeper();
        receiver.recv_timeout(timeout).map_err(|_| io::ErrorKind::TimedOut)?
    }
}

impl Storage for Persistence {
    fn status(&self) -> StorageStatus {
        let (config, state) = (self.engine.config(), self.state.lock());
        let running = state.running.as_ref().map(|running| RunningJob {
            job: running.job,
            elapsed: running.started_at.elapsed(),
            saved_keys: running.progress.saved_keys.load(Ordering::Relaxed),
            total_keys: running.progress.total_keys.load(Ordering::Relaxed),
        });
        let loading = state.loading.as_ref().map(|progress| LoadProgress {
            elapsed: progress.started_at.elapsed(),
            loaded_bytes: progress.loaded_bytes.load(Ordering::Relaxed),
            total_bytes: progress.total_bytes.load(Ordering::Relaxed),
        });
        let mut rewrite = state.rewrite.record;
        rewrite.is_scheduled |= config.appendonly
            && state.status.log.is_none()
            && running.is_none_or(|running| running.job != Job::Rewrite);
        StorageStatus { running, loading, save: state.save.record, rewrite, ..state.status.clone() }
    }

    fn save(&self) -> Result<(), StorageError> {
        self.save_here(false)
    }

    fn sync_log(&self) -> Result<(), StorageError> {
        let is_open = self.state.lock().status.log.is_some();
        let synced = if is_open { self.flush_log(Duration::MAX) } else { Ok(()) };
        synced.map_err(|error| failed(format!("cannot sync the append-only file: {error}")))
    }

    fn start(&self, job: Job) -> Result<(), Job> {
        let progress = self.begin(job)?;
        match job {
            Job::Save => self.spawn_save(Some(Snapshot::start(&self.engine)), progress),
            Job::Rewrite => self.wake_keeper(),
        }
        Ok(())
    }

    fn schedule(&self, job: Job) {
        self.state.lock().history(job).record.is_scheduled = true;
        self.wake_keeper();
    }

    fn note_emptied(&self) {
        // What a save in progress holds would bring the keys back after a crash.
        let (has_save_points, mut state) = (!self.engine.config().save.is_empty(), self.state.lock());
        if let Some(outdated) = state.running.as_mut().filter(|it| it.job == Job::Save && !it.is_awaited) {
            outdated.progress.cancel();
            outdated.is_of_flush = true;
        }
        if has_save_points {
            (state.is_emptied, state.save.record.is_scheduled) = (true, true);
            self.wake_keeper();
        }
    }

    fn reload(&self, reload: Reload) -> Result<(), StorageError> {
        let _hold = self.hold_jobs(Exit::default());
        self.load_again(reload).map_err(failed)
    }

    fn prepare_to_exit(&self, exit: Exit) -> Result<(), StorageError> {
        self.wind_down(exit)
    }
}

fn failed(reason: impl Display) -> StorageError {
    warn!("The server {reason}");
    StorageError::Failed
}

impl State {
    fn history(&mut self, job: Job) -> &mut History {
        if job == Job::Save { &mut self.save } else { &mut self.rewrite }
    }

    fn begin(&mut self, job: Job) -> Result<Arc<Progress>, Job> {
        if let Some(running) = &self.running {
            return Err(running.job);
        }
        let record = &mut self.history(job).record;
        (record.count, record.is_scheduled) = (record.count + 1, false);
        self.is_emptied &= job != Job::Save;
        let (started_at, progress) = (Instant::now(), Arc::default());
        let running = self.running.insert(Running { job, started_at, progress, is_awaited: false, is_of_flush: false });
        Ok(Arc::clone(&running.progress))
    }

    /// For a save that no command waits to see started.
    fn begin_due_save(&mut self) -> Result<Arc<Progress>, Job> {
        let is_of_flush = self.is_emptied;
        self.begin(Job::Save).inspect(|_| self.running.iter_mut().for_each(|it| it.is_of_flush = is_of_flush))
    }
}
