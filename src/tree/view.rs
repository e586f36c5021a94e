//! Which memtables and runs make up the database. A view never changes; a new one replaces it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Run;
use crate::env::Pins;
use crate::error::Result;
use crate::history::{History, Position};
use crate::memtable::{Memtable, MemtableSnapshot, Sequence};
use crate::values::ValueSet;

#[derive(Clone)]
pub(crate) struct View {
    /// Takes the writes.
    pub(crate) active: Arc<Memtable>,
    /// Full memtables that await their flush, newest first.
    pub(crate) frozen: Vec<MemtableSnapshot>,
    /// Newest first.
    pub(crate) runs: Vec<Arc<Run>>,
    /// The files that have the large values of all those.
    pub(crate) values: ValueSet,
    /// The numbers of the memtables' logs, oldest first. That of the next log may follow.
    pub(crate) logs: Vec<u64>,
    pub(crate) history: Arc<History>,
    /// On a read-only handle, keeps the writer from removing the files of this view.
    pub(crate) pins: Option<Arc<Pins>>,
}

/// The database at one moment. It keeps its memtables and tables alive.
///
/// The view is loaded before the sequence. If the view is replaced in between, its active memtable
/// gets no more writes, so the pair is still a moment that existed.
#[derive(Clone)]
pub(crate) struct ReadState {
    pub(crate) view: Arc<View>,
    /// How much of the active memtable counts.
    pub(crate) sequence: Sequence,
    /// A transaction's own writes, newest first.
    pub(crate) overlay: Vec<MemtableSnapshot>,
}

impl ReadState {
    /// What readers may see of `view`.
    pub(crate) fn visible(view: Arc<View>) -> Self {
        Self { sequence: view.active.visible.load(), view, overlay: Vec::new() }
    }

    /// Like [`visible`](Self::visible), but with the writes that still wait for their sync.
    pub(crate) fn applied(view: Arc<View>) -> Self {
        Self { sequence: view.active.applied.load(), view, overlay: Vec::new() }
    }

    pub(crate) fn position(&self) -> Position {
        let end = self.memtables_with_offsets().fold(0, |_, (offsets, ..)| offsets.end);
        self.view.history.position_at(end)
    }

    /// Fails unless the changes from `position` up to this state can be read. `path` is the database's.
    pub(crate) fn check_position(&self, position: Position, path: &Path) -> Result<()> {
        self.view.history.check(position, self.position().offset, self.view.pins.is_some(), path)
    }

    /// The database's memtables, oldest first, each with the offsets of its commits.
    pub(crate) fn memtables_with_offsets(&self) -> impl Iterator<Item = (Range<u64>, &Memtable, &Sequence)> {
        let frozen = self.view.frozen.iter().rev().map(|frozen| (&*frozen.memtable, &frozen.sequence));
        let mut end = self.view.history.flushed;
        frozen.chain([(&*self.view.active, &self.sequence)]).map(move |(memtable, sequence)| {
            let start = end;
            end += u64::from(sequence.end);
            (start..end, memtable, sequence)
        })
    }

    /// The history of a copy that holds all of this state in runs.
    pub(crate) fn history_of_copy(&self) -> Arc<History> {
        Arc::new(self.view.history.of_copy(self.position().offset))
    }

    #[inline(always)]
    pub(crate) fn borrowed(&self) -> ReadStateRef<'_> {
        ReadStateRef { view: &self.view, sequence: &self.sequence, overlay: &self.overlay }
    }
}

/// A [`ReadState`] in borrowed parts, which a single lookup can have without touching a reference count.
#[derive(Clone, Copy)]
pub(crate) struct ReadStateRef<'a> {
    pub(crate) view: &'a View,
    pub(crate) sequence: &'a Sequence,
    pub(crate) overlay: &'a [MemtableSnapshot],
}

impl<'a> ReadStateRef<'a> {
    /// The memtables, newest first, each with how much of it counts.
    #[inline(always)]
    pub(crate) fn memtables(self) -> impl Iterator<Item = (&'a Arc<Memtable>, &'a Sequence)> {
        let parts = |snapshot: &'a MemtableSnapshot| (&snapshot.memtable, &snapshot.sequence);
        let active = (&self.view.active, self.sequence);
        self.overlay.iter().map(parts).chain([active]).chain(self.view.frozen.iter().map(parts))
    }
}
