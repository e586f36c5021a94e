//! Standard input and output that report every failure.
//!
//! On Unix, Rust's own handles take a descriptor that is open the wrong way for an empty input, or for an output that
//! accepts everything. A `File` on the same descriptor gives the error.

pub use self::platform::{Stdout, stdin, stdout};

#[cfg(unix)]
mod platform {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsFd;

    pub type Stdout = File;

    pub fn stdin() -> io::Result<File> {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    }

    pub fn stdout() -> io::Result<Stdout> {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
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
}
