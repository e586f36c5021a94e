//! The calls that the engine makes, and the ways in which one can go wrong.

use std::io;
use std::panic::Location;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Open an existing file, list a folder, ask a size, or take a lock.
    Inspect,
    Read,
    /// Create a file or a folder.
    Create,
    Link,
    Rename,
    Remove,
    Write,
    Resize,
    Sync,
    SyncFolder,
}

impl Action {
    pub(crate) fn changes_disk(self) -> bool {
        !matches!(self, Self::Inspect | Self::Read)
    }

    pub(crate) fn is_sync(self) -> bool {
        matches!(self, Self::Sync | Self::SyncFolder)
    }

    /// The faults that differ in effect on this action.
    pub(crate) fn faults(self) -> &'static [Fault] {
        match self {
            Self::Inspect | Self::Read => &[Fault::Refused],
            Self::Write | Self::Sync => &[Fault::Refused, Fault::Partial, Fault::DoneButFailed, Fault::NoSpace],
            _ => &[Fault::Refused, Fault::DoneButFailed, Fault::NoSpace],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    pub(crate) action: Action,
    pub(crate) path: &'a Path,
    /// For a write, whether it lies within what the file already holds, and so takes no room.
    pub(crate) is_in_place: bool,
    /// For a sync, the line of the engine that asked for it.
    pub(crate) site: &'static Location<'static>,
}

impl Call<'_> {
    /// Whether this is `action` on a file whose name ends in `suffix`.
    pub(crate) fn is(&self, action: Action, suffix: &str) -> bool {
        self.action == action && self.path.to_string_lossy().ends_with(suffix)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// EIO, and nothing is done. A file's sync strands its sectors: readable, but never written.
    Refused,
    /// EIO after a part of a write, or with some sectors of a sync stranded.
    Partial,
    /// EIO, although all was done.
    DoneButFailed,
    /// ENOSPC, with the effect of `Partial`.
    NoSpace,
    /// Success, although nothing was done: a sync taken out of the engine.
    Skipped,
}

impl Fault {
    pub(super) fn result(self) -> io::Result<()> {
        match self {
            Self::Skipped => Ok(()),
            Self::NoSpace => Err(io::ErrorKind::StorageFull.into()),
            _ => Err(io::Error::other("simulated I/O error")),
        }
    }
}
