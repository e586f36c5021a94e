//! Writes ascending entries as a series of tables of bounded size.

use std::sync::Arc;

use crate::encoding::Entry;
use crate::error::Result;
use crate::table::{Packed, Table, TableContext, TableSettings, TableWriter};

/// Bounds the memory that building a table's filter takes to a fraction of a write buffer. At the
/// defaults it also makes a full table's filter one huge page.
const WRITE_BUFFER_BYTES_PER_KEY: usize = 40;
const WRITE_BUFFERS_PER_TABLE: u64 = 3;

pub(super) struct RunWriter {
    context: Arc<TableContext>,
    settings: TableSettings,
    max_bytes: u64,
    max_keys: usize,
    open: Option<TableWriter>,
    tables: Vec<Arc<Table>>,
}

impl RunWriter {
    pub(super) fn new(context: &Arc<TableContext>, settings: TableSettings, write_buffer_size: usize) -> Self {
        let (max_bytes, max_keys) =
            (WRITE_BUFFERS_PER_TABLE * write_buffer_size as u64, write_buffer_size / WRITE_BUFFER_BYTES_PER_KEY);
        Self { context: context.clone(), settings, max_bytes, max_keys, open: None, tables: Vec::new() }
    }

    /// A writer with the same settings and no tables.
    pub(super) fn blank(&self) -> Self {
        Self { context: self.context.clone(), open: None, tables: Vec::new(), ..*self }
    }

    /// As [`TableWriter::add`].
    #[inline]
    pub(super) fn add<'a>(&mut self, entry: Entry<'_>, source: impl FnOnce() -> Option<Packed<'a>>) -> Result<()> {
        let table = match &mut self.open {
            Some(table) => table,
            none => none.insert(TableWriter::create(&self.context, self.settings)?),
        };
        table.add(entry, source)?;
        if table.data_bytes() >= self.max_bytes || table.key_count() >= self.max_keys {
            self.finish_table()
        } else {
            Ok(())
        }
    }

    /// Takes an existing table, whose keys come next, as it is.
    pub(super) fn adopt(&mut self, table: Arc<Table>) -> Result<()> {
        self.finish_table()?;
        self.tables.push(table);
        Ok(())
    }

    pub(super) fn finish_table(&mut self) -> Result<()> {
        if let Some(table) = self.open.take() {
            self.tables.push(Arc::new(table.finish()?));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Arc<Table>>> {
        self.finish_table()?;
        Ok(self.tables)
    }
}
