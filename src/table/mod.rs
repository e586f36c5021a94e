//! SSTables: immutable sorted files, each with its filters and index.
//!
//! ```text
//! [dictionary] | data blocks | index | key filter | prefix filter | footer | footer length (u32)
//! ```

mod block;
mod block_builder;
mod block_cursor;
mod blocks;
mod cache;
mod context;
mod copy;
mod cursor;
mod data_writer;
mod expiries;
mod file;
mod filters;
mod index;
mod measure;
mod meta;
mod packed;
mod packer;
mod part;
mod salvage;
#[cfg(test)]
mod tests;
mod version_1;
mod window;
mod writer;

pub(crate) use blocks::{Io, KEPT_BUFFER_BYTES, ReadBuffer, Search, reuse};
pub(crate) use cache::{Cache, Slot};
pub(crate) use context::TableContext;
pub(crate) use cursor::{Purpose, TableCursor};
pub(crate) use expiries::{Expiries, RECLAIM_PATIENCE_MS};
pub(crate) use file::TableFile;
pub(crate) use meta::TableMeta;
pub(crate) use packed::set_len;
pub(crate) use part::{Clip, Table};
pub(crate) use writer::{TableSettings, TableWriter};
