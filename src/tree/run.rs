//! A sorted run: tables in key order that do not overlap, and the ranges it deletes in older runs.

use std::ops::Range;
use std::sync::Arc;

use crate::keys::{KeyIndex, KeyRange, RangeTombstones, SplitKey};
use crate::table::{Count, Table, TableMeta};
use crate::threads::Counters;

pub(crate) struct Run {
    pub(crate) tables: Vec<Arc<Table>>,
    pub(crate) range_tombstones: Arc<RangeTombstones>,
    /// Reads skipped and false positives. Shared with this run's resized forms, so it also
    /// serves as its identity.
    counters: Arc<Counters<2>>,
    /// Each table's start and end: a key of odd rank is inside a table.
    bounds: KeyIndex,
}

impl Run {
    pub(crate) fn new(tables: Vec<Arc<Table>>, range_tombstones: RangeTombstones) -> Arc<Self> {
        Self::assemble(tables, Arc::new(range_tombstones), Arc::default())
    }

    /// The same run with other forms of its tables.
    pub(super) fn with_tables(&self, tables: Vec<Arc<Table>>) -> Arc<Self> {
        Self::assemble(tables, self.range_tombstones.clone(), self.counters.clone())
    }

    fn assemble(
        tables: Vec<Arc<Table>>,
        range_tombstones: Arc<RangeTombstones>,
        counters: Arc<Counters<2>>,
    ) -> Arc<Self> {
        let ranges: Vec<_> = tables.iter().map(|table| table.meta().range()).collect();
        let bounds = KeyIndex::new(&ranges.iter().flat_map(|range| [&*range.start, &*range.end]).collect::<Vec<_>>());
        Arc::new(Self { tables, range_tombstones, counters, bounds })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.counters, &other.counters)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.range_tombstones.is_empty()
    }

    /// The table whose key range holds `key`.
    #[inline(always)]
    pub(crate) fn table_for(&self, key: SplitKey<'_>) -> Option<&Table> {
        let rank = self.bounds.rank(key, |_| {});
        (rank % 2 == 1).then(|| &*self.tables[rank / 2])
    }

    /// Which tables' key ranges overlap `range`.
    pub(crate) fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        let first = self.bounds.rank(SplitKey::new(&range.start), |_| {}) / 2;
        first..first + self.tables[first..].partition_point(|table| table.meta().first_key < range.end)
    }

    pub(crate) fn sum(&self, of_table: impl Fn(&TableMeta) -> u64) -> u64 {
        self.tables.iter().map(|table| of_table(table.meta())).sum()
    }

    pub(crate) fn key_count(&self) -> u64 {
        self.sum(|meta| meta.key_count)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.file.size).sum()
    }

    /// For [`Count::ReadsSkipped`] and [`Count::FalsePositives`] only, here and below.
    #[inline(always)]
    pub(super) fn count(&self, what: Count) {
        self.counters.add(what as usize, 1);
    }

    pub(crate) fn total(&self, what: Count) -> u64 {
        self.counters.total(what as usize)
    }
}
