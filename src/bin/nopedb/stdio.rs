//! Standard input and output that report every failure.
//!
//! On Unix, Rust's own handles take a descriptor that is open the wrong way for an empty input, or for an output that
//! accepts everything. A `File` on the same descriptor gives the error.

pub use self::platform::{Stdout, stdin, stdout, stdout_may_be_closed};

#[cfg(unix)]
mod platform {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    use rustix::fs::{OFlags, fcntl_getfl};

    pub type Stdout = File;

    pub fn stdin() -> io::Result<File> {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    }

    pub fn stdout() -> io::Result<Stdout> {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
    }

    /// Before `main`, Rust replaces a closed standard output with `/dev/null`, opened for reading and writing. A
    /// shell opens it for writing only. Some other callers open it as Rust does, and cannot be told apart.
    pub fn stdout_may_be_closed() -> io::Result<bool> {
        let stdout = stdout()?;
        let target = stdout.metadata()?;
        let is_null = target.file_type().is_char_device()
            && fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == target.rdev());
        Ok(is_null && fcntl_getfl(&stdout)? & OFlags::RWMODE == OFlags::RDWR)
    }
}

/// Only Rust's own handles convert text for a Windows console.
#[cfg(not(unix))]
mod platform {
    use std::io;

    pub type Stdout = io::Stdout;

    pub fn stdin() -> io::Result<io::Stdin> {
        Ok(io::stdin())
    }

    pub fn stdout() -> io::Result<Stdout> {
        Ok(io::stdout())
    }

    pub fn stdout_may_be_closed() -> io::Result<bool> {
        Ok(false)
    }
}
