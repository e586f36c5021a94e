//! A copy of one moment in another folder: its tables shared, its memtables written as new tables.

use std::collections::BTreeSet;
use std::path::Path;

use super::Engine;
use crate::compaction::{Compactor, live_in_memtable};
use crate::env::Folder;
use crate::error::Result;
use crate::files::Files;
use crate::manifest::ManifestWriter;
use crate::memtable::MemtableSnapshot;
use crate::table::TableContext;

impl Engine {
    pub(crate) fn checkpoint(&self, path: &Path) -> Result<()> {
        self.check_open()?;
        self.folder().create_copy(path, |target| self.copy_into(target))?;
        log::info!("{}: made a checkpoint at {}", self.path().display(), path.display());
        Ok(())
    }

    fn copy_into(&self, target: &Folder) -> Result<()> {
        let _lock = target.lock(true)?;
        let state = self.read_state();
        let mut runs = state.view.runs.clone();
        // A file may be in the view in several parts.
        let names: BTreeSet<_> =
            runs.iter().flat_map(|run| run.tables.iter()).map(|table| table.file().name()).collect();
        let mut values = state.view.values.clone();
        let value_names = values.files().iter().map(|sealed| sealed.file.name());
        names.into_iter().chain(value_names).try_for_each(|name| self.folder().share(name, target))?;

        let context = TableContext::uncached(Files::new(target.clone(), self.next_file_number()), self.context.seed);
        let plan = self.space_plan();
        let mut settings = self.output_settings(&plan, plan.load_table_limits());
        settings.stays_loaded = false;
        let mut notes = self.notes();
        let memtables: Vec<_> = state.borrowed().memtables().filter(|(_, sequence)| sequence.end > 0).collect();
        for (memtable, sequence) in memtables.into_iter().rev() {
            let snapshot = MemtableSnapshot { memtable: memtable.clone(), sequence: sequence.clone() };
            let compactor = Compactor { context: &context, ..self.compactor(settings, &[], &runs) };
            let run = compactor.flush(&snapshot)?.into_run(context.files.take_number());
            let live = live_in_memtable(&self.context, &snapshot, compactor.now_ms);
            let copied = state.view.values.copy_from_open(&context, live)?;
            values = values.replacing(&[], copied.as_slice());
            // The checkpoint's manifest is about to name them.
            run.tables.iter().for_each(|table| table.file().add_reference());
            copied.inspect(|sealed| sealed.file.keep());
            if !run.is_empty() {
                notes.backlog.unmeasured_bytes = u64::MAX;
                notes.backlog.unmeasured_value_bytes = u64::MAX;
                runs.insert(0, run);
            }
        }
        let mut head = self.versions.next_head(Vec::new(), &runs, &values, notes);
        head.history = state.history_of_copy();
        ManifestWriter::default().write(&context.files, head, &runs, &[]).map(drop)
    }
}
