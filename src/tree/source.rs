//! One sorted input of a merging iterator: a chunk of a memtable, or some tables of a run.

use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::run_cursor::RunCursor;
use crate::encoding::{Entry, Kind};
use crate::error::Result;
use crate::keys::{Direction, head};
use crate::memtable::ChunkCursor;
use crate::table::Purpose;

pub(super) struct Source {
    /// Which memtable or run it belongs to, counted from 0 for the newest.
    pub(super) age: usize,
    /// The start of the current key, in walking order. It decides most comparisons.
    pub(super) head: u64,
    pub(super) kind: Kind,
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
        Self { age, head: 0, kind: Kind::Put, cursor: Cursor::Chunk(cursor) }
    }

    /// `tables` is not empty.
    pub(super) fn run(age: usize, run: Arc<Run>, tables: Range<usize>, direction: Direction, purpose: Purpose) -> Self {
        let cursor = RunCursor::new(run, tables, direction, purpose);
        Self { age, head: 0, kind: Kind::Put, cursor: Cursor::Run(cursor) }
    }

    pub(super) fn is_run(&self) -> bool {
        matches!(self.cursor, Cursor::Run(_))
    }

    /// Like [`entry`](Self::entry), this is valid only after a seek or step that returned true.
    #[inline(always)]
    pub(super) fn key(&self) -> &[u8] {
        match &self.cursor {
            Cursor::Chunk(chunk) => chunk.key(),
            Cursor::Run(run) => run.table_cursor().key(),
        }
    }

    #[inline(always)]
    pub(super) fn entry(&self) -> Entry<'_> {
        match &self.cursor {
            Cursor::Chunk(chunk) => chunk.entry(),
            Cursor::Run(run) => run.table_cursor().entry(),
        }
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

    pub(super) fn seek(&mut self, target: &[u8], direction: Direction) -> Result<bool> {
        let is_found = match &mut self.cursor {
            Cursor::Chunk(chunk) => chunk.seek(target),
            Cursor::Run(run) => run.seek(target)?,
        };
        if is_found {
            self.note_entry(direction);
        }
        Ok(is_found)
    }

    #[inline(always)]
    pub(super) fn step(&mut self, direction: Direction) -> Result<bool> {
        let is_found = match &mut self.cursor {
            Cursor::Chunk(chunk) => chunk.step(),
            Cursor::Run(run) => run.step()?,
        };
        if is_found {
            self.note_entry(direction);
        }
        Ok(is_found)
    }

    #[inline(always)]
    fn note_entry(&mut self, direction: Direction) {
        let (head, kind) = match &self.cursor {
            Cursor::Chunk(chunk) => (head(chunk.key(), 0), chunk.kind()),
            Cursor::Run(run) => (run.table_cursor().head(), run.table_cursor().kind()),
        };
        self.head = direction.orient_head(head);
        self.kind = kind;
    }
}
