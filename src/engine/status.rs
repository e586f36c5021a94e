//! Whether a database takes calls: it may be closed, read-only, inherited by a fork, or stopped.
//!
//! Only a failure that is [in doubt](Error::in_doubt) stops writing, and only a reopen starts it again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::followers::Followers;
use crate::env::fork_count;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Status {
    is_closed: AtomicBool,
    /// As it was at the open.
    fork_count: u32,
    is_read_only: bool,
    stopped_by: OnceLock<Error>,
    path: PathBuf,
    pub(super) followers: Followers,
}

impl Status {
    pub(super) fn new(path: &Path, is_read_only: bool) -> Self {
        let (is_closed, stopped_by, followers) = Default::default();
        Self { is_closed, fork_count: fork_count(), is_read_only, stopped_by, path: path.into(), followers }
    }

    #[inline(always)]
    pub(super) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) | self.is_inherited() { Err(self.not_open()) } else { Ok(()) }
    }

    #[cold]
    fn not_open(&self) -> Error {
        if !self.is_inherited() {
            return Error::closed();
        }
        let message = "the database was opened before a fork, and only the parent process can use that handle";
        Error::about(ErrorKind::Closed, &self.path, message)
    }

    /// Whether this process is a fork of the one that opened the database. Nothing may be touched
    /// then: the files are the parent's, and any lock may be held by a thread that is not here.
    #[inline(always)]
    pub(super) fn is_inherited(&self) -> bool {
        self.fork_count != fork_count()
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    #[inline]
    pub(super) fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.is_read_only {
            return Err(Error::about(ErrorKind::ReadOnly, &self.path, "the database is open read-only"));
        }
        self.check_not_stopped()
    }

    #[inline]
    pub(super) fn check_not_stopped(&self) -> Result<()> {
        self.stopped_by.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.followers.wake_all();
    }

    /// Set once the database is being closed, for long work to watch.
    pub(super) fn closed_flag(&self) -> &AtomicBool {
        &self.is_closed
    }

    /// Runs `work` on a log or the manifest. If it panics or fails in doubt, writing stops.
    #[inline]
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(self.panicked().in_doubt()));
        result.inspect_err(|error| self.stop_if_in_doubt(error))
    }

    /// Runs `work` that changes nothing durable, so that even a panic is a failure like any other.
    pub(super) fn catch_panic<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(self.panicked()))
    }

    #[cold]
    fn panicked(&self) -> Error {
        Error::about(ErrorKind::Io, &self.path, "nopedb panicked while writing")
    }

    #[cold]
    fn stop_if_in_doubt(&self, error: &Error) {
        if error.kind() == ErrorKind::WritesStopped && self.stopped_by.set(error.clone()).is_ok() {
            log::error!("{error}");
        }
    }
}
