//! Making a memtable: in fresh memory, in that of a flushed one, or as a larger copy of another.
//!
//! A memtable starts small and grows by being copied. The copy keeps every position, so a sequence
//! means the same in both.

use std::sync::{Arc, OnceLock};

use super::order::Order;
use super::{ARENA_BYTES_PER_SLOT, AtomicSequence, BatchSize, Memtable};
use crate::error::Result;
use crate::keys::Seed;
use crate::memory::{Arena, AtomicWords, Pages};
use crate::threads::Mutex;

/// A smaller arena is likely to stay partly empty, so it is kept off huge pages.
const MIN_HUGE_ARENA_BYTES: usize = 8 << 20;

impl Memtable {
    /// A memtable of `size` bytes, or larger if `batch` needs that.
    pub(crate) fn new(size: usize, batch: BatchSize, seed: Seed, generation: u64) -> Result<Arc<Self>> {
        Self::reusing(None, size, batch, seed, generation)
    }

    /// Like [`new`](Self::new), but takes over the memory of `retired` if nobody reads that any more.
    /// Faulting in and clearing fresh memory costs about as much as the inserts themselves.
    pub(crate) fn reusing(
        retired: Option<Arc<Self>>,
        size: usize,
        batch: BatchSize,
        seed: Seed,
        generation: u64,
    ) -> Result<Arc<Self>> {
        let capacity = size.max(batch.arena_bytes());
        assert!(u32::try_from(capacity).is_ok(), "the limits on batches and write buffers keep positions in 32 bits");
        let slot_count = if batch.memtable_bytes() <= size { size / ARENA_BYTES_PER_SLOT } else { batch.entries * 2 };
        let slot_count = slot_count.max(size / ARENA_BYTES_PER_SLOT).max(1);

        let mut old_arena = None;
        let mut old_slots = None;
        if let Some(old) = retired.and_then(Arc::into_inner) {
            // Clearing the slots is not worth it where few of their pages get used.
            let keeps_slots = old.is_half_full() && old.slots.len() == slot_count;
            old_slots = keeps_slots.then(|| old.slots.cleared());
            old_arena = (old.arena.capacity() == capacity).then(|| old.arena.cleared());
        }
        let arena = match old_arena {
            Some(arena) => arena,
            None if capacity < MIN_HUGE_ARENA_BYTES => Arena::new(Pages::sparse(capacity)?),
            None => Arena::new(Pages::zeroed(capacity)?),
        };
        Ok(Arc::new(Self {
            generation,
            applied: AtomicSequence::default(),
            visible: AtomicSequence::default(),
            arena,
            slots: old_slots.map_or_else(|| AtomicWords::zeroed(slot_count), Ok)?,
            position_mask: u32::MAX >> (capacity as u32 | 1).leading_zeros(),
            seed,
            key_count: 0.into(),
            tombstone_count: 0.into(),
            first_deadline_ms: u64::MAX.into(),
            order: Order::default(),
            gaps: Mutex::default(),
            successor: OnceLock::new(),
        }))
    }

    /// Fills this empty memtable with the visible writes of `original`, each at the same position.
    pub(crate) fn copy_from(&self, original: &Self) {
        assert_eq!(self.used_bytes(), 0, "a copy starts empty");
        let end = original.visible.load().end;
        let sequence = self.apply_from(original, end);
        assert_eq!(sequence.end, end, "a copy keeps every position");
        self.visible.store(&sequence);
    }

    /// Makes the empty memtable `larger` take this one's place, with its writes and what scans have
    /// learned of them.
    pub(crate) fn grow_into(&self, larger: &Arc<Self>) {
        assert_eq!(self.generation, larger.generation);
        larger.copy_from(self);
        assert_eq!(larger.used_bytes(), self.used_bytes(), "no write may await its group");
        larger.order.copy_from(&self.order);
        self.copy_gaps_into(larger);
        self.successor.get_or_init(|| larger.clone());
    }

    /// This memtable, or the last that it has grown into.
    pub(crate) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        self.successor.get().map_or(self, Self::latest)
    }
}
