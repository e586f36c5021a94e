//! Key ranges that a scan found to hold only dead entries, remembered so that the next one jumps.
//!
//! Without this, each pop from a queue would step over the tombstones of all pops before it. A gap
//! is a statement about the whole database. The active memtable keeps it, since that sees every put
//! that could fill it.
//!
//! 1. A scan that has passed many dead entries records their range. Gaps that touch become one.
//! 2. Before the gaps are used, each is split at the keys that have been put since they were last checked.
//! 3. A scan that meets dead entries asks for the gap around its key, and seeks past it.
//!
//! Gaps never overlap. Forgetting one is always safe, and only costs time.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::Memtable;
use crate::encoding::Value;
use crate::keys::{KeyRange, successor};

const MAX_GAPS: usize = 4096;
/// A scan further behind than this records nothing: checking its gap would cost too much.
const MAX_LAG_BYTES: u32 = 64 << 10;

#[derive(Clone)]
struct Gap {
    end: Value,
    /// The gap is empty at every sequence from this one to `checked_to`.
    since: u32,
    /// It is empty only from this time on, as some of its entries may have expired.
    since_ms: u64,
}

#[derive(Clone, Default)]
pub(super) struct Gaps {
    by_start: BTreeMap<Value, Gap>,
    /// The gaps have been split at all puts before this position.
    checked_to: u32,
}

impl Memtable {
    /// A range around `key` that holds no live key at `sequence_end` and `now_ms`.
    pub(crate) fn gap_around(&self, key: &[u8], sequence_end: u32, now_ms: u64) -> Option<KeyRange> {
        let mut gaps = self.gaps.lock();
        gaps.check_to(self, sequence_end);
        let (start, gap) = gaps
            .last_starting_by(key)
            .filter(|(_, gap)| *key < *gap.end && gap.since <= sequence_end && gap.since_ms <= now_ms)?;
        Some(KeyRange { start: start.clone(), end: gap.end.clone() })
    }

    /// Notes that `range` held no live key at `sequence_end` and `now_ms`.
    pub(crate) fn record_gap(&self, mut range: KeyRange, sequence_end: u32, now_ms: u64) {
        let mut gaps = self.gaps.lock();
        gaps.check_to(self, sequence_end);
        let checked_to = gaps.checked_to;
        debug_assert!(sequence_end <= checked_to);
        if checked_to - sequence_end > MAX_LAG_BYTES {
            return;
        }
        let mut since = sequence_end;
        let mut since_ms = now_ms;
        while let Some((start, gap)) = gaps.last_starting_by(&range.end).filter(|(_, gap)| gap.end >= range.start) {
            let start = start.clone();
            since = since.max(gap.since);
            since_ms = since_ms.max(gap.since_ms);
            range = KeyRange { start: range.start.min(start.clone()), end: range.end.max(gap.end.clone()) };
            gaps.by_start.remove(&start);
        }
        if gaps.by_start.len() >= MAX_GAPS {
            gaps.by_start.clear();
        }
        gaps.by_start.insert(range.start, Gap { end: range.end, since, since_ms });
        gaps.split_at_puts(self, sequence_end, checked_to);
    }
}

impl Gaps {
    fn last_starting_by(&self, key: &[u8]) -> Option<(&Value, &Gap)> {
        self.by_start.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()
    }

    fn check_to(&mut self, memtable: &Memtable, end: u32) {
        if self.checked_to < end {
            self.split_at_puts(memtable, self.checked_to, end);
            self.checked_to = end;
        }
    }

    fn split_at_puts(&mut self, memtable: &Memtable, start: u32, end: u32) {
        for (_, entry) in memtable.entries_between(start, end) {
            if self.by_start.is_empty() {
                break;
            }
            if entry.kind.is_put()
                && let Some((start, gap)) = self.last_starting_by(entry.key).filter(|(_, gap)| *entry.key < *gap.end)
            {
                let start = start.clone();
                let Gap { end, since, since_ms } = gap.clone();
                self.by_start.remove(&start);
                // At the limit only the lower half stays, which for a queue has all that was popped.
                for (start, end) in [(start, entry.key.into()), (successor(entry.key), end)] {
                    if start < end && self.by_start.len() < MAX_GAPS {
                        self.by_start.insert(start, Gap { end, since, since_ms });
                    }
                }
            }
        }
    }
}
