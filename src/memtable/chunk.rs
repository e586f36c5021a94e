//! The keys of one stretch of a memtable's writes, in key order.
//!
//! A chunk holds each of its keys once, and never changes. Each key that a search compares is a cache miss. So a chunk
//! that is searched often gets an index over some of its keys, and the few between two of those are fetched at once.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Memtable;
use super::first_versions::FirstVersions;
use super::sort::newest_in_key_order;
use crate::encoding::Kind;
use crate::keys::{Direction, KeyIndex, SortedKeys, SplitKey, compare};

const KEYS_PER_INDEX_KEY: usize = 16;
/// A smaller chunk stays in the processor's caches, and is soon merged into another.
const MIN_INDEXED_KEYS: usize = 1024;
/// Indexing this many keys takes about as long as one search without an index.
const KEYS_INDEXED_PER_SEARCH: usize = 512;
/// How many keys ahead of their use entries are fetched.
const LOOKAHEAD_KEYS: usize = 8;

/// The keys written between two positions.
pub(super) struct Chunk {
    pub(super) start: u32,
    pub(super) end: u32,
    /// The newest position of each key, in key order.
    pub(super) positions: Vec<u32>,
    searches_without_index: AtomicUsize,
    /// Has the last key of every [`KEYS_PER_INDEX_KEY`].
    index: OnceLock<KeyIndex>,
    /// How many keys scans have passed one by one for being newer than their sequence.
    passed_keys: AtomicUsize,
    first_versions: OnceLock<FirstVersions>,
}

impl Chunk {
    fn new(start: u32, end: u32, positions: Vec<u32>) -> Self {
        Self {
            start,
            end,
            positions,
            searches_without_index: 0.into(),
            index: OnceLock::new(),
            passed_keys: 0.into(),
            first_versions: OnceLock::new(),
        }
    }

    pub(super) fn sorted(memtable: &Memtable, start: u32, end: u32) -> Self {
        let keyed = memtable.entries_between(start, end).filter(|(_, entry)| entry.kind != Kind::DeleteRange);
        let positions = newest_in_key_order(
            keyed.map(|(position, _)| position),
            |position| memtable.entry(position).key,
            |position, depth| memtable.prefetch_key(position, depth),
        );
        Self::new(start, end, positions)
    }

    /// One chunk for this stretch and the `newer` one that follows it.
    pub(super) fn merged(&self, memtable: &Memtable, newer: &Self) -> Self {
        assert_eq!(self.end, newer.start, "chunks leave no hole");
        let key_at = |position| memtable.entry(position).key;
        let mut older = &self.positions[..];
        let mut merged = Vec::with_capacity(newer.positions.len() + older.len());
        let stride = (older.len() / newer.positions.len().max(1)).max(1);
        for (place, &position) in newer.positions.iter().enumerate() {
            newer.positions.get(place + LOOKAHEAD_KEYS).inspect(|&&ahead| memtable.prefetch_key(ahead, 0));
            let key = key_at(position);
            let is_before = |&other: &u32| compare(key_at(other), key).is_lt();
            // Each key compared is a cache miss, so stride ahead and search only the last stride.
            let passed =
                older.chunks_exact(stride).take_while(|stride| stride.last().is_some_and(is_before)).count() * stride;
            let before = passed + older[passed..older.len().min(passed + stride - 1)].partition_point(is_before);
            merged.extend_from_slice(&older[..before]);
            merged.push(position);
            let is_replaced = older.get(before).is_some_and(|&other| key_at(other) == key);
            let consumed = if is_replaced { before + 1 } else { before };
            older = &older[consumed..];
        }
        merged.extend_from_slice(older);
        Self::new(self.start, newer.end, merged)
    }

    /// How many of its keys come before `key`.
    pub(super) fn count_before(&self, memtable: &Memtable, key: &[u8]) -> usize {
        let is_before = |&position: &u32| compare(memtable.entry(position).key, key).is_lt();
        let Some(index) = self.index(memtable) else { return self.positions.partition_point(is_before) };
        // The index counts a key that equals `key` too, so the search begins at the last that it counted.
        let start = (index.rank(&SplitKey::new(key), |_| {}) * KEYS_PER_INDEX_KEY).saturating_sub(1);
        let candidates = &self.positions[start..self.positions.len().min(start + KEYS_PER_INDEX_KEY)];
        candidates.iter().for_each(|&position| memtable.prefetch_key(position, 0));
        start + candidates.partition_point(is_before)
    }

    /// Call for each search.
    fn index(&self, memtable: &Memtable) -> Option<&KeyIndex> {
        self.index.get().or_else(|| {
            let searches_due = self.positions.len() / KEYS_INDEXED_PER_SEARCH;
            // Just one search meets the count, so no other waits while it builds.
            let is_due = self.positions.len() >= MIN_INDEXED_KEYS
                && self.searches_without_index.fetch_add(1, Ordering::Relaxed) == searches_due;
            is_due.then(|| self.index.get_or_init(|| self.build_index(memtable)))
        })
    }

    #[cold]
    fn build_index(&self, memtable: &Memtable) -> KeyIndex {
        let mut keys = SortedKeys::default();
        for place in (KEYS_PER_INDEX_KEY - 1..self.positions.len()).step_by(KEYS_PER_INDEX_KEY) {
            let ahead = self.positions.get(place + LOOKAHEAD_KEYS * KEYS_PER_INDEX_KEY);
            ahead.inspect(|&&ahead| memtable.prefetch_key(ahead, 0));
            keys.push(memtable.entry(self.positions[place]).key).expect("a memtable holds under 4 GiB");
        }
        keys.into()
    }

    /// The first place from `index` on whose key was written before `sequence_end`, or one out of bounds.
    pub(super) fn next_visible(
        &self,
        memtable: &Memtable,
        mut index: usize,
        sequence_end: u32,
        direction: Direction,
    ) -> usize {
        if self.passed_keys.load(Ordering::Relaxed) > self.positions.len() {
            let first_versions = self.first_versions.get_or_init(|| FirstVersions::new(memtable, &self.positions));
            return first_versions.next_visible(index, sequence_end, direction);
        }
        let mut passed = 0;
        while self.positions.get(index).is_some_and(|&position| memtable.version_before(position, sequence_end) == 0) {
            index = direction.step(index);
            passed += 1;
        }
        self.passed_keys.fetch_add(passed, Ordering::Relaxed);
        index
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let index_bytes = self.index.get().map_or(0, KeyIndex::memory_bytes);
        size_of_val(&self.positions[..])
            + index_bytes
            + self.first_versions.get().map_or(0, FirstVersions::memory_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::encoding::Entries;
    use crate::keys::Seed;
    use crate::keys::tests::awkward_key;
    use crate::memtable::BatchSize;

    #[test]
    fn a_search_finds_the_same_place_with_and_without_the_index() {
        let rng = &mut fastrand::Rng::with_seed(6);
        let keys: BTreeSet<_> = (0..8_000).map(|_| awkward_key(rng)).collect();
        let mut entries = Entries::default();
        keys.iter().for_each(|key| entries.put(&[], key, &[], None).unwrap());
        let memtable = Memtable::new(1 << 20, BatchSize::default(), Seed(0), 0).unwrap();
        let chunk = Chunk::sorted(&memtable, 0, memtable.apply(entries.bytes()).end);

        let sorted: Vec<_> = keys.iter().collect();
        for key in (0..2_000).map(|_| awkward_key(rng)).chain(keys.clone()).chain([vec![0xff; 50]]) {
            assert_eq!(chunk.count_before(&memtable, &key), sorted.partition_point(|&held| *held < key));
        }
        assert!(chunk.index.get().is_some());
    }
}
