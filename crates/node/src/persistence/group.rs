//! Snapshots in strong mode, where the group's folder holds the data and the usual file is only a copy.

use std::path::Path;
use std::sync::Arc;

use ochre_config::Config;
use ochre_consensus::Walk;
use ochre_engine::{Arrival, Exit, Loading, Snapshot};

use super::Persistence;
use super::keeper::Keeper;
use super::saving::{self, Progress, Purpose};
use crate::error::Error;

impl Persistence {
    /// Loads nothing.
    pub(crate) fn open_for_group(&self) -> Result<(), Error> {
        self.start_keeper(Keeper::new(self.shared()))
    }

    pub(crate) fn load_for_group(&self, loading: &Loading, snapshot: Option<&Path>) -> Result<(), Error> {
        let _hold = self.hold_jobs(Exit { is_forced: true, ..Exit::default() });
        loading.clear();
        let load =
            |path| self.with_loader(loading, &self.engine.config(), |loader| loader.snapshot(path, Arrival::Base));
        snapshot.map_or(Ok(()), load)
    }

    /// Starts a snapshot, unless a job has the walk. `begin` runs at its moment. What this gives must be called, and writes it to a path.
    pub(crate) fn start_for_group(&self, begin: impl FnOnce()) -> Option<Walk> {
        let (this, progress, mut state) = (self.shared(), Arc::<Progress>::default(), self.state.lock());
        if state.running.is_some() || state.is_held {
            return None;
        }
        state.begin_export(&progress);
        drop(state);
        let snapshot = Snapshot::start_at(&self.engine, |_| {
            begin();
            None
        });
        Some(Box::new(move |path: &Path| {
            let config = Config { rdbchecksum: true, ..Config::clone(&this.engine.config()) };
            let folder = path.parent().expect("a file is in a folder");
            let draft = saving::write(snapshot, Purpose::Snapshot, (&this.disk, folder), &config, &progress);
            this.end_export();
            draft?.publish(path)
        }))
    }
}
