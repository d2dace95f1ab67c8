//! The allocator, and what the process asks of the operating system besides sockets and files.

pub(crate) mod allocator;

use std::fs::File;
use std::io;
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::{TimeVal, TimeValLike};
use ochre_engine::CpuTime;

/// Descriptors for listeners, event loops and files, beside those of clients.
const RESERVED_DESCRIPTORS: u64 = 256;

pub(crate) fn daemonize() -> io::Result<()> {
    Ok(nix::unistd::daemon(true, false)?)
}

/// Raises the limit on open files as far as `max_clients` needs, if it may.
pub(crate) fn allow_descriptors(max_clients: u32) {
    let needed = u64::from(max_clients) + RESERVED_DESCRIPTORS;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    if soft < needed && (setrlimit(Resource::RLIMIT_NOFILE, needed.min(hard), hard).is_err() || hard < needed) {
        tracing::warn!(
            "maxclients {max_clients} needs {needed} open files, but the limit is {hard}: raise 'ulimit -n'"
        );
    }
}

/// Linux starts writing a range's dirty pages when told that they are not needed, and does not wait for them.
pub(crate) fn start_writeback(file: &File, offset: u64, len: u64) {
    _ = posix_fadvise(file, offset as _, len as _, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

pub(crate) fn cpu_time() -> CpuTime {
    let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds().unsigned_abs());
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage
        .map(|usage| CpuTime { user: duration(usage.user_time()), system: duration(usage.system_time()) })
        .unwrap_or_default()
}
