//! A lock on an open file.

use std::{fs, io};

use super::fork_count;

pub(super) struct FileLock<F: AsRef<fs::File>> {
    file: F,
    fork_count: u32,
}

impl<F: AsRef<fs::File>> FileLock<F> {
    /// Fails at once with `WouldBlock` if someone else holds it.
    pub(super) fn take(file: F, is_exclusive: bool) -> io::Result<Self> {
        if is_exclusive { file.as_ref().try_lock() } else { file.as_ref().try_lock_shared() }?;
        Ok(Self { file, fork_count: fork_count() })
    }
}

impl<F: AsRef<fs::File>> Drop for FileLock<F> {
    /// A forked child shares the lock with its parent. So the parent must unlock, as closing would
    /// leave the lock with the child, and the child must not.
    fn drop(&mut self) {
        if self.fork_count == fork_count() {
            let _ = self.file.as_ref().unlock();
        }
    }
}
