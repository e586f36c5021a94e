//! The live rows of a read state within a key range, in one direction.
//!
//! A merging iterator gives the newest entry of each key. This cursor skips those that are *dead*:
//! deleted, expired, or hidden by a range tombstone. Through a long stretch of them it does this:
//!
//! 1. After every few dead entries, ask the active memtable for a known gap, and seek past it.
//! 2. At the next live entry, record the stretch as a gap, for later scans.
//!
//! Unless a step has failed, the cursor rests at a live entry or at the end.

use std::sync::Arc;

use super::{MergingIterator, ReadState, Run};
use crate::encoding::{Entry, Kind, Value};
use crate::error::Result;
use crate::keys::{Direction, KeyRange, successor};
use crate::metrics::Count;
use crate::table::{Purpose, TableContext};

/// After this many dead entries in a row, a scan asks whether it can jump, and reports the gap.
const DEAD_BEFORE_GAP: usize = 8;

pub(crate) struct LiveCursor {
    entries: MergingIterator,
    now_ms: u64,
}

impl LiveCursor {
    /// Starts at the first live row. `prefix` is what all keys in `range` start with, if known.
    pub(crate) fn open(
        context: &TableContext,
        state: &ReadState,
        range: KeyRange,
        prefix: Option<&[u8]>,
        direction: Direction,
        now_ms: u64,
    ) -> Result<Self> {
        let mut entries = MergingIterator::new(range, direction);
        entries.max_hidden_in_a_row = DEAD_BEFORE_GAP;
        if !entries.range.is_empty() {
            state.borrowed().memtables().for_each(|(memtable, sequence)| entries.add_memtable(memtable, sequence));
            // A run whose prefix filter said "maybe", and that has nothing in range, is a false positive.
            let mut maybe_ages = Vec::new();
            for (age, run) in (state.borrowed().memtables().count()..).zip(&state.view.runs) {
                if add_run(&mut entries, context, run, prefix)? {
                    maybe_ages.push(age);
                }
            }
            entries.start(|empty_age| {
                let is_false_positive = maybe_ages.contains(&empty_age);
                context.count(Count::FalsePositives, u64::from(is_false_positive));
            })?;
        }
        let mut cursor = Self { entries, now_ms };
        cursor.skip_dead(state)?;
        Ok(cursor)
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.entries.entry()
    }

    #[inline(always)]
    pub(crate) fn is_at_end(&self) -> bool {
        self.entries.kind().is_none()
    }

    /// Moves to the first live row past `passed`, which holds the current key.
    pub(crate) fn jump(&mut self, state: &ReadState, passed: &KeyRange) -> Result<()> {
        self.entries.jump(passed, 0)?;
        self.skip_dead(state)
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, state: &ReadState) -> Result<()> {
        self.entries.step()?;
        if self.is_at_dead() { self.skip_dead(state) } else { Ok(()) }
    }

    #[inline(always)]
    fn is_at_dead(&self) -> bool {
        self.entries.is_at_hidden
            || (self.entries.kind() != Some(Kind::Put)
                && self.entries.entry().is_some_and(|entry| !entry.is_live(|| self.now_ms)))
    }

    #[inline(never)]
    fn skip_dead(&mut self, state: &ReadState) -> Result<()> {
        // Gaps are shared with other readers, so keys that only this transaction has deleted must not form one.
        let has_own_range_deletes = state.overlay.iter().any(|own| own.sequence.range_tombstones().next().is_some());
        while self.is_at_dead() {
            if has_own_range_deletes || self.is_at_own_write(state) {
                self.entries.step()?;
            } else {
                self.skip_gap(state)?;
            }
        }
        Ok(())
    }

    fn is_at_own_write(&self, state: &ReadState) -> bool {
        self.entries.age().is_some_and(|age| age < state.overlay.len())
    }

    /// Skips the dead entries up to the next live one or the transaction's next write.
    fn skip_gap(&mut self, state: &ReadState) -> Result<()> {
        let memtable = &state.view.active;
        let sequence_end = state.sequence.end;
        let mut first_dead: Option<Value> = None;
        let mut skipped = 0;
        while self.is_at_dead() && !self.is_at_own_write(state) {
            skipped += 1;
            if (skipped % DEAD_BEFORE_GAP == 0 || self.entries.is_at_hidden)
                && let Some(entry) = self.entries.entry()
            {
                first_dead.get_or_insert_with(|| entry.key.into());
                if let Some(gap) = memtable.gap_around(entry.key, sequence_end, self.now_ms) {
                    self.entries.jump(&gap, state.overlay.len())?;
                    continue;
                }
            }
            self.entries.step()?;
        }
        if let Some(first_dead) = first_dead {
            let range = &self.entries.range;
            let live = self.entries.entry().map(|entry| entry.key);
            let gap = match self.entries.direction {
                Direction::Forward => {
                    KeyRange { start: first_dead, end: live.map_or_else(|| range.end.clone(), Value::from) }
                }
                Direction::Backward => {
                    KeyRange { start: live.map_or_else(|| range.start.clone(), successor), end: successor(&first_dead) }
                }
            };
            memtable.record_gap(gap, sequence_end, self.now_ms);
        }
        Ok(())
    }
}

/// Adds the run's tables that may hold keys in range. Returns whether a prefix filter said "maybe".
fn add_run(
    entries: &mut MergingIterator,
    context: &TableContext,
    run: &Arc<Run>,
    prefix: Option<&[u8]>,
) -> Result<bool> {
    let mut tables = run.tables.places_in(&entries.range);
    // Where the range overlaps several tables, each has a first or last key with the prefix.
    let verdict = match prefix {
        Some(prefix) if tables.len() == 1 => run.tables.get(tables.start).may_hold_prefix(prefix)?,
        _ => None,
    };
    if let Some(may_hold) = verdict {
        context.count(if may_hold { Count::FilterMaybes } else { Count::ReadsSkipped }, 1);
        if !may_hold {
            tables.end = tables.start;
        }
    }
    entries.add_run(run, tables, Purpose::Read);
    Ok(verdict == Some(true))
}
