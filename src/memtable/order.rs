//! A memtable's key order, built when a scan or a flush asks and kept for the next one.
//!
//! It is a few sorted chunks, each for one stretch of writes. New writes become a new chunk, and
//! chunks of like size are merged, so scans between writes never sort the same entries again.
//!
//! The chunks cover the arena from position 0 on, with no hole and no overlap. A chunk holds each of
//! its keys once, and never changes. A scan of an earlier sequence uses the same chunks, and passes
//! the keys that are too new for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::first_versions::FirstVersions;
use super::sort::newest_in_key_order;
use super::{ChunkCursor, Memtable};
use crate::encoding::{Entry, Kind};
use crate::keys::{Direction, KeyRange, compare};

/// Each chunk is kept this many times the size of the next newer one.
const CHUNK_RATIO: usize = 8;

/// The keys written between two positions.
pub(super) struct Chunk {
    start: u32,
    pub(super) end: u32,
    /// The newest position of each key, in key order.
    pub(super) positions: Vec<u32>,
    /// How many keys scans have passed one by one for being newer than their sequence.
    passed_keys: AtomicUsize,
    first_versions: OnceLock<FirstVersions>,
}

impl Chunk {
    fn new(start: u32, end: u32, positions: Vec<u32>) -> Self {
        Self { start, end, positions, passed_keys: 0.into(), first_versions: OnceLock::new() }
    }

    /// How many of its keys come before `key`.
    pub(super) fn count_before(&self, memtable: &Memtable, key: &[u8]) -> usize {
        self.positions.partition_point(|&position| compare(memtable.entry(position).key, key).is_lt())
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

    fn memory_bytes(&self) -> usize {
        size_of_val(&self.positions[..]) + self.first_versions.get().map_or(0, FirstVersions::memory_bytes)
    }
}

#[derive(Clone, Default)]
pub(super) struct Order {
    /// Oldest first.
    chunks: Vec<Arc<Chunk>>,
}

impl Order {
    pub(super) fn memory_bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.memory_bytes()).sum()
    }
}

impl Memtable {
    /// Gives `each` cursors that together cover the entries before `sequence_end`, newest first.
    pub(crate) fn cursors(
        self: &Arc<Self>,
        sequence_end: u32,
        direction: Direction,
        mut each: impl FnMut(ChunkCursor),
    ) {
        if sequence_end == 0 {
            return;
        }
        let Order { chunks } = &mut *self.order.lock();
        self.extend_order(chunks, sequence_end);
        for chunk in chunks.iter().rev().filter(|chunk| chunk.start < sequence_end) {
            each(ChunkCursor::new(self.clone(), chunk.clone(), sequence_end, direction));
        }
    }

    /// About `count` entries from all over `range`, and how many entries each stands for. A key that has been written
    /// several times may be among them more than once, but with its newest entry only once.
    pub(crate) fn sample(&self, range: &KeyRange, sequence_end: u32, count: usize) -> (Vec<Entry<'_>>, f64) {
        let Order { chunks } = &mut *self.order.lock();
        self.extend_order(chunks, sequence_end);
        let in_range = chunks.iter().filter(|chunk| chunk.start < sequence_end).map(|chunk| {
            let [start, end] = [&range.start, &range.end].map(|edge| chunk.count_before(self, edge));
            &chunk.positions[start..end]
        });
        let in_range: Vec<_> = in_range.collect();
        let stride = in_range.iter().map(|positions| positions.len()).sum::<usize>().div_ceil(count).max(1);
        let groups = in_range.iter().flat_map(|positions| positions.chunks(stride));
        // The place in each group varies, as a fixed one could fall in step with a pattern in the keys.
        let picks = groups.zip(0_u64..).filter_map(|(group, number)| {
            group.get((self.seed.hash(&number.to_le_bytes()).hash % stride as u64) as usize)
        });
        let versions = picks.map(|&position| self.version_before(position, sequence_end));
        (versions.filter(|&position| position != 0).map(|position| self.entry(position)).collect(), stride as f64)
    }

    fn extend_order(&self, chunks: &mut Vec<Arc<Chunk>>, end: u32) {
        let start = chunks.last().map_or(0, |chunk| chunk.end);
        if start >= end {
            return;
        }
        let mut newest = self.sorted_chunk(start, end);
        while let Some(older) =
            chunks.pop_if(|older| older.positions.len() <= CHUNK_RATIO * newest.positions.len().max(2))
        {
            debug_assert_eq!(older.end, newest.start);
            let positions = merge(&newest.positions, &older.positions, |position| self.entry(position).key);
            newest = Chunk::new(older.start, end, positions);
        }
        chunks.push(Arc::new(newest));
    }

    fn sorted_chunk(&self, start: u32, end: u32) -> Chunk {
        let keyed = self.entries_between(start, end).filter(|(_, entry)| entry.kind != Kind::DeleteRange);
        let positions = newest_in_key_order(keyed.map(|(position, _)| position), |position| self.entry(position).key);
        Chunk::new(start, end, positions)
    }
}

/// Merges two lists of positions in key order. Where both have a key, `newer` wins.
fn merge<'a>(newer: &[u32], mut older: &[u32], key_at: impl Fn(u32) -> &'a [u8]) -> Vec<u32> {
    let mut merged = Vec::with_capacity(newer.len() + older.len());
    let stride = (older.len() / newer.len().max(1)).max(1);
    for &position in newer {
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
    merged
}
