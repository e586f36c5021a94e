//! One sorted input of a merging iterator: a chunk of a memtable, or some tables of a run.

use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::run_cursor::RunCursor;
use crate::encoding::{Entry, EntryOffsets, Kind};
use crate::error::Result;
use crate::keys::{Direction, head};
use crate::memtable::ChunkCursor;
use crate::table::Purpose;

pub(super) struct Source {
    /// Which memtable or run it belongs to, counted from 0 for the newest.
    pub(super) age: usize,
    /// The start of the current key, which decides most comparisons.
    pub(super) head: u64,
    entry_offsets: EntryOffsets,
    cursor: Cursor,
}

/// What a range tombstone that covers a source's current key hides of that source.
#[derive(Clone, Copy)]
pub(super) enum Hidden {
    Nothing,
    /// Other entries in the range may be newer than the tombstone.
    CurrentEntry,
    WholeRange,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each scan an allocation for each run")]
enum Cursor {
    Chunk(ChunkCursor),
    Run(RunCursor),
}

impl Source {
    pub(super) fn chunk(age: usize, cursor: ChunkCursor) -> Self {
        Self { age, head: 0, entry_offsets: EntryOffsets::default(), cursor: Cursor::Chunk(cursor) }
    }

    /// `tables` is not empty.
    pub(super) fn run(age: usize, run: Arc<Run>, tables: Range<usize>, direction: Direction, purpose: Purpose) -> Self {
        let cursor = RunCursor::new(run, tables, direction, purpose);
        Self { age, head: 0, entry_offsets: EntryOffsets::default(), cursor: Cursor::Run(cursor) }
    }

    #[inline(always)]
    fn buffer(&self) -> &[u8] {
        match &self.cursor {
            Cursor::Chunk(chunk) => chunk.buffer(),
            Cursor::Run(run) => run.table_cursor().buffer(),
        }
    }

    /// Like [`entry`](Self::entry), this is valid only after a seek or step that returned true.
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

    /// What a range tombstone at `position` in this source's own memtable or run hides of it.
    pub(super) fn hidden_by(&self, position: u32) -> Hidden {
        match &self.cursor {
            Cursor::Chunk(chunk) if chunk.position() >= position => Hidden::Nothing,
            Cursor::Chunk(chunk) if chunk.end() >= position => Hidden::CurrentEntry,
            Cursor::Chunk(_) => Hidden::WholeRange,
            // A run's range tombstones hide older runs only.
            Cursor::Run(_) => Hidden::Nothing,
        }
    }

    pub(super) fn seek(&mut self, target: &[u8]) -> Result<bool> {
        let found = match &mut self.cursor {
            Cursor::Chunk(chunk) => chunk.seek(target),
            Cursor::Run(run) => run.seek(target)?,
        };
        Ok(self.set_current(found))
    }

    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<bool> {
        match &mut self.cursor {
            Cursor::Chunk(chunk) => {
                let found = chunk.step();
                Ok(self.set_current(found))
            }
            Cursor::Run(run) => {
                let is_found = run.step(&mut self.entry_offsets)?;
                if is_found {
                    self.head = head(self.entry_offsets.key(run.table_cursor().buffer()), 0);
                }
                Ok(is_found)
            }
        }
    }

    #[inline(always)]
    fn set_current(&mut self, found: Option<EntryOffsets>) -> bool {
        let Some(entry_offsets) = found else { return false };
        self.entry_offsets = entry_offsets;
        self.head = head(self.key(), 0);
        true
    }
}
