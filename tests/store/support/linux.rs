//! The kernel as a witness, and small file systems of a test's own.

use std::fs;
use std::io::{Read, Write, stderr};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{eventually, folder};

/// The number after `name` in a file of `/proc`, fetched by exactly one read call.
fn proc_field(file: &str, name: &str) -> u64 {
    let mut bytes = [0; 8192];
    let len = fs::File::open(file).unwrap().read(&mut bytes).unwrap();
    let (_, rest) = str::from_utf8(&bytes[..len]).unwrap().split_once(name).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// The read calls that this thread makes during `work`.
pub fn read_calls(work: impl FnOnce()) -> u64 {
    let so_far = || proc_field("/proc/thread-self/io", "syscr:");
    let before = so_far();
    work();
    so_far() - before - 1
}

/// The most memory that this process has had resident.
pub fn peak_memory_bytes() -> usize {
    proc_field("/proc/self/status", "VmHWM:") as usize * 1024
}

/// The memory that this process has resident now, apart from files such as its code.
pub fn resident_memory_bytes() -> usize {
    proc_field("/proc/self/status", "RssAnon:") as usize * 1024
}

pub fn thread_count() -> u64 {
    proc_field("/proc/self/status", "Threads:")
}

/// A tmpfs on a temporary folder, unmounted on drop.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    /// Gives `None`, and prints the reason, where this user may not mount.
    pub fn mount(bytes: usize) -> Option<Self> {
        let dir = folder();
        match run("mount", &["-t", "tmpfs", "-o", &format!("size={bytes}"), "nopedb-test"], dir.path()) {
            Ok(()) => Some(Self(dir)),
            Err(reason) => {
                #[expect(
                    clippy::explicit_write,
                    reason = "the harness hides what a passing test prints by `eprintln!`"
                )]
                writeln!(stderr(), "skipped, as it cannot mount a file system: {reason}").unwrap();
                None
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn make_read_only(&self) {
        // A child that another test is just starting holds our descriptors for an instant.
        eventually("remounted", || run("mount", &["-o", "remount,ro"], self.path()).is_ok());
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        if let Err(reason) = run("umount", &["--lazy"], self.path()) {
            eprintln!("left mounted: {reason}");
        }
    }
}

fn run(program: &str, options: &[&str], path: &Path) -> Result<(), String> {
    let output = Command::new(program).args(options).arg(path).output().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()) }
}
