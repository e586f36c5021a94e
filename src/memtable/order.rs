//! A memtable's key order, built when a scan or a flush asks and kept for the next one.
//!
//! It is a few sorted chunks, each for one stretch of writes. New writes become a new chunk, and
//! chunks of like size are merged, so scans between writes never sort the same entries again.
//!
//! The chunks cover the arena from position 0 on, with no hole and no overlap. A chunk holds each of
//! its keys once, and never changes.

use std::sync::Arc;

use super::sort::newest_in_key_order;
use super::{ChunkCursor, Memtable};
use crate::encoding::Kind;
use crate::keys::{Direction, compare};

/// Each chunk is kept this many times the size of the next newer one.
const CHUNK_RATIO: usize = 8;
/// A scan steps over the writes in a chunk that came after its sequence. With more of them than this, it
/// gets a chunk of its own.
const MAX_INVISIBLE_BYTES: u32 = 128 << 10;
const KEPT_SNAPSHOT_CHUNKS: usize = 8;

/// The keys written between two positions.
pub(super) struct Chunk {
    start: u32,
    pub(super) end: u32,
    /// The newest position of each key, in key order.
    pub(super) positions: Vec<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Order {
    /// Oldest first.
    chunks: Vec<Arc<Chunk>>,
    /// Chunks that end at an old snapshot's sequence, most recently made last.
    for_snapshots: Vec<Arc<Chunk>>,
}

impl Order {
    pub(super) fn memory_bytes(&self) -> usize {
        self.chunks.iter().chain(&self.for_snapshots).map(|chunk| size_of_val(&chunk.positions[..])).sum()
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
        let Order { chunks, for_snapshots } = &mut *self.order.lock();
        self.extend_order(chunks, sequence_end);
        for chunk in chunks.iter().rev().filter(|chunk| chunk.start < sequence_end) {
            let is_far_ahead = chunk.end.saturating_sub(sequence_end) > MAX_INVISIBLE_BYTES;
            let chunk = if is_far_ahead {
                self.chunk_for_snapshot(for_snapshots, chunk.start, sequence_end)
            } else {
                chunk.clone()
            };
            each(ChunkCursor::new(self.clone(), chunk, sequence_end, direction));
        }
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
            newest = Chunk { start: older.start, end, positions };
        }
        chunks.push(Arc::new(newest));
    }

    fn chunk_for_snapshot(&self, kept: &mut Vec<Arc<Chunk>>, start: u32, end: u32) -> Arc<Chunk> {
        if let Some(chunk) = kept.iter().find(|chunk| (chunk.start, chunk.end) == (start, end)) {
            return chunk.clone();
        }
        let excess = (kept.len() + 1).saturating_sub(KEPT_SNAPSHOT_CHUNKS);
        kept.drain(..excess);
        kept.push_mut(Arc::new(self.sorted_chunk(start, end))).clone()
    }

    fn sorted_chunk(&self, start: u32, end: u32) -> Chunk {
        let keyed = self.entries_between(start, end).filter(|(_, entry)| entry.kind != Kind::DeleteRange);
        let positions = newest_in_key_order(keyed.map(|(position, _)| position), |position| self.entry(position).key);
        Chunk { start, end, positions }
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
