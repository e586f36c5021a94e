//! Folders and files on Unix, where every call is made relative to the folder's descriptor.

use std::any::Any;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::time::ClockId;

use super::lock::FileLock;
use super::raw_calls::range_locks;
use crate::env::{Access, Dir, DiskSpace, File, FileStatus, Lock};

const GROUP_BITS: u32 = 0o070;
const OWNER_BITS: u32 = 0o700;
const LOCK_FILE_MODE: u32 = 0o666;

pub(super) fn rename_path(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

pub(super) fn steady_time_us() -> i64 {
    // Both clocks go on while the machine sleeps.
    #[cfg(target_os = "linux")]
    let time = rustix::time::clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = rustix::time::clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1_000
}

pub(super) fn descriptor_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

pub(super) struct RealDir(Arc<fs::File>);

impl RealDir {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let descriptor = rustix::fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(Arc::new(descriptor.into())))
    }

    fn of(dir: &dyn Dir) -> io::Result<&Self> {
        (dir as &dyn Any).downcast_ref().ok_or(io::ErrorKind::CrossesDevices.into())
    }

    fn open_at(&self, name: &str, flags: OFlags, mode: u32) -> io::Result<fs::File> {
        let open = || rustix::fs::openat(&self.0, name, flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode as _));
        Ok(rustix::io::retry_on_intr(open)?.into())
    }
}

impl Dir for RealDir {
    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.0)? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    fn sync(&self) -> io::Result<()> {
        or_plain_fsync(&self.0, self.0.sync_all())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let flags = if access == Access::Read { OFlags::RDONLY } else { OFlags::RDWR };
        Ok(Box::new(self.open_at(name, flags, 0)?))
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.open_at(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    fn hard_link(&self, name: &str, target: &dyn Dir) -> io::Result<()> {
        Ok(rustix::fs::linkat(&self.0, name, &Self::of(target)?.0, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn status(&self, name: &str) -> io::Result<FileStatus> {
        Ok(status_from(&rustix::fs::statat(&self.0, name, AtFlags::empty())?))
    }

    fn lock(&self, name: &str, is_exclusive: bool) -> io::Result<Lock> {
        // The folder's lock holds even if someone deletes the file. The file's lock serves where
        // folders cannot be locked, as on NFS. On macOS the folder's lock would shut out readers' range locks.
        let folder_lock = match (!cfg!(target_os = "macos")).then(|| FileLock::take(self.0.clone(), is_exclusive)) {
            Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => return Err(cause),
            taken => taken.and_then(Result::ok),
        };
        let flags = if is_exclusive { OFlags::RDWR | OFlags::CREATE } else { OFlags::RDONLY };
        let file_lock = match self.open_at(name, flags, LOCK_FILE_MODE) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !is_exclusive => None,
            opened => Some(FileLock::take(Box::new(opened?), is_exclusive)?),
        };
        Ok(Box::new((file_lock, folder_lock)))
    }

    fn open_for_locks(&self) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.open_at(".", OFlags::RDONLY | OFlags::DIRECTORY, 0)?))
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        range_locks::find(&self.0, range)
    }

    fn copy_permissions(&self, original: &dyn Dir) -> io::Result<()> {
        let (original, own) = (Self::of(original)?.0.metadata()?, self.0.metadata()?);
        let has_same_group =
            original.gid() == own.gid() || std::os::unix::fs::fchown(&self.0, None, Some(original.gid())).is_ok();
        let mut mode = own.mode() & (original.mode() | OWNER_BITS);
        if !has_same_group {
            mode &= !GROUP_BITS;
        }
        if mode == own.mode() {
            return Ok(());
        }
        match self.0.set_permissions(fs::Permissions::from_mode(mode)) {
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => Ok(()),
            // If the folder is ours, this is a file system without permissions, such as FAT.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && own.uid() == geteuid().as_raw() => Ok(()),
            other => other,
        }
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        let disk = rustix::fs::fstatvfs(&self.0).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some(DiskSpace { capacity: bytes(disk.f_blocks), available: bytes(disk.f_bavail) })
    }
}

// The widths of these fields differ between systems.
#[allow(clippy::unnecessary_cast)]
fn status_from(stat: &rustix::fs::Stat) -> FileStatus {
    FileStatus { identity: stat.st_ino as u64, mode: stat.st_mode as u32, size: stat.st_size as u64 }
}

/// On Apple's systems `std` syncs with `F_FULLFSYNC`, which network file systems such as SMB lack.
/// There the server takes a plain `fsync` to its device. A sync that really failed is not repeated.
fn or_plain_fsync(file: &fs::File, full_sync: io::Result<()>) -> io::Result<()> {
    match full_sync {
        Err(cause) if cfg!(target_vendor = "apple") && is_unsupported(&cause) => Ok(rustix::fs::fsync(file)?),
        other => other,
    }
}

fn is_unsupported(cause: &io::Error) -> bool {
    let unsupported = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    Errno::from_io_error(cause).is_some_and(|code| unsupported.contains(&code))
}

impl File for fs::File {
    fn status(&self) -> io::Result<FileStatus> {
        Ok(status_from(&rustix::fs::fstat(self)?))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        #[cfg(any(target_os = "linux", target_os = "freebsd", target_vendor = "apple"))]
        return Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size)?);
        #[cfg(not(any(target_os = "linux", target_os = "freebsd", target_vendor = "apple")))]
        return Err(io::Error::new(io::ErrorKind::Unsupported, format!("{size} bytes cannot be set aside here")));
    }

    #[cfg(target_os = "linux")]
    fn reserve_room(&self, size: u64) {
        let _ = rustix::fs::fallocate(self, rustix::fs::FallocateFlags::KEEP_SIZE, 0, size);
    }

    #[cfg(target_os = "linux")]
    fn release_room(&self) {
        let _ = self.metadata().and_then(|metadata| self.set_len(metadata.len()));
    }

    fn sync(&self) -> io::Result<()> {
        or_plain_fsync(self, self.sync_data())
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, extent: Range<u64>) {
        super::raw_calls::start_writeback(self, extent);
    }

    #[cfg(target_os = "linux")]
    fn read_or_announce(&self, buffer: &mut [u8], offset: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let len = buffer.len();
        let is_read = preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(len);
        if !is_read {
            let _ = rustix::fs::fadvise(self, offset, std::num::NonZero::new(len as u64), rustix::fs::Advice::WillNeed);
        }
        is_read
    }

    fn lock_range(&self, range: Range<u64>) -> io::Result<()> {
        range_locks::lock(self, range)
    }

    fn unlock_range(&self, range: Range<u64>) -> io::Result<()> {
        range_locks::unlock(self, range)
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        range_locks::find(self, range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sync_that_the_file_system_lacks_is_replaced() {
        assert!(is_unsupported(&Errno::NOTSUP.into()) && is_unsupported(&Errno::NOTTY.into()));
        assert!(!is_unsupported(&Errno::IO.into()) && !is_unsupported(&Errno::NOSPC.into()));
    }
}
