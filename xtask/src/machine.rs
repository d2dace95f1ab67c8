//! Cores, and what Linux knows about a server's process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use ochre_testkit::Server;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The two cores that the benchmark uses.
pub(crate) struct Cores {
    pub(crate) server: usize,
    pub(crate) load: usize,
}

impl Cores {
    /// Avoids two threads of one physical core, where there is a choice.
    pub(crate) fn find() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let cores: Vec<_> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let [server, next, ..] = cores[..] else { bail!("the benchmark needs two cores") };
        let siblings = |core| fs::read(format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")).ok();
        Ok(Self { server, load: cores.into_iter().find(|&core| siblings(core) != siblings(server)).unwrap_or(next) })
    }

    pub(crate) fn both(&self) -> [usize; 2] {
        [self.server, self.load]
    }
}

/// Runs `work`, and any process that it starts, on these cores only.
pub(crate) fn on_cores<T>(cores: &[usize], work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let before = sched_getaffinity(THIS_THREAD)?;
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    sched_setaffinity(THIS_THREAD, &set)?;
    let outcome = work();
    sched_setaffinity(THIS_THREAD, &before)?;
    outcome
}

/// User and system time of all its threads, those that have ended included, to the nanosecond.
pub(crate) fn cpu_time(server: &Server) -> anyhow::Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(server.pid().try_into()?))?.now()?.into())
}

pub(crate) fn resident_bytes(server: &Server) -> anyhow::Result<f64> {
    memory_bytes(&server.pid().to_string(), "Rss")
}

pub(crate) fn peak_resident_bytes(server: &Server) -> anyhow::Result<f64> {
    size_in(&format!("/proc/{}/status", server.pid()), "VmHWM")
}

/// The memory of a server and of the children that it has forked, with each page that they share counted once.
pub(crate) fn family_bytes(server: &Server) -> anyhow::Result<f64> {
    let pid = server.pid().to_string();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    // A child may end at any moment, and the parent then has all the shared pages, so only its own ones are added.
    let own: f64 = children.split_whitespace().filter_map(|child| memory_bytes(child, "Private_Dirty").ok()).sum();
    Ok(own + resident_bytes(server)?)
}

pub(crate) fn threads(server: &Server) -> anyhow::Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/task", server.pid()))?.count())
}

pub(crate) fn descriptors(server: &Server) -> anyhow::Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", server.pid()))?.count())
}

fn memory_bytes(pid: &str, name: &str) -> anyhow::Result<f64> {
    // Unlike the figures in `status`, these are counted when they are read.
    size_in(&format!("/proc/{pid}/smaps_rollup"), name)
}

fn size_in(path: &str, name: &str) -> anyhow::Result<f64> {
    let summary = fs::read_to_string(path)?;
    let kilobytes = field(&summary, name).and_then(|size| size.strip_suffix(" kB")).context("no resident size")?;
    Ok(kilobytes.parse::<f64>()? * 1024.0)
}

pub(crate) fn description() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    format!("{}, {cores} cores", field(&processors, "model name").unwrap_or(std::env::consts::ARCH))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}
