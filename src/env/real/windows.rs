//! Folders and files on Windows.
//!
//! Calls go by path here. The path has its links resolved, and Windows refuses to move or remove
//! the folder or any above it while its lock is held, so the path keeps its meaning.

use std::any::Any;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::lock::FileLock;
use super::raw_calls::windows::{GetTickCount64, disk_space, rename_through};
use crate::env::{Access, Dir, DiskSpace, File, FileStatus, Lock};

/// Others may read and write, but not rename or delete.
const SHARE_READ_AND_WRITE: u32 = 0b11;
/// `FILE_FLAG_BACKUP_SEMANTICS`, without which a folder cannot be opened.
const OPEN_FOLDER: u32 = 0x0200_0000;

pub(super) fn rename_path(from: &Path, to: &Path) -> io::Result<()> {
    rename_through(from, to)
}

pub(super) fn steady_time_us() -> i64 {
    GetTickCount64() as i64 * 1_000
}

/// Windows has no limit that a process would meet.
pub(super) fn descriptor_limit() -> usize {
    16_384
}

pub(super) struct RealDir {
    path: PathBuf,
}

impl RealDir {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        if !path.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self { path })
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

impl Dir for RealDir {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// NTFS journals a folder's changes in order, and each rename is written through.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(access == Access::ReadWrite);
        Ok(Box::new(options.open(self.path_of(name))?))
    }

    fn create(&self, name: &str, _mode: u32) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::create_new(self.path_of(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        rename_through(&self.path_of(from), &self.path_of(to))
    }

    fn hard_link(&self, name: &str, target: &dyn Dir) -> io::Result<()> {
        let target: &Self = (target as &dyn Any).downcast_ref().ok_or(io::ErrorKind::CrossesDevices)?;
        fs::hard_link(self.path_of(name), target.path_of(name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path_of(name))
    }

    fn status(&self, name: &str) -> io::Result<FileStatus> {
        fs::metadata(self.path_of(name)).map(status_from)
    }

    fn lock(&self, name: &str, is_exclusive: bool) -> io::Result<Lock> {
        let mut pinning = fs::File::options();
        pinning.read(true).share_mode(SHARE_READ_AND_WRITE).custom_flags(OPEN_FOLDER);
        let pinned_folder = pinning.open(&self.path)?;

        let mut options = fs::File::options();
        options.read(true).write(is_exclusive).create(is_exclusive).truncate(false);
        let file_lock = match options.open(self.path_of(name)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !is_exclusive => None,
            opened => Some(FileLock::take(Box::new(opened?), is_exclusive)?),
        };
        Ok(Box::new((file_lock, pinned_folder)))
    }

    /// A new folder inherits the access list of its parent.
    fn copy_permissions(&self, _original: &dyn Dir) -> io::Result<()> {
        Ok(())
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        disk_space(&self.path)
    }
}

/// Stable Rust has no file index on Windows, so a file counts as the same while its name exists.
fn status_from(metadata: fs::Metadata) -> FileStatus {
    FileStatus { identity: 0, mode: 0, size: metadata.len() }
}

impl File for fs::File {
    fn status(&self) -> io::Result<FileStatus> {
        self.metadata().map(status_from)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        transfer_all(buffer.len(), io::ErrorKind::UnexpectedEof, |done| {
            self.seek_read(&mut buffer[done..], offset + done as u64)
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        transfer_all(bytes.len(), io::ErrorKind::WriteZero, |done| {
            self.seek_write(&bytes[done..], offset + done as u64)
        })
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    /// NTFS allocates the space of a file that is not marked as sparse.
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

fn transfer_all(
    len: usize,
    stuck: io::ErrorKind,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match transfer(done)? {
            0 => return Err(stuck.into()),
            count => done += count,
        }
    }
    Ok(())
}
