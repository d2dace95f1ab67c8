//! The engine's view of this process.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, io};

use ochre_config::{Config, Declaration, SetError};
use ochre_engine::{CpuTime, Endpoint, Engine, Exchange, ExchangeOutcome, Host, Memory, SlotMigration};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::Notify;

use crate::listeners::Listeners;
use crate::persistence::{LocalDisk, Persistence};
use crate::sys::allocator;
use crate::{descriptors, exchanges, logging, migration, sys, tls, workers};

pub(crate) struct Process {
    config_file: Option<PathBuf>,
    listeners: Mutex<Option<Listeners>>,
    persistence: OnceLock<Arc<Persistence>>,
    shutdown: Notify,
}

impl Process {
    pub(crate) fn new(config_file: Option<PathBuf>) -> Self {
        Self { config_file, listeners: Mutex::default(), persistence: OnceLock::new(), shutdown: Notify::new() }
    }

    /// Gives an engine its files.
    pub(crate) fn persist(&self, engine: &Arc<Engine>) -> &Arc<Persistence> {
        self.persistence.get_or_init(|| Persistence::attach(engine, Arc::new(LocalDisk)))
    }

    pub(crate) fn listen(&self, listeners: Listeners) {
        *self.listeners.lock() = Some(listeners);
    }

    pub(crate) async fn shutdown_requested(&self) {
        self.shutdown.notified().await;
    }
}

/// Naming any TLS parameter reads the files again, since they may have changed though their paths have not.
fn reload_tls(config: &Config, named: &[&[u8]]) -> Result<Option<Arc<ServerConfig>>, SetError> {
    let mut names = named.iter().map(|name| name.to_ascii_lowercase());
    let Some(name) = names.find(|name| name.starts_with(b"tls-")) else { return Ok(None) };
    tls::server_config(config).map_err(|error| {
        tracing::warn!("CONFIG SET: {error}");
        SetError::failed(name, "Unable to update TLS configuration. Check server logs.")
    })
}

impl Host for Process {
    fn hand_off(&self) {
        workers::hand_off();
    }

    fn reconfigure(&self, old: &Config, new: &Config, named: &[&[u8]]) -> Result<(), SetError> {
        if new.maxclients > old.maxclients {
            descriptors::allow_maxclients(new)?;
        }
        let tls = reload_tls(new, named)?;
        let persistence = self.persistence.get().expect("clients come after the files");
        let claim = persistence.prepare(old, new)?;
        if new.dir != old.dir {
            env::set_current_dir(&new.dir).map_err(|error| SetError::failed("dir", error.to_string()))?;
        }
        if let Some(listeners) = &mut *self.listeners.lock()
            && let Err(error) = listeners.reconfigure(old, new, tls)
        {
            tracing::warn!("CONFIG SET: {error}");
            _ = env::set_current_dir(&old.dir);
            return Err(if new.port != old.port {
                SetError::failed("port", "Unable to listen on this port")
            } else if new.tls_port != old.tls_port {
                SetError::failed("tls-port", "Unable to listen on this port. Check server logs.")
            } else {
                SetError::failed("bind", "Failed to bind to specified addresses.")
            });
        }
        logging::set_level(new.loglevel);
        persistence.reconfigure(old, new, claim);
        Ok(())
    }

    fn config_file(&self) -> Option<&Path> {
        self.config_file.as_deref()
    }

    fn rewrite_config(&self, config: &Config) -> io::Result<()> {
        ochre_config::rewrite(config, self.config_file().ok_or(io::ErrorKind::NotFound)?)
    }

    fn read_acl_file(&self, path: &Path) -> Result<Vec<Declaration>, String> {
        workers::hand_off();
        ochre_config::read_acl_file(path)
    }

    fn write_acl_file(&self, path: &Path, text: &[u8]) -> io::Result<()> {
        ochre_config::write_acl_file(path, text)
    }

    fn used_bytes(&self) -> u64 {
        allocator::used_bytes()
    }

    fn scratch_bytes(&self) -> u64 {
        allocator::scratch_bytes()
    }

    fn memory(&self) -> Memory {
        allocator::memory()
    }

    fn fullness(&self, address: usize) -> f32 {
        allocator::fullness(address)
    }

    fn purge(&self) {
        allocator::purge();
    }

    fn allocator_report(&self) -> String {
        allocator::report()
    }

    fn cpu_time(&self) -> CpuTime {
        sys::cpu_time()
    }

    fn exchange(&self, exchange: Exchange<'_>, config: Arc<Config>) -> ExchangeOutcome {
        exchanges::exchange(exchange, config)
    }

    fn export_slots(&self, migration: Arc<SlotMigration>, target: Endpoint) {
        migration::start(self.persistence.get().expect("clients come after the files"), migration, target);
    }

    fn idle_connections(&self) -> usize {
        exchanges::idle_connections()
    }

    fn shut_down(&self) {
        self.shutdown.notify_one();
    }
}
