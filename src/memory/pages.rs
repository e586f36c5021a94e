//! Zeroed, cache-line-aligned memory that sits on huge pages when it is large.
//!
//! Filters, memtables and the block cache are probed at random, and on ordinary pages each probe
//! also misses the TLB.
//!
//! Safety argument: `start..start + len` lies inside the allocation that `owner` keeps alive and
//! that never moves. Nothing reaches it except through `start`, and the slices handed out borrow
//! `self`, so the usual rules for `Box<[u8]>` apply. Prefaulting passes only an address to the system,
//! which reads and changes no byte.

use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::AtomicU32;

use memmap2::{MmapMut, MmapRaw};

use super::CACHE_LINE_BYTES;
use crate::error::{Error, Result};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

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
// SAFETY: as above; a shared reference only reads.
unsafe impl Sync for Pages {}

impl Pages {
    /// Fails if the system will not give that much memory.
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        if len < HUGE_PAGE_BYTES / 2 {
            let mut heap = vec![0u8; len + CACHE_LINE_BYTES];
            let base = heap.as_mut_ptr();
            let start = base.wrapping_add(base.addr().wrapping_neg() % CACHE_LINE_BYTES);
            return Ok(Self { start, len, owner: Owner::Heap { _bytes: heap } });
        }
        let map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE_BYTES))
            .map(MmapRaw::from)
            .map_err(|cause| Error::invalid(format!("cannot allocate {len} bytes: {cause}")))?;
        let padding = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // Only a hint. The last partial huge page stays on small pages, so nothing is wasted.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, padding, len);
        let start = map.as_mut_ptr().wrapping_add(padding);
        Ok(Self { start, len, owner: Owner::Map(map) })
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
        Pages::zeroed(count.saturating_mul(size_of::<AtomicU32>())).map(Self)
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
