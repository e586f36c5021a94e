//! A copy of one moment in a new folder: its tables shared, its memtables written as new tables.

use std::collections::BTreeSet;
use std::path::Path;

use super::Engine;
use super::copy::{Copy, memtables_of};
use crate::env::Folder;
use crate::error::Result;
use crate::files::Files;
use crate::table::TableContext;
use crate::tree::ReadState;

impl Engine {
    pub(crate) fn checkpoint(&self, state: &ReadState, path: &Path) -> Result<()> {
        self.check_open()?;
        self.folder().create_copy(path, |target| self.fill_checkpoint(state, target))?;
        log::info!("{}: made a checkpoint at {}", self.path().display(), path.display());
        Ok(())
    }

    fn fill_checkpoint(&self, state: &ReadState, target: &Folder) -> Result<()> {
        let _lock = target.lock(true)?;
        let mut copy = Copy {
            context: TableContext::uncached(Files::new(target.clone(), self.next_file_number()), self.context.seed),
            runs: state.view.runs.clone(),
            values: state.view.values.clone(),
            compression: self.config.settings.compression,
        };
        // A file may be in the view in several parts.
        let tables: BTreeSet<_> =
            copy.runs.iter().flat_map(|run| run.tables.iter()).map(|table| table.file().name()).collect();
        let values = copy.values.files().iter().map(|sealed| sealed.file.name());
        tables.into_iter().chain(values).try_for_each(|name| self.folder().share(name, target))?;
        for memtable in memtables_of(state) {
            copy.add_on_top(self.write_into(&copy, &memtable, 0)?);
        }
        self.write_manifest_of(&copy, state, None).map(drop)
    }
}
