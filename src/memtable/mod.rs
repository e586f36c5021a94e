//! The newest writes: an append-only arena under a hash index, put in order only when needed.
//!
//! One thread applies writes at a time; any number read, and gets take no lock. An entry's
//! position in the arena is its sequence number, so a [`Sequence`] is a point in time.
//!
//! ```text
//! record: previous version (u32) | jump (u32) | entry        a position is that of the entry
//! ```

mod cursor;
mod gaps;
mod order;
mod sequence;
mod sort;

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use cursor::ChunkCursor;
pub(crate) use sequence::{AtomicSequence, Sequence};

use crate::encoding::{Entry, Kind, each_entry};
use crate::error::Result;
use crate::keys::{HashedKey, KeyRange, Seed, SplitKey};
use crate::memory::{Arena, AtomicWords, Pages, prefetch};
use crate::threads::Mutex;

const LINKS_BYTES: usize = 8;
const ARENA_BYTES_PER_SLOT: usize = 32;
/// A jump leads to the key's newest version in an earlier stretch of this many bytes, which
/// bounds the walk of an old snapshot through a hot key's versions.
const STRETCH_BYTES: u32 = 64 << 10;
/// A smaller arena is likely to stay partly empty, so it is kept off huge pages.
const MIN_HUGE_ARENA_BYTES: usize = 8 << 20;
const SAMPLE_KEYS: usize = 1024;
/// How many entries ahead of an insert the index is prefetched.
pub(crate) const LOOKAHEAD: usize = 8;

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
    pub(crate) fn of(entries: &crate::encoding::Entries) -> Self {
        Self { bytes: entries.bytes().len(), entries: entries.count() }
    }

    /// The size of the smallest ordinary memtable that holds this much.
    pub(crate) fn memtable_bytes(self) -> usize {
        let slots = (self.entries * 4).div_ceil(3);
        self.arena_bytes().max(slots * ARENA_BYTES_PER_SLOT)
    }

    fn arena_bytes(self) -> usize {
        self.bytes + self.entries * LINKS_BYTES
    }
}

pub(crate) struct Memtable {
    /// One more than that of the memtable before it, unless writes were added or taken back that
    /// no memtable shows. A larger copy has the generation of its original.
    pub(crate) generation: u64,
    /// Covers every applied write, durable or not.
    pub(crate) applied: AtomicSequence,
    /// Covers the writes that readers may see.
    pub(crate) visible: AtomicSequence,
    arena: Arena,
    /// Open addressing. A slot holds the newest position of a key, under some bits of its hash.
    slots: AtomicWords,
    position_mask: u32,
    seed: Seed,
    key_count: AtomicUsize,
    tombstone_count: AtomicUsize,
    first_deadline_ms: AtomicU64,
    order: Mutex<order::Order>,
    gaps: Mutex<gaps::Gaps>,
    /// The larger copy that has taken the writes from here on.
    successor: OnceLock<Arc<Memtable>>,
}

/// A memtable as it was at some mark.
#[derive(Clone)]
pub(crate) struct MemtableSnapshot {
    pub(crate) memtable: Arc<Memtable>,
    pub(crate) sequence: Sequence,
}

impl MemtableSnapshot {
    pub(crate) fn applied(memtable: Arc<Memtable>) -> Self {
        Self { sequence: memtable.applied.load(), memtable }
    }
}

/// What a memtable knows of a key.
pub(crate) enum Newest<'a> {
    Entry(Entry<'a>),
    RangeDeleted,
}

impl Memtable {
    /// A memtable of `size` bytes, or larger if `batch` needs that.
    pub(crate) fn new(size: usize, batch: BatchSize, seed: Seed, generation: u64) -> Result<Arc<Self>> {
        Self::reusing(None, size, batch, seed, generation)
    }

    /// The same in the memory of `retired`, if nobody reads that any more: fresh memory costs a
    /// page fault and clearing, about as much as the inserts themselves.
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

        let (mut old_arena, mut old_slots) = (None, None);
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
            order: Mutex::default(),
            gaps: Mutex::default(),
            successor: OnceLock::new(),
        }))
    }

    /// Fills this empty memtable with the visible writes of `original`, each at the same position.
    pub(crate) fn copy_from(&self, original: &Self) {
        assert_eq!(self.used_bytes(), 0, "a copy starts empty");
        let end = original.visible.load().end;
        let sequence = self.apply_each(original.entries_between(0, end).map(|(_, entry)| entry));
        assert_eq!(sequence.end, end, "a copy keeps every position");
        self.visible.store(&sequence);
    }

    /// Makes the empty memtable `larger` take this one's place, with its writes and what scans have
    /// learned of them.
    pub(crate) fn grow_into(&self, larger: &Arc<Self>) {
        assert_eq!(self.generation, larger.generation);
        larger.copy_from(self);
        assert_eq!(larger.used_bytes(), self.used_bytes(), "no write may await its sync");
        *larger.order.lock() = self.order.lock().clone();
        *larger.gaps.lock() = self.gaps.lock().clone();
        self.successor.get_or_init(|| larger.clone());
    }

    /// This memtable, or the last that it has grown into.
    pub(crate) fn latest(self: &Arc<Self>) -> &Arc<Self> {
        self.successor.get().map_or(self, Self::latest)
    }

    /// What it holds, as the batch that would fill an empty memtable alike.
    pub(crate) fn contents(&self) -> BatchSize {
        let entries = self.key_count();
        BatchSize { bytes: self.used_bytes().saturating_sub(entries * LINKS_BYTES), entries }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.arena.capacity()
    }

    pub(crate) fn fits(&self, batch: BatchSize) -> bool {
        batch.arena_bytes() <= self.arena.room() && self.key_count() + batch.entries <= self.slots.len() * 3 / 4
    }

    /// Whether half of the arena or of the index is used.
    pub(crate) fn is_half_full(&self) -> bool {
        !self.fits(BatchSize { bytes: self.used_bytes(), entries: self.key_count() })
    }

    /// As [`Arena::plan_prefault`], before a write of `batch`.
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
        let order_bytes = self.order.try_lock().map_or(0, |order| order.memory_bytes());
        size_of::<Self>() + self.arena.memory_bytes() + index_bytes + order_bytes
    }

    /// The memory that it will take when it is full.
    pub(crate) fn full_memory_bytes(&self) -> usize {
        if self.capacity() == 0 { 0 } else { self.capacity() + size_of_val(&*self.slots) }
    }

    pub(crate) fn key_count(&self) -> usize {
        self.key_count.load(Ordering::Relaxed)
    }

    pub(crate) fn tombstone_count(&self) -> usize {
        self.tombstone_count.load(Ordering::Relaxed)
    }

    pub(crate) fn first_deadline_ms(&self) -> u64 {
        self.first_deadline_ms.load(Ordering::Relaxed)
    }

    /// Adds a batch that [`fits`](Self::fits), and moves the applied mark past it.
    pub(crate) fn apply(&self, entries: &[u8]) -> Sequence {
        self.apply_each(each_entry(entries))
    }

    #[inline(always)]
    fn apply_each<'a>(&self, entries: impl Iterator<Item = Entry<'a>> + Clone) -> Sequence {
        let mut appender = self.arena.appender();
        let mut sequence = self.applied.load();
        let (mut keys, mut tombstones, mut first_deadline) =
            (self.key_count(), self.tombstone_count(), self.first_deadline_ms());
        let mut ahead = entries.clone().skip(LOOKAHEAD);
        for entry in entries {
            if let Some(later) = ahead.next() {
                self.prefetch(self.seed.hash(later.key).hash);
            }
            let position = (self.used_bytes() + LINKS_BYTES) as u32;
            if entry.kind == Kind::DeleteRange {
                appender.push([0; LINKS_BYTES], entry.encoded);
                sequence.add_range_tombstone(KeyRange::deleted_by(entry), position);
                continue;
            }
            let key = self.seed.hash(entry.key);
            let (slot, previous) = self.find(key);
            let same_stretch = previous != 0 && previous / STRETCH_BYTES == position / STRETCH_BYTES;
            let jump = if same_stretch { self.links(previous).1 } else { previous };
            appender.push((u64::from(jump) << 32 | u64::from(previous)).to_le_bytes(), entry.encoded);
            slot.store(self.tag(key.hash) | position, Ordering::Release);
            keys += usize::from(previous == 0);
            tombstones += usize::from(entry.kind == Kind::Delete);
            first_deadline = first_deadline.min(entry.deadline_ms().unwrap_or(u64::MAX));
        }
        self.key_count.store(keys, Ordering::Relaxed);
        self.tombstone_count.store(tombstones, Ordering::Relaxed);
        self.first_deadline_ms.store(first_deadline, Ordering::Relaxed);
        sequence.end = self.used_bytes() as u32;
        self.applied.store(&sequence);
        sequence
    }

    /// Starts fetching the slots that the first of `entries` will need.
    pub(crate) fn prepare_for(&self, entries: &[u8]) {
        each_entry(entries).take(LOOKAHEAD).for_each(|entry| self.prefetch(self.seed.hash(entry.key).hash));
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        prefetch(&self.slots[self.home_slot(hash)]);
    }

    /// The version of `key` at `sequence`.
    #[inline]
    pub(crate) fn get(&self, key: HashedKey<'_>, sequence: &Sequence) -> Option<Newest<'_>> {
        let position = self.version_before(self.find(key).1, sequence.end);
        if sequence.range_tombstone_position(key.split) > position {
            return Some(Newest::RangeDeleted);
        }
        (position != 0).then(|| Newest::Entry(self.entry(position)))
    }

    /// Whether a write between position `since` and `sequence` concerns `key`.
    pub(crate) fn has_changed(&self, key: HashedKey<'_>, since: u32, sequence: &Sequence) -> bool {
        self.find(key).1.max(sequence.range_tombstone_position(key.split)) > since
    }

    /// A key near the middle of the order, going by a sample: the slots hold the keys shuffled.
    pub(crate) fn middle_key(&self) -> Option<&[u8]> {
        let positions = self.slots.iter().map(|slot| slot.load(Ordering::Acquire) & self.position_mask);
        let mut sample: Vec<_> = positions
            .filter(|&position| position != 0)
            .take(SAMPLE_KEYS)
            .map(|position| self.entry(position).key)
            .collect();
        sample.sort_unstable();
        sample.get(sample.len() / 2).copied()
    }

    /// Each entry between two marks' ends, oldest first, with its position.
    pub(crate) fn entries_between(&self, start: u32, end: u32) -> impl Iterator<Item = (u32, Entry<'_>)> + Clone {
        let bytes = &self.arena.bytes()[..end as usize];
        let mut position = start as usize + LINKS_BYTES;
        std::iter::from_fn(move || {
            let found = (position as u32, Entry::parse(bytes, position)?);
            position += found.1.encoded.len() + LINKS_BYTES;
            Some(found)
        })
    }

    #[inline(always)]
    fn home_slot(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn tag(&self, hash: u64) -> u32 {
        hash as u32 & !self.position_mask
    }

    /// The slot of `key` and its newest position, or the free slot that it would take and 0.
    #[inline(always)]
    fn find(&self, key: HashedKey<'_>) -> (&AtomicU32, u32) {
        let mut index = self.home_slot(key.hash);
        loop {
            let slot = &self.slots[index];
            let held = slot.load(Ordering::Acquire);
            let position = held & self.position_mask;
            if held == 0
                || (held ^ position == self.tag(key.hash) && SplitKey::new(self.entry(position).key) == key.split)
            {
                return (slot, position);
            }
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
    }

    #[inline(always)]
    fn entry(&self, position: u32) -> Entry<'_> {
        Entry::parse(self.arena.bytes(), position as usize).expect("a position is that of a whole entry")
    }

    /// The previous version and the jump of the entry at `position`; 0 for none.
    fn links(&self, position: u32) -> (u32, u32) {
        let links = self.arena.bytes()[..position as usize].last_chunk().map_or(0, |links| u64::from_le_bytes(*links));
        (links as u32, (links >> 32) as u32)
    }

    /// The newest version before `end` of the key at `position`, or 0.
    #[inline(always)]
    fn version_before(&self, mut position: u32, end: u32) -> u32 {
        while position > end {
            let (previous, jump) = self.links(position);
            position = if position / STRETCH_BYTES > end / STRETCH_BYTES { jump } else { previous };
        }
        position
    }
}
