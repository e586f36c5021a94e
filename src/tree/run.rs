//! A sorted run: tables in key order that do not overlap, and the ranges it deletes in older runs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::table_list::{TableList, Totals};
use crate::keys::{KeyRange, RangeTombstones};
use crate::metrics::Count;
use crate::table::Table;
use crate::threads::Counters;

/// One version of a run. It never changes; compaction makes a new version with the same id.
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) tables: Arc<TableList>,
    pub(crate) range_tombstones: Arc<RangeTombstones>,
    /// The lengths of the range tombstones' keys.
    pub(crate) range_tombstone_bytes: u64,
    /// Shared by all versions.
    pub(crate) notes: Arc<RunNotes>,
}

/// What has been learned about a run. None of it affects what a read returns.
#[derive(Default)]
pub(crate) struct RunNotes {
    /// An estimate of how much of it is overwritten, deleted or expired.
    pub(crate) dead_bytes: AtomicU64,
    /// The same number in all inputs of a compaction that has not ended, and otherwise 0.
    pub(crate) compaction_mark: AtomicU64,
    /// Whether newer range tombstones hide enough of one of its tables to be worth a rewrite.
    pub(crate) has_hidden_table: AtomicBool,
    /// Reads skipped and false positives.
    counters: Counters<2>,
}

impl RunNotes {
    /// Takes up to `bytes` off the dead ones, and returns the rest.
    pub(crate) fn forget_dead_bytes(&self, bytes: u64) -> u64 {
        let subtract = |dead: u64| Some(dead.saturating_sub(bytes));
        let dead_before = self.dead_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract).unwrap_or(0);
        bytes.saturating_sub(dead_before)
    }
}

/// A change to one run: some neighbouring tables and range tombstones give way to others.
pub(crate) struct Splice {
    pub(crate) run_id: u64,
    pub(crate) table_places: Range<usize>,
    pub(crate) tables: Vec<Table>,
    pub(crate) range_tombstone_places: Range<usize>,
    pub(crate) range_tombstones: Vec<KeyRange>,
}

impl Splice {
    pub(crate) fn is_empty(&self) -> bool {
        let keeps_tables = self.table_places.is_empty() && self.tables.is_empty();
        keeps_tables && self.range_tombstone_places.is_empty() && self.range_tombstones.is_empty()
    }
}

impl Run {
    pub(crate) fn new(id: u64, tables: Vec<Table>, range_tombstones: RangeTombstones) -> Arc<Self> {
        Arc::new(Self {
            id,
            tables: Arc::new(TableList::new(tables)),
            range_tombstone_bytes: range_tombstones.ranges().map(key_bytes).sum(),
            range_tombstones: Arc::new(range_tombstones),
            notes: Arc::default(),
        })
    }

    /// The same run with other forms of its tables, as [`TableList::changed`] makes them.
    pub(crate) fn with_changed_tables(self: &Arc<Self>, change: impl FnMut(&Table) -> Option<Table>) -> Arc<Self> {
        let Some(tables) = self.tables.changed(change) else { return self.clone() };
        let (range_tombstones, notes) = (self.range_tombstones.clone(), self.notes.clone());
        Arc::new(Self { tables: Arc::new(tables), range_tombstones, notes, ..**self })
    }

    /// The splice that makes this run from nothing.
    pub(crate) fn as_splice(&self) -> Splice {
        Splice {
            run_id: self.id,
            table_places: 0..0,
            tables: self.tables.iter().cloned().collect(),
            range_tombstone_places: 0..0,
            range_tombstones: self.range_tombstones.ranges().cloned().collect(),
        }
    }

    /// The splice that leaves `tables` and `range_tombstones` as all that the run has in `range`.
    /// A table that reaches out of the range is clipped to the rest.
    pub(crate) fn replacing(&self, range: &KeyRange, tables: &[Table], range_tombstones: &[KeyRange]) -> Splice {
        let (table_places, tables) = self.replacing_tables(range, tables);
        let (range_tombstone_places, range_tombstones) = self.replacing_range_tombstones(range, range_tombstones);
        Splice { run_id: self.id, table_places, tables, range_tombstone_places, range_tombstones }
    }

    fn replacing_tables(&self, range: &KeyRange, inside: &[Table]) -> (Range<usize>, Vec<Table>) {
        assert!(inside.iter().all(|table| range.encloses(table.range())), "a slice's output lies in its range");
        let mut places = self.tables.places_in(range);
        let rest_of = |place: Option<usize>, side: usize| {
            let table = self.tables.get(place?);
            table.range().around(range)[side].clone().map(|rest| table.clipped_to(rest))
        };
        let (before, after) = (rest_of(places.clone().next(), 0), rest_of(places.clone().next_back(), 1));
        let tables: Vec<_> = before.into_iter().chain(inside.iter().cloned()).chain(after).collect();

        // Tables that stay where they are need no mention in the manifest.
        let stays = |(place, table): &(usize, &Table)| self.tables.get(*place).is_same_part(table);
        let kept_in_front = places.clone().zip(&tables).take_while(stays).count();
        places.start += kept_in_front;
        let tables = &tables[kept_in_front..];
        let kept_behind = places.clone().rev().zip(tables.iter().rev()).take_while(stays).count();
        places.end -= kept_behind;
        (places, tables[..tables.len() - kept_behind].to_vec())
    }

    fn replacing_range_tombstones(&self, range: &KeyRange, inside: &[KeyRange]) -> (Range<usize>, Vec<KeyRange>) {
        let places = self.range_tombstones.touching(range);
        let old = || places.clone().map(|place| self.range_tombstones.range(place));
        let outside: Vec<_> = old().flat_map(|deleted| deleted.around(range)).flatten().collect();
        let new = RangeTombstones::union(outside.iter().chain(inside));
        if new.ranges().eq(old()) { (0..0, Vec::new()) } else { (places, new.ranges().cloned().collect()) }
    }

    /// The next version of this run.
    pub(crate) fn spliced(&self, splice: &Splice) -> Arc<Self> {
        assert_eq!(splice.run_id, self.id);
        let mut range_tombstones = self.range_tombstones.clone();
        let mut range_tombstone_bytes = self.range_tombstone_bytes;
        if !splice.range_tombstone_places.is_empty() || !splice.range_tombstones.is_empty() {
            let mut ranges: Vec<_> = range_tombstones.ranges().cloned().collect();
            ranges.splice(splice.range_tombstone_places.clone(), splice.range_tombstones.iter().cloned());
            range_tombstone_bytes = ranges.iter().map(key_bytes).sum();
            range_tombstones = Arc::new(RangeTombstones::from_sorted(ranges).expect("a splice keeps the order"));
        }
        let tables = Arc::new(self.tables.spliced(splice.table_places.clone(), splice.tables.clone()));
        Arc::new(Self { id: self.id, tables, range_tombstones, range_tombstone_bytes, notes: self.notes.clone() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables.len() == 0 && self.range_tombstones.is_empty()
    }

    pub(crate) fn totals(&self) -> &Totals {
        self.tables.totals()
    }

    /// An estimate, at most its whole size.
    pub(crate) fn dead_bytes(&self) -> u64 {
        self.notes.dead_bytes.load(Ordering::Relaxed).min(self.totals().file_bytes)
    }

    /// The places among `runs` of those that have one of `ids`. They must be neighbours.
    pub(crate) fn places_of(runs: &[Arc<Self>], ids: &[u64]) -> Range<usize> {
        let is_named = |run: &Arc<Self>| ids.contains(&run.id);
        let first = runs.iter().take_while(|run| !is_named(run)).count();
        let places = first..first + runs.iter().filter(|run| is_named(run)).count();
        assert!(runs[places.clone()].iter().all(is_named), "a compaction's runs stay neighbours");
        places
    }

    /// The sums over all of `runs`.
    pub(crate) fn totals_of(runs: &[Arc<Self>]) -> Totals {
        runs.iter().map(|run| *run.totals()).fold(Totals::default(), Totals::plus)
    }

    /// For [`Count::ReadsSkipped`] and [`Count::FalsePositives`] only, here and below.
    #[inline(always)]
    pub(super) fn count(&self, what: Count) {
        self.notes.counters.add(what as usize, 1);
    }

    pub(crate) fn counted(&self, what: Count) -> u64 {
        self.notes.counters.total(what as usize)
    }

    /// What describing the run takes, without filters and indexes.
    pub(crate) fn memory_bytes(&self) -> u64 {
        let totals = self.totals();
        let tables = totals.tables * Table::MEMORY_BYTES + 2 * totals.boundary_key_bytes;
        let range_tombstones = (self.range_tombstones.len() * size_of::<KeyRange>()) as u64;
        let fixed = size_of::<Self>() + self.tables.memory_bytes() + self.notes.counters.memory_bytes();
        tables + range_tombstones + fixed as u64
    }
}

fn key_bytes(range: &KeyRange) -> u64 {
    (range.start.len() + range.end.len()) as u64
}
