//! A key, its deadline and its value in one allocation.
//!
//! ```text
//! shape: u8 | access: u24 | lengths: 0, 2 or 8 bytes | deadline: i64, if any | key | payload | padding
//! ```
//!
//! The handle is the allocation's 48-bit address, so that a table fits eight of them and their tags in a cache line.
//! Allocations are 16-byte aligned, which leaves the handle four bits for the [`Form`] and the presence of a deadline.
//!
//! The low five bits of `shape` choose how the lengths are stored:
//!
//! | Value | Key length | Payload length |
//! | --- | --- | --- |
//! | 0 to 29 | that value | what is left of the allocation (bits 5 and 6: its size in units of 16), less the padding (bit 7: there is some, and the last byte says how much) |
//! | 30 | `u8` | `u8` |
//! | 31 | `u32` | `u32` |
//!
//! The size of the allocation follows from the lengths, rounded up to the allocator's size class. A change that stays
//! within the class happens in place. Past 1 KB an allocation is aligned to its class's step, which takes no memory, so
//! that an address alone can show that an entry is not large.
#![expect(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::num::NonZeroU32;
use std::ops::Range;
use std::{ptr, slice};

use triomphe::Arc;

use crate::large::Large;

/// A key with its value and deadline. A clone is a frozen view: later writes to either side do not show in the other.
#[repr(C, packed(2))]
pub struct Entry {
    low: u16,
    high: NonZeroU32,
}

/// What the bytes of a value that sits inside its entry mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    String,
    /// A string that was changed in place, which Redis reports as `raw` whatever it holds.
    EditedString,
    List,
    Hash,
    Set,
    IntegerSet,
    SortedSet,
}

/// Where an entry's value is.
#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    Inline(Form, &'a [u8]),
    Large(&'a Large),
}

const FORM_BITS: usize = 0b0111;
/// In place of a [`Form`]: the payload is the pointer of an `Arc<Large>`, which the entry owns.
const LARGE: usize = 0b0111;
const HAS_DEADLINE: usize = 0b1000;
const ALIGN: usize = 16;
/// A larger allocation is aligned to at least an eighth of its size, or to a page.
const MAX_LOOSE_SIZE: usize = 1024;
const PAGE: usize = 4096;

/// How much of an entry is worth prefetching, which may lie across two cache lines, and how much of a packed collection.
const PREFETCH_BYTES: usize = 48;
const PACKED_PREFETCH_BYTES: usize = 384;

const HEADER_LEN: usize = 4;
const DEADLINE_LEN: usize = size_of::<i64>();
const POINTER_LEN: usize = size_of::<usize>();
const BYTE_LENGTHS: u8 = 30;
const WORD_LENGTHS: u8 = 31;
const PADDED: u8 = 0x80;
const MAX_IMPLIED_SIZE: usize = 64;

impl Entry {
    /// The longest key, and the longest value inside an entry.
    pub const MAX_LEN: usize = u32::MAX as usize;
    /// The largest value of [`Entry::access`].
    pub const MAX_ACCESS: u32 = (1 << 24) - 1;

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        let extent = self.extent();
        // SAFETY: the extent describes this allocation, and its key is initialized.
        unsafe { slice::from_raw_parts(self.base().add(extent.key_at), extent.key_len) }
    }

    /// When the key expires, in Unix milliseconds.
    #[inline]
    pub fn deadline_ms(&self) -> Option<i64> {
        // SAFETY: with the bit set, the eight bytes before the key are the deadline.
        self.has_deadline().then(|| unsafe { self.deadline_address().read_unaligned() })
    }

    /// Sets or clears the deadline. For an entry in a table, go through the table, which indexes deadlines.
    #[inline]
    pub fn set_deadline_ms(&mut self, deadline_ms: Option<i64>) {
        match (self.has_deadline(), deadline_ms) {
            (false, None) => {}
            // SAFETY: as in `deadline_ms`, and the borrow is exclusive.
            (true, Some(deadline_ms)) => unsafe { self.deadline_address().write_unaligned(deadline_ms) },
            _ => {
                let moved = Self::allocate(self.key(), self.bits() & FORM_BITS, deadline_ms, &[self.payload()]);
                self.relocate(moved);
            }
        }
    }

    /// The 24 bits in which the keyspace notes when, or how often, the key was used.
    #[inline]
    pub fn access(&self) -> u32 {
        // SAFETY: every entry starts with an aligned, initialized header.
        u32::from_le(unsafe { self.base().cast::<u32>().read() }) >> 8
    }

    #[inline]
    pub fn set_access(&mut self, access: u32) {
        // SAFETY: as in `access`, and the borrow is exclusive. The shape byte keeps its value.
        unsafe { self.base().cast::<u32>().write((access << 8 | u32::from(self.base().read())).to_le()) }
    }

    /// Sets the access bits, if they are given and differ. A hot key's cache line thus stays shared among its readers.
    #[inline(always)]
    pub fn note_use(&mut self, access: Option<u32>) {
        if let Some(access) = access.filter(|&access| access != self.access()) {
            self.set_access(access);
        }
    }

    /// The same value and deadline under another key. A large value is shared, not copied.
    pub fn with_key(&self, key: &[u8]) -> Self {
        let mut copy = Self::allocate(key, self.bits() & FORM_BITS, self.deadline_ms(), &[self.payload()]);
        // The copy holds the same pointer, so it needs a reference of its own.
        std::mem::forget(self.shared().map(|large| Arc::clone(&large)));
        copy.set_access(self.access());
        copy
    }

    pub(crate) fn inline(key: &[u8], form: Form, payload: &[u8], deadline_ms: Option<i64>) -> Self {
        Self::allocate(key, form as usize, deadline_ms, &[payload])
    }

    pub(crate) fn large(key: &[u8], value: Large, deadline_ms: Option<i64>) -> Self {
        let address = Arc::into_raw(Arc::new(value)).expose_provenance();
        Self::allocate(key, LARGE, deadline_ms, &[&address.to_ne_bytes()])
    }

    #[inline(always)]
    pub(crate) fn body(&self) -> Body<'_> {
        let form = match self.bits() & FORM_BITS {
            0 => Form::String,
            1 => Form::EditedString,
            2 => Form::List,
            3 => Form::Hash,
            4 => Form::Set,
            5 => Form::IntegerSet,
            6 => Form::SortedSet,
            // SAFETY: the entry owns a reference to this value, and changes it only through `&mut self`.
            _ => return Body::Large(unsafe { &*self.large_address() }),
        };
        Body::Inline(form, self.payload())
    }

    /// The large value, if it is one, after parting from any frozen views of it.
    #[inline]
    pub(crate) fn large_mut(&mut self) -> Option<&mut Large> {
        let shared = self.shared()?;
        if !shared.is_unique() {
            self.set_large(Large::clone(&shared));
        }
        // SAFETY: this entry holds the only reference, and is itself borrowed exclusively.
        Some(unsafe { &mut *self.large_address().cast_mut() })
    }

    /// Whether another entry shares this one's large value.
    #[inline]
    pub fn has_views(&self) -> bool {
        self.shared().is_some_and(|shared| !shared.is_unique())
    }

    /// Replaces the value, keeping the key, the deadline and the access bits.
    pub(crate) fn set_large(&mut self, value: Large) {
        let access = self.access();
        *self = Self::large(self.key(), value, self.deadline_ms());
        self.set_access(access);
    }

    /// Replaces the value, keeping the key, the deadline and the access bits.
    #[inline]
    pub(crate) fn set_inline(&mut self, form: Form, payload: &[u8]) {
        let replaced = self.shared();
        self.set_form(form);
        drop(replaced.map(ManuallyDrop::into_inner));
        self.splice(0..self.extent().payload_len, &[payload]);
    }

    /// Replaces `range` of an inline value with the concatenation of `parts`.
    #[inline]
    pub(crate) fn splice(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let old = self.extent();
        assert!(!self.is_large() && range.start <= range.end && range.end <= old.payload_len);
        let inserted: usize = parts.iter().map(|part| part.len()).sum();
        let tail_len = old.payload_len - range.end;
        if inserted != range.len() {
            let (new, shape) = Extent::plan(old.key_len, range.start + inserted + tail_len, self.has_deadline());
            if (new.key_at, new.size()) != (old.key_at, old.size()) {
                return self.splice_elsewhere(range, parts);
            }
            // SAFETY: the payload starts where it did, and both its old and its new end are inside the allocation.
            unsafe {
                let payload = self.base().add(old.payload_at());
                ptr::copy(payload.add(range.end), payload.add(range.start + inserted), tail_len);
                new.write(shape, self.base());
            }
        }
        // SAFETY: the gap at `range.start` is now `inserted` bytes long, and `parts` cannot borrow from `self`.
        unsafe { write_parts(self.base().add(old.payload_at() + range.start), parts) }
    }

    /// Gives an inline value another form, and returns its bytes to change in place.
    #[inline(always)]
    pub(crate) fn reinterpret(&mut self, form: Form) -> &mut [u8] {
        assert!(!self.is_large());
        self.set_form(form);
        let extent = self.extent();
        // SAFETY: as in `payload`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.base().add(extent.payload_at()), extent.payload_len) }
    }

    /// The size of the entry's own allocation, without a large value.
    pub(crate) fn allocation_size(&self) -> usize {
        self.extent().size()
    }

    /// An upper bound on [`Entry::memory_bytes`], from the handle alone.
    #[inline]
    pub(crate) fn max_memory_bytes(&self) -> usize {
        let alignment = 1 << self.address().trailing_zeros();
        if self.is_large() || alignment >= PAGE { usize::MAX } else { MAX_LOOSE_SIZE.max(8 * alignment) }
    }

    /// Whether there is a deadline or a large value. Unlike the other accessors, this does not read the allocation.
    #[inline]
    pub(crate) fn may_have_deadlines(&self) -> bool {
        self.has_deadline() || self.is_large()
    }

    /// Where the allocation is.
    #[inline]
    pub fn address(&self) -> usize {
        self.base().addr()
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        crate::prefetch(self.base());
        crate::prefetch(self.base().wrapping_add(PREFETCH_BYTES - 1));
    }

    /// The addresses that a command is likely to read, from the handle alone. It will search a packed collection.
    #[inline]
    pub(crate) fn likely_span(&self) -> Range<usize> {
        let is_searched = (Form::Hash as usize..LARGE).contains(&(self.bits() & FORM_BITS));
        self.address()..self.address() + if is_searched { PACKED_PREFETCH_BYTES } else { PREFETCH_BYTES }
    }

    fn splice_elsewhere(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let payload = self.payload();
        let mut all = smallvec::SmallVec::<[&[u8]; 12]>::new();
        all.push(&payload[..range.start]);
        all.extend_from_slice(parts);
        all.push(&payload[range.end..]);
        let moved = Self::allocate(self.key(), self.bits() & FORM_BITS, self.deadline_ms(), &all);
        drop(all);
        self.relocate(moved);
    }

    #[inline]
    fn allocate(key: &[u8], form: usize, deadline_ms: Option<i64>, parts: &[&[u8]]) -> Self {
        let payload_len = parts.iter().map(|part| part.len()).sum();
        let (extent, shape) = Extent::plan(key.len(), payload_len, deadline_ms.is_some());
        let layout = extent.layout();
        // SAFETY: the layout is never empty, and the extent places every write below inside it.
        let base = unsafe {
            let base = alloc::alloc(layout);
            if base.is_null() {
                alloc::handle_alloc_error(layout);
            }
            base.cast::<u32>().write(0);
            extent.write(shape, base);
            if let Some(deadline_ms) = deadline_ms {
                base.add(extent.key_at - DEADLINE_LEN).cast::<i64>().write_unaligned(deadline_ms);
            }
            write_parts(base.add(extent.key_at), &[key]);
            write_parts(base.add(extent.payload_at()), parts);
            base
        };
        let bits = base.expose_provenance() | form | if deadline_ms.is_some() { HAS_DEADLINE } else { 0 };
        // Linux maps nothing in the first 64 KiB, and nothing above 48 bits unless a program asks for it.
        let high = u32::try_from(bits >> 16).ok().and_then(NonZeroU32::new).expect("heap addresses have 48 bits");
        Self { low: bits as u16, high }
    }

    /// Continues as `moved`, a copy of this entry that takes over its reference to a large value.
    fn relocate(&mut self, mut moved: Self) {
        moved.set_access(self.access());
        self.set_form(Form::String);
        *self = moved;
    }

    #[inline]
    fn set_form(&mut self, form: Form) {
        self.low = self.low & !(FORM_BITS as u16) | form as u16;
    }

    #[inline]
    fn bits(&self) -> usize {
        ({ self.high }.get() as usize) << 16 | usize::from(self.low)
    }

    #[inline]
    fn base(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.bits() & !(ALIGN - 1))
    }

    #[inline]
    pub(crate) fn has_deadline(&self) -> bool {
        self.bits() & HAS_DEADLINE != 0
    }

    /// Whether the value lies outside the entry. This does not read the allocation.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.bits() & FORM_BITS == LARGE
    }

    #[inline]
    fn deadline_address(&self) -> *mut i64 {
        self.base().wrapping_add(self.extent().key_at).wrapping_sub(DEADLINE_LEN).cast()
    }

    #[inline(always)]
    fn payload(&self) -> &[u8] {
        let extent = self.extent();
        // SAFETY: the extent describes this allocation, and its payload is initialized.
        unsafe { slice::from_raw_parts(self.base().add(extent.payload_at()), extent.payload_len) }
    }

    #[inline]
    fn large_address(&self) -> *const Large {
        let bytes: [u8; POINTER_LEN] = self.payload().try_into().expect("a large value's payload is a pointer");
        ptr::with_exposed_provenance(usize::from_ne_bytes(bytes))
    }

    /// The entry's own reference to its large value. Whoever drops it must also clear the form.
    #[inline]
    fn shared(&self) -> Option<ManuallyDrop<Arc<Large>>> {
        // SAFETY: the pointer came from `Arc::into_raw`, and `ManuallyDrop` leaves the count as it is.
        self.is_large().then(|| ManuallyDrop::new(unsafe { Arc::from_raw(self.large_address()) }))
    }

    #[inline(always)]
    fn extent(&self) -> Extent {
        let base = self.base();
        let fixed_len = HEADER_LEN + if self.has_deadline() { DEADLINE_LEN } else { 0 };
        // SAFETY: this reads exactly the bytes that `Extent::write` wrote for this shape.
        unsafe {
            let shape = base.read();
            let lengths = base.add(HEADER_LEN);
            match shape & WORD_LENGTHS {
                BYTE_LENGTHS => {
                    let [key_len, payload_len] = lengths.cast::<[u8; 2]>().read().map(usize::from);
                    Extent { key_at: fixed_len + 2, key_len, payload_len }
                }
                WORD_LENGTHS => {
                    let [key_len, payload_len] = lengths.cast::<[u32; 2]>().read().map(|len| len as usize);
                    Extent { key_at: fixed_len + 8, key_len, payload_len }
                }
                key_len => {
                    let (key_len, size) = (usize::from(key_len), (usize::from(shape >> 5 & 3) + 1) * ALIGN);
                    let padding = if shape & PADDED == 0 { 0 } else { usize::from(base.add(size - 1).read()) };
                    Extent { key_at: fixed_len, key_len, payload_len: size - padding - fixed_len - key_len }
                }
            }
        }
    }
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        self.with_key(self.key())
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        drop(self.shared().map(ManuallyDrop::into_inner));
        // SAFETY: `splice` keeps the size class, so this is the layout that `allocate` used.
        unsafe { alloc::dealloc(self.base(), self.extent().layout()) }
    }
}

// The handle is plain integers, so the compiler takes it to be `Send` and `Sync`. That holds if what it owns is.
const _: fn(&Arc<Large>) -> &(dyn Send + Sync) = |large| large;

/// Where the key and the payload lie in an allocation.
#[derive(Clone, Copy)]
struct Extent {
    key_at: usize,
    key_len: usize,
    payload_len: usize,
}

impl Extent {
    /// The extent for these lengths, and the low bits of its shape byte.
    #[inline]
    fn plan(key_len: usize, payload_len: usize, has_deadline: bool) -> (Self, u8) {
        let fixed_len = HEADER_LEN + if has_deadline { DEADLINE_LEN } else { 0 };
        let longest = key_len.max(payload_len);
        assert!(longest <= Entry::MAX_LEN);
        let (shape, lengths_len) =
            if key_len < usize::from(BYTE_LENGTHS) && fixed_len + key_len + payload_len <= MAX_IMPLIED_SIZE {
                (key_len as u8, 0)
            } else if longest <= usize::from(u8::MAX) {
                (BYTE_LENGTHS, 2)
            } else {
                (WORD_LENGTHS, 8)
            };
        (Self { key_at: fixed_len + lengths_len, key_len, payload_len }, shape)
    }

    /// Stores the lengths.
    ///
    /// # Safety
    /// `base` must be a writable allocation of [`Extent::layout`], and `shape` what [`Extent::plan`] gave.
    #[inline]
    unsafe fn write(self, mut shape: u8, base: *mut u8) {
        // SAFETY: `plan` left room for the lengths after the header, and the padding is inside the allocation.
        unsafe {
            match shape {
                BYTE_LENGTHS => {
                    base.add(HEADER_LEN).cast::<[u8; 2]>().write([self.key_len as u8, self.payload_len as u8])
                }
                WORD_LENGTHS => {
                    base.add(HEADER_LEN).cast::<[u32; 2]>().write([self.key_len as u32, self.payload_len as u32])
                }
                _ => {
                    let size = self.size();
                    shape |= ((size / ALIGN - 1) as u8) << 5;
                    if size > self.end() {
                        shape |= PADDED;
                        base.add(size - 1).write((size - self.end()) as u8);
                    }
                }
            }
            base.write(shape);
        }
    }

    #[inline]
    fn payload_at(self) -> usize {
        self.key_at + self.key_len
    }

    #[inline]
    fn end(self) -> usize {
        self.payload_at() + self.payload_len
    }

    #[inline]
    fn size(self) -> usize {
        size_class(self.end())
    }

    #[inline]
    fn layout(self) -> Layout {
        let size = self.size();
        let align = if size <= MAX_LOOSE_SIZE { ALIGN } else { PAGE.min(size.next_power_of_two() / 8) };
        Layout::from_size_align(size, align).expect("two 32-bit lengths fit an allocation")
    }
}

/// What jemalloc really hands out for a request of `len` bytes: steps of 16, then four steps for each doubling.
#[inline]
pub fn size_class(len: usize) -> usize {
    let step = (len.next_power_of_two() / 8).max(ALIGN);
    (len + step - 1) & !(step - 1)
}

/// # Safety
/// `target` must have room for all of `parts`, and overlap none of them.
#[inline]
unsafe fn write_parts(mut target: *mut u8, parts: &[&[u8]]) {
    for part in parts {
        // SAFETY: the caller's promise.
        unsafe {
            ptr::copy_nonoverlapping(part.as_ptr(), target, part.len());
            target = target.add(part.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_bytes(rng: &mut fastrand::Rng, max_len: usize) -> Vec<u8> {
        (0..rng.usize(..=max_len)).map(|_| rng.u8(..)).collect()
    }

    #[test]
    fn the_handle_and_a_common_entry_are_small() {
        assert_eq!(size_of::<Option<Entry>>(), 6);
        assert_eq!(Entry::inline(&[0; 12], Form::String, &[0; 32], None).allocation_size(), 48);
    }

    #[test]
    fn random_edits_match_a_vector_across_every_shape() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..600 {
            let max_len = [8, 40, 300][round % 3];
            let key = random_bytes(&mut rng, max_len);
            let (mut model, mut deadline_ms, access) = (Vec::new(), None, rng.u32(..=Entry::MAX_ACCESS));
            let mut entry = Entry::inline(&key, Form::List, &[], None);
            entry.set_access(access);
            for _ in 0..60 {
                if rng.u8(..5) == 0 {
                    deadline_ms = rng.bool().then(|| rng.i64(..));
                    entry.set_deadline_ms(deadline_ms);
                } else {
                    let start = rng.usize(..=model.len());
                    let range = start..rng.usize(start..=model.len());
                    let (first, second) = (random_bytes(&mut rng, max_len / 2), random_bytes(&mut rng, 3));
                    entry.splice(range.clone(), &[&first, &second]);
                    model.splice(range, first.into_iter().chain(second));
                }
                assert!(matches!(entry.body(), Body::Inline(Form::List, payload) if payload == model));
                assert_eq!((entry.key(), entry.deadline_ms(), entry.access()), (&key[..], deadline_ms, access));
            }
        }
    }

    #[test]
    fn a_large_value_is_freed_with_its_last_view() {
        let bytes = Arc::new(vec![7; 100]);
        let mut entry = Entry::large(b"key", Large::String(crate::SharedBytes(bytes.clone())), None);
        let view = entry.with_key(b"view");
        entry.set_deadline_ms(Some(5));
        assert_eq!(Arc::count(&bytes), 2);
        assert!(entry.large_mut().is_some());
        assert_eq!(Arc::count(&bytes), 3);
        entry.set_inline(Form::String, b"small");
        assert_eq!((Arc::count(&bytes), entry.deadline_ms()), (2, Some(5)));
        drop(view);
        assert_eq!(Arc::count(&bytes), 1);
    }
}
