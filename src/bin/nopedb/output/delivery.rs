//! Whether flushed output has really arrived.
//!
//! A successful write only reaches the kernel. A reader that dies takes the pipe's buffer with it, and a power cut
//! takes a file's unsynced pages.

use std::io;

use crate::stdio::Stdout;

#[cfg(unix)]
pub fn confirm(stdout: &Stdout, sync: bool) -> io::Result<()> {
    use std::os::unix::fs::FileTypeExt;

    match stdout.metadata()?.file_type() {
        kind if kind.is_file() && sync => stdout.sync_data(),
        kind if kind.is_fifo() => wait_until_read(stdout),
        _ => Ok(()),
    }
}

#[cfg(not(unix))]
pub fn confirm(_stdout: &Stdout, _sync: bool) -> io::Result<()> {
    Ok(())
}

#[cfg(target_os = "linux")]
fn wait_until_read(pipe: &std::fs::File) -> io::Result<()> {
    use std::time::{Duration, Instant};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::io::{ioctl_fionread, retry_on_intr};

    // Bounded, because a parent may wait for our exit before it reads.
    const PATIENCE: Duration = Duration::from_secs(2);

    let started = Instant::now();
    let mut pause = Timespec { tv_sec: 0, tv_nsec: 20_000 };
    let mut closed = false;
    while ioctl_fionread(pipe)? > 0 && started.elapsed() < PATIENCE {
        if closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // With no events asked for, only the reader's leaving ends the pause early.
        closed = retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::empty())], Some(&pause)))? > 0;
        pause.tv_nsec = (pause.tv_nsec * 2).min(5_000_000);
    }
    Ok(())
}

/// Only Linux tells the writing end of a pipe how much is unread.
#[cfg(all(unix, not(target_os = "linux")))]
fn wait_until_read(_pipe: &std::fs::File) -> io::Result<()> {
    Ok(())
}
