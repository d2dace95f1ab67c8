//! What the engine needs from the process around it.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use ochre_config::{Config, Declaration, SetError};

use crate::migration::SlotMigration;
use crate::routing::Endpoint;

/// The defaults suit an engine that is driven directly, with no event loop, sockets or files.
pub trait Host: Send + Sync {
    /// The time since the Unix epoch.
    fn wall_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The time since some fixed moment. It never goes back.
    fn monotonic_time(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    /// What times commands. The engine asks once.
    fn cycle_counter(&self) -> quanta::Clock {
        quanta::Clock::new()
    }

    /// Blocks this thread.
    fn sleep(&self, duration: Duration) {
        self.hand_off();
        std::thread::sleep(duration);
    }

    /// This thread is about to block or compute for long: let another one serve its other connections.
    fn hand_off(&self) {}

    /// Puts new parameters into effect, or leaves the old ones. `named` is what the client set, changed or not.
    fn reconfigure(&self, _old: &Config, _new: &Config, _named: &[&[u8]]) -> Result<(), SetError> {
        Ok(())
    }

    fn config_file(&self) -> Option<&Path> {
        None
    }

    /// Writes the parameters to [`Host::config_file`].
    fn rewrite_config(&self, _config: &Config) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// An error names the file and the cause.
    fn read_acl_file(&self, _path: &Path) -> Result<Vec<Declaration>, String> {
        Err("this server has no files".into())
    }

    fn write_acl_file(&self, _path: &Path, _text: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The bytes that are allocated now. Every write asks while there is a limit.
    fn used_bytes(&self) -> u64 {
        0
    }

    /// The part of those that commands have taken since their hand-offs, and may yet give back.
    fn scratch_bytes(&self) -> u64 {
        0
    }

    /// This may take tens of microseconds.
    fn memory(&self) -> Memory {
        Memory::default()
    }

    /// How full, from 0 to 1, the pages are in which a live allocation lies.
    fn fullness(&self, _address: usize) -> f32 {
        1.0
    }

    /// Gives free pages back to the system.
    fn purge(&self) {}

    fn allocator_report(&self) -> String {
        String::new()
    }

    fn cpu_time(&self) -> CpuTime {
        CpuTime::default()
    }

    /// Sends requests to another server, and blocks until they are answered.
    fn exchange(&self, _exchange: Exchange<'_>, _config: Arc<Config>) -> ExchangeOutcome {
        (Vec::new(), Some(ExchangeError::Writing))
    }

    /// Has a move of slots made in the background. This is called under locks.
    fn export_slots(&self, _migration: Arc<SlotMigration>, _target: Endpoint) {}

    /// How many connections are kept for further exchanges.
    fn idle_connections(&self) -> usize {
        0
    }

    /// Ends the process in an orderly way, soon after this returns.
    fn shut_down(&self) {}
}

/// Requests that are each answered by one line.
pub struct Exchange<'a> {
    pub host: &'a [u8],
    /// Absent if the client has named none that exists.
    pub port: Option<u16>,
    /// Commands that must have succeeded on the connection.
    pub preamble: Vec<Vec<u8>>,
    pub requests: Vec<u8>,
    pub count: usize,
    /// The longest time without progress.
    pub timeout: Duration,
}

/// The replies that came, each a success or the text of an error, and what kept the rest away.
pub type ExchangeOutcome = (Vec<Result<(), Vec<u8>>>, Option<ExchangeError>);

pub enum ExchangeError {
    Refused(Vec<u8>),
    Writing,
    Reading,
}

/// A [`Host`] with all the defaults.
pub struct Embedded;

impl Host for Embedded {}

#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// What the allocator has handed out.
    pub allocated_bytes: u64,
    /// What the allocator holds in pages with live data.
    pub active_bytes: u64,
    /// Free pages that it has yet to give back.
    pub dirty_bytes: u64,
    /// All that it holds, its own records included.
    pub held_bytes: u64,
    /// What the process holds in RAM.
    pub resident_bytes: u64,
    /// The RAM of the machine.
    pub system_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}
