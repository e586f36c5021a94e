//! A memtable's key order, built when a scan or a flush asks and kept for the next one.
//!
//! It is a few sorted chunks, each for one stretch of writes. New writes become a new chunk, and
//! chunks of like size are merged, so scans between writes never sort the same entries again.

use std::sync::Arc;

use super::sort::newest_in_key_order;
use super::{ChunkCursor, Memtable};
use crate::encoding::Kind;
use crate::keys::{Direction, compare};

/// Each chunk is kept this many times the size of the next newer one.
const CHUNK_RATIO: usize = 8;

/// The keys written between two marks.
pub(super) struct Chunk {
    start: u32,
    pub(super) end: u32,
    /// The newest position of each key, in key order.
    pub(super) positions: Vec<u32>,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Order(Vec<Arc<Chunk>>);

impl Memtable {
    /// Gives `each` cursors that together cover the entries before `mark_end`, newest first.
    pub(crate) fn cursors(self: &Arc<Self>, mark_end: u32, direction: Direction, mut each: impl FnMut(ChunkCursor)) {
        if mark_end == 0 {
            return;
        }
        let mut order = self.order.lock();
        order.extend_to(self, mark_end);
        for chunk in order.0.iter().rev().filter(|chunk| chunk.start < mark_end) {
            each(ChunkCursor::new(self.clone(), chunk.clone(), mark_end, direction));
        }
    }
}

impl Order {
    fn extend_to(&mut self, memtable: &Memtable, end: u32) {
        let start = self.0.last().map_or(0, |chunk| chunk.end);
        if start >= end {
            return;
        }
        let key_at = |position| memtable.entry(position).key;
        let fresh = memtable.entries_between(start, end).filter(|(_, entry)| entry.kind != Kind::DeleteRange);
        let mut newest =
            Chunk { start, end, positions: newest_in_key_order(fresh.map(|(position, _)| position), key_at) };
        while let Some(older) =
            self.0.pop_if(|older| older.positions.len() <= CHUNK_RATIO * newest.positions.len().max(2))
        {
            newest = Chunk { start: older.start, end, positions: merge(&newest.positions, &older.positions, key_at) };
        }
        self.0.push(Arc::new(newest));
    }
}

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
        let replaced = older.get(before).is_some_and(|&other| key_at(other) == key);
        older = &older[before + usize::from(replaced)..];
    }
    merged.extend_from_slice(older);
    merged
}
