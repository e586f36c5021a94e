//! A run's tables, in key order.
//!
//! They are kept in segments that successive versions of the run share. So replacing a few tables
//! rebuilds one segment and the list of segments, however many tables the run has.
//!
//! Invariants: the tables' key ranges ascend and do not overlap, and no segment is empty.

use std::ops::Range;
use std::sync::Arc;

use crate::keys::{KeyIndex, KeyRange, SplitKey};
use crate::table::Table;

#[cfg(not(test))]
const SEGMENT_TABLES: usize = 512;
/// Small enough for the simulation's runs to have several segments.
#[cfg(test)]
const SEGMENT_TABLES: usize = 4;

/// Sums and extremes over some tables. Of a clipped table only the live share counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) tables: u64,
    pub(crate) keys: u64,
    pub(crate) data_bytes: u64,
    pub(crate) file_bytes: u64,
    /// The key filters as stored.
    pub(crate) key_filter_bytes: u64,
    /// All filters at the size that they have in memory, once loaded.
    pub(crate) filter_memory: u64,
    /// Whether a cap on memory has shrunk any of them.
    pub(crate) has_shrunk_filter: bool,
    /// The lengths of the first and last keys, which the manifest holds.
    pub(crate) boundary_key_bytes: u64,
    pub(crate) largest_file_bytes: u64,
    pub(crate) largest_entry_bytes: u64,
    /// The first time at which a table is worth rewriting; `None` for never.
    pub(crate) first_reclaim_ms: Option<u64>,
}

impl Totals {
    fn of(table: &Table) -> Self {
        let meta = table.meta();
        Self {
            tables: 1,
            keys: table.live_share_of(meta.key_count),
            data_bytes: table.data_bytes(),
            file_bytes: table.live_share_of(table.file().size),
            key_filter_bytes: table.live_share_of(meta.shapes[0].memory_bytes()),
            filter_memory: table.shapes().iter().map(|shape| shape.memory_bytes()).sum(),
            has_shrunk_filter: table.shapes() != meta.shapes,
            boundary_key_bytes: (meta.first_key.len() + meta.last_key.len()) as u64,
            largest_file_bytes: table.file().size,
            largest_entry_bytes: meta.largest_entry_bytes(),
            first_reclaim_ms: table.reclaim_at_ms(),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            tables: self.tables + other.tables,
            keys: self.keys + other.keys,
            data_bytes: self.data_bytes + other.data_bytes,
            file_bytes: self.file_bytes + other.file_bytes,
            key_filter_bytes: self.key_filter_bytes + other.key_filter_bytes,
            filter_memory: self.filter_memory + other.filter_memory,
            has_shrunk_filter: self.has_shrunk_filter || other.has_shrunk_filter,
            boundary_key_bytes: self.boundary_key_bytes + other.boundary_key_bytes,
            largest_file_bytes: self.largest_file_bytes.max(other.largest_file_bytes),
            largest_entry_bytes: self.largest_entry_bytes.max(other.largest_entry_bytes),
            first_reclaim_ms: self.first_reclaim_ms.into_iter().chain(other.first_reclaim_ms).min(),
        }
    }
}

struct Segment {
    tables: Vec<Table>,
    /// Each table's start and end, so that a key of odd rank is inside a table.
    bounds: KeyIndex,
    totals: Totals,
}

impl Segment {
    fn new(tables: &[Table]) -> Arc<Self> {
        let bounds: Vec<_> = tables.iter().flat_map(|table| [&*table.range().start, &*table.range().end]).collect();
        assert!(bounds.is_sorted(), "the tables of a run are in order and apart");
        let totals = tables.iter().map(Totals::of).fold(Totals::default(), Totals::plus);
        Arc::new(Self { tables: tables.to_vec(), bounds: KeyIndex::new(&bounds), totals })
    }

    fn start(&self) -> &[u8] {
        &self.tables[0].range().start
    }
}

#[derive(Default)]
pub(crate) struct TableList {
    segments: Vec<Arc<Segment>>,
    /// Where each segment but the first starts.
    later_starts: KeyIndex,
    /// The place in the list of each segment's first table.
    first_places: Vec<usize>,
    totals: Totals,
}

impl TableList {
    pub(crate) fn new(tables: Vec<Table>) -> Self {
        Self::default().spliced(0..0, tables)
    }

    fn from_segments(segments: Vec<Arc<Segment>>) -> Self {
        let is_apart = |a: &Arc<Segment>, b: &Arc<Segment>| *a.tables[a.tables.len() - 1].range().end <= *b.start();
        assert!(segments.is_sorted_by(is_apart), "the tables of a run are in order and apart");
        let later_starts: Vec<_> = segments.iter().skip(1).map(|segment| segment.start()).collect();
        let later_starts = KeyIndex::new(&later_starts);
        let (mut first_places, mut totals) = (Vec::with_capacity(segments.len()), Totals::default());
        for segment in &segments {
            first_places.push(totals.tables as usize);
            totals = totals.plus(segment.totals);
        }
        Self { segments, later_starts, first_places, totals }
    }

    /// The same list with `new_tables` in the place of `places`.
    pub(crate) fn spliced(&self, places: Range<usize>, new_tables: Vec<Table>) -> Self {
        // Rebuilding the neighbours' segments too joins up segments that have become short.
        let first = self.segment_at(places.start.saturating_sub(1));
        let end = (self.segment_at(places.end) + 1).min(self.segments.len());
        let first_place = self.first_places.get(first).copied().unwrap_or(0);
        let mut tables: Vec<_> = self.segments[first..end].iter().flat_map(|segment| segment.tables.clone()).collect();
        tables.splice(places.start - first_place..places.end - first_place, new_tables);

        let segment_count = tables.len().div_ceil(SEGMENT_TABLES).max(1);
        let rebuilt = tables.chunks(tables.len().div_ceil(segment_count).max(1)).map(Segment::new);
        let mut segments = self.segments.clone();
        segments.splice(first..end, rebuilt);
        Self::from_segments(segments)
    }

    /// The same list with each table replaced by what `change` gives, if anything. `None` if no
    /// table changes. A replacement speaks for the same keys.
    pub(crate) fn changed(&self, mut change: impl FnMut(&Table) -> Option<Table>) -> Option<Self> {
        let mut changed_segments = None;
        for (number, segment) in self.segments.iter().enumerate() {
            let mut changed_tables = None;
            for (place, table) in segment.tables.iter().enumerate() {
                if let Some(replacement) = change(table) {
                    changed_tables.get_or_insert_with(|| segment.tables.clone())[place] = replacement;
                }
            }
            if let Some(tables) = changed_tables {
                changed_segments.get_or_insert_with(|| self.segments.clone())[number] = Segment::new(&tables);
            }
        }
        changed_segments.map(Self::from_segments)
    }

    pub(crate) fn len(&self) -> usize {
        self.totals.tables as usize
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    pub(crate) fn get(&self, place: usize) -> &Table {
        let segment = self.segment_at(place);
        &self.segments[segment].tables[place - self.first_places[segment]]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Table> {
        self.segments.iter().flat_map(|segment| &segment.tables)
    }

    /// The table whose key range holds `key`.
    #[inline(always)]
    pub(crate) fn table_for(&self, key: &SplitKey<'_>) -> Option<&Table> {
        let segment = match &self.segments[..] {
            [only] => only,
            _ => self.segments.get(self.segment_for(key))?,
        };
        let rank = segment.bounds.rank(key, |_| {});
        (rank % 2 == 1).then(|| &segment.tables[rank / 2])
    }

    /// How many tables end at or before `key`.
    pub(crate) fn count_ending_by(&self, key: &[u8]) -> usize {
        self.rank(key) / 2
    }

    /// How many tables start before `key`.
    pub(crate) fn count_starting_before(&self, key: &[u8]) -> usize {
        let starting_by = self.rank(key).div_ceil(2);
        let starts_at_key = starting_by > 0 && self.get(starting_by - 1).range().start == key;
        starting_by - usize::from(starts_at_key)
    }

    /// The places of the tables whose key ranges overlap `range`.
    pub(crate) fn places_in(&self, range: &KeyRange) -> Range<usize> {
        let first = self.count_ending_by(&range.start);
        first..self.count_starting_before(&range.end).max(first)
    }

    /// The tables whose key ranges overlap `range`.
    pub(crate) fn overlapping<'a>(&'a self, range: &KeyRange) -> impl Iterator<Item = &'a Table> + use<'a> {
        self.places_in(range).map(|place| self.get(place))
    }

    /// How many of the tables' starts and ends lie at or before `key`.
    fn rank(&self, key: &[u8]) -> usize {
        let key = &SplitKey::new(key);
        let number = if self.segments.len() > 1 { self.segment_for(key) } else { 0 };
        self.segments.get(number).map_or(0, |segment| 2 * self.first_places[number] + segment.bounds.rank(key, |_| {}))
    }

    #[inline(always)]
    fn segment_for(&self, key: &SplitKey<'_>) -> usize {
        self.later_starts.rank(key, |_| {})
    }

    /// The last segment for a place past the end.
    fn segment_at(&self, place: usize) -> usize {
        self.first_places.partition_point(|&first| first <= place).saturating_sub(1)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.segments.iter().map(|segment| size_of::<Segment>() + segment.bounds.memory_bytes()).sum()
    }
}
