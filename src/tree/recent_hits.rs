//! Whether this thread's lookups have lately been getting past the filter.
//!
//! If so, it pays to search the index before the filter has answered, so that their cache misses
//! overlap. Among absent keys that search would be wasted.

use std::cell::Cell;

thread_local! {
    /// A bit for each of the last eight lookups.
    static RECENT: Cell<u8> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn note(is_hit: bool) {
    RECENT.set(RECENT.get() << 1 | u8::from(is_hit));
}

/// Two or more, which false positives alone seldom make.
#[inline(always)]
pub(super) fn are_many() -> bool {
    RECENT.get() & RECENT.get().wrapping_sub(1) != 0
}
