//! A copy of one cut in another folder: its tables shared, its memtables written as new tables.

use std::path::Path;

use super::{Engine, NEVER};
use crate::compaction::Rewrite;
use crate::env::Folder;
use crate::error::Result;
use crate::memtable::Layer;
use crate::table::TableStore;
use crate::tree::{Cut, Manifest};

impl Engine {
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        self.check_open()?;
        let target = Folder::new(self.options.env.clone(), path)?;
        target.create_new(|| {
            let _lock = target.lock(true)?;
            let cut = Cut::visible(self.view.load_full());
            let mut runs = cut.view.runs.clone();
            runs.iter()
                .flat_map(|run| &run.tables)
                .try_for_each(|table| self.store.folder.share(table.file.name(), &target))?;

            let store = TableStore::new(target.clone(), self.store.seed, self.store.next_number(), 0);
            let layers: Vec<_> =
                cut.layers().map(|(memtable, mark)| Layer { memtable: memtable.clone(), mark: mark.clone() }).collect();
            for layer in layers.iter().rev() {
                let run = Rewrite { store: &store, stays_loaded: false, cancelled: &NEVER, ..self.rewrite(&[], &runs) }
                    .flush(layer)?;
                runs.splice(0..0, (!run.is_empty()).then_some(run));
            }
            Manifest::describing(&store, Vec::new(), &runs).write(&target).map(drop)
        })
    }
}
