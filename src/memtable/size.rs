//! How much a memtable holds, how much more fits, and the memory that it takes.

use super::{ARENA_BYTES_PER_SLOT, LINKS_BYTES, Memtable};
use crate::encoding::Entries;

/// The space that some entries need.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchSize {
    pub(crate) bytes: usize,
    pub(crate) entries: usize,
}

impl std::ops::Add for BatchSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, entries: self.entries + other.entries }
    }
}

impl BatchSize {
    pub(crate) fn of(entries: &Entries) -> Self {
        Self { bytes: entries.bytes().len(), entries: entries.count() }
    }

    /// The size of the smallest ordinary memtable that holds this much.
    pub(crate) fn memtable_bytes(self) -> usize {
        // The index is at most three quarters full.
        let slots = (self.entries * 4).div_ceil(3);
        self.arena_bytes().max(slots * ARENA_BYTES_PER_SLOT)
    }

    /// Positions are counted in these, so the sum is part of the format.
    pub(crate) fn arena_bytes(self) -> usize {
        self.bytes + self.entries * LINKS_BYTES
    }
}

impl Memtable {
    /// The size of a batch that would fill an empty memtable as much as this one.
    pub(crate) fn contents(&self) -> BatchSize {
        let entries = self.key_count();
        BatchSize { bytes: self.used_bytes().saturating_sub(entries * LINKS_BYTES), entries }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.arena.capacity()
    }

    pub(crate) fn fits(&self, batch: BatchSize) -> bool {
        batch.arena_bytes() <= self.arena.remaining() && self.key_count() + batch.entries <= self.slots.len() * 3 / 4
    }

    /// Whether half of the arena or of the index is used.
    pub(crate) fn is_half_full(&self) -> bool {
        !self.fits(BatchSize { bytes: self.used_bytes(), entries: self.key_count() })
    }

    /// Call before a write of `batch`. Returns whether [`prefault`](Self::prefault) has new work.
    #[inline]
    pub(crate) fn plan_prefault(&self, batch: BatchSize) -> bool {
        self.arena.plan_prefault(batch.arena_bytes())
    }

    pub(crate) fn prefault(&self) {
        self.arena.prefault();
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.arena.bytes().len()
    }

    /// The memory that it takes now.
    pub(crate) fn memory_bytes(&self) -> usize {
        let index_bytes = if self.used_bytes() == 0 { 0 } else { size_of_val(&*self.slots) };
        let order_bytes = self.order.memory_bytes();
        size_of::<Self>() + self.arena.memory_bytes() + index_bytes + order_bytes
    }

    /// The memory that it will take when it is full.
    pub(crate) fn full_memory_bytes(&self) -> usize {
        if self.capacity() == 0 { 0 } else { self.capacity() + size_of_val(&*self.slots) }
    }
}
