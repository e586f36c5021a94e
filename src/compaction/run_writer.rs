//! Writes ascending entries as a series of tables of bounded size.

use std::sync::Arc;

use super::space::TableLimits;
use crate::encoding::Entry;
use crate::error::Result;
use crate::table::{Table, TableContext, TableSettings, TableWriter};

pub(super) struct RunWriter {
    context: Arc<TableContext>,
    settings: TableSettings,
    limits: TableLimits,
    open: Option<TableWriter>,
    tables: Vec<Table>,
}

impl RunWriter {
    pub(super) fn new(context: &Arc<TableContext>, settings: TableSettings, limits: TableLimits) -> Self {
        Self { context: context.clone(), settings, limits, open: None, tables: Vec::new() }
    }

    /// A writer with the same settings and no tables.
    pub(super) fn blank(&self) -> Self {
        Self { context: self.context.clone(), open: None, tables: Vec::new(), ..*self }
    }

    #[inline]
    pub(super) fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        let table = match &mut self.open {
            Some(table) => table,
            none => none.insert(TableWriter::create(&self.context, self.settings)?),
        };
        table.add(entry)?;
        let is_full = table.data_bytes() >= self.limits.bytes || table.key_count() as u64 >= self.limits.keys;
        if is_full { self.finish_table() } else { Ok(()) }
    }

    /// Takes an existing table, whose keys come next, as it is.
    pub(super) fn adopt(&mut self, table: Table) -> Result<()> {
        self.finish_table()?;
        self.tables.push(table);
        Ok(())
    }

    pub(super) fn finish_table(&mut self) -> Result<()> {
        if let Some(table) = self.open.take() {
            self.tables.push(table.finish()?);
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Table>> {
        self.finish_table()?;
        Ok(self.tables)
    }
}
