//! The live rows of a read state within a key range, in one direction.
//!
//! A merging iterator gives the newest entry of each key. This cursor skips those that are *dead*:
//! deleted, expired, or hidden by a range tombstone. Through a long stretch of them it does this:
//!
//! 1. After every few dead entries, ask the active memtable for a known gap, and seek past it.
//! 2. At the next live entry, record the stretch as a gap, for later scans.
//!
//! A transaction's own deletes must not form a gap for other readers. So its scans keep two kinds of
//! stretches: shared ones, which end at its writes, and its own, whose gaps its overlay keeps.
//!
//! Unless a step has failed, the cursor rests at a live entry or at the end.

use std::sync::Arc;

use super::{MergingIterator, ReadState, Run};
use crate::encoding::{Entry, Kind, Value};
use crate::error::Result;
use crate::keys::{Direction, KeyRange};
use crate::memtable::Memtable;
use crate::metrics::Count;
use crate::table::{Purpose, TableContext};

/// After this many dead entries in a row, a scan asks whether it can jump, and reports the gap.
const DEAD_BEFORE_GAP: usize = 8;
const MISSES_BEFORE_SHARING: usize = 512;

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
            context.count(Count::RunSeeks, entries.run_count() as u64);
            entries.start(|empty_age| {
                let is_false_positive = maybe_ages.contains(&empty_age);
                context.count(Count::FalsePositives, u64::from(is_false_positive));
            })?;
        }
        let mut cursor = Self { entries, now_ms };
        if cursor.is_at_dead() {
            cursor.skip_dead(state)?;
        }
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

    /// Moves a forward cursor to the first live row at or after `target`, unless it is there or further already.
    pub(crate) fn move_ahead_to(&mut self, state: &ReadState, target: &Value) -> Result<()> {
        debug_assert!(self.entries.direction == Direction::Forward);
        self.entries.jump(&KeyRange { start: Value::default(), end: target.clone() }, 0)?;
        self.skip_dead(state)
    }

    /// False at the end.
    #[inline(always)]
    pub(crate) fn step(&mut self, state: &ReadState) -> Result<bool> {
        if self.entries.step()? {
            return Ok(true);
        }
        if self.is_at_dead() {
            self.skip_dead(state)?;
        }
        Ok(!self.is_at_end())
    }

    #[inline(always)]
    fn is_at_dead(&self) -> bool {
        self.entries.is_at_hidden
            || (self.entries.kind() != Some(Kind::Put)
                && self.entries.entry().is_some_and(|entry| !entry.is_live(|| self.now_ms)))
    }

    #[inline(never)]
    fn skip_dead(&mut self, state: &ReadState) -> Result<()> {
        let Some(newest) = state.overlay.first() else { return self.skip_shared_stretch(state) };
        let has_own_range_deletes = state.overlay.iter().any(|own| own.sequence.range_tombstones().next().is_some());
        let mut stretch = Stretch::new(&newest.memtable, newest.sequence.end, self.now_ms);
        while self.is_at_dead() {
            if let Some(gap) = stretch.ask(&self.entries) {
                self.entries.jump(&gap, 0)?;
            } else if has_own_range_deletes || self.is_at_own_write(state) {
                self.entries.step()?;
            } else {
                self.skip_shared_stretch(state)?;
            }
        }
        stretch.record();
        Ok(())
    }

    fn is_at_own_write(&self, state: &ReadState) -> bool {
        self.entries.age().is_some_and(|age| age < state.overlay.len())
    }

    /// Skips the dead entries up to the next live one or the transaction's next write.
    fn skip_shared_stretch(&mut self, state: &ReadState) -> Result<()> {
        let mut stretch = Stretch::new(&state.view.active, state.sequence.end, self.now_ms);
        while self.is_at_dead() && !self.is_at_own_write(state) {
            match stretch.ask(&self.entries) {
                Some(gap) => self.entries.jump(&gap, state.overlay.len())?,
                None => _ = self.entries.step()?,
            }
        }
        stretch.record();
        Ok(())
    }
}

/// Dead entries in a row, and the memtable that keeps their gaps.
struct Stretch<'a> {
    keeper: &'a Arc<Memtable>,
    sequence_end: u32,
    now_ms: u64,
    steps: usize,
    /// From the first key that was asked about to the last, with the gaps that were jumped.
    range: Option<KeyRange>,
    /// How often no gap was known.
    misses: usize,
}

impl<'a> Stretch<'a> {
    fn new(keeper: &'a Arc<Memtable>, sequence_end: u32, now_ms: u64) -> Self {
        Self { keeper, sequence_end, now_ms, steps: 0, range: None, misses: 0 }
    }

    /// Call at each dead entry. Returns a gap around it, now and then.
    #[inline]
    fn ask(&mut self, entries: &MergingIterator) -> Option<KeyRange> {
        self.steps += 1;
        if !self.steps.is_multiple_of(DEAD_BEFORE_GAP) && !entries.is_at_hidden {
            return None;
        }
        let key = entries.entry()?.key;
        let gap = self.keeper.gap_around(key, entries.direction, self.sequence_end, self.now_ms);
        let dead = gap.clone().unwrap_or_else(|| KeyRange::spanning(key, key));
        self.range = Some(match self.range.take() {
            Some(so_far) => KeyRange { start: so_far.start.min(dead.start), end: so_far.end.max(dead.end) },
            None => dead,
        });
        if gap.is_none() {
            self.misses += 1;
            // A long walk shares what it has found so far, in case it ends too late for that to be checked.
            if self.misses >= MISSES_BEFORE_SHARING && self.misses.is_power_of_two() {
                self.record();
            }
        }
        gap
    }

    #[inline]
    fn record(&self) {
        // One question alone spans no more than its own key.
        if self.misses > 0
            && (self.misses > 1 || self.steps >= 2 * DEAD_BEFORE_GAP)
            && let Some(range) = &self.range
        {
            self.keeper.record_gap(range.clone(), self.sequence_end, self.now_ms, self.steps);
        }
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
