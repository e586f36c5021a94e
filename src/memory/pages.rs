//! Zeroed, cache-line-aligned memory that sits on huge pages when it is large.
//!
//! Filters, memtables and the block cache are probed at random, and on ordinary pages each probe
//! also misses the TLB.
//!
//! Safety argument: `start..start + len` lies inside the allocation that `owner` keeps alive and
//! that never moves, and nothing reaches it except through `start`. A `Pages` is used in one of two
//! ways for all its life:
//!
//! - Through `Deref` and `DerefMut`. The slices borrow `self`, so the rules of `Box<[u8]>` apply.
//! - Through `raw_parts`, by `Arena`, `MappedVec` and `AtomicWords`. Each keeps its `Pages` private,
//!   never derefs it while it is shared, and orders its own accesses: the first two as their modules
//!   say, and `AtomicWords` by making every access atomic.
//!
//! Prefaulting passes only an address to the system, which reads and changes no byte.

use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::AtomicU32;

use memmap2::{MmapMut, MmapRaw};

use super::CACHE_LINE_BYTES;
use crate::error::{Error, Result};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From this size on, a buffer that fills gradually is mapped, so that its unused part takes no memory.
const MIN_SPARSE_BYTES: usize = 64 << 10;

/// A fixed-size buffer. Large ones take physical memory only as they are touched.
pub(crate) struct Pages {
    start: *mut u8,
    len: usize,
    owner: Owner,
}

enum Owner {
    Heap { _bytes: Vec<u8> },
    Map(MmapRaw),
}

// SAFETY: the buffer is owned exclusively, like a `Box<[u8]>`.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives only shared slices, or a raw pointer whose users order their
// accesses themselves; see the module's argument.
unsafe impl Sync for Pages {}

impl Pages {
    /// For contents that are used all at once. Fails if the system will not give that much memory.
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        if len < HUGE_PAGE_BYTES / 2 { Ok(Self::on_heap(len)) } else { Self::on_huge_pages(len) }
    }

    /// For contents that may stay small. It takes memory a small page at a time, and gives all of it
    /// back to the system when it is dropped.
    pub(crate) fn sparse(len: usize) -> Result<Self> {
        if len < MIN_SPARSE_BYTES {
            return Ok(Self::on_heap(len));
        }
        let map = map(len)?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::NoHugePage);
        Ok(Self { start: map.as_mut_ptr(), len, owner: Owner::Map(map) })
    }

    fn on_heap(len: usize) -> Self {
        let mut heap = vec![0u8; len + CACHE_LINE_BYTES];
        let base = heap.as_mut_ptr();
        let padding = base.addr().wrapping_neg() % CACHE_LINE_BYTES;
        Self { start: base.wrapping_add(padding), len, owner: Owner::Heap { _bytes: heap } }
    }

    fn on_huge_pages(len: usize) -> Result<Self> {
        // A last part that nearly fills a huge page gets one. A shorter one stays on small pages.
        let nearly_whole_pages = len.saturating_add(HUGE_PAGE_BYTES / 3) / HUGE_PAGE_BYTES;
        let advised_len = len.max(nearly_whole_pages * HUGE_PAGE_BYTES);
        let map = map(advised_len.saturating_add(HUGE_PAGE_BYTES))?;
        let padding = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, padding, advised_len);
        Ok(Self { start: map.as_mut_ptr().wrapping_add(padding), len, owner: Owner::Map(map) })
    }

    /// Has the system supply the memory behind `range` now, where it can. No byte changes.
    pub(super) fn prefault(&self, range: Range<usize>) {
        let Owner::Map(map) = &self.owner else { return };
        let padding = self.start.addr() - map.as_ptr().addr();
        // A page at a time, as the call holds up every thread that maps or unmaps memory.
        for offset in range.step_by(HUGE_PAGE_BYTES) {
            populate(map, padding + offset, HUGE_PAGE_BYTES.min(self.len.saturating_sub(offset)));
        }
    }

    pub(super) fn raw_parts(&self) -> (*mut u8, usize) {
        (self.start, self.len)
    }
}

fn map(len: usize) -> Result<MmapRaw> {
    let map =
        MmapMut::map_anon(len).map_err(|cause| Error::invalid(format!("cannot allocate {len} bytes: {cause}")))?;
    Ok(map.into())
}

#[cfg(target_os = "linux")]
fn populate(map: &MmapRaw, offset: usize, len: usize) {
    let _ = map.advise_range(memmap2::Advice::PopulateWrite, offset, len);
}

#[cfg(not(target_os = "linux"))]
fn populate(_: &MmapRaw, _: usize, _: usize) {}

impl Deref for Pages {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: see the module's argument; the bytes were zeroed, so they are initialized.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Pages {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Zeroed atomic words on [`Pages`].
pub(crate) struct AtomicWords(Pages);

impl AtomicWords {
    pub(crate) fn zeroed(count: usize) -> Result<Self> {
        let len = count.saturating_mul(size_of::<AtomicU32>());
        if len < HUGE_PAGE_BYTES { Pages::sparse(len) } else { Pages::zeroed(len) }.map(Self)
    }

    pub(crate) fn cleared(mut self) -> Self {
        self.0.fill(0);
        self
    }
}

impl Deref for AtomicWords {
    type Target = [AtomicU32];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU32] {
        let (start, len) = self.0.raw_parts();
        // SAFETY: the buffer is aligned to a cache line, any bits are a valid `AtomicU32`, and
        // it is viewed as anything else only through `self` by value.
        unsafe { std::slice::from_raw_parts(start.cast(), len / size_of::<AtomicU32>()) }
    }
}
