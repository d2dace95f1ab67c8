//! jemalloc, with a count of the bytes that it has handed out.
//!
//! jemalloc's own total takes tens of microseconds to read and includes the slots in threads' caches, so it cannot judge
//! single requests. Here each thread adds up its size classes, and passes the sum on when it has moved by [`STEP`].
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, Ordering};

use ochre_engine::Memory;
use ochre_values::size_class;
use tikv_jemalloc_ctl::{background_thread, epoch, raw, stats, stats_print};
use tikv_jemalloc_sys::{mallctl, mallctlbymib};
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

/// How far the total may be off for each other thread.
const STEP: isize = 16 * 1024;
/// Added to the sum of a thread that is starting or ending, so that each change is passed on at once.
const UNSETTLED: isize = isize::MAX / 2;

#[repr(align(128))]
struct Total(AtomicIsize);

static TOTAL: Total = Total(AtomicIsize::new(0));
/// The part of that which threads have taken since they began a long command.
static SCRATCH_TOTAL: Total = Total(AtomicIsize::new(0));

/// Passes a thread's sum on when the thread ends.
struct Farewell;

thread_local! {
    static SUM: Cell<isize> = const { Cell::new(UNSETTLED) };
    static SCRATCH: Cell<Option<isize>> = const { Cell::new(None) };
    static FAREWELL: Farewell = const { Farewell };
}

#[inline]
pub(crate) fn used_bytes() -> u64 {
    (TOTAL.0.load(Ordering::Relaxed) + settled(SUM.get())).max(0) as u64
}

pub(crate) fn scratch_bytes() -> u64 {
    SCRATCH_TOTAL.0.load(Ordering::Relaxed).max(0) as u64
}

/// Counts what the calling thread takes as scratch, until [`end_scratch`].
pub(crate) fn begin_scratch() {
    SCRATCH.set(SCRATCH.get().or(Some(0)));
}

#[inline]
pub(crate) fn end_scratch() {
    if let Some(bytes) = SCRATCH.get() {
        SCRATCH.set(None);
        SCRATCH_TOTAL.0.fetch_sub(bytes.max(0), Ordering::Relaxed);
    }
}

/// Has freed pages returned to the system even while no thread allocates. This starts threads, so it follows any fork.
pub(crate) fn tune() {
    // Where jemalloc has no background threads, allocating threads return the pages.
    _ = background_thread::write(true);
}

/// Makes the calling thread take each slot from the pages, not from among those that it has just freed.
pub(crate) fn bypass_cache() {
    // SAFETY: the setting is a `bool`.
    _ = unsafe { raw::write(b"thread.tcache.enabled\0", false) };
}

pub(crate) fn memory() -> Memory {
    _ = epoch::advance();
    // SAFETY: both are a `size_t`. Arena 4096 stands for all.
    let [dirty_pages, page_bytes] = [&b"stats.arenas.4096.pdirty\0"[..], b"arenas.page\0"]
        .map(|name| unsafe { raw::read::<usize>(name) }.unwrap_or_default() as u64);
    Memory {
        allocated_bytes: stats::allocated::read().unwrap_or_default() as u64,
        active_bytes: stats::active::read().unwrap_or_default() as u64,
        dirty_bytes: dirty_pages * page_bytes,
        held_bytes: stats::resident::read().unwrap_or_default() as u64,
        resident_bytes: memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64),
        system_bytes: nix::sys::sysinfo::sysinfo().map_or(0, |info| info.ram_total()),
    }
}

/// Gives all free pages back to the system.
pub(crate) fn purge() {
    // SAFETY: the name ends with a zero, and this control takes and gives nothing.
    unsafe { mallctl(c"arena.4096.purge".as_ptr(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), 0) };
}

/// The share of slots that are taken in the run of pages around a live allocation.
pub(crate) fn fullness(mut address: usize) -> f32 {
    static QUERY: LazyLock<[usize; 3]> = LazyLock::new(|| {
        let mut mib = [0; 3];
        raw::name_to_mib(b"experimental.utilization.batch_query\0", &mut mib).expect("jemalloc has this control");
        mib
    });
    let mut answer = [0usize; 3];
    let mut len = size_of_val(&answer);
    // SAFETY: the control takes one pointer, which it only looks up, and writes three `size_t`s.
    unsafe {
        let (input, output) = ((&raw mut address).cast(), (&raw mut answer).cast());
        mallctlbymib(QUERY.as_ptr(), QUERY.len(), output, &raw mut len, input, size_of::<usize>());
    }
    let [free, slots, _] = answer;
    1.0 - free as f32 / slots.max(1) as f32
}

pub(crate) fn report() -> String {
    let mut text = Vec::new();
    _ = stats_print::stats_print(&mut text, stats_print::Options::default());
    String::from_utf8_lossy(&text).into_owned()
}

// SAFETY: each call goes to jemalloc unchanged. Counting allocates nothing through this allocator, and cannot panic.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { Jemalloc.alloc(layout) }, class_of(layout.size()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { Jemalloc.alloc_zeroed(layout) }, class_of(layout.size()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-class_of(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { Jemalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        counted(unsafe { Jemalloc.realloc(block, layout, size) }, class_of(size) - class_of(layout.size()))
    }
}

#[inline(always)]
fn class_of(size: usize) -> isize {
    (if size <= 128 { size.next_multiple_of(16) } else { size_class(size) }) as isize
}

#[inline(always)]
fn counted(block: *mut u8, change: isize) -> *mut u8 {
    if !block.is_null() {
        count(change);
    }
    block
}

#[inline(always)]
fn count(change: isize) {
    match SUM.get().wrapping_add(change) {
        sum if (-STEP..STEP).contains(&sum) => SUM.set(sum),
        sum => pass_on(sum),
    }
}

#[cold]
fn pass_on(sum: isize) {
    if let Some(old) = SCRATCH.get() {
        let new = old + settled(sum);
        SCRATCH.set(Some(new));
        SCRATCH_TOTAL.0.fetch_add(new.max(0) - old.max(0), Ordering::Relaxed);
    }
    TOTAL.0.fetch_add(settled(sum), Ordering::Relaxed);
    SUM.set(if FAREWELL.try_with(|_| ()).is_ok() { 0 } else { UNSETTLED });
}

#[inline]
fn settled(sum: isize) -> isize {
    if sum > UNSETTLED / 2 { sum - UNSETTLED } else { sum }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        pass_on(SUM.get());
    }
}
