//! Finding out how much of the tables is dead: overwritten, deleted, range-deleted or expired.
//!
//! The estimate samples the old side. It takes evenly spaced offsets in all blocks, and looks up
//! whether the entry at each is dead. A large value is thus as likely to be met as the same number
//! of bytes in small rows, and nothing can be counted twice.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::retention::{Fate, Retention};
use crate::encoding::Entry;
use crate::error::Result;
use crate::keys::{Direction, HashedKey, KeyRange};
use crate::table::{Purpose, Table, TableContext, TableCursor};
use crate::tree::{ReadState, Run};

/// With the most samples, the standard error is about 2% of the database's size.
const MIN_SAMPLES: u64 = 64;
const MAX_SAMPLES: u64 = 512;
/// A small database takes fewer samples, and so does one in which each may be a large read.
const BYTES_PER_SAMPLE: u64 = 16 << 10;
const MAX_READ_BYTES: u64 = 64 << 20;

pub(crate) struct Garbage {
    /// For each run of the view, the share of its bytes that compaction could free.
    pub(crate) dead_shares: Vec<f64>,
    /// What would be dead besides once the memtables were flushed.
    pub(crate) hidden_by_memtables: u64,
}

enum Finding {
    Live,
    Dead,
    Expired,
    HiddenByMemtable,
}

/// The expired rows of a table that is due to be reclaimed within `patience_ms` do not count yet. They would
/// only start a merge of all the runs above it.
pub(crate) fn estimate_garbage(context: &TableContext, state: &ReadState, now_ms: u64, patience_ms: u64) -> Garbage {
    let runs = &state.view.runs;
    let totals = Run::totals_of(runs);
    let affordable = MAX_READ_BYTES / totals.largest_entry_bytes.max(1);
    let sample_count = (totals.data_bytes / BYTES_PER_SAMPLE).min(affordable).clamp(MIN_SAMPLES, MAX_SAMPLES);
    let stride = totals.data_bytes.div_ceil(sample_count).max(1);

    let mut garbage = Garbage { dead_shares: Vec::new(), hidden_by_memtables: 0 };
    // How far the next sample lies past the start of the table at hand.
    let mut next_offset = context.files.folder().env().random() % stride;
    for (place, run) in runs.iter().enumerate() {
        let retention = Retention::new(Some(&runs[place + 1..]), context.seed, now_ms);
        let mut sampler = Sampler { context, state, newer: &runs[..place], retention };
        let (mut samples, mut dead_samples) = (0, 0);
        for table in run.tables.iter() {
            if next_offset < table.data_bytes() {
                let mut cursor = TableCursor::new(table, Direction::Forward, Purpose::Background);
                let is_due_soon =
                    table.reclaim_at_ms().is_some_and(|time| time > now_ms && time - now_ms <= patience_ms);
                while next_offset < table.data_bytes() {
                    // A table that cannot be read counts as live: compacting it would free nothing.
                    match sampler.sample(table, &mut cursor, next_offset).unwrap_or(Finding::Live) {
                        Finding::Live => {}
                        Finding::Expired if is_due_soon => {}
                        Finding::Dead | Finding::Expired => {
                            dead_samples += 1;
                            table.file().has_dead_sample.store(true, Ordering::Relaxed);
                        }
                        Finding::HiddenByMemtable => garbage.hidden_by_memtables += stride,
                    }
                    samples += 1;
                    next_offset += stride;
                }
            }
            next_offset -= table.data_bytes();
        }
        garbage.dead_shares.push(f64::from(dead_samples) / f64::from(samples).max(1.0));
    }
    garbage
}

/// Judges entries of one run.
struct Sampler<'a> {
    context: &'a TableContext,
    state: &'a ReadState,
    newer: &'a [Arc<Run>],
    retention: Retention<'a>,
}

impl Sampler<'_> {
    /// Judges the entry `offset` bytes into the live part of `table`.
    fn sample(&mut self, table: &Table, cursor: &mut TableCursor, offset: u64) -> Result<Finding> {
        let start = table.extent_in(table.range())?.start;
        if cursor.seek_offset(start + offset)? { self.judge(cursor.entry()) } else { Ok(Finding::Live) }
    }

    fn judge(&mut self, entry: Entry<'_>) -> Result<Finding> {
        if self.retention.fate_of(entry) == Fate::Drop {
            return Ok(if entry.deadline_ms().is_some() { Finding::Expired } else { Finding::Dead });
        }
        let key = self.context.seed.hash(entry.key);
        if is_hidden_by(self.newer, entry.key, key)? {
            return Ok(Finding::Dead);
        }
        let mut memtables = self.state.borrowed().memtables();
        let is_hidden = memtables.any(|(memtable, sequence)| sequence.end > 0 && memtable.get(key, sequence).is_some());
        Ok(if is_hidden { Finding::HiddenByMemtable } else { Finding::Live })
    }
}

/// Whether one of the `newer` runs has an entry or a range tombstone for `key`.
pub(crate) fn is_hidden_by(newer: &[Arc<Run>], key: &[u8], hashed: HashedKey<'_>) -> Result<bool> {
    for run in newer {
        let table = run.tables.table_for(&hashed.split);
        if run.range_tombstones.covering(hashed.split).is_some()
            || table.map_or(Ok(false), |table| table.holds(key, hashed))?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Notes in each table how much of it the range tombstones of newer runs hide, in whole blocks.
/// This finds a dropped keyspace or a trimmed log however small a part of the database it is.
pub(crate) fn note_hidden_tables(runs: &[Arc<Run>]) {
    for (place, run) in runs.iter().enumerate() {
        let newer = &runs[..place];
        let ranges = newer.iter().flat_map(|newer| newer.range_tombstones.ranges());
        let touched: BTreeSet<_> = ranges.flat_map(|deleted| run.tables.places_in(deleted)).collect();
        for table in touched.into_iter().map(|place| run.tables.get(place)) {
            let hidden_by = |newer: &Arc<Run>| -> u64 {
                newer.range_tombstones.overlapping(table.range()).map(|deleted| hidden_bytes(table, deleted)).sum()
            };
            // Runs may delete the same range, as when a log is trimmed again and again.
            let hidden = newer.iter().map(hidden_by).max().unwrap_or(0);
            table.file().hidden_bytes.store(hidden, Ordering::Relaxed);
            if is_much_hidden(table) {
                run.notes.has_hidden_table.store(true, Ordering::Relaxed);
            }
        }
    }
}

fn hidden_bytes(table: &Table, deleted: &KeyRange) -> u64 {
    if deleted.encloses(table.range()) {
        return table.data_bytes();
    }
    table.bytes_wholly_in(deleted).unwrap_or(0)
}

fn is_much_hidden(table: &Table) -> bool {
    table.file().hidden_bytes.load(Ordering::Relaxed) * 4 > table.meta().data_bytes
}

/// Whether enough of the table's file is dead to rewrite it for that alone.
pub(super) fn is_worth_reclaiming(table: &Table, now_ms: u64) -> bool {
    table.reclaim_at_ms().is_some_and(|time| time <= now_ms) || is_much_hidden(table)
}
