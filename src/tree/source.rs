//! One sorted input of a merge: a chunk of a memtable, or some tables of a run.

use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::run_cursor::RunCursor;
use crate::encoding::{Entry, EntryOffsets, Kind};
use crate::error::Result;
use crate::keys::{Direction, head};
use crate::memtable::ChunkCursor;
use crate::table::{Packed, Purpose};

pub(super) struct Source {
    /// Which memtable or run it belongs to, counted from the newest.
    pub(super) layer: usize,
    /// The start of the current key, which settles most comparisons.
    pub(super) head: u64,
    entry_offsets: EntryOffsets,
    cursor: Cursor,
}

enum Cursor {
    Chunk(ChunkCursor),
    Run(RunCursor),
}

impl Source {
    pub(super) fn chunk(layer: usize, cursor: ChunkCursor) -> Self {
        Self { layer, head: 0, entry_offsets: EntryOffsets::default(), cursor: Cursor::Chunk(cursor) }
    }

    /// `tables` is not empty.
    pub(super) fn run(
        layer: usize,
        run: Arc<Run>,
        tables: Range<usize>,
        direction: Direction,
        purpose: Purpose,
    ) -> Self {
        let cursor = RunCursor::new(run, tables, direction, purpose);
        Self { layer, head: 0, entry_offsets: EntryOffsets::default(), cursor: Cursor::Run(cursor) }
    }

    #[inline(always)]
    fn buffer(&self) -> &[u8] {
        match &self.cursor {
            Cursor::Chunk(chunk) => chunk.buffer(),
            Cursor::Run(run) => run.table_cursor().buffer(),
        }
    }

    /// Like [`entry`](Self::entry), valid after a seek or step that returned true.
    #[inline(always)]
    pub(super) fn key(&self) -> &[u8] {
        self.entry_offsets.key(self.buffer())
    }

    #[inline(always)]
    pub(super) fn entry(&self) -> Entry<'_> {
        self.entry_offsets.entry(self.buffer())
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        self.entry_offsets.kind
    }

    pub(super) fn packed_block(&self) -> Option<Packed<'_>> {
        match &self.cursor {
            Cursor::Chunk(_) => None,
            Cursor::Run(run) => run.table_cursor().packed_block(),
        }
    }

    /// Whether a range delete of the same layer with this stamp hides the current entry, and
    /// whether it hides every entry in its range.
    pub(super) fn is_older_than(&self, position: u32) -> (bool, bool) {
        match &self.cursor {
            Cursor::Chunk(chunk) => (chunk.position() < position, chunk.end() < position),
            Cursor::Run(_) => (false, false),
        }
    }

    pub(super) fn seek(&mut self, target: &[u8]) -> Result<bool> {
        let found = match &mut self.cursor {
            Cursor::Chunk(chunk) => chunk.seek(target),
            Cursor::Run(run) => run.seek(target)?,
        };
        Ok(self.arrive(found))
    }

    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<bool> {
        let found = match &mut self.cursor {
            Cursor::Chunk(chunk) => chunk.step(),
            Cursor::Run(run) => run.step()?,
        };
        Ok(self.arrive(found))
    }

    #[inline(always)]
    fn arrive(&mut self, found: Option<EntryOffsets>) -> bool {
        let Some(entry_offsets) = found else { return false };
        self.entry_offsets = entry_offsets;
        self.head = head(self.key(), 0);
        true
    }
}
