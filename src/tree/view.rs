//! Which memtables and runs make up the database. A view never changes; a new one replaces it.

use std::sync::Arc;

use super::Run;
use crate::memtable::{Memtable, MemtableSnapshot, Sequence};

#[derive(Clone)]
pub(crate) struct View {
    /// Takes the writes.
    pub(crate) active: Arc<Memtable>,
    /// Full memtables that await their flush, newest first.
    pub(crate) frozen: Vec<MemtableSnapshot>,
    /// Newest first.
    pub(crate) runs: Vec<Arc<Run>>,
}

/// The database at one moment. It keeps its memtables and tables alive.
///
/// The view is loaded before the mark. If the view is replaced in between, its active memtable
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

    /// Also the writes that still wait for their sync.
    pub(crate) fn applied(view: Arc<View>) -> Self {
        Self { sequence: view.active.applied.load(), view, overlay: Vec::new() }
    }

    /// The memtables, newest first.
    pub(crate) fn memtables(&self) -> impl Iterator<Item = (&Arc<Memtable>, &Sequence)> {
        self.view.memtables(&self.sequence, &self.overlay)
    }
}

impl View {
    /// The memtables, newest first, with the active one at `sequence`.
    #[inline(always)]
    pub(crate) fn memtables<'a>(
        &'a self,
        sequence: &'a Sequence,
        overlay: &'a [MemtableSnapshot],
    ) -> impl Iterator<Item = (&'a Arc<Memtable>, &'a Sequence)> {
        let parts = |layer: &'a MemtableSnapshot| (&layer.memtable, &layer.sequence);
        overlay.iter().map(parts).chain([(&self.active, sequence)]).chain(self.frozen.iter().map(parts))
    }
}
