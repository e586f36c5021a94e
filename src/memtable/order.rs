//! A memtable's key order, built when a scan or a flush asks and kept for the next one.
//!
//! It is a few sorted chunks, each for one stretch of writes. New writes become a new chunk, and
//! small chunks are merged into larger ones, so scans between writes never sort the same entries again.
//!
//! The chunks cover the arena from position 0 on, with no hole and no overlap. A scan of an earlier
//! sequence uses the same chunks, and passes the keys that are too new for it.
//!
//! A scan takes no lock if the order covers its sequence. One thread at a time extends it. Meanwhile
//! the others sort what is new for themselves, and wait only if that is much.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use super::chunk::Chunk;
use super::{ChunkCursor, Memtable};
use crate::encoding::Entry;
use crate::keys::{Direction, KeyRange};
use crate::threads::Mutex;

/// Each chunk is kept this many times the size of the next newer one. A scan searches every chunk, while a merge mostly
/// copies positions, so this is high.
const CHUNK_RATIO: usize = 64;
/// Sorting this much takes about as long as sleeping on a lock and being woken.
const MAX_UNSHARED_BYTES: u32 = 32 << 10;

/// Oldest first.
type Chunks = Vec<Arc<Chunk>>;

#[derive(Default)]
pub(super) struct Order {
    chunks: ArcSwap<Chunks>,
    extending: Mutex<()>,
}

impl Order {
    /// Takes over what `original` has sorted.
    pub(super) fn copy_from(&self, original: &Self) {
        self.chunks.store(original.chunks.load_full());
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.chunks.load().iter().map(|chunk| chunk.memory_bytes()).sum()
    }
}

fn end_of(chunks: &Chunks) -> u32 {
    chunks.last().map_or(0, |chunk| chunk.end)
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
        for chunk in self.chunks_up_to(sequence_end).iter().rev().filter(|chunk| chunk.start < sequence_end) {
            each(ChunkCursor::new(self.clone(), chunk.clone(), sequence_end, direction));
        }
    }

    /// About `count` entries from all over `range`, and how many entries each stands for. A key that has been written
    /// several times may be among them more than once, but with its newest entry only once.
    pub(crate) fn sample(&self, range: &KeyRange, sequence_end: u32, count: usize) -> (Vec<Entry<'_>>, f64) {
        let chunks = self.chunks_up_to(sequence_end);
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

    /// Chunks that cover at least the entries before `end`.
    #[inline]
    fn chunks_up_to(&self, end: u32) -> Guard<Arc<Chunks>> {
        let chunks = self.order.chunks.load();
        if end_of(&chunks) >= end { chunks } else { Guard::from_inner(self.extend_order(&chunks, end)) }
    }

    fn extend_order(&self, known: &Chunks, end: u32) -> Arc<Chunks> {
        let extending = &self.order.extending;
        let is_much = end - end_of(known) > MAX_UNSHARED_BYTES;
        let Some(_extending) = (if is_much { Some(extending.lock()) } else { extending.try_lock() }) else {
            let newest = Arc::new(Chunk::sorted(self, end_of(known), end));
            return Arc::new(known.iter().cloned().chain([newest]).collect());
        };
        let known = self.order.chunks.load_full();
        if end_of(&known) >= end {
            return known;
        }
        let mut newest = Chunk::sorted(self, end_of(&known), end);
        let mut kept = &known[..];
        while let [rest @ .., older] = kept
            && older.positions.len() <= CHUNK_RATIO * newest.positions.len().max(2)
        {
            newest = older.merged(self, &newest);
            kept = rest;
        }
        let chunks: Arc<Chunks> = Arc::new(kept.iter().cloned().chain([Arc::new(newest)]).collect());
        self.order.chunks.store(chunks.clone());
        chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::Entries;
    use crate::keys::Seed;
    use crate::memtable::BatchSize;

    #[test]
    fn a_scan_does_not_wait_for_the_thread_that_extends_the_order() {
        let memtable = Memtable::new(1 << 20, BatchSize::default(), Seed(0), 0).unwrap();
        let put = |key: &[u8]| {
            let mut entries = Entries::default();
            entries.put(&[], key, &[], None).unwrap();
            memtable.apply(entries.bytes()).end
        };
        let keys_at = |end| {
            let mut keys = Vec::<u8>::new();
            memtable.cursors(end, Direction::Forward, |mut cursor| {
                assert!(cursor.seek(&[]));
                keys.extend(cursor.key());
            });
            keys
        };
        let first_end = put(b"a");
        assert_eq!(keys_at(first_end), b"a");

        let _extending = memtable.order.extending.lock();
        assert_eq!(keys_at(first_end), b"a");
        assert_eq!(keys_at(put(b"b")), b"ba");
    }
}
