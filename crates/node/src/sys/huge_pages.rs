//! Puts the parts of the heap that are in use on huge pages, which shortens a lookup's page walks.
//!
//! Redis must avoid huge pages, since after a fork each write would copy one. ochre never forks. Having the allocator ask
//! for them all the same lost: a page that is partly in use would count in full. Here only 2 MB that are nearly all
//! resident are merged, so the process hardly grows, and the kernel splits a page again when the allocator gives a part
//! of it back.
//!
//! A merge copies the 2 MB, and whoever needs them or a new page waits meanwhile. So a heap that is changing its size is
//! left alone, and on a busy server merges take a two-thousandth of the time.
#![expect(unsafe_code)]

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use nix::libc;

use super::{allocator, cpu_time};

#[derive(Default)]
pub(crate) struct Merger {
    /// The bytes in use at the last look.
    used_bytes: u64,
    /// The same at the start of the last round, and when that was.
    last_round: Option<(u64, Instant)>,
    /// Where the rest of this round's huge pages would start.
    starts: Vec<usize>,
    /// Where gaps have been filled. The allocator takes them for free, so filling more would undo its purges bit by bit.
    filled: HashSet<usize>,
    /// When the last rest began, and the process's CPU time then.
    rested_at: Option<(Instant, Duration)>,
    /// No step of a busy server starts before this.
    next_busy_step: Option<Instant>,
}

const PAGE_BYTES: usize = 4096;
const HUGE_BYTES: usize = 2 << 20;
/// The allocator leaves a few gaps nearly everywhere. Filling them adds at most this many to each 512.
const MAX_MISSING_PAGES: usize = 16;
/// Since Linux 6.1. An older one refuses it, as does one with other page sizes.
const MADV_COLLAPSE: libc::c_int = 25;
/// A smaller heap fits the processor's table of translations well enough.
const MIN_HEAP_BYTES: u64 = 16 << 20;
const REST: Duration = Duration::from_millis(250);
/// Long enough to tell whether the server is busy.
const GLANCE: Duration = Duration::from_millis(5);
/// A heap that keeps its size may still have had pages split.
const MAX_AGE: Duration = Duration::from_secs(60);
/// A step goes on for this long through parts that need no merge.
const STEP: Duration = Duration::from_micros(200);
/// On a busy server, the rest after a step is this many times as long as the step.
const LAZINESS: u32 = 2000;

impl Merger {
    /// Says how long to rest.
    pub(crate) fn pass(&mut self) -> Duration {
        let used_bytes = allocator::used_bytes();
        let is_near = |bytes: u64| used_bytes.abs_diff(bytes) < used_bytes / 64;
        if !is_near(std::mem::replace(&mut self.used_bytes, used_bytes)) || used_bytes < MIN_HEAP_BYTES {
            return REST;
        }
        if self.starts.is_empty() {
            if self.last_round.is_some_and(|(bytes, at)| is_near(bytes) && at.elapsed() < MAX_AGE) {
                return REST;
            }
            (self.last_round, self.starts) = (Some((used_bytes, Instant::now())), all_starts().unwrap_or_default());
        }
        let is_idle = self.rested_at.is_some_and(|(at, cpu)| used_cpu().saturating_sub(cpu) < at.elapsed() / 10);
        let start = Instant::now();
        if is_idle || self.next_busy_step.is_none_or(|next| start >= next) {
            while let Some(address) = self.starts.pop_if(|_| start.elapsed() < STEP) {
                let max_missing = if self.filled.contains(&address) { 0 } else { MAX_MISSING_PAGES };
                if let Some(missing) = missing_pages(address).filter(|&missing| missing <= max_missing) {
                    merge(address);
                    self.filled.extend((missing > 0).then_some(address));
                }
            }
            self.next_busy_step = Some(start + start.elapsed() * LAZINESS);
        }
        self.rested_at = Some((Instant::now(), used_cpu()));
        if is_idle { GLANCE } else { REST }
    }
}

fn used_cpu() -> Duration {
    let time = cpu_time();
    time.user + time.system
}

fn all_starts() -> io::Result<Vec<usize>> {
    if fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")?.contains("[never]") {
        return Ok(Vec::new());
    }
    let maps = fs::read_to_string("/proc/self/maps")?;
    let starts = |mapping: Range<usize>| {
        (mapping.start.next_multiple_of(HUGE_BYTES)..mapping.end.saturating_sub(HUGE_BYTES - 1)).step_by(HUGE_BYTES)
    };
    Ok(maps.lines().filter_map(anonymous_range).flat_map(starts).collect())
}

fn anonymous_range(line: &str) -> Option<Range<usize>> {
    let [range, "rw-p", _, _, "0"] = Vec::from_iter(line.split_whitespace())[..] else { return None };
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

/// `None` if the range has been unmapped meanwhile.
fn missing_pages(start: usize) -> Option<usize> {
    let mut residency = [0; HUGE_BYTES / PAGE_BYTES];
    // SAFETY: it writes one byte for each page, and no page is smaller than `PAGE_BYTES`.
    let status = unsafe { libc::mincore(ptr::without_provenance_mut(start), HUGE_BYTES, residency.as_mut_ptr()) };
    (status == 0).then(|| residency.iter().filter(|&it| it & 1 == 0).count())
}

fn merge(start: usize) {
    // SAFETY: this does not change what memory holds, and just fails for a range that has been unmapped.
    unsafe { libc::madvise(ptr::without_provenance_mut(start), HUGE_BYTES, MADV_COLLAPSE) };
}
