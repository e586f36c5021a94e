//! Writes one new run from a memtable or from neighbouring runs, leaving out what is dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::is_worth_reclaiming;
use super::run_writer::RunWriter;
use super::survey::deletions_of;
use crate::encoding::{Entries, Entry, Value};
use crate::error::{Error, Result};
use crate::keys::{Direction, HashedKey, KeyRange, RangeTombstones};
use crate::memtable::MemtableSnapshot;
use crate::options::Options;
use crate::table::{Purpose, Table, TableContext, TableSettings};
use crate::threads::join;
use crate::tree::{MergingIterator, Run, bits_for_new_run};

/// A table below this fraction of a write buffer is rewritten with its neighbours, so that small
/// ones do not pile up.
const SMALL_TABLE_DIVISOR: u64 = 16;
const MIN_SPLIT_BYTES: u64 = 1 << 20;

/// The surroundings of the run to be written.
pub(crate) struct Rewrite<'a> {
    pub(crate) context: &'a Arc<TableContext>,
    pub(crate) options: &'a Options,
    /// The runs that will lie above the new one.
    pub(crate) newer: &'a [Arc<Run>],
    /// The runs that will lie below it.
    pub(crate) older: &'a [Arc<Run>],
    /// Whether more may come to lie below it than `older`, so that every tombstone is needed.
    pub(crate) keeps_tombstones: bool,
    /// Whether the new tables are about to be read, and so keep their filters and indexes loaded.
    pub(crate) stays_loaded: bool,
    /// Whether a caller waits for the result, so that a large job may take a second thread.
    pub(crate) is_awaited: bool,
    /// Set to abandon the work.
    pub(crate) cancelled: &'a AtomicBool,
}

impl Rewrite<'_> {
    pub(crate) fn flush(&self, layer: &MemtableSnapshot) -> Result<Arc<Run>> {
        let (memtable, recency) = (&layer.memtable, self.context.take_number());
        let mut writer = self.writer(memtable.key_count() as u64, recency);
        let is_large = memtable.used_bytes() as u64 >= MIN_SPLIT_BYTES.max(self.options.write_buffer_size as u64 / 4);
        let middle = (self.is_awaited && is_large).then(|| memtable.middle_key()).flatten().map(Value::from);
        copy_split(KeyRange::everything(), middle, &mut writer, |range, writer| {
            self.copy_memtable(layer, range, writer)
        })?;
        self.finish(writer, &RangeTombstones::union(layer.sequence.range_tombstones().flat_map(|set| set.ranges())))
    }

    pub(super) fn copy_memtable(
        &self,
        layer: &MemtableSnapshot,
        range: &KeyRange,
        writer: &mut RunWriter,
    ) -> Result<()> {
        let mut merge = MergingIterator::new(range.clone(), Direction::Forward);
        merge.add_memtable(&layer.memtable, &layer.sequence);
        self.copy(merge, writer)
    }

    /// Merges `inputs`. Unless `rewrites_all`, a table that overlaps no other and holds nothing to
    /// drop joins the new run as it is.
    pub(crate) fn merge(&self, inputs: &[Arc<Run>], rewrites_all: bool) -> Result<Arc<Run>> {
        let now_ms = self.context.now_ms();
        let mut tables = Vec::new();
        let mut survivors = Vec::new();
        let mut hiding = deletions_of(self.newer);
        for run in inputs {
            let kept: Vec<_> =
                run.tables.iter().filter(|table| !hiding.covers(&table.meta().range())).cloned().collect();
            let hidden_by_inputs = deletions_of(&survivors);
            tables.extend(kept.iter().map(|table| {
                let is_clean =
                    !rewrites_all && !hidden_by_inputs.overlaps(&table.meta().range()) && self.may_stay(table, now_ms);
                (table.clone(), is_clean)
            }));
            survivors.push(Run::new(kept, (*run.range_tombstones).clone()));
            hiding = run.range_tombstones.over(&hiding);
        }
        let recency = tables.iter().map(|(table, _)| table.meta().recency).max().unwrap_or(0);
        let mut writer = self.writer(survivors.iter().map(|run| run.key_count()).sum(), recency);
        for (range, alone) in overlapping_groups(tables) {
            if let Some(table) = alone {
                writer.adopt(table)?;
            } else {
                let middle = self.split_point(&survivors, &range)?;
                copy_split(range, middle, &mut writer, |range, writer| self.copy_runs(&survivors, range, writer))?;
            }
        }
        self.finish(writer, &deletions_of(inputs))
    }

    /// A key that halves the work in `range`, if that is worth a second thread.
    fn split_point(&self, runs: &[Arc<Run>], range: &KeyRange) -> Result<Option<Value>> {
        let bytes = |tables: &[Arc<Table>]| tables.iter().map(|table| table.meta().data_bytes).sum::<u64>();
        let in_range = runs.iter().map(|run| &run.tables[run.overlapping(range)]);
        if !self.is_awaited
            || in_range.clone().map(bytes).sum::<u64>() < MIN_SPLIT_BYTES.max(self.options.write_buffer_size as u64)
        {
            return Ok(None);
        }
        let largest = in_range.max_by_key(|tables| bytes(tables)).unwrap_or_default();
        let mut offset = bytes(largest) / 2;
        for table in largest {
            match offset.checked_sub(table.meta().data_bytes) {
                Some(rest) => offset = rest,
                None => return table.key_near(offset).map(Some),
            }
        }
        Ok(None)
    }

    fn copy_runs(&self, runs: &[Arc<Run>], range: &KeyRange, writer: &mut RunWriter) -> Result<()> {
        let mut merge = MergingIterator::new(range.clone(), Direction::Forward);
        self.newer.iter().for_each(|run| merge.add_run(run, 0..0, Purpose::Background));
        runs.iter().for_each(|run| merge.add_run(run, run.overlapping(range), Purpose::Background));
        self.copy(merge, writer)
    }

    fn may_stay(&self, table: &Table, now_ms: u64) -> bool {
        let is_small = table.file.size < self.options.write_buffer_size as u64 / SMALL_TABLE_DIVISOR;
        let has_needless_tombstones = table.meta().tombstone_count > 0 && !self.overlaps_older(&table.meta().range());
        !is_small && !has_needless_tombstones && !is_worth_reclaiming(table, now_ms)
    }

    fn overlaps_older(&self, range: &KeyRange) -> bool {
        self.older.iter().any(|run| !run.overlapping(range).is_empty())
    }

    pub(super) fn writer(&self, key_count: u64, recency: u64) -> RunWriter {
        let settings = TableSettings {
            filter: bits_for_new_run(self.options.filter, key_count, self.older),
            prefix_rule: self.options.prefix_filter,
            recency,
            // Under a cap, a filter's size in memory is known only once its run is installed.
            stays_loaded: self.stays_loaded && self.options.filter_memory.is_none(),
        };
        RunWriter::new(self.context, settings, self.options.write_buffer_size)
    }

    fn copy(&self, mut merge: MergingIterator, writer: &mut RunWriter) -> Result<()> {
        let now_ms = self.context.now_ms();
        let mut tombstone = Entries::default();
        merge.start(drop)?;
        while let Some(entry) = merge.entry() {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::closed());
            }
            if entry.is_live(|| now_ms) {
                writer.add(entry, || merge.packed_block())?;
            } else if self.keeps_tombstones || self.older_may_hold(entry.key) {
                // An expired value must go on hiding the older ones, as a tombstone.
                tombstone.clear();
                tombstone.delete(entry.key, &[])?;
                Entry::parse(tombstone.bytes(), 0).map_or(Ok(()), |tombstone| writer.add(tombstone, || None))?;
            }
            merge.step()?;
        }
        Ok(())
    }

    /// The older runs' filters let most tombstones of short-lived keys go at their first flush.
    fn older_may_hold(&self, key: &[u8]) -> bool {
        let HashedKey { hash, split } = self.context.seed.hash(key);
        // A filter that cannot be read says "maybe": its damage need not stop all writing.
        let may_hold = |table: &&Table| table.key_filter().map_or(true, |filter| filter.may_contain(hash));
        self.older
            .iter()
            .filter_map(|run| run.table_for(split))
            .find(may_hold)
            .map(|table| table.note_deleted(key))
            .is_some()
    }

    fn finish(&self, writer: RunWriter, range_tombstones: &RangeTombstones) -> Result<Arc<Run>> {
        Ok(Run::new(
            writer.finish()?,
            RangeTombstones::union(range_tombstones.ranges().filter(|range| self.overlaps_older(range))),
        ))
    }
}

/// Has `copy` write `range` to `writer`; with a `middle`, the keys from there on in a second thread.
fn copy_split(
    range: KeyRange,
    middle: Option<Value>,
    writer: &mut RunWriter,
    copy: impl Fn(&KeyRange, &mut RunWriter) -> Result<()> + Sync,
) -> Result<()> {
    let Some(middle) = middle else { return copy(&range, writer) };
    let (low, high) =
        (KeyRange { start: range.start, end: middle.clone() }, KeyRange { start: middle, end: range.end });
    let blank = writer.blank();
    let copy_high = || {
        let mut writer = blank.blank();
        copy(&high, &mut writer).and_then(|()| writer.finish())
    };
    let (low, high) = join(|| copy(&low, writer).and_then(|()| writer.finish_table()), copy_high);
    low.and(high)?.into_iter().try_for_each(|table| writer.adopt(table))
}

/// Splits tables into groups that overlap, in key order: each group's range, and its table if it
/// has only one and that one is marked clean.
fn overlapping_groups(mut tables: Vec<(Arc<Table>, bool)>) -> Vec<(KeyRange, Option<Arc<Table>>)> {
    tables.sort_by(|(a, _), (b, _)| a.meta().first_key.cmp(&b.meta().first_key));
    let mut groups: Vec<(KeyRange, Option<Arc<Table>>)> = Vec::new();
    for (table, is_clean) in tables {
        let range = table.meta().range();
        match groups.last_mut().filter(|(group, _)| group.overlaps(&range)) {
            Some((group, alone)) => (group.end, *alone) = (range.end.max(group.end.clone()), None),
            None => groups.push((range, is_clean.then_some(table))),
        }
    }
    groups
}
