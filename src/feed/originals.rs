//! Reading separated values from the files that they were first written to. The history keeps those
//! files, whereas a view has only the values that are still live.

use std::sync::Arc;

use crate::encoding::{Entries, Pointer, Value, each_entry};
use crate::error::Result;
use crate::table::TableContext;
use crate::values::ValueFile;
use crate::wal::LoggedCommit;

pub(super) struct Originals {
    context: Arc<TableContext>,
    /// The one that was read last.
    file: Option<Arc<ValueFile>>,
}

impl Originals {
    pub(super) fn new(context: Arc<TableContext>) -> Self {
        Self { context, file: None }
    }

    pub(super) fn read(&mut self, pointer: Pointer) -> Result<Value> {
        self.file.take_if(|file| file.number != pointer.origin);
        self.file.get_or_insert_with(|| ValueFile::named(&self.context, pointer.origin)).read_original(pointer)
    }

    /// The same commit with its values in place of the pointers.
    pub(super) fn resolve(&mut self, commit: LoggedCommit) -> Result<LoggedCommit> {
        let mut entries = Entries::default();
        for entry in each_entry(commit.entries()) {
            match entry.pointer() {
                Some(pointer) => entries.push_resolved(entry, &self.read(pointer)?)?,
                None => entries.push_entry(entry),
            }
        }
        Ok(LoggedCommit {
            range: 0..entries.bytes().len(),
            buffer: Arc::new(entries.into_bytes()),
            has_pointers: false,
            ..commit
        })
    }
}
