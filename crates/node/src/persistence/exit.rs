//! Makes the data safe before the process ends.

use std::time::Duration;
use std::{io, mem};

use ochre_engine::{Exit, Job, StorageError};

use super::{Persistence, failed};

/// While it exists, only its owner starts jobs.
pub(super) struct JobHold<'a>(&'a Persistence);

/// The keeper may be waiting for the locks of a script that will never end.
const FLUSH_TIME_BESIDE_SCRIPT: Duration = Duration::from_secs(5);

impl Persistence {
    /// After success neither writes nor jobs start again.
    pub(super) fn wind_down(&self, exit: Exit) -> Result<(), StorageError> {
        let config = self.engine.config();
        let saves = exit.saves.unwrap_or(!config.save.is_empty() && !config.is_strong());
        let stop = self.engine.stop_writes(saves && !exit.is_forced && self.keeper.get().is_some());
        if !exit.is_now && stop.is_complete() && !stop.wait_for_replicas() {
            return Err(StorageError::Failed);
        }
        let flush = |timeout| {
            self.flush_log(timeout).map_err(|error| failed(format!("cannot finish the append-only file: {error}")))
        };
        let unless_forced = |outcome| if exit.is_forced { Ok(()) } else { outcome };
        if self.keeper.get().is_none() {
            // A server that is loading has nothing of its own, and must not save the part that it has.
        } else if !stop.is_complete() {
            // A busy script holds the locks that any job needs.
            let saved = if saves { Err(failed("cannot save while a script is busy")) } else { Ok(()) };
            unless_forced(flush(FLUSH_TIME_BESIDE_SCRIPT).and(saved))?;
        } else if self.state.lock().loading.is_some() {
            unless_forced(flush(Duration::MAX))?;
        } else {
            let hold = self.hold_jobs(exit);
            if !exit.is_forced {
                self.write_missing_log();
            }
            let flushed = flush(Duration::MAX).map(|()| self.keep_position());
            unless_forced(flushed.and(if saves { self.save_here(true) } else { Ok(()) }))?;
            mem::forget(hold);
        }
        mem::forget(stop);
        Ok(())
    }

    /// Waits for any other holder, and ends the job that is running. The first rewrite of an append-only file is waited
    /// for instead, unless the exit is forced, since the data is nowhere else.
    pub(super) fn hold_jobs(&self, exit: Exit) -> JobHold<'_> {
        let mut state = self.state.lock();
        while state.is_held {
            // SHUTDOWN NOSAVE is the way out of an earlier shutdown that takes too long.
            state.running.iter().filter(|_| exit.saves == Some(false)).for_each(|running| running.progress.cancel());
            self.job_ended.wait(&mut state);
        }
        state.is_held = true;
        while let Some(running) = &state.running {
            if exit.is_forced || running.job == Job::Save || state.status.log.is_some() {
                running.progress.cancel();
            }
            self.job_ended.wait(&mut state);
        }
        JobHold(self)
    }

    /// Without this the next start needs a full sync, and nothing is lost.
    fn keep_position(&self) {
        let config = self.engine.config();
        if let Some(position) = config.appendonly.then(|| self.engine.position()).flatten() {
            let folder = self.open_folder(&config).map_err(io::Error::other);
            _ = folder.and_then(|folder| self.note_position(&folder, position)).inspect_err(|error| {
                tracing::warn!("Cannot note the replication offset beside the append-only file: {error}");
            });
        }
    }

    /// Runs the first rewrite of an append-only file that is on, if that is still to come.
    fn write_missing_log(&self) {
        let (config, mut state) = (self.engine.config(), self.state.lock());
        if config.appendonly && state.status.log.is_none() {
            _ = state.begin(Job::Rewrite);
            self.wake_keeper();
            self.job_ended.wait_while(&mut state, |state| state.running.is_some());
        }
    }
}

impl Drop for JobHold<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_held = false;
        self.0.job_ended.notify_all();
    }
}
