//! Walks one sorted chunk of a memtable as it was at a sequence.

use std::sync::Arc;

use super::Memtable;
use super::chunk::Chunk;
use crate::encoding::{Entry, EntryOffsets, Kind};
use crate::keys::Direction;
use crate::memory::prefetch_all;

/// Neighbours in key order lie far apart in memory, so entries are fetched this many steps early.
const PREFETCH_STEPS: usize = 6;
const PREFETCH_BYTES: usize = 128;

pub(crate) struct ChunkCursor {
    memtable: Arc<Memtable>,
    chunk: Arc<Chunk>,
    sequence_end: u32,
    direction: Direction,
    /// The current place in the chunk.
    index: usize,
    position: u32,
    offsets: EntryOffsets,
}

impl ChunkCursor {
    pub(super) fn new(memtable: Arc<Memtable>, chunk: Arc<Chunk>, sequence_end: u32, direction: Direction) -> Self {
        Self { memtable, chunk, sequence_end, direction, index: 0, position: 0, offsets: EntryOffsets::default() }
    }

    /// Like the kind and the entry, this is valid only after a seek or step that returned true.
    #[inline(always)]
    pub(crate) fn key(&self) -> &[u8] {
        self.offsets.key(self.memtable.arena.bytes())
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        self.offsets.kind
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.offsets.entry(self.memtable.arena.bytes())
    }

    /// The position of the current entry.
    pub(crate) fn position(&self) -> u32 {
        self.position
    }

    /// A position past every entry that this cursor can reach.
    pub(crate) fn end(&self) -> u32 {
        self.chunk.end
    }

    pub(crate) fn seek(&mut self, target: &[u8]) -> bool {
        self.index = self.direction.landing(self.chunk.count_before(&self.memtable, target));
        (1..=PREFETCH_STEPS).for_each(|steps| self.prefetch(steps));
        self.skip_invisible().is_some()
    }

    pub(crate) fn step(&mut self) -> bool {
        self.index = self.direction.step(self.index);
        self.prefetch(PREFETCH_STEPS);
        self.skip_invisible().is_some()
    }

    #[inline(always)]
    fn prefetch(&self, steps: usize) {
        let ahead = match self.direction {
            Direction::Forward => self.index + steps,
            Direction::Backward => self.index.wrapping_sub(steps),
        };
        if let Some(&position) = self.chunk.positions.get(ahead) {
            let rest = &self.memtable.arena.bytes()[position as usize..];
            prefetch_all(&rest[..rest.len().min(PREFETCH_BYTES)]);
        }
    }

    /// Moves on past keys that were first written after the sequence. `None` at the end of the chunk.
    #[inline(always)]
    fn skip_invisible(&mut self) -> Option<()> {
        self.position = self.visible_position()?;
        if self.position == 0 {
            std::hint::cold_path();
            self.index = self.chunk.next_visible(&self.memtable, self.index, self.sequence_end, self.direction);
            self.position = self.visible_position()?;
        }
        self.offsets = EntryOffsets::parse(self.memtable.arena.bytes(), self.position as usize)?;
        Some(())
    }

    /// The current key's version at the sequence, or 0. `None` past either end of the chunk.
    #[inline(always)]
    fn visible_position(&self) -> Option<u32> {
        Some(self.memtable.version_before(*self.chunk.positions.get(self.index)?, self.sequence_end))
    }
}
