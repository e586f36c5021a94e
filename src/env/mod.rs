//! The file system and the clock, behind traits so that tests can cut the power.

mod folder;
mod real;
#[cfg(target_os = "linux")]
mod writeback;

use std::io;
use std::ops::Range;
use std::path::Path;

pub(crate) use folder::{FileName, Folder, NamedFile};
pub(crate) use real::RealEnv;

/// Everything that the engine asks of the outside world.
///
/// Syncs track their caller in tests, so that the simulation can leave out each one in turn.
pub(crate) trait Env: Send + Sync {
    /// Creates one folder whose parent exists. Fails with `AlreadyExists` if the name is taken.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty folder.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder. Fails with `NotFound` if there is no such folder.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Makes the folder's creations, links, renames and removals durable.
    #[cfg_attr(test, track_caller)]
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Locks a file until the result is dropped, or fails at once with `WouldBlock`. An exclusive
    /// lock creates the file if it is missing; a shared one changes nothing.
    fn lock(&self, path: &Path, exclusive: bool) -> io::Result<Lock>;
    /// Milliseconds since the Unix epoch.
    fn now_ms(&self) -> u64;
    /// An unpredictable number, for hash seeds and salts.
    fn random(&self) -> u64;
}

/// Holds a file lock for as long as it lives.
pub(crate) type Lock = Box<dyn Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Read and write a file that exists.
    Update,
    /// Read and write a new file. Fails with `AlreadyExists` if the name is taken.
    Create,
}

/// An open file. All I/O is positioned, so threads can share one.
pub(crate) trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`. After a failure any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file short or extends it with zeros.
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and the size durable, but not the file's name.
    #[cfg_attr(test, track_caller)]
    fn sync(&self) -> io::Result<()>;
    /// A hint to start writing `extent` to the device. It promises nothing, and leaves any failure
    /// for [`sync`](Self::sync) to report.
    fn start_writeback(&self, _extent: Range<u64>) {}
    /// Fills `buffer` if that needs no wait for the device. Otherwise starts fetching the bytes
    /// and returns false, so that several fetches overlap.
    fn read_or_announce(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }
}
