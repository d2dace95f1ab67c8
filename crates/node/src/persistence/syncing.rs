//! Snapshots for a replica or the target of a move, and from a primary.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use ochre_config::Config;
use ochre_engine::{Barrier, Contents, DbId, Exit, Job, Loading, Position, SlotSet, Snapshot, Storage};
use ochre_rdb::{Dialect, Need, Splitter};
use tracing::warn;

use super::disk::Cursor;
use super::draft::{Draft, copy_from};
use super::position::Properties;
use super::saving::{self, Progress, Purpose};
use super::{Persistence, Running, State};
use crate::error::{Doing, Error};

/// The handle of an export, which may still be waiting for the walk.
#[derive(Clone, Default)]
pub(crate) struct Errand(Arc<Progress>);

/// A snapshot in a file that is removed with this.
pub(crate) struct Export {
    draft: Draft,
    /// What a server must know to hold it, each with a key that shows it.
    pub(crate) needs: Vec<(Need, Box<[u8]>)>,
    pub(crate) duration: Duration,
}

/// A snapshot that has arrived whole and undamaged.
pub(crate) struct Import {
    draft: Draft,
    /// The one that the stream after it has selected.
    pub(crate) db: DbId,
}

/// Keeps a copy of all that is read through it.
struct Tee<'a, R>(R, &'a mut Draft);

impl Errand {
    pub(crate) fn cancel(&self) {
        self.0.cancel();
    }
}

impl Export {
    pub(crate) fn len(&self) -> u64 {
        self.draft.len()
    }

    pub(crate) fn reader(&self) -> impl Read {
        Cursor(self.draft.file(), 0)
    }
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.append(&buffer[..len]).and(Ok(len))
    }
}

impl State {
    pub(super) fn begin_export(&mut self, progress: &Arc<Progress>) {
        let progress = Arc::clone(progress);
        self.running = Some(Running {
            job: Job::Save,
            started_at: Instant::now(),
            progress,
            is_awaited: true,
            is_of_flush: false,
        });
    }
}

impl Persistence {
    /// Blocks until it has had the walk. That shows as a background save, but is none: it leaves the snapshot on disk alone,
    /// and writes go on if it fails.
    pub(crate) fn export(
        &self,
        errand: &Errand,
        dialect: Option<Dialect>,
        contents: Contents,
        locate: impl FnOnce(&mut Barrier<'_, '_>) -> Option<Position>,
    ) -> io::Result<Export> {
        self.export_as(errand, Purpose::Export(dialect, contents), || Snapshot::start_at(&self.engine, locate))
    }

    /// The same for the keys of some slots, as commands.
    pub(crate) fn export_slots(
        &self,
        errand: &Errand,
        slots: &SlotSet,
        begin: impl FnOnce(&mut Barrier<'_, '_>),
    ) -> io::Result<Export> {
        self.export_as(errand, Purpose::Slots, || Snapshot::of_slots(&self.engine, slots, begin))
    }

    fn export_as(
        &self,
        Errand(progress): &Errand,
        purpose: Purpose,
        start: impl FnOnce() -> Snapshot,
    ) -> io::Result<Export> {
        let mut state = self.state.lock();
        self.job_ended.wait_while(&mut state, |state| state.running.is_some() || state.is_held);
        progress.check()?;
        let started_at = Instant::now();
        state.begin_export(progress);
        drop(state);

        let (snapshot, config) = (start(), self.engine.config());
        let outcome = saving::write_with_needs(snapshot, purpose, (&self.disk, &config.dir), &config, progress);
        self.end_export();
        let (draft, needs) = outcome.map_err(|error| io::Error::other(format!("in {:?}, {error}", config.dir)))?;
        Ok(Export { draft, needs, duration: started_at.elapsed() })
    }

    pub(super) fn end_export(&self) {
        self.state.lock().running = None;
        self.job_ended.notify_all();
        self.wake_keeper();
    }

    /// Stores a snapshot as it arrives, and checks it meanwhile.
    pub(crate) fn import(&self, source: impl Read) -> Result<Import, Error> {
        let dir = &self.engine.config().dir;
        let mut draft = Draft::new(&self.disk, dir).doing(|| format!("store the primary's snapshot in {dir:?}"))?;
        let db = self.check_snapshot(Tee(source, &mut draft)).doing(|| "take the primary's snapshot".into())?;
        Ok(Import { draft, db })
    }

    /// Checks its structure and its checksum, and gives the database that a stream after it has selected.
    pub(crate) fn check_snapshot(&self, source: impl Read) -> io::Result<DbId> {
        let (databases, mut properties) = (self.engine.config().databases, Properties::default());
        let mut splitter = Splitter::new(source).map_err(io::Error::other)?;
        splitter.next_batch().map_err(io::Error::other)?.iter().for_each(|batch| properties.read(batch));
        while splitter.next_batch().map_err(io::Error::other)?.is_some() {}
        match splitter.highest_db().max(properties.db()) {
            db if db < u64::from(databases) => Ok(DbId(properties.db() as u32)),
            db => {
                Err(io::Error::other(format!("it uses database {db}, which needs 'databases' raised from {databases}")))
            }
        }
    }

    /// Puts an import in place of the data, unless `begin` says no. `end` is called on success. Both run while clients get
    /// LOADING. After a failure the files are as they were, and the data is what they hold.
    pub(crate) fn adopt(&self, import: Import, begin: impl FnOnce() -> bool, end: impl FnOnce()) -> Result<(), Error> {
        let _hold = self.hold_jobs(Exit { is_forced: true, ..Exit::default() });
        let not_now = || Error::new("load the primary's snapshot".into(), io::Error::other("the role has changed"));
        let loading = Loading::begin(&self.engine).ok_or_else(not_now)?;
        if !begin() {
            loading.call_off();
            return Err(not_now());
        }
        let config = self.engine.config();
        loading.clear();
        if let Err(error) = self.with_loader(&loading, &config, |loader| loader.import(&import.draft)) {
            self.restore(&loading);
            return Err(error);
        }
        self.close_log();
        let config = self.engine.config();
        if config.appendonly
            && let Err(error) = self.rebase_log(&import.draft, &config)
        {
            warn!("The append-only file has the former data until it is rewritten, as the server {error}");
        }
        let is_unwanted = config.rdb_del_sync_files && config.save.is_empty() && !config.appendonly;
        if !is_unwanted && let Err(error) = import.draft.publish(&config.dbfilename) {
            warn!("Cannot keep the primary's snapshot as {:?}: {error}", config.dbfilename);
            config.save.first().iter().for_each(|_| self.schedule(Job::Save));
        }
        end();
        Ok(())
    }

    /// Makes a copy of a snapshot all of the append-only file, which must be closed, and has the keeper go on from there.
    fn rebase_log(&self, snapshot: &Draft, config: &Config) -> Result<(), Error> {
        let (mut folder, (sender, resumed)) = (self.open_folder(config)?, sync_channel(1));
        let rebase = || {
            let mut base = Draft::new(&self.disk, folder.path())?;
            copy_from(snapshot.file(), 0, |bytes| base.append(bytes))?;
            folder.replace_all(base, Purpose::Base, None)?;
            self.state.lock().rebased = Some((folder, sender));
            self.wake_keeper();
            resumed.recv().map_err(io::Error::other)?
        };
        rebase().doing(|| "make the primary's snapshot its base".into())
    }

    /// Returns once nothing more is appended to the append-only file.
    fn close_log(&self) {
        let mut state = self.state.lock();
        (state.stops, state.status.log, state.rewrite.retry_at) = (state.stops + 1, None, None);
        self.wake_keeper();
        self.job_ended.wait_while(&mut state, |state| state.is_log_open);
    }
}
