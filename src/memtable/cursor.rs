//! Walks one sorted chunk of a memtable as it was at a sequence.

use std::sync::Arc;

use super::Memtable;
use super::order::Chunk;
use crate::encoding::EntryOffsets;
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
}

impl ChunkCursor {
    pub(super) fn new(memtable: Arc<Memtable>, chunk: Arc<Chunk>, sequence_end: u32, direction: Direction) -> Self {
        Self { memtable, chunk, sequence_end, direction, index: 0, position: 0 }
    }

    /// The buffer that the offsets from `seek` and `step` refer to.
    #[inline(always)]
    pub(crate) fn buffer(&self) -> &[u8] {
        self.memtable.arena.bytes()
    }

    /// The position of the current entry.
    pub(crate) fn position(&self) -> u32 {
        self.position
    }

    /// A position past every entry that this cursor can reach.
    pub(crate) fn end(&self) -> u32 {
        self.chunk.end
    }

    pub(crate) fn seek(&mut self, target: &[u8]) -> Option<EntryOffsets> {
        self.index = self.direction.landing(self.chunk.count_before(&self.memtable, target));
        self.skip_invisible()
    }

    #[inline]
    pub(crate) fn step(&mut self) -> Option<EntryOffsets> {
        self.index = self.direction.step(self.index);
        let ahead = match self.direction {
            Direction::Forward => self.index + PREFETCH_STEPS,
            Direction::Backward => self.index.wrapping_sub(PREFETCH_STEPS),
        };
        if let Some(&position) = self.chunk.positions.get(ahead) {
            let rest = &self.buffer()[position as usize..];
            prefetch_all(&rest[..rest.len().min(PREFETCH_BYTES)]);
        }
        self.skip_invisible()
    }

    /// Moves on past keys that were first written after the sequence.
    #[inline]
    fn skip_invisible(&mut self) -> Option<EntryOffsets> {
        self.position = self.visible_position()?;
        if self.position == 0 {
            std::hint::cold_path();
            self.index = self.chunk.next_visible(&self.memtable, self.index, self.sequence_end, self.direction);
            self.position = self.visible_position()?;
        }
        EntryOffsets::parse(self.buffer(), self.position as usize)
    }

    /// The current key's version at the sequence, or 0. `None` past either end of the chunk.
    #[inline(always)]
    fn visible_position(&self) -> Option<u32> {
        Some(self.memtable.version_before(*self.chunk.positions.get(self.index)?, self.sequence_end))
    }
}
