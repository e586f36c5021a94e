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

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

pub(crate) use cursor::ChunkCursor;
pub(crate) use sequence::{AtomicSequence, Sequence};

use crate::encoding::{Entry, Kind, each_entry};
use crate::error::Result;
use crate::keys::{HashedKey, KeyRange, Seed, SplitKey};
use crate::memory::{Arena, AtomicWords, prefetch};
use crate::threads::Mutex;

const LINKS_BYTES: usize = 8;
const ARENA_BYTES_PER_SLOT: usize = 32;
/// A jump leads to the key's newest version in an earlier stretch of this many bytes, which
/// bounds the walk of an old snapshot through a hot key's versions.
const STRETCH_BYTES: u32 = 64 << 10;
const SAMPLE_KEYS: usize = 1024;
/// How many entries ahead of an insert the index is prefetched.
pub(crate) const LOOKAHEAD: usize = 8;

/// The space that some entries need.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchSize {
    pub(crate) bytes: usize,
    pub(crate) entries: usize,
}

impl BatchSize {
    pub(crate) fn of(entries: &crate::encoding::Entries) -> Self {
        Self { bytes: entries.bytes().len(), entries: entries.count() }
    }

    fn arena_bytes(self) -> usize {
        self.bytes + self.entries * LINKS_BYTES
    }
}

pub(crate) struct Memtable {
    /// One more than that of the memtable before it, unless a bulk load came between.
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
    /// A memtable of `size` bytes, or larger if `room` needs that.
    pub(crate) fn new(size: usize, room: BatchSize, seed: Seed, generation: u64) -> Result<Arc<Self>> {
        Self::reusing(None, size, room, seed, generation)
    }

    /// The same in the memory of `retired`, if nobody reads that any more: fresh memory costs a
    /// page fault and clearing, about as much as the inserts themselves.
    pub(crate) fn reusing(
        retired: Option<Arc<Self>>,
        size: usize,
        room: BatchSize,
        seed: Seed,
        generation: u64,
    ) -> Result<Arc<Self>> {
        let capacity = size.max(room.arena_bytes());
        let slot_count = (size / ARENA_BYTES_PER_SLOT).max(room.entries * 2).max(1);
        let (arena, slots) = retired.and_then(Arc::into_inner).map_or((None, None), |old| {
            // Clearing the slots is not worth it where few of their pages get used.
            let keeps_slots = old.is_half_full() && old.slots.len() == slot_count;
            (Some(old.arena.cleared()).filter(|arena| arena.room() == capacity), keeps_slots.then_some(old.slots))
        });
        Ok(Arc::new(Self {
            generation,
            applied: AtomicSequence::default(),
            visible: AtomicSequence::default(),
            arena: arena.map_or_else(|| Arena::new(capacity), Ok)?,
            slots: slots.map_or_else(|| AtomicWords::zeroed(slot_count), |slots| Ok(slots.cleared()))?,
            position_mask: u32::MAX >> (capacity as u32 | 1).leading_zeros(),
            seed,
            key_count: 0.into(),
            tombstone_count: 0.into(),
            first_deadline_ms: u64::MAX.into(),
            order: Mutex::default(),
            gaps: Mutex::default(),
        }))
    }

    pub(crate) fn fits(&self, room: BatchSize) -> bool {
        room.arena_bytes() <= self.arena.room() && self.key_count() + room.entries <= self.slots.len() * 3 / 4
    }

    /// Whether half of the arena or of the index is used.
    pub(crate) fn is_half_full(&self) -> bool {
        !self.fits(BatchSize { bytes: self.used_bytes(), entries: self.key_count() })
    }

    /// As [`Arena::next_to_prefault`], before a write that takes `room`.
    #[inline]
    pub(crate) fn next_to_prefault(&self, room: BatchSize) -> Option<Range<usize>> {
        self.arena.next_to_prefault(room.arena_bytes())
    }

    pub(crate) fn prefault(&self, range: Range<usize>) {
        self.arena.prefault(range);
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.arena.bytes().len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        if self.used_bytes() == 0 { 0 } else { self.used_bytes() + size_of_val(&*self.slots) }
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
        let mut appender = self.arena.appender();
        let mut sequence = self.applied.load();
        let (mut keys, mut tombstones, mut first_deadline) =
            (self.key_count(), self.tombstone_count(), self.first_deadline_ms());
        let mut ahead = each_entry(entries).skip(LOOKAHEAD);
        for entry in each_entry(entries) {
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
    pub(crate) fn entries_between(&self, start: u32, end: u32) -> impl Iterator<Item = (u32, Entry<'_>)> {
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
