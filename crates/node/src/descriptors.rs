//! Sharing the limit on open files between clients and the server's own needs.
//!
//! Connections never get the descriptors that saving needs. Should descriptors run out all the same, a spare one lets a
//! listener take each waiting client and tell it so.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ochre_config::{Config, SetError};
use parking_lot::Mutex;

use crate::error::{Doing, Error};
use crate::tls::Handshakes;

/// For listeners, files and the main thread's event loop.
const RESERVED: u64 = 40;
const RESERVED_PER_WORKER: u64 = 4;
/// For the connections that a worker is telling that there are too many.
const BEYOND_MAXCLIENTS: u64 = 8;

/// What the limit is raised by, if it may be, for the links of a cluster of a thousand nodes.
const FOR_THE_BUS: u64 = 2500;

static BUS_LINKS: AtomicU64 = AtomicU64::new(0);

/// While this lives, clients have one descriptor fewer.
pub(crate) struct BusLink(());

impl BusLink {
    pub(crate) fn count() -> Self {
        BUS_LINKS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for BusLink {
    fn drop(&mut self) {
        BUS_LINKS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Lowers `maxclients` to what the limit allows, with a line for the log.
pub(crate) fn fit_maxclients(config: &mut Config) -> Result<Option<String>, Error> {
    let (wanted, allowed) = (config.maxclients, raise_limit(config));
    if allowed >= wanted {
        return Ok(None);
    }
    let needed = u64::from(wanted) + reserved(config) + BEYOND_MAXCLIENTS;
    let advice = format!("'ulimit -n' is {}, and {wanted} clients need {needed}", limits().0);
    if allowed == 0 {
        return Err(io::Error::other(advice)).doing(|| "serve any client".into());
    }
    config.maxclients = allowed;
    Ok(Some(format!("maxclients is lowered to {allowed}: {advice}")))
}

/// Raises the limit as far as it goes, for a process whose clients may each need further connections.
pub(crate) fn use_all() {
    let (_, hard) = limits();
    _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
}

pub(crate) fn allow_maxclients(config: &Config) -> Result<(), SetError> {
    let allowed = raise_limit(config);
    if allowed >= config.maxclients {
        return Ok(());
    }
    let reason =
        format!("The operating system is not able to handle the specified number of clients, try with {allowed}");
    Err(SetError::failed("maxclients", reason))
}

/// How many sockets there may be to clients, admitted or not.
pub(crate) fn max_connections(config: &Config) -> u64 {
    limits().0.saturating_sub(reserved(config) + BUS_LINKS.load(Ordering::Relaxed))
}

/// A descriptor that is held for the day when there is no other.
pub(crate) struct Spare(Mutex<Option<File>>);

impl Spare {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(File::open("/dev/null").ok()))
    }

    /// Frees it for as long as `work` runs.
    pub(crate) fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut file = self.0.lock();
        *file = None;
        let outcome = work();
        *file = Self::new().0.into_inner();
        outcome
    }
}

/// Raises the limit as far as `maxclients` needs, if it may, and says how many clients it then allows.
fn raise_limit(config: &Config) -> u32 {
    let wanted = u64::from(config.maxclients) + reserved(config) + BEYOND_MAXCLIENTS + Handshakes::MAX as u64;
    let wanted = wanted + u64::from(config.cluster_enabled) * FOR_THE_BUS;
    let (soft, hard) = limits();
    if soft < wanted {
        _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard);
    }
    max_connections(config).saturating_sub(BEYOND_MAXCLIENTS).try_into().unwrap_or(u32::MAX)
}

fn reserved(config: &Config) -> u64 {
    let for_http = if config.http_port == 0 { 0 } else { ochre_web::DESCRIPTORS + config.http_bind.len() };
    RESERVED + RESERVED_PER_WORKER * config.workers as u64 + for_http as u64
}

/// The soft one and the hard one.
fn limits() -> (u64, u64) {
    getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, u64::MAX))
}
