//! The write-ahead log: one file for each memtable.

mod commit_reader;
mod format;
mod reader;
mod shared;
mod writer;

pub(crate) use commit_reader::{CommitReader, LogPlace, LoggedCommit};
pub(crate) use format::Record;
pub(crate) use reader::LogContents;
pub(crate) use shared::LogCursor;
pub(crate) use writer::Log;
