//! The value files of a bulk load. They have no log, so they are sealed as they fill.

use std::sync::Arc;

use super::{LiveRecord, SealedFile, Staged, ValueFile, ValueLog};
use crate::encoding::each_entry;
use crate::error::Result;
use crate::table::TableContext;

/// Dropping it discards its files.
#[derive(Default)]
pub(crate) struct LoadedValues {
    /// The file being written, and its records.
    open: Option<(ValueLog, Vec<LiveRecord>)>,
    sealed: Vec<Arc<SealedFile>>,
}

impl LoadedValues {
    /// Writes the values of `staged`, in files of about `file_bytes`.
    pub(crate) fn add(&mut self, context: &Arc<TableContext>, staged: &mut Staged, file_bytes: u64) -> Result<()> {
        if self.open.as_ref().is_some_and(|(log, _)| log.end() + staged.record_bytes() > file_bytes) {
            self.seal()?;
        }
        let new_log = || (ValueLog::new(ValueFile::draft(context, context.files.take_number())), Vec::new());
        let (log, records) = self.open.get_or_insert_with(new_log);
        staged.append_to(log)?;
        records.extend(each_entry(staged.entries().bytes()).filter_map(LiveRecord::original));
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        if let Some((log, records)) = self.open.take() {
            self.sealed.push(log.seal(records)?);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Arc<SealedFile>>> {
        self.seal()?;
        Ok(self.sealed)
    }
}
