//! SSTables: immutable sorted files, each with its filters and index.
//!
//! ```text
//! data blocks | index | key filter | prefix filter | footer | footer length (u32)
//! ```

mod block;
mod cache;
mod context;
mod cursor;
mod file;
mod index;
mod meta;
mod packed;
mod reader;
mod salvage;
mod writer;

pub(crate) use context::{Count, TableContext};
pub(crate) use cursor::{Purpose, TableCursor};
pub(crate) use file::FileState;
pub(crate) use meta::TableMeta;
pub(crate) use packed::Packed;
pub(crate) use reader::{Io, ReadBuffer, Search, Table};
pub(crate) use writer::{TableSettings, TableWriter};
