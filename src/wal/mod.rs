//! The write-ahead log: one file for each memtable.

mod format;
mod reader;
mod shared;
mod writer;

pub(crate) use format::Record;
pub(crate) use reader::LogContents;
pub(crate) use shared::LogCursor;
pub(crate) use writer::Log;
