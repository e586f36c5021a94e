//! Whether this thread's lookups have lately been getting past the filter.
//!
//! If so, it pays to search the index before the filter has answered, so that their cache misses
//! overlap. Among absent keys that search would be wasted.

use std::cell::Cell;

/// A miss takes one point, so the score climbs once over a quarter of lookups are hits.
const POINTS_PER_HIT: u8 = 3;
const MAX_SCORE: u8 = 24;

thread_local! {
    static SCORE: Cell<u8> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn note(is_hit: bool) {
    SCORE.set(if is_hit { MAX_SCORE.min(SCORE.get() + POINTS_PER_HIT) } else { SCORE.get().saturating_sub(1) });
}

#[inline(always)]
pub(super) fn are_many() -> bool {
    SCORE.get() >= MAX_SCORE / 2
}
