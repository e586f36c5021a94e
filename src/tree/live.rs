//! The live rows of a cut within a key range, in one direction.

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
    merge: MergingIterator,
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
        let mut merge = MergingIterator::new(range, direction);
        merge.patience = DEAD_BEFORE_GAP;
        if !merge.range.is_empty() {
            state.borrowed().memtables().for_each(|(memtable, sequence)| merge.add_memtable(memtable, sequence));
            let mut promised = Vec::new();
            for (layer, run) in (state.borrowed().memtables().count()..).zip(&state.view.runs) {
                if add_run(&mut merge, context, run, prefix)? {
                    promised.push(layer);
                }
            }
            merge.start(|empty_layer| context.count(Count::FalsePositives, promised.contains(&empty_layer).into()))?;
        }
        let mut cursor = Self { merge, now_ms };
        cursor.pass_dead(state)?;
        Ok(cursor)
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<Entry<'_>> {
        self.merge.entry()
    }

    #[inline(always)]
    pub(crate) fn step(&mut self, state: &ReadState) -> Result<()> {
        self.merge.step()?;
        if self.is_at_dead() { self.pass_dead(state) } else { Ok(()) }
    }

    #[inline(always)]
    fn is_at_dead(&self) -> bool {
        self.merge.is_at_hidden
            || (self.merge.kind() != Some(Kind::Put)
                && self.merge.entry().is_some_and(|entry| !entry.is_live(|| self.now_ms)))
    }

    #[inline(never)]
    fn pass_dead(&mut self, state: &ReadState) -> Result<()> {
        // Gaps speak of the database below a transaction's own writes, which may hide live keys.
        let has_own_range_deletes =
            state.overlay.iter().any(|layer| layer.sequence.range_tombstones().next().is_some());
        while self.is_at_dead() {
            if has_own_range_deletes || self.is_at_own_write(state) {
                self.merge.step()
            } else {
                self.pass_gap(state)
            }?;
        }
        Ok(())
    }

    fn is_at_own_write(&self, state: &ReadState) -> bool {
        self.merge.layer().is_some_and(|layer| layer < state.overlay.len())
    }

    /// Passes the dead entries up to the next live one or the transaction's next write.
    fn pass_gap(&mut self, state: &ReadState) -> Result<()> {
        let (memtable, sequence_end) = (&state.view.active, state.sequence.end);
        let mut first_dead: Option<Value> = None;
        let mut passed = 0;
        while self.is_at_dead() && !self.is_at_own_write(state) {
            passed += 1;
            if (passed % DEAD_BEFORE_GAP == 0 || self.merge.is_at_hidden)
                && let Some(entry) = self.merge.entry()
            {
                first_dead.get_or_insert_with(|| entry.key.into());
                if let Some(gap) = memtable.gap_around(entry.key, sequence_end, self.now_ms) {
                    self.merge.jump(&gap, state.overlay.len())?;
                    continue;
                }
            }
            self.merge.step()?;
        }
        if let Some(first_dead) = first_dead {
            let (range, live) = (&self.merge.range, self.merge.entry().map(|entry| entry.key));
            let gap = match self.merge.direction {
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
fn add_run(merge: &mut MergingIterator, context: &TableContext, run: &Arc<Run>, prefix: Option<&[u8]>) -> Result<bool> {
    let mut tables = run.tables.places_in(&merge.range);
    // Where the range overlaps several tables, each has a first or last key with the prefix.
    let verdict = match prefix {
        Some(prefix) if tables.len() == 1 => run.tables.get(tables.start).may_hold_prefix(prefix)?,
        _ => None,
    };
    if let Some(may_hold) = verdict {
        context.count(if may_hold { Count::FilterMaybes } else { Count::ReadsSkipped }, 1);
        tables.end -= usize::from(!may_hold);
    }
    merge.add_run(run, tables, Purpose::Read);
    Ok(verdict == Some(true))
}
