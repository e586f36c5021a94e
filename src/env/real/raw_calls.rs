//! The system calls for which neither `std` nor `rustix` has a safe wrapper.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};

static FORK_COUNT: AtomicU32 = AtomicU32::new(0);

/// A number that is higher in a forked child than in its parent. Reading it is one load, where
/// asking for the process id would be a system call in every lookup.
#[inline(always)]
pub(crate) fn fork_count() -> u32 {
    FORK_COUNT.load(Ordering::Relaxed)
}

#[cfg(unix)]
pub(super) fn start_counting_forks() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn count_fork() {
        FORK_COUNT.fetch_add(1, Ordering::Relaxed);
    }

    // Two threads may both register the handler, and a fork then counts twice, which does no harm.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    if !IS_COUNTING.load(Ordering::Acquire) {
        // SAFETY: the handler only changes an atomic, which is allowed in a child just after a fork.
        let status = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        IS_COUNTING.store(status == 0, Ordering::Release);
    }
}

#[cfg(not(unix))]
pub(super) fn start_counting_forks() {}

/// Without a flag to wait, the call does not consume a write error, so the next sync reports it.
#[cfg(target_os = "linux")]
pub(super) fn start_writeback(file: &std::fs::File, extent: std::ops::Range<u64>) {
    use std::os::fd::AsRawFd;
    let (offset, len) = (extent.start as _, (extent.end - extent.start) as _);
    // SAFETY: the call takes numbers only, and the borrow keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Locks that belong to an open file description. The classic ones of `fcntl` belong to the process: it
/// cannot see its own, and loses them all when it closes any descriptor of the file.
#[cfg(any(all(target_os = "linux", target_pointer_width = "64"), target_os = "macos"))]
pub(super) mod range_locks {
    use std::ops::Range;
    use std::os::fd::AsRawFd;
    use std::{fs, io};

    use crate::env::NO_LIMIT;

    pub(crate) fn lock(file: &fs::File, range: Range<u64>) -> io::Result<()> {
        call(file, libc::F_OFD_SETLK, libc::F_RDLCK as _, range).map(drop)
    }

    pub(crate) fn unlock(file: &fs::File, range: Range<u64>) -> io::Result<()> {
        call(file, libc::F_OFD_SETLK, libc::F_UNLCK as _, range).map(drop)
    }

    pub(crate) fn find(file: &fs::File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let found = match call(file, libc::F_OFD_GETLK, libc::F_WRLCK as _, range) {
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => return Ok(None),
            found => found?,
        };
        let start = found.l_start as u64;
        let end = if found.l_len == 0 { NO_LIMIT } else { start + found.l_len as u64 };
        Ok((found.l_type != libc::F_UNLCK as libc::c_short).then_some(start..end))
    }

    fn call(file: &fs::File, command: libc::c_int, kind: libc::c_short, range: Range<u64>) -> io::Result<libc::flock> {
        assert!(!range.is_empty(), "a length of 0 would mean all the rest");
        // SAFETY: the struct holds only integers. Its fields differ between systems, so it has no literal.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind;
        lock.l_whence = libc::SEEK_SET as _;
        lock.l_start = range.start as _;
        lock.l_len = (range.end - range.start) as _;
        // SAFETY: these commands take a pointer to a `flock`, and the borrow keeps the descriptor open.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0 {
            return Ok(lock);
        }
        let cause = io::Error::last_os_error();
        let is_unsupported = matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::ENOTSUP));
        Err(if is_unsupported { io::ErrorKind::Unsupported.into() } else { cause })
    }
}

#[cfg(all(unix, not(any(all(target_os = "linux", target_pointer_width = "64"), target_os = "macos"))))]
pub(super) mod range_locks {
    use std::ops::Range;
    use std::{fs, io};

    pub(crate) fn lock(_: &fs::File, _: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn unlock(_: &fs::File, _: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn find(_: &fs::File, _: Range<u64>) -> io::Result<Option<Range<u64>>> {
        Ok(None)
    }
}

#[cfg(windows)]
pub(super) mod windows {
    use std::io;
    use std::os::windows::ffi::OsStrExt;
    use std::path::Path;

    use crate::env::DiskSpace;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        /// Milliseconds since the machine started.
        pub(crate) safe fn GetTickCount64() -> u64;
        fn MoveFileExW(from: *const u16, to: *const u16, flags: u32) -> i32;
        fn GetDiskFreeSpaceExW(path: *const u16, available: *mut u64, capacity: *mut u64, free: *mut u64) -> i32;
    }

    fn wide(path: &Path) -> Vec<u16> {
        path.as_os_str().encode_wide().chain([0]).collect()
    }

    /// Returns once the rename is on the device.
    pub(crate) fn rename_through(from: &Path, to: &Path) -> io::Result<()> {
        const REPLACE_EXISTING: u32 = 1;
        const WRITE_THROUGH: u32 = 8;
        let (from, to) = (wide(from), wide(to));
        // SAFETY: both strings end in a zero and outlive the call.
        let status = unsafe { MoveFileExW(from.as_ptr(), to.as_ptr(), REPLACE_EXISTING | WRITE_THROUGH) };
        if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    pub(crate) fn disk_space(folder: &Path) -> Option<DiskSpace> {
        let (folder, mut available, mut capacity, mut free) = (wide(folder), 0, 0, 0);
        // SAFETY: the string ends in a zero, and it and the three results outlive the call.
        let status = unsafe { GetDiskFreeSpaceExW(folder.as_ptr(), &mut available, &mut capacity, &mut free) };
        (status != 0).then_some(DiskSpace { capacity, available })
    }
}
