//! Linux's `sync_file_range`, for which neither `std` nor `rustix` has a wrapper.
//!
//! Safety argument: the call takes numbers only, and the borrow keeps the descriptor open.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Without a flag to wait, the call does not consume a write error, so the next sync reports it.
pub(super) fn start(file: &File, extent: Range<u64>) {
    let (offset, len) = (extent.start as _, (extent.end - extent.start) as _);
    // SAFETY: see the module's argument.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}
