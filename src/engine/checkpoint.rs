//! A copy of one cut in another folder: its tables shared, its memtables written as new tables.

use std::path::Path;

use super::{Engine, NEVER};
use crate::compaction::Rewrite;
use crate::env::Folder;
use crate::error::Result;
use crate::memtable::MemtableSnapshot;
use crate::table::TableContext;
use crate::tree::{Manifest, ReadState};

impl Engine {
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        self.check_open()?;
        let target = Folder::new(self.options.env.clone(), path)?;
        target.create_new(|| {
            let _lock = target.lock(true)?;
            let state = ReadState::visible(self.view.load_full());
            let mut runs = state.view.runs.clone();
            runs.iter()
                .flat_map(|run| &run.tables)
                .try_for_each(|table| self.context.folder.share(table.file.name(), &target))?;

            let context = TableContext::new(target.clone(), self.context.seed, self.context.next_number(), 0);
            let memtables: Vec<_> = state
                .memtables()
                .map(|(memtable, sequence)| MemtableSnapshot { memtable: memtable.clone(), sequence: sequence.clone() })
                .collect();
            for layer in memtables.iter().rev() {
                let run =
                    Rewrite { context: &context, stays_loaded: false, cancelled: &NEVER, ..self.rewrite(&[], &runs) }
                        .flush(layer)?;
                runs.splice(0..0, (!run.is_empty()).then_some(run));
            }
            Manifest::describing(&context, Vec::new(), &runs).write(&target).map(drop)
        })
    }
}
