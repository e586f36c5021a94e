//! Writes new tables from a memtable, or from one key range of neighbouring runs.
//!
//! To merge a range:
//!
//! 1. Leave out the tables that newer range tombstones cover. They are never read.
//! 2. Sort the others into groups whose key ranges overlap.
//! 3. A group of one table with nothing to drop joins the output as it is, so ascending keys are
//!    written once. Every other group goes through a merging iterator, entry by entry, and
//!    [`Retention`] decides what is written.
//! 4. Keep the inputs' range tombstones that overlap an older run.
//!
//! Invariant: the output, put in the place of the inputs, gives every read the same answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::garbage::{is_hidden_by, is_worth_reclaiming};
use super::retention::{Fate, Retention};
use super::run_writer::RunWriter;
use super::space::TableLimits;
use crate::compression::Compression;
use crate::encoding::{Entries, Entry, Value};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::keys::{Direction, KeyRange, Prefix, RangeTombstones};
use crate::memtable::MemtableSnapshot;
use crate::table::{Purpose, Table, TableContext, TableSettings};
use crate::tree::{MergingIterator, Run, bits_for_new_run};

/// Keeps the samples for a dictionary to a fraction of a write buffer.
const TABLE_BYTES_PER_SAMPLE_BYTE: u64 = 8;

/// How new tables are to be made.
#[derive(Clone, Copy)]
pub(crate) struct OutputSettings {
    pub(crate) filter: Filter,
    pub(crate) prefix_filter: Option<Prefix>,
    pub(crate) compression: Compression,
    pub(crate) limits: TableLimits,
    /// Whether rows are being overwritten or deleted at a rate that matters.
    pub(crate) is_churning: bool,
    /// Whether the new tables are about to be read, and so keep their filters and indexes loaded.
    pub(crate) stays_loaded: bool,
    /// From this many bytes on, the work is split between two threads; `None` for never.
    pub(crate) split_from_bytes: Option<u64>,
}

/// Which tables a merge rewrites although no other input overlaps them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rewrite {
    /// Those that are small, or are known to have much to drop.
    AsNeeded,
    /// Also those in which an estimate has met a dead entry. So garbage that is counted can be freed.
    Sampled,
    /// The same, and each key is looked up in the newer runs and dropped if they hide it. That is
    /// slow, but frees the garbage of one run in the room of one table.
    Purge,
    All,
}

/// The surroundings of the tables to be written.
#[derive(Clone, Copy)]
pub(crate) struct Compactor<'a> {
    pub(crate) context: &'a Arc<TableContext>,
    pub(crate) settings: OutputSettings,
    /// The runs that will lie above the output.
    pub(crate) newer: &'a [Arc<Run>],
    /// The runs that will lie below it.
    pub(crate) older: &'a [Arc<Run>],
    /// Whether more may come to lie below it than `older`, so that every tombstone is needed.
    pub(crate) keeps_tombstones: bool,
    /// Values that expire by this time are dead.
    pub(crate) now_ms: u64,
    /// Set to abandon the work.
    pub(crate) cancelled: Option<&'a AtomicBool>,
}

pub(crate) struct Output {
    pub(crate) tables: Vec<Table>,
    pub(crate) range_tombstones: Vec<KeyRange>,
    /// The size of the input that was read, as opposed to dropped or kept whole.
    pub(crate) bytes_read: u64,
}

impl Output {
    pub(crate) fn into_run(self, id: u64) -> Arc<Run> {
        Run::new(id, self.tables, RangeTombstones::union(&self.range_tombstones))
    }

    /// The size of the blocks that stay as they were.
    pub(crate) fn bytes_kept(&self) -> u64 {
        self.tables.iter().filter(|table| table.file().is_in_manifest()).map(Table::data_bytes).sum()
    }

    /// The size of the tables that are new.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.tables.iter().map(Table::file).filter(|file| !file.is_in_manifest()).map(|file| file.size).sum()
    }
}

/// Tables whose key ranges overlap.
struct Group<'a> {
    range: KeyRange,
    /// Its one table, if that can join the output as it is.
    intact: Option<&'a Table>,
}

impl Compactor<'_> {
    pub(crate) fn flush(&self, snapshot: &MemtableSnapshot) -> Result<Output> {
        let memtable = &snapshot.memtable;
        let mut writer = self.writer(memtable.key_count() as u64, self.context.files.take_number());
        let is_split = self.is_worth_splitting(memtable.used_bytes() as u64);
        let middle = is_split.then(|| memtable.middle_key()).flatten().map(Value::from);
        self.copy_split(KeyRange::everything(), middle, &mut writer, |range, writer| {
            self.copy_memtable(snapshot, range, writer)
        })?;
        let deleted = RangeTombstones::union(snapshot.sequence.range_tombstones().flat_map(|set| set.ranges()));
        self.finish(writer, &deleted, 0)
    }

    pub(super) fn copy_memtable(
        &self,
        snapshot: &MemtableSnapshot,
        range: &KeyRange,
        writer: &mut RunWriter,
    ) -> Result<()> {
        let mut entries = MergingIterator::new(range.clone(), Direction::Forward);
        entries.add_memtable(&snapshot.memtable, &snapshot.sequence);
        self.copy(entries, &[], writer)
    }

    /// Merges what `inputs` hold in `range`.
    pub(crate) fn merge(&self, inputs: &[Arc<Run>], range: &KeyRange, rewrite: Rewrite) -> Result<Output> {
        let survivors = self.without_covered_tables(inputs, range);
        let tables = || survivors.iter().flat_map(|run| run.tables.iter());
        let recency = tables().map(|table| table.meta().recency).max().unwrap_or(0);
        let mut writer = self.writer(Run::totals_of(inputs).keys, recency);
        let mut bytes_read = 0;
        for group in self.overlapping_groups(&survivors, range, rewrite) {
            if let Some(table) = group.intact {
                writer.adopt(table.clone())?;
                continue;
            }
            let (group_bytes, middle) = self.size_and_middle(&survivors, &group.range)?;
            bytes_read += group_bytes;
            self.copy_split(group.range, middle, &mut writer, |range, writer| {
                self.copy_runs(&survivors, range, rewrite, writer)
            })?;
        }
        self.finish(writer, &range_tombstones_in(inputs, range), bytes_read)
    }

    /// Step 1. The result has only what overlaps `range`.
    fn without_covered_tables(&self, inputs: &[Arc<Run>], range: &KeyRange) -> Vec<Arc<Run>> {
        let mut covered = range_tombstones_in(self.newer, range);
        let mut survivors = Vec::new();
        for run in inputs {
            let is_covered = |table: &&Table| covered.covers(&table.range().intersection(range));
            let tables = run.tables.overlapping(range).filter(|table| !is_covered(table)).cloned().collect();
            let own = range_tombstones_in(std::slice::from_ref(run), range);
            covered = own.over(&covered);
            survivors.push(Run::new(run.id, tables, own));
        }
        survivors
    }

    /// Step 2. The groups come in key order.
    fn overlapping_groups<'r>(&self, runs: &'r [Arc<Run>], range: &KeyRange, rewrite: Rewrite) -> Vec<Group<'r>> {
        let mut singles = Vec::new();
        for (age, run) in runs.iter().enumerate() {
            for table in run.tables.iter() {
                let is_intact =
                    range.encloses(table.range()) && self.may_stay_unless_small(table, &runs[..age], rewrite);
                singles.push(Group { range: table.range().intersection(range), intact: is_intact.then_some(table) });
            }
        }
        singles.sort_by(|a, b| a.range.start.cmp(&b.range.start));

        let mut groups: Vec<Group<'_>> = Vec::new();
        for single in singles {
            match groups.last_mut() {
                Some(group) if group.range.overlaps(&single.range) => {
                    group.range.end = single.range.end.max(group.range.end.clone());
                    group.intact = None;
                }
                _ => groups.push(single),
            }
        }
        // A small table between two that stay would only be written again as it is.
        let stays = |group: &Group<'_>| group.intact.is_some_and(|table| !self.is_small(table));
        for place in 0..groups.len() {
            let mut neighbours = [place.wrapping_sub(1), place + 1].into_iter().filter_map(|place| groups.get(place));
            if !stays(&groups[place]) && !neighbours.all(stays) {
                groups[place].intact = None;
            }
        }
        groups
    }

    /// Small tables are rewritten with their neighbours, so that they do not pile up.
    fn is_small(&self, table: &Table) -> bool {
        table.file().size < self.settings.limits.small_bytes
    }

    /// Whether `table` may join the output as it is, provided that no other table overlaps it.
    pub(super) fn may_stay(&self, table: &Table, newer_inputs: &[Arc<Run>], rewrite: Rewrite) -> bool {
        !self.is_small(table) && self.may_stay_unless_small(table, newer_inputs, rewrite)
    }

    fn may_stay_unless_small(&self, table: &Table, newer_inputs: &[Arc<Run>], rewrite: Rewrite) -> bool {
        // The output's range tombstones will not hide its own tables, so what they hide must go now.
        let is_partly_deleted = newer_inputs.iter().any(|run| run.range_tombstones.overlaps(table.range()));
        let has_needless_tombstones = table.meta().tombstone_count > 0 && !self.overlaps_older(table.range());
        let is_wasteful = table.clip().is_some() || is_worth_reclaiming(table, self.now_ms);
        let is_chosen = match rewrite {
            Rewrite::AsNeeded => false,
            Rewrite::Sampled | Rewrite::Purge => table.file().has_dead_sample.load(Ordering::Relaxed),
            Rewrite::All => true,
        };
        !(is_partly_deleted || has_needless_tombstones || is_wasteful || is_chosen)
    }

    /// The bytes that `runs` hold in `range`, and a key that halves them if that is worth a thread.
    fn size_and_middle(&self, runs: &[Arc<Run>], range: &KeyRange) -> Result<(u64, Option<Value>)> {
        let (mut total, mut largest) = (0, None);
        for run in runs {
            let bytes = bytes_in(run.tables.overlapping(range), range)?;
            total += bytes;
            if largest.is_none_or(|(_, most)| bytes > most) {
                largest = Some((run, bytes));
            }
        }
        match largest.filter(|_| self.is_worth_splitting(total)) {
            Some((run, bytes)) => Ok((total, key_after_bytes(run.tables.overlapping(range), range, bytes / 2)?)),
            None => Ok((total, None)),
        }
    }

    fn is_worth_splitting(&self, bytes: u64) -> bool {
        self.settings.split_from_bytes.is_some_and(|least| bytes >= least)
    }

    /// Has `copy` write `range` to `writer`; with a `middle`, the keys from there on in a second thread.
    fn copy_split(
        &self,
        range: KeyRange,
        middle: Option<Value>,
        writer: &mut RunWriter,
        copy: impl Fn(&KeyRange, &mut RunWriter) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(middle) = middle else { return copy(&range, writer) };
        let low = KeyRange { start: range.start, end: middle.clone() };
        let high = KeyRange { start: middle, end: range.end };
        let blank = writer.blank();
        let copy_low = || copy(&low, writer).and_then(|()| writer.finish_table());
        let copy_high = || {
            let mut writer = blank.blank();
            copy(&high, &mut writer).and_then(|()| writer.finish())
        };
        let (low_result, high_tables) = self.context.files.folder().env().pool().join(copy_low, copy_high);
        low_result?;
        high_tables?.into_iter().try_for_each(|table| writer.adopt(table))
    }

    fn copy_runs(&self, runs: &[Arc<Run>], range: &KeyRange, rewrite: Rewrite, writer: &mut RunWriter) -> Result<()> {
        let mut entries = MergingIterator::new(range.clone(), Direction::Forward);
        for run in self.newer {
            // Only their range tombstones take part.
            entries.add_run(run, 0..0, Purpose::Background);
        }
        for run in runs {
            entries.add_run(run, run.tables.places_in(range), Purpose::Background);
        }
        self.copy(entries, if rewrite == Rewrite::Purge { self.newer } else { &[] }, writer)
    }

    /// Step 3. Entries that one of the runs in `hiding` hides are left out.
    fn copy(&self, mut entries: MergingIterator, hiding: &[Arc<Run>], writer: &mut RunWriter) -> Result<()> {
        let older = (!self.keeps_tombstones).then_some(self.older);
        let mut retention = Retention::new(older, self.context.seed, self.now_ms);
        let mut tombstone = Entries::default();
        entries.start(drop)?;
        while let Some(entry) = entries.entry() {
            if self.cancelled.is_some_and(|cancelled| cancelled.load(Ordering::Relaxed)) {
                return Err(Error::closed());
            }
            // Keeping an entry is always safe, so a table that cannot be read hides nothing.
            let is_hidden = !hiding.is_empty()
                && is_hidden_by(hiding, entry.key, self.context.seed.hash(entry.key)).unwrap_or(false);
            let fate = if is_hidden { Fate::Drop } else { retention.fate_of(entry) };
            match fate {
                Fate::Keep => writer.add(entry)?,
                Fate::Drop => {}
                Fate::Tombstone => {
                    tombstone.clear();
                    tombstone.delete(entry.key, &[])?;
                    writer.add(Entry::parse(tombstone.bytes(), 0).expect("it was just encoded"))?;
                }
            }
            entries.step()?;
        }
        Ok(())
    }

    /// A writer for part of a run that will have about `key_count` keys.
    pub(super) fn writer(&self, key_count: u64, recency: u64) -> RunWriter {
        let OutputSettings { filter, prefix_filter, compression, limits, is_churning, stays_loaded, .. } =
            self.settings;
        let filter = bits_for_new_run(filter, key_count, self.older, is_churning);
        let sample_bytes = limits.bytes / TABLE_BYTES_PER_SAMPLE_BYTE;
        RunWriter::new(
            self.context,
            TableSettings { filter, prefix_rule: prefix_filter, compression, sample_bytes, recency, stays_loaded },
            limits,
        )
    }

    /// Step 4.
    fn finish(&self, writer: RunWriter, deleted: &RangeTombstones, bytes_read: u64) -> Result<Output> {
        let range_tombstones = deleted.ranges().filter(|range| self.overlaps_older(range)).cloned().collect();
        Ok(Output { tables: writer.finish()?, range_tombstones, bytes_read })
    }

    fn overlaps_older(&self, range: &KeyRange) -> bool {
        self.older.iter().any(|run| !run.tables.places_in(range).is_empty())
    }
}

/// All that the range tombstones of `runs` cover of `range`.
fn range_tombstones_in(runs: &[Arc<Run>], range: &KeyRange) -> RangeTombstones {
    let parts: Vec<_> = runs.iter().flat_map(|run| run.range_tombstones.within(range)).collect();
    RangeTombstones::union(&parts)
}

/// About how many bytes of blocks `tables` have in `range`.
pub(super) fn bytes_in<'t>(tables: impl Iterator<Item = &'t Table>, range: &KeyRange) -> Result<u64> {
    tables.map(|table| table.extent_in(range).map(|extent| extent.end - extent.start)).sum()
}

/// A key inside `range` up to which `tables` have a little over `bytes`; `None` if they have no more.
pub(super) fn key_after_bytes<'t>(
    tables: impl Iterator<Item = &'t Table>,
    range: &KeyRange,
    mut bytes: u64,
) -> Result<Option<Value>> {
    for table in tables {
        let extent = table.extent_in(range)?;
        if let Some(rest) = bytes.checked_sub(extent.end - extent.start) {
            bytes = rest;
            continue;
        }
        let table_end = &table.range().end;
        let key = table.key_after(extent.start + bytes)?.filter(|key| key < table_end).unwrap_or(table_end.clone());
        return Ok((range.start < key && key < range.end).then_some(key));
    }
    Ok(None)
}
