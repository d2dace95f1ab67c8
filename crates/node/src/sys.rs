//! The allocator, and what the process asks of the operating system besides sockets and files.

pub(crate) mod allocator;
pub(crate) mod huge_pages;

use std::fs::File;
use std::io;
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use ochre_engine::CpuTime;

pub(crate) fn daemonize() -> io::Result<()> {
    Ok(nix::unistd::daemon(true, false)?)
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
