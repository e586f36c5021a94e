//! Counting the live keys of a range exactly, without walking most of them.
//!
//! Most keys lie in the oldest run, whose tables know how many entries they have. So the range is cut at the edges of
//! that run's tables, and each part is counted in one of three ways:
//!
//! 1. Between tables, the next newer run takes the oldest one's place. Once no run is left, the rows are walked.
//! 2. In a table whose entries are all live and that no range delete touches, start from the table's own count. Then
//!    walk only the newer entries: add one for each that is live, and take one off for each key that the table holds
//!    too. The table's filter answers for most of those.
//! 3. In any other table, or where the newer entries are many, the rows are walked.

use super::{LiveCursor, MergingIterator, ReadState};
use crate::error::Result;
use crate::keys::{Direction, KeyRange};
use crate::table::{Purpose, Table, TableContext, TableCursor};

/// About how many rows can be walked in the time that it takes to look for a newer key in a table.
const STEPS_PER_SEEK: u64 = 4;

/// Counts the keys that are live in one state and at one time.
pub(crate) struct Counter<'a> {
    pub(crate) context: &'a TableContext,
    pub(crate) state: &'a ReadState,
    pub(crate) now_ms: u64,
    /// What all keys to be counted start with, if known.
    pub(crate) prefix: Option<&'a [u8]>,
}

impl Counter<'_> {
    pub(crate) fn count(&self, range: KeyRange) -> Result<u64> {
        self.count_in(range, self.state.view.runs.len())
    }

    /// Only the newest `run_count` runs have tables in `rest`.
    fn count_in(&self, mut rest: KeyRange, run_count: usize) -> Result<u64> {
        if rest.is_empty() {
            return Ok(0);
        }
        let Some(newer_runs) = run_count.checked_sub(1) else { return self.walk(rest) };
        let mut count = 0;
        for table in self.state.view.runs[newer_runs].tables.overlapping(&rest) {
            let part = rest.intersection(table.range());
            count += self.count_in(KeyRange { start: rest.start, end: part.start.clone() }, newer_runs)?;
            rest.start = part.end.clone();
            count += match self.count_from_table(table, &part, newer_runs)? {
                Some(keys) => keys,
                None => self.walk(part)?,
            };
        }
        Ok(count + self.count_in(rest, newer_runs)?)
    }

    /// The second way; `None` where it does not apply.
    fn count_from_table(&self, table: &Table, part: &KeyRange, newer_runs: usize) -> Result<Option<u64>> {
        let meta = table.meta();
        if meta.tombstone_count > 0 || meta.first_deadline_ms <= self.now_ms {
            return Ok(None);
        }
        let mut newer = MergingIterator::new(part.clone(), Direction::Forward);
        self.state.borrowed().memtables().for_each(|(memtable, sequence)| newer.add_memtable(memtable, sequence));
        for run in &self.state.view.runs[..newer_runs] {
            newer.add_run(run, run.tables.places_in(part), Purpose::Read);
        }
        if newer.has_range_tombstones() {
            return Ok(None);
        }
        let Some(count) = table.count_entries(part)? else { return Ok(None) };
        let mut newer_tables = self.state.view.runs[..newer_runs].iter().flat_map(|run| run.tables.overlapping(part));
        let newer_entries =
            newer_tables.try_fold(0, |sum, newer| newer.measure(part).map(|found| sum + found.entries))?;
        if newer_entries > count / STEPS_PER_SEEK {
            return Ok(None);
        }

        let filter = || table.key_filter();
        let mut cursor = TableCursor::new(table, Direction::Forward, Purpose::Read);
        let (mut added, mut replaced) = (0, 0);
        newer.start(drop)?;
        while let Some(entry) = newer.entry() {
            let is_held = filter()?.may_contain(self.context.seed.hash(entry.key).hash)
                && cursor.seek(entry.key)?
                && cursor.key() == entry.key;
            added += u64::from(entry.is_live(|| self.now_ms));
            replaced += u64::from(is_held);
            newer.step()?;
        }
        Ok(Some(count.saturating_sub(replaced) + added))
    }

    fn walk(&self, range: KeyRange) -> Result<u64> {
        let mut rows = LiveCursor::open(self.context, self.state, range, self.prefix, Direction::Forward, self.now_ms)?;
        let mut count = 0;
        while !rows.is_at_end() {
            count += 1;
            rows.step(self.state)?;
        }
        Ok(count)
    }
}
