//! A compaction: neighbouring runs that become one, a key range at a time.
//!
//! Each range is a *slice*. Its output is installed on its own: the range is cut out of all inputs,
//! and the output goes into the oldest of them. A run that is left empty disappears.
//!
//! Invariants:
//!
//! - The slices of a compaction do not overlap, so any number can run at once, and end in any order.
//! - No other compaction has any of its runs, and no run ever comes to lie between them.
//! - Between slices the tree is whole. So a compaction can be given up at any time, and one that is
//!   started again finds nothing to do where the last one has been.
//!
//! A damaged table is left where it is. In its key range, the runs above it and those below it are
//! merged apart.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::compactor::{bytes_in, key_after_bytes};
use super::{Compactor, OutputSettings, Reason, Rewrite};
use crate::encoding::Value;
use crate::error::Result;
use crate::keys::KeyRange;
use crate::table::Table;
use crate::threads::Mutex;
use crate::tree::Run;

/// A slice passes over at most this many tables that need no reading, which bounds its install.
const MAX_UNREAD_TABLES: usize = 1024;
/// How often the end of a slice is moved closer before it is taken as it is.
const MAX_REFINEMENTS: usize = 4;

pub(crate) struct Compaction {
    pub(crate) reason: Reason,
    /// The ids of its runs, newest first.
    pub(crate) inputs: Vec<u64>,
    pub(crate) settings: OutputSettings,
    /// About how many bytes one slice reads.
    slice_bytes: u64,
    /// The keys that no slice has been given yet. Held while a slice is planned, which may read indexes.
    remaining: Mutex<Vec<KeyRange>>,
    is_exhausted: AtomicBool,
    /// An estimate of the input that is left.
    remaining_bytes: AtomicU64,
}

/// One key range of a compaction.
pub(crate) struct Slice {
    pub(crate) range: KeyRange,
    /// The stretches of runs to merge there, by their places in the view. As a rule there is one.
    pub(crate) stretches: Vec<Range<usize>>,
}

impl Compaction {
    pub(crate) fn new(
        reason: Reason,
        inputs: &[Arc<Run>],
        range: KeyRange,
        settings: OutputSettings,
        slice_bytes: u64,
    ) -> Self {
        let total_bytes = if range == KeyRange::everything() {
            Run::totals_of(inputs).data_bytes
        } else {
            inputs.iter().flat_map(|run| run.tables.overlapping(&range)).map(Table::data_bytes).sum()
        };
        Self {
            reason,
            inputs: inputs.iter().map(|run| run.id).collect(),
            settings,
            slice_bytes: slice_bytes.max(1),
            remaining: Mutex::new(vec![range]),
            is_exhausted: false.into(),
            remaining_bytes: total_bytes.into(),
        }
    }

    pub(crate) fn rewrite(&self) -> Rewrite {
        match self.reason {
            Reason::Requested => Rewrite::All,
            Reason::Garbage if self.inputs.len() == 1 => Rewrite::Purge,
            Reason::Garbage => Rewrite::Sampled,
            _ => Rewrite::AsNeeded,
        }
    }

    pub(crate) fn remaining_bytes(&self) -> u64 {
        self.remaining_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn note_done(&self, bytes: u64) {
        let subtract = |left: u64| Some(left.saturating_sub(bytes));
        let _ = self.remaining_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract);
    }

    /// Whether every slice has been handed out.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Ordering::Acquire)
    }

    /// Takes back a slice that has failed, to hand it out again.
    pub(crate) fn give_back(&self, range: KeyRange) {
        let mut remaining = self.remaining.lock();
        remaining.push(range);
        self.is_exhausted.store(false, Ordering::Release);
    }

    /// Hands out the next slice of `runs`; `None` once there is no more. `compactor` stands between
    /// the runs around the inputs. `damaged` has the numbers of the tables that cannot be read.
    pub(crate) fn next_slice(
        &self,
        runs: &[Arc<Run>],
        compactor: &Compactor<'_>,
        damaged: &[u64],
    ) -> Result<Option<Slice>> {
        let mut remaining = self.remaining.lock();
        let Some(range) = remaining.last_mut() else { return Ok(None) };
        let places = Run::places_of(runs, &self.inputs);
        let slice = Planner { compaction: self, compactor, runs, places, damaged }.plan(range)?;
        assert!(range.encloses(&slice.range) && !slice.range.is_empty(), "each slice moves the compaction on");
        range.start = slice.range.end.clone();
        remaining.pop_if(|range| range.is_empty());
        self.is_exhausted.store(remaining.is_empty(), Ordering::Release);
        Ok(Some(slice))
    }
}

struct Planner<'a> {
    compaction: &'a Compaction,
    compactor: &'a Compactor<'a>,
    runs: &'a [Arc<Run>],
    /// Those of the inputs.
    places: Range<usize>,
    damaged: &'a [u64],
}

impl Planner<'_> {
    fn plan(&self, remaining: &KeyRange) -> Result<Slice> {
        let (mut range, stretches) = self.avoid_damage(remaining.clone());
        let places: Vec<_> = stretches.iter().cloned().flatten().collect();
        let mut unread_count = 0;
        let mut start = range.start.clone();
        // Tables that stay as they are cost nothing, so the slice's size counts from the first other one.
        while let Some((place, table)) = self.first_table(&places, &KeyRange { start: start.clone(), ..range.clone() })
        {
            if !range.encloses(table.range()) || !self.stays_intact(place, table) {
                start = start.max(table.range().start.clone());
                range.end = self.end_of_work(&places, KeyRange { start, end: range.end })?;
                break;
            }
            start = table.range().end.clone();
            unread_count += 1;
            if unread_count == MAX_UNREAD_TABLES {
                range.end = start;
                break;
            }
        }
        Ok(Slice { range, stretches })
    }

    /// Shortens `range` until each run has a damaged table in all of it or in none of it. Also
    /// returns the stretches of runs that have none.
    fn avoid_damage(&self, mut range: KeyRange) -> (KeyRange, Vec<Range<usize>>) {
        let mut stretches = Vec::new();
        let mut stretch_start = self.places.start;
        for place in self.places.clone().filter(|_| !self.damaged.is_empty()) {
            let is_damaged = |table: &&Table| self.damaged.contains(&table.meta().number);
            let Some(table) = self.tables_to_read(place, &range).find(is_damaged) else { continue };
            if table.range().start > range.start {
                range.end = table.range().start.clone();
            } else {
                range.end = range.end.min(table.range().end.clone());
                stretches.push(stretch_start..place);
                stretch_start = place + 1;
            }
        }
        stretches.push(stretch_start..self.places.end);
        stretches.retain(|stretch| !stretch.is_empty());
        (range, stretches)
    }

    /// The tables of one run that overlap `range` and that no range tombstone covers.
    fn tables_to_read(&self, place: usize, range: &KeyRange) -> impl Iterator<Item = &Table> + use<'_> {
        let newer = &self.runs[..place];
        let is_covered = move |table: &Table| newer.iter().any(|run| run.range_tombstones.covers(table.range()));
        self.runs[place].tables.overlapping(range).filter(move |table| !is_covered(table))
    }

    /// The table in `range` that starts first, with the place of its run.
    fn first_table(&self, places: &[usize], range: &KeyRange) -> Option<(usize, &Table)> {
        let firsts = places.iter().filter_map(|&place| Some((place, self.tables_to_read(place, range).next()?)));
        firsts.min_by_key(|(_, table)| &table.range().start).filter(|_| !range.is_empty())
    }

    /// Whether a slice that holds all of `table` would leave it as it is.
    fn stays_intact(&self, place: usize, table: &Table) -> bool {
        let mut others = self.places.clone().filter(|&other| other != place);
        others.all(|other| self.tables_to_read(other, table.range()).next().is_none())
            && self.compactor.may_stay(table, &self.runs[self.places.start..place], self.compaction.rewrite())
    }

    /// Where a slice ends that starts to read at the start of `range`.
    fn end_of_work(&self, places: &[usize], range: KeyRange) -> Result<Value> {
        let slice_bytes = self.compaction.slice_bytes;
        // A little more is better than a last slice that makes a tiny table.
        if self.end_after_bytes(places, range.clone(), slice_bytes + slice_bytes / 8)? == range.end {
            return Ok(range.end);
        }
        let end = self.end_after_bytes(places, range.clone(), slice_bytes)?;
        // Cutting through a table that could stay intact would have it rewritten.
        let rest = KeyRange { start: end.clone(), end: range.end };
        Ok(match self.first_table(places, &rest) {
            Some((place, table)) if table.range().start > range.start && self.stays_intact(place, table) => {
                end.min(table.range().start.clone())
            }
            _ => end,
        })
    }

    /// A key up to which the runs together have about `bytes` in `range`, or else its end.
    fn end_after_bytes(&self, places: &[usize], mut range: KeyRange, bytes: u64) -> Result<Value> {
        // First no run may have more than that alone. The oldest usually has most, so it goes first.
        for &place in places.iter().rev() {
            if let Some(end) = key_after_bytes(self.tables_to_read(place, &range), &range, bytes)? {
                range.end = end;
            }
        }
        // Then the run that has most is cut back by the proportion that all together are over.
        for _ in 0..MAX_REFINEMENTS {
            let size_of = |&place: &usize| Ok((bytes_in(self.tables_to_read(place, &range), &range)?, place));
            let sizes = places.iter().map(size_of).collect::<Result<Vec<_>>>()?;
            let total: u64 = sizes.iter().map(|(size, _)| size).sum();
            let Some(&(most, place)) = sizes.iter().max().filter(|_| total > bytes + bytes / 16) else { break };
            let share = (most as f64 * bytes as f64 / total as f64) as u64;
            let Some(end) = key_after_bytes(self.tables_to_read(place, &range), &range, share)? else { break };
            range.end = end;
        }
        Ok(range.end)
    }
}
