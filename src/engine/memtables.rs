//! The memory of a database's memtables.
//!
//! Memory follows content. A memtable starts with none, and when it is full it is copied into a
//! larger one, up to the size of the write buffer. Only there is it frozen.

use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::keys::Seed;
use crate::memtable::{BatchSize, Memtable};
use crate::threads::Mutex;

const FIRST_BYTES: usize = 16 << 10;
/// Growing past this goes straight to the full size: the next copy would hold a writer up noticeably.
const LAST_STEP_BYTES: usize = 4 << 20;

pub(super) struct Memtables {
    seed: Seed,
    /// A shared budget counts a memtable's whole size, so there it grows in smaller steps.
    is_budgeted: bool,
    /// Also those that only a snapshot or a bulk load still holds.
    alive: Mutex<Vec<Weak<Memtable>>>,
    /// The memtable that was flushed last, if the next one is due soon. Fresh memory costs about as
    /// much as the inserts of a batch, so that one takes over this one's.
    retired: Mutex<Option<Arc<Memtable>>>,
}

impl Memtables {
    pub(super) fn new(seed: Seed, is_budgeted: bool) -> Self {
        Self { seed, is_budgeted, alive: Mutex::default(), retired: Mutex::default() }
    }

    /// The step of growth that holds `contents`, but no more than `limit`.
    pub(super) fn size_for(&self, contents: BatchSize, limit: usize) -> usize {
        if contents.entries == 0 {
            return 0;
        }
        let mut size = FIRST_BYTES;
        while size < contents.memtable_bytes() {
            size *= if self.is_budgeted { 2 } else { 4 };
        }
        if size > LAST_STEP_BYTES && !self.is_budgeted { limit } else { size.min(limit) }
    }

    /// An empty memtable of `size` bytes, or larger if `contents` need that.
    pub(super) fn allocate(&self, size: usize, contents: BatchSize, generation: u64) -> Result<Arc<Memtable>> {
        let retired = self.retired.lock().take_if(|retired| retired.capacity() == size);
        self.allocate_over(retired, size, contents, generation)
    }

    /// The same in the memory of `old`, if nobody reads that any more.
    pub(super) fn allocate_over(
        &self,
        old: Option<Arc<Memtable>>,
        size: usize,
        contents: BatchSize,
        generation: u64,
    ) -> Result<Arc<Memtable>> {
        let memtable = Memtable::reusing(old, size, contents, self.seed, generation)?;
        let mut alive = self.alive.lock();
        alive.retain(|other| other.strong_count() > 0);
        alive.push(Arc::downgrade(&memtable));
        Ok(memtable)
    }

    /// Offers the memory of a flushed memtable to the next one. A shared budget needs it back instead.
    pub(super) fn retire(&self, memtable: Arc<Memtable>) {
        if !self.is_budgeted {
            *self.retired.lock() = Some(memtable);
        }
    }

    pub(super) fn release_retired(&self) {
        *self.retired.lock() = None;
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        let alive = self.alive.lock().clone();
        alive.iter().filter_map(Weak::upgrade).map(|memtable| memtable.memory_bytes() as u64).sum()
    }
}
