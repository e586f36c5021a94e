//! The file that says which logs and tables are the database.
//!
//! `MANIFEST` is replaced whole, by a rename, so it is never torn. It has a [`Head`] and says what
//! each run holds, as a series of splices. A short series stands in the file itself. A long one
//! stands in a *journal*, to which each change only appends, and the manifest says how much of the
//! journal counts. `docs/format.md` has the bytes.

mod backup_mark;
mod contents;
mod head;
mod pinned;
mod reader;
mod writer;

pub(crate) use backup_mark::{BackupMark, MemtablePart};
pub(crate) use head::{Backlog, Head, RunHead, Settings};
pub(crate) use pinned::{ManifestFile, PinnedManifest};
pub(crate) use reader::Manifest;
pub(crate) use writer::ManifestWriter;

use crate::encoding::Magic;

const MAGIC: &Magic = b"nopedb:M";

/// The part of a journal that counts.
#[derive(Clone, Copy)]
struct JournalExtent {
    number: u64,
    len: u64,
    checksum: u32,
}
