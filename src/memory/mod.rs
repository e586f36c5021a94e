//! Raw memory behind safe interfaces: huge pages, an append-only arena, scratch vectors, prefetching.
#![allow(unsafe_code)]

mod arena;
mod mapped_vec;
mod pages;

pub(crate) use arena::Arena;
pub(crate) use mapped_vec::MappedVec;
pub(crate) use pages::{AtomicWords, HUGE_PAGE_BYTES, Pages};

pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// Starts loading the cache line that holds `value`, so that several misses overlap.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every 64-bit Arm has this instruction, and a prefetch neither faults nor changes memory.
    unsafe {
        let address = std::ptr::from_ref(value);
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = value;
}

/// Prefetches every cache line of `bytes`.
#[inline(always)]
pub(crate) fn prefetch_all(bytes: &[u8]) {
    let mut offset = 0;
    while let Some(byte) = bytes.get(offset) {
        prefetch(byte);
        offset += CACHE_LINE_BYTES;
    }
    bytes.last().inspect(|&last| prefetch(last));
}
