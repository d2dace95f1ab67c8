//! What the engine and whatever keeps its data on disk need from each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::command::{Command, Flags};
use crate::context::Context;
use crate::engine::{Conditions, Engine};
use crate::error::CommandError;
use crate::key::DbId;

/// The first three methods may be called under locks, and return at once. The others are called with none, and may block.
pub trait Storage: Send + Sync {
    fn status(&self) -> StorageStatus;
    /// Has a job start as soon as no other runs.
    fn schedule(&self, job: Job);
    /// FLUSHALL has run.
    fn note_emptied(&self);
    /// Starts a job in the background, or says which one is running.
    fn start(&self, job: Job) -> Result<(), Job>;
    fn save(&self) -> Result<(), StorageError>;
    /// Returns once all writes so far are synced to the append-only file, if there is one.
    fn sync_log(&self) -> Result<(), StorageError>;
    fn reload(&self, reload: Reload) -> Result<(), StorageError>;
    /// Makes the data safe. After success nothing is written any more, and the process must end.
    fn prepare_to_exit(&self, exit: Exit) -> Result<(), StorageError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Save,
    Rewrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageError {
    SaveInProgress,
    /// The log says why.
    Failed,
}

/// What DEBUG puts in place of the data.
#[derive(Clone, Copy, Debug)]
pub enum Reload {
    Snapshot { saves: bool, flushes: bool, merges: bool },
    Log,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    /// By default, a snapshot is saved if there are save points.
    pub saves: Option<bool>,
    /// Whether to end even if data is lost.
    pub is_forced: bool,
    /// Whether not to wait for replicas.
    pub is_now: bool,
}

#[derive(Clone, Debug, Default)]
pub struct StorageStatus {
    pub running: Option<RunningJob>,
    pub save: JobRecord,
    pub rewrite: JobRecord,
    /// In Unix seconds.
    pub last_save_s: i64,
    /// The append-only file, once it is a whole copy of the data.
    pub log: Option<LogStatus>,
    pub loading: Option<LoadProgress>,
    pub loaded_keys: u64,
    pub expired_keys: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct RunningJob {
    pub job: Job,
    pub elapsed: Duration,
    pub saved_keys: u64,
    pub total_keys: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JobRecord {
    /// How many have started.
    pub count: u64,
    /// How many have failed since the last success.
    pub failures: u64,
    pub last_duration: Option<Duration>,
    pub is_scheduled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogStatus {
    pub bytes: u64,
    /// The size at the start, or after the last rewrite.
    pub base_bytes: u64,
    pub unwritten_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct LoadProgress {
    pub elapsed: Duration,
    pub loaded_bytes: u64,
    pub total_bytes: u64,
}

/// The engine's side.
#[derive(Default)]
pub(crate) struct StorageLink {
    storage: OnceLock<Weak<dyn Storage>>,
    /// The count of changes that the last snapshot included.
    saved_changes: AtomicI64,
    log_failure: Mutex<String>,
}

impl Engine {
    /// An engine without one refuses to save.
    pub fn attach_storage(&self, storage: Weak<dyn Storage>) {
        assert!(self.storage.storage.set(storage).is_ok(), "an engine has one storage");
    }

    pub fn unsaved_changes(&self) -> u64 {
        let saved = self.storage.saved_changes.load(Ordering::Acquire);
        (self.sum(|stats| &stats.changes) - saved).try_into().unwrap_or_default()
    }

    pub fn note_saved(&self, changes: i64) {
        self.storage.saved_changes.fetch_max(changes, Ordering::Release);
    }

    /// In all databases.
    pub fn key_count(&self) -> i64 {
        (0..self.config().databases).map(|db| self.census(DbId(db)).keys).sum()
    }

    /// Writes are refused while this holds, unless the parameters say that they need not be.
    pub fn set_save_failed(&self, has_failed: bool) {
        self.hot.set_condition(Conditions::SAVE_FAILED, has_failed);
    }

    /// While there is a failure, writes are refused and expiry only hides keys.
    pub fn set_log_failure(&self, failure: Option<String>) {
        let has_failed = failure.map(|failure| *self.storage.log_failure.lock() = failure).is_some();
        self.hot.set_condition(Conditions::LOG_FAILED, has_failed);
    }

    pub(crate) fn storage(&self) -> Result<Arc<dyn Storage>, CommandError> {
        self.storage.storage.get().and_then(Weak::upgrade).ok_or(CommandError::NoStorage)
    }
}

impl Context<'_> {
    /// Why a client may not write, if it may not.
    pub(crate) fn check_writable(&self) -> Result<(), CommandError> {
        if self.db.is_replaying { Ok(()) } else { self.check_disk().and_then(|()| self.check_role()) }
    }

    pub(crate) fn check_disk(&self) -> Result<(), CommandError> {
        let conditions = self.engine.hot.conditions();
        if conditions.contains(Conditions::SAVE_FAILED)
            && self.config.stop_writes_on_bgsave_error
            && !self.config.save.is_empty()
        {
            return Err(CommandError::SnapshotsFail);
        }
        if conditions.contains(Conditions::LOG_FAILED) {
            let failure = self.engine.storage.log_failure.lock();
            return Err(CommandError::quoting(&[b"MISCONF Errors writing to the AOF file: ", failure.as_bytes()]));
        }
        Ok(())
    }

    /// Whether a command must get LOADING or, if it is the primary's, wait.
    pub(crate) fn is_shut_out(&self, command: &Command) -> bool {
        self.engine.hot.conditions().contains(Conditions::LOADING)
            && !self.db.is_loading
            && (self.db.is_replaying || !self.all_have(command, Flags::LOADING))
    }
}
