//! Puts the parts of the heap that are wholly in use on huge pages, which saves a lookup most of its page walks.
//!
//! Redis must avoid huge pages, since after a fork each write would copy one. ochre never forks. Having the allocator ask
//! for them all the same lost: a page that is partly in use would count in full. Here only 2 MB that are all resident are
//! merged, so the process does not grow, and the kernel splits a page again when the allocator gives a part of it back.
#![expect(unsafe_code)]

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use nix::libc;

use super::allocator;

#[derive(Default)]
pub(crate) struct Merger {
    /// The bytes in use at the last pass, and when that was.
    last: Option<(u64, Instant)>,
}

const PAGE_BYTES: usize = 4096;
const HUGE_BYTES: usize = 2 << 20;
/// Since Linux 6.1. An older one refuses it, as does one with other page sizes.
const MADV_COLLAPSE: libc::c_int = 25;
/// A smaller heap fits the processor's table of translations well enough.
const MIN_HEAP_BYTES: u64 = 16 << 20;
const REST: Duration = Duration::from_millis(250);
/// A heap that keeps its size may still have had pages split.
const MAX_AGE: Duration = Duration::from_secs(30);
/// The rest after a pass is at least this many times as long as the pass.
const LAZINESS: u32 = 20;

impl Merger {
    /// Says how long to rest.
    pub(crate) fn pass(&mut self) -> Duration {
        let (used, start) = (allocator::used_bytes(), Instant::now());
        let is_current = |(then, at): (u64, Instant)| used.abs_diff(then) < used / 64 && at.elapsed() < MAX_AGE;
        if used < MIN_HEAP_BYTES || self.last.is_some_and(is_current) {
            return REST;
        }
        self.last = Some((used, start));
        _ = merge_all();
        REST.max(start.elapsed() * LAZINESS)
    }
}

fn merge_all() -> io::Result<()> {
    if fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")?.contains("[never]") {
        return Ok(());
    }
    for mapping in fs::read_to_string("/proc/self/maps")?.lines().filter_map(anonymous_range) {
        let starts = mapping.start.next_multiple_of(HUGE_BYTES)..mapping.end.saturating_sub(HUGE_BYTES - 1);
        starts.step_by(HUGE_BYTES).for_each(merge_if_resident);
    }
    Ok(())
}

fn anonymous_range(line: &str) -> Option<Range<usize>> {
    let [range, "rw-p", _, _, "0"] = Vec::from_iter(line.split_whitespace())[..] else { return None };
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

fn merge_if_resident(start: usize) {
    let (address, mut residency) = (ptr::without_provenance_mut(start), [0; HUGE_BYTES / PAGE_BYTES]);
    // SAFETY: `mincore` writes one byte for each page, and no page is smaller than `PAGE_BYTES`. Neither call changes what
    // memory holds, and both just fail for a range that has been unmapped meanwhile.
    unsafe {
        if libc::mincore(address, HUGE_BYTES, residency.as_mut_ptr()) == 0 && residency.iter().all(|it| it & 1 == 1) {
            libc::madvise(address, HUGE_BYTES, MADV_COLLAPSE);
        }
    }
}
