//! Chooses what to load.
//!
//! With `appendonly yes` that is the manifest's files, or else an old single file, or else the snapshot. In the last two
//! cases a new append-only file is written before any client is served. Redis ignores the snapshot there and starts
//! empty, which is a well-known way to lose all data.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ochre_config::Config;
use ochre_engine::{Arrival, Loading, Position, Reload};
use tracing::{info, warn};

use super::Persistence;
use super::aof::{Claim, Folder};
use super::disk::{Access, if_present};
use super::draft::Draft;
use super::keeper::Keeper;
use super::loading::{Loader, Progress};
use crate::error::{Doing, Error};

impl Persistence {
    /// Loads the data, starts keeping it, and says where it stands in the stream of replication. After an error the
    /// engine must not serve.
    pub(crate) fn open(&self, loading: &Loading) -> Result<Option<Position>, Error> {
        let (config, mut keeper) = (self.engine.config(), Keeper::new(self.shared()));
        let (path, single_file) = (Claim::path_in(&config), config.dir.join(&config.appendfilename));
        let folder = config.appendonly.then(|| self.open_folder(&config)).transpose()?;
        let position = self.load_files(loading, &config, folder.as_ref())?;
        match folder {
            Some(folder) if !folder.files().is_empty() => keeper.resume(folder),
            Some(_claimed) => keeper.create(&config).and_then(|()| self.retire(&single_file)),
            None if self.disk.list(&path).is_ok_and(|names| !names.is_empty()) => {
                warn!("The append-only file in {path:?} is not loaded, because 'appendonly' is off");
                Ok(())
            }
            None => Ok(()),
        }
        .doing(|| format!("write the append-only file in {path:?}"))?;
        [&config.dir, &path].into_iter().for_each(|folder| Draft::remove_abandoned(&*self.disk, folder));
        self.start_keeper(keeper).and(Ok(position))
    }

    pub(super) fn start_keeper(&self, keeper: Keeper) -> Result<(), Error> {
        let thread = thread::Builder::new().name("keeper".into()).spawn(|| keeper.run());
        _ = self.keeper.set(thread.doing(|| "start the keeper".into())?.thread().clone());
        Ok(())
    }

    /// Puts what the files hold in place of a load that has failed. If that fails too, the process ends: a server that went
    /// on would save a part of the data over the whole.
    pub(super) fn restore(&self, loading: &Loading) {
        let config = self.engine.config();
        loading.clear();
        _ = self.flush_log(Duration::MAX);
        let folder = config.appendonly.then(|| self.open_folder(&config)).transpose();
        if let Err(error) = folder.and_then(|folder| self.load_files(loading, &config, folder.as_ref())) {
            tracing::error!("Exiting, since after a failed full sync the server {error}");
            std::process::exit(1);
        }
    }

    fn load_files(
        &self,
        loading: &Loading,
        config: &Config,
        folder: Option<&Folder>,
    ) -> Result<Option<Position>, Error> {
        let (snapshot, single_file) = (config.dir.join(&config.dbfilename), config.dir.join(&config.appendfilename));
        self.with_loader(loading, config, |loader| match folder {
            Some(folder) if !folder.files().is_empty() => {
                loader.log(&folder.files(), folder.whole_files()).map(|()| self.noted_position(folder))
            }
            Some(_) if self.exists(&single_file)? => loader.log(std::slice::from_ref(&single_file), 0).and(Ok(None)),
            _ if self.exists(&snapshot)? => {
                // Replicas have the expired keys too, and must be told of their deletion.
                let position = loader.position(&snapshot);
                loader.snapshot(&snapshot, position.map_or(Arrival::Snapshot, |_| Arrival::Base)).and(Ok(position))
            }
            _ => {
                info!("Starting empty: there is nothing to load in {:?}", config.dir);
                Ok(None)
            }
        })
    }

    /// DEBUG RELOAD and DEBUG LOADAOF.
    pub(super) fn load_again(&self, reload: Reload) -> Result<(), Error> {
        let config = self.engine.config();
        let failed = |action: &str| Error::new(action.into(), io::Error::other("see above"));
        if config.is_strong() {
            return Err(Error::new("reload".into(), io::Error::other("in strong mode the data is the group's")));
        }
        let loading = Loading::begin(&self.engine).ok_or_else(|| failed("load twice at once"))?;
        match reload {
            Reload::Snapshot { saves, flushes, merges } => {
                if saves {
                    self.save_here(true).map_err(|_| failed("save"))?;
                }
                if flushes {
                    loading.clear();
                }
                let is_replicated = self.engine.position().is_some();
                let arrival = if is_replicated { Arrival::Base } else { Arrival::Snapshot };
                let (path, arrival) =
                    (config.dir.join(&config.dbfilename), if merges { Arrival::Merge } else { arrival });
                self.with_loader(&loading, &config, |loader| loader.snapshot(&path, arrival))
            }
            Reload::Log => {
                self.flush_log(Duration::MAX).doing(|| "finish the append-only file".into())?;
                let folder = self.open_folder(&config)?;
                loading.clear();
                self.with_loader(&loading, &config, |loader| loader.log(&folder.files(), usize::MAX))
            }
        }
    }

    pub(super) fn open_folder(&self, config: &Config) -> Result<Folder, Error> {
        let open = || {
            let folder = Folder::open(&self.disk, self.claim(config)?, config)?;
            if folder.has_lost_its_manifest()? {
                return Err(io::Error::other("its manifest is missing: put it back, or move the folder away"));
            }
            Ok(folder)
        };
        open().doing(|| format!("open the append-only file in {:?}", Claim::path_in(config)))
    }

    pub(super) fn with_loader<R>(
        &self,
        loading: &Loading,
        config: &Config,
        load: impl FnOnce(&Loader<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let progress = Arc::new(Progress::new());
        self.state.lock().loading = Some(Arc::clone(&progress));
        let outcome = load(&Loader { loading, disk: &self.disk, config, progress: &progress });
        let (mut state, (loaded, expired)) = (self.state.lock(), loading.keys());
        (state.loading, state.status.loaded_keys, state.status.expired_keys) = (None, loaded, expired);
        drop(state);
        if outcome.is_ok() && progress.has_begun() {
            info!(
                "Loaded {} keys in {:.3} seconds",
                self.engine.key_count(),
                progress.started_at.elapsed().as_secs_f64()
            );
        }
        outcome
    }

    fn exists(&self, path: &Path) -> Result<bool, Error> {
        Ok(if_present(self.disk.open(path, Access::Read)).doing(|| format!("open {path:?}"))?.is_some())
    }

    /// Moves an old single file out of the way, lest it be loaded again one day.
    fn retire(&self, single_file: &Path) -> io::Result<()> {
        let retired = single_file.with_added_extension("converted");
        if if_present(self.disk.rename(single_file, &retired))?.is_some() {
            info!("The old append-only file is no longer needed, and is now {retired:?}");
        }
        Ok(())
    }
}
