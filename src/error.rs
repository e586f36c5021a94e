//! The one error type.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

const STOPPED: &str = "; writing has stopped until the database is reopened";

/// The result of any nopedb call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong, for callers that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused or failed an operation. A write that fails so has changed nothing,
    /// and the same call can succeed once the cause is gone.
    Io,
    /// Stored bytes are damaged, or a file of the database is missing.
    Corrupt,
    /// An argument is past a limit or makes no sense. Nothing was changed.
    InvalidInput,
    /// The folder holds no nopedb database.
    NotADatabase,
    /// The data was written in a format newer than this release reads, or with a codec that this build lacks.
    NewerFormat,
    /// The database is open elsewhere.
    Locked,
    /// A write was asked of a database opened read-only.
    ReadOnly,
    /// The outcome of a write or a sync is in doubt, or the database's files were removed. Reads go
    /// on; reopen to write again.
    WritesStopped,
    /// The database has been closed, or was opened by the process that this one was forked from.
    Closed,
    /// Another write has changed what a transaction read. Nothing was written; begin it again.
    Conflict,
    /// The changes after a [`Position`](crate::Position) are no longer kept, or the database has not come
    /// that way. A follower has to start again from a copy.
    PositionLost,
}

/// A failure, with its cause and, where there is one, the file and the offset.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    path: Option<PathBuf>,
    offset: Option<u64>,
    message: String,
    io: Option<io::Error>,
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file or folder concerned.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The offset in [`path`](Self::path) of the bytes concerned.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The operating system's own error, whose text this error's message includes.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_ref()
    }

    #[cold]
    fn build(
        kind: ErrorKind,
        path: Option<&Path>,
        offset: Option<u64>,
        message: String,
        io: Option<io::Error>,
    ) -> Self {
        let path = path.map(Path::to_path_buf);
        Self(Arc::new(Details { kind, path, offset, message, io }))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, None, None, message.into(), None)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the database is closed")
    }

    /// This failure, as one that leaves the files in a state that only a reopen can make sure of.
    #[cold]
    pub(crate) fn in_doubt(self) -> Self {
        if self.kind() == ErrorKind::WritesStopped {
            return self;
        }
        let message = format!("{}{STOPPED}", self.0.message);
        self.reworded(ErrorKind::WritesStopped, message)
    }

    /// The failure as it was before [`in_doubt`](Self::in_doubt), for one that concerns only a copy.
    pub(crate) fn not_stopping(self) -> Self {
        self.reworded(ErrorKind::Io, self.0.message.trim_end_matches(STOPPED).into())
    }

    fn reworded(&self, kind: ErrorKind, message: String) -> Self {
        let copy = |cause: &io::Error| cause.raw_os_error().map_or(cause.kind().into(), io::Error::from_raw_os_error);
        Self::build(kind, self.path(), self.offset(), message, self.io_error().map(copy))
    }

    /// Whether the disk, a quota or the limit on a file's size left no room.
    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        self.io_error().is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    /// For the sync of what someone else has written: it may fail where we cannot write at all.
    pub(crate) fn unless_unwritable(self) -> Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        match self.io_error().map(io::Error::kind) {
            Some(InvalidInput | PermissionDenied | ReadOnlyFilesystem) => Ok(()),
            _ => Err(self),
        }
    }

    /// Whether it says that the bytes of the file at `path` cannot be had, as opposed to a lack of
    /// descriptors or memory.
    pub(crate) fn blames(&self, path: &Path) -> bool {
        (self.kind() == ErrorKind::Corrupt || self.offset().is_some()) && self.path() == Some(path)
    }

    pub(crate) fn about(kind: ErrorKind, path: &Path, message: impl Into<String>) -> Self {
        Self::build(kind, Some(path), None, message.into(), None)
    }

    pub(crate) fn corrupt(path: &Path, offset: u64, cause: impl fmt::Display) -> Self {
        Self::build(ErrorKind::Corrupt, Some(path), Some(offset), format!("damaged: {cause}"), None)
    }

    /// `action` completes "cannot ...".
    pub(crate) fn io(action: &str, path: &Path, offset: Option<u64>, cause: io::Error) -> Self {
        Self::build(ErrorKind::Io, Some(path), offset, format!("cannot {action}: {cause}"), Some(cause))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path(), self.offset()) {
            (Some(path), Some(offset)) => write!(f, "{} at offset {offset}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, _) => {}
        }
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print this form, so it reads like the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Lets `?` work in a function that returns [`io::Result`]. The nopedb error is kept inside, where
/// [`io::Error::downcast`] finds it.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Io => error.io_error().map_or(io::ErrorKind::Other, io::Error::kind),
            ErrorKind::Corrupt | ErrorKind::NotADatabase => io::ErrorKind::InvalidData,
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::NewerFormat => io::ErrorKind::Unsupported,
            ErrorKind::Locked => io::ErrorKind::ResourceBusy,
            ErrorKind::ReadOnly => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
