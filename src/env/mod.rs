//! The outside world: folders, files, clocks and threads.
//!
//! All of it stands behind [`Env`], so that tests can cut the power, move a folder or step the clock.

mod file_name;
mod folder;
mod named_file;
mod new_folder;
mod open_files;
mod pins;
mod real;

use std::any::Any;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use file_name::FileName;
pub(crate) use folder::Folder;
pub(crate) use named_file::NamedFile;
pub(crate) use open_files::{Descriptor, OpenFiles};
pub(crate) use pins::Pins;
pub(crate) use real::{RealEnv, fork_count};

use crate::threads::Pool;

/// Everything that a database asks of the process and the operating system.
pub(crate) trait Env: Send + Sync {
    /// Follows `path` once. The result stays that folder, whatever happens to the path.
    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn Dir>>;
    /// Creates one folder whose parent exists. Fails with `AlreadyExists` if the name is taken.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Renames a folder within its parent, atomically.
    fn rename_dir(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes an empty folder.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Microseconds since the Unix epoch by the system clock, which may step either way.
    fn wall_time_us(&self) -> i64;
    /// Microseconds since the machine started. This clock never steps.
    fn steady_time_us(&self) -> i64;
    /// An unpredictable number, for hash seeds and salts.
    fn random(&self) -> u64;
    /// How many descriptors the process may have open.
    fn descriptor_limit(&self) -> usize;
    /// The tables that the process's databases keep open.
    fn open_files(&self) -> &OpenFiles;
    /// The threads that do the background work of the process's databases.
    fn pool(&self) -> &Arc<Pool>;
}

/// An open folder. Every `name` is that of a file directly inside it.
///
/// Syncs track their caller in tests, so that the simulation can leave out each one in turn.
pub(crate) trait Dir: Any + Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes the folder's creations, links, renames and removals durable.
    #[cfg_attr(test, track_caller)]
    fn sync(&self) -> io::Result<()>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    /// Creates a file to read and write. Fails with `AlreadyExists` if the name is taken.
    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives the file the same name in `target`, a folder of the same [`Env`].
    fn hard_link(&self, name: &str, target: &dyn Dir) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Describes the file that bears `name` now.
    fn status(&self, name: &str) -> io::Result<FileStatus>;
    /// Locks the folder and its file `name` until the result is dropped, or fails at once with
    /// `WouldBlock`. An exclusive lock creates the file if it is missing. A shared one changes nothing.
    fn lock(&self, name: &str, is_exclusive: bool) -> io::Result<Lock>;
    /// Opens the folder itself once more, to hold [range locks](File::lock_range) on it.
    fn open_for_locks(&self) -> io::Result<Box<dyn File>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// As [`File::find_lock`], for the folder itself.
    fn find_lock(&self, _range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        Ok(None)
    }
    /// Lets nobody into this folder who cannot enter `original`, a folder of the same [`Env`].
    fn copy_permissions(&self, original: &dyn Dir) -> io::Result<()>;
    /// `None` where the file system does not tell.
    fn disk_space(&self) -> Option<DiskSpace>;
}

/// Holds a lock for as long as it lives.
pub(crate) type Lock = Box<dyn Send + Sync>;

/// Where a range lock ends that has no end.
pub(crate) const NO_LIMIT: u64 = i64::MAX as u64;

/// What an existing file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileStatus {
    /// Differs between two files that exist at the same time.
    pub(crate) identity: u64,
    /// The Unix permission bits.
    pub(crate) mode: u32,
    pub(crate) size: u64,
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DiskSpace {
    pub(crate) capacity: u64,
    pub(crate) available: u64,
}

/// An open file. Every transfer names its offset, so threads can share one.
pub(crate) trait File: Send + Sync {
    fn status(&self) -> io::Result<FileStatus>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`. After a failure any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file short or extends it with zeros.
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Takes disk space for the first `size` bytes, where that can be done without writing them.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// A hint that the file will grow to `size`, so that its blocks are found now. Its size stays as it is.
    fn reserve_room(&self, _size: u64) {}
    /// Gives back the blocks that this has put past the file's end. The file must not be growing.
    fn release_room(&self) {}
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
    /// Adds `range` to the offsets that this handle has locked. Such locks are signs for other processes
    /// to read: they hold nobody up, change no byte, and end with the handle. Fails with `Unsupported`
    /// where the system has none.
    fn lock_range(&self, _range: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn unlock_range(&self, _range: Range<u64>) -> io::Result<()> {
        Ok(())
    }
    /// All of one unbroken range that another handle has locked, and that overlaps `range`.
    fn find_lock(&self, _range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        Ok(None)
    }
}
