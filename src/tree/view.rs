//! Which memtables and runs make up the database. A view never changes; a new one replaces it.

use std::sync::Arc;

use super::Run;
use crate::memtable::{Layer, Mark, Memtable};

#[derive(Clone)]
pub(crate) struct View {
    /// Takes the writes.
    pub(crate) active: Arc<Memtable>,
    /// Full memtables that await their flush, newest first.
    pub(crate) frozen: Vec<Layer>,
    /// Newest first.
    pub(crate) runs: Vec<Arc<Run>>,
}

/// The database at one moment. It keeps its memtables and tables alive.
///
/// The view is loaded before the mark. If the view is replaced in between, its active memtable
/// gets no more writes, so the pair is still a moment that existed.
#[derive(Clone)]
pub(crate) struct Cut {
    pub(crate) view: Arc<View>,
    /// How much of the active memtable counts.
    pub(crate) mark: Mark,
    /// A transaction's own writes, newest first.
    pub(crate) overlay: Vec<Layer>,
}

impl Cut {
    /// What readers may see of `view`.
    pub(crate) fn visible(view: Arc<View>) -> Self {
        Self { mark: view.active.visible.load(), view, overlay: Vec::new() }
    }

    /// Also the writes that still wait for their sync.
    pub(crate) fn applied(view: Arc<View>) -> Self {
        Self { mark: view.active.applied.load(), view, overlay: Vec::new() }
    }

    /// The memtables, newest first.
    pub(crate) fn layers(&self) -> impl Iterator<Item = (&Arc<Memtable>, &Mark)> {
        self.view.layers(&self.mark, &self.overlay)
    }
}

impl View {
    /// The memtables, newest first, with the active one at `mark`.
    #[inline(always)]
    pub(crate) fn layers<'a>(
        &'a self,
        mark: &'a Mark,
        overlay: &'a [Layer],
    ) -> impl Iterator<Item = (&'a Arc<Memtable>, &'a Mark)> {
        let parts = |layer: &'a Layer| (&layer.memtable, &layer.mark);
        overlay.iter().map(parts).chain([(&self.active, mark)]).chain(self.frozen.iter().map(parts))
    }
}
