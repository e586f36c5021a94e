//! The newest writes: an append-only arena under a hash index, put in order only when needed.
//!
//! A write takes these steps:
//!
//! 1. Find the key's slot in the index, which holds the position of its previous version.
//! 2. Append the entry to the arena, behind links to older versions.
//! 3. Store the new position in the slot.
//! 4. After the whole batch, move the `applied` sequence past it. The commit pipeline moves the
//!    `visible` one later.
//!
//! Invariants:
//!
//! - One thread applies writes at a time. Any number read, and gets take no lock.
//! - An entry's position in the arena is its sequence number, so a [`Sequence`] is a point in time.
//!   No entry has position 0, which stands for "none".
//! - An entry is whole before a slot names it, and never changes.
//! - Links lead only to lower positions.
//!
//! ```text
//! record: previous version (u32) | jump (u32) | entry        a position is that of the entry
//! ```

mod allocation;
mod chunk;
mod cursor;
mod first_versions;
mod gaps;
mod index;
mod order;
mod sequence;
mod size;
mod sort;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use cursor::ChunkCursor;
pub(crate) use sequence::{AtomicSequence, Sequence};
pub(crate) use size::BatchSize;

use crate::encoding::{Entry, Kind, each_encoded_entry};
use crate::keys::{HashedKey, KeyRange, Seed};
use crate::memory::{Arena, AtomicWords, prefetch};
use crate::threads::Mutex;

const KEY_PREFETCH_BYTES: usize = 32;
const LINKS_BYTES: usize = 8;
const ARENA_BYTES_PER_SLOT: usize = 32;
/// How many entries ahead of an insert the index is prefetched.
pub(crate) const LOOKAHEAD: usize = 8;

pub(crate) struct Memtable {
    /// Memtables are numbered in the order of their writes. A number is skipped where the database has
    /// changed in a way that no memtable shows. A larger copy has the generation of its original.
    pub(crate) generation: u64,
    /// Covers every applied write, durable or not.
    pub(crate) applied: AtomicSequence,
    /// Covers the writes that readers may see.
    pub(crate) visible: AtomicSequence,
    arena: Arena,
    /// The hash index; see [`index`].
    slots: AtomicWords,
    /// The bits of a slot that hold a position.
    position_mask: u32,
    seed: Seed,
    key_count: AtomicUsize,
    tombstone_count: AtomicUsize,
    first_deadline_ms: AtomicU64,
    order: order::Order,
    gaps: Mutex<gaps::Gaps>,
    /// The larger copy that has taken the writes from here on.
    successor: OnceLock<Arc<Memtable>>,
}

/// A memtable as it was at some sequence.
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
    pub(crate) fn key_count(&self) -> usize {
        self.key_count.load(Ordering::Relaxed)
    }

    pub(crate) fn tombstone_count(&self) -> usize {
        self.tombstone_count.load(Ordering::Relaxed)
    }

    pub(crate) fn first_deadline_ms(&self) -> u64 {
        self.first_deadline_ms.load(Ordering::Relaxed)
    }

    /// Adds a batch that [`fits`](Self::fits), and moves the applied sequence past it.
    pub(crate) fn apply(&self, entries: &[u8]) -> Sequence {
        self.apply_each(each_encoded_entry(entries))
    }

    /// Applies the writes that `original` has before `end`.
    pub(crate) fn apply_from(&self, original: &Self, end: u32) -> Sequence {
        let encoded = |position: u32, len| &original.arena.bytes()[position as usize..][..len];
        let entries = original.entries_between(0, end);
        self.apply_each(entries.map(|(position, entry)| (entry, encoded(position, entry.encoded_len()))))
    }

    #[inline(always)]
    fn apply_each<'a>(&self, entries: impl Iterator<Item = (Entry<'a>, &'a [u8])> + Clone) -> Sequence {
        let mut appender = self.arena.appender();
        let mut sequence = self.applied.load();
        let mut keys = self.key_count();
        let mut tombstones = self.tombstone_count();
        let mut first_deadline = self.first_deadline_ms();
        let mut ahead = entries.clone().skip(LOOKAHEAD);
        for (entry, encoded) in entries {
            if let Some((later, _)) = ahead.next() {
                self.prefetch(self.seed.hash(later.key).hash);
            }
            let position = (self.used_bytes() + LINKS_BYTES) as u32;
            if entry.kind == Kind::DeleteRange {
                appender.push([0; LINKS_BYTES], encoded);
                sequence.add_range_tombstone(KeyRange::deleted_by(entry), position);
                continue;
            }
            let key = self.seed.hash(entry.key);
            let (slot, previous) = self.find(key);
            debug_assert!(previous < position && position <= self.position_mask);
            appender.push(self.links_for(position, previous).encode(), encoded);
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

    /// The version of `key` at `sequence`.
    #[inline]
    pub(crate) fn get(&self, key: HashedKey<'_>, sequence: &Sequence) -> Option<Newest<'_>> {
        let (_, newest) = self.find(key);
        let position = self.version_before(newest, sequence.end);
        if sequence.range_tombstone_position(key.split) > position {
            return Some(Newest::RangeDeleted);
        }
        (position != 0).then(|| Newest::Entry(self.entry(position)))
    }

    /// Whether a write between position `since` and `sequence` concerns `key`.
    pub(crate) fn has_changed(&self, key: HashedKey<'_>, since: u32, sequence: &Sequence) -> bool {
        let (_, newest) = self.find(key);
        newest.max(sequence.range_tombstone_position(key.split)) > since
    }

    /// Each entry between the ends of two sequences, oldest first, with its position.
    pub(crate) fn entries_between(&self, start: u32, end: u32) -> impl Iterator<Item = (u32, Entry<'_>)> + Clone {
        let bytes = &self.arena.bytes()[..end as usize];
        let mut position = start as usize + LINKS_BYTES;
        std::iter::from_fn(move || {
            let entry_position = position as u32;
            let entry = Entry::parse(bytes, position)?;
            position += entry.encoded_len() + LINKS_BYTES;
            Some((entry_position, entry))
        })
    }

    /// A hash of those entries.
    pub(crate) fn hash_between(&self, start: u32, end: u32) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.arena.bytes()[start as usize..end as usize])
    }

    /// Starts fetching what it takes to compare the key at `position` with most others, from `depth` bytes on.
    #[inline(always)]
    fn prefetch_key(&self, position: u32, depth: usize) {
        let (bytes, start) = (self.arena.bytes(), position as usize);
        [start, start + depth + KEY_PREFETCH_BYTES].into_iter().filter_map(|at| bytes.get(at)).for_each(prefetch);
    }

    #[inline(always)]
    fn entry(&self, position: u32) -> Entry<'_> {
        Entry::parse(self.arena.bytes(), position as usize).expect("a position is that of a whole entry")
    }
}
