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
