//! A file system of a chosen size, in memory.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A tmpfs, which is unmounted when this is dropped.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    pub fn mount(folder: TempDir, bytes: u64) -> Result<Self> {
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"]).arg(folder.path()))
            .context("mounting a tmpfs, which needs root or `unshare -rm`")?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Unlike a listing of the folder, this counts files that are removed but still open.
    pub fn used_bytes(&self) -> Result<u64> {
        let status = rustix::fs::statvfs(self.path())?;
        Ok((status.f_blocks - status.f_bfree) * status.f_frsize)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // A plain unmount fails while a background thread still has a file open.
        if let Err(error) = run(Command::new("umount").arg("--lazy").arg(self.path())) {
            eprintln!("{} is still mounted: {error:#}", self.path().display());
        }
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("starting {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
