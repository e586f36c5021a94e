//! What Linux counts about this process and its files.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

fn counter(file: &str, name: &str) -> Result<u64> {
    let text = fs::read_to_string(file).with_context(|| format!("reading {file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("{file} has no {name}"))?.parse()?)
}

pub fn bytes_written() -> Result<u64> {
    counter("/proc/self/io", "write_bytes:")
}

/// The read calls that this thread makes during `work`. Those of background threads are left out.
pub fn read_calls_during(work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let read_calls = || counter("/proc/thread-self/io", "syscr:");
    let (first, before) = (read_calls()?, read_calls()?);
    work()?;
    let reads_of_the_counter = before - first;
    Ok((read_calls()? - before).saturating_sub(reads_of_the_counter))
}

pub fn peak_memory_bytes() -> Result<u64> {
    Ok(counter("/proc/self/status", "VmHWM:")? * 1024)
}

pub fn memory_bytes() -> Result<u64> {
    Ok(counter("/proc/self/status", "VmRSS:")? * 1024)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn threads() -> Result<u64> {
    counter("/proc/self/status", "Threads:")
}

/// Holes in sparse files do not count.
fn space_taken(file: &Metadata) -> u64 {
    file.blocks() * 512
}

pub fn disk_bytes(folder: &Path) -> Result<u64> {
    let space = |entry: walkdir::Result<walkdir::DirEntry>| match entry.and_then(|entry| entry.metadata()) {
        // The engine has removed the file since it was listed.
        Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => Ok(0),
        metadata => Ok(space_taken(&metadata?)),
    };
    WalkDir::new(folder).into_iter().map(space).sum()
}

/// The space that an open LSM's folder takes.
#[derive(Default)]
pub struct FolderUse {
    pub all: u64,
    pub tables: u64,
    pub logs: u64,
}

impl FolderUse {
    /// nopedb and RocksDB name their files alike, and make no folders.
    pub fn of(folder: &Path) -> Result<Self> {
        let mut used = Self::default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let bytes = match entry.metadata() {
                // The engine has removed the file since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                metadata => space_taken(&metadata?),
            };
            used.all += bytes;
            match Path::new(&entry.file_name()).extension().and_then(OsStr::to_str) {
                Some("sst") => used.tables += bytes,
                Some("log") => used.logs += bytes,
                _ => {}
            }
        }
        Ok(used)
    }
}

/// Finishes pending write-back, so that the next timing does not pay for it.
pub fn sync_disk(folder: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

pub fn drop_from_page_cache(folder: &Path) -> Result<()> {
    sync_disk(folder)?;
    for entry in WalkDir::new(folder) {
        rustix::fs::fadvise(File::open(entry?.path())?, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

/// Some machines evict file pages that lie idle for a minute, and a timing would then be the device's.
pub fn read_into_page_cache(folder: &Path) -> Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        // A compaction may have removed the file since it was listed.
        if let (true, Ok(file)) = (entry.file_type().is_file(), File::open(entry.path())) {
            io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut io::sink())?;
        }
    }
    Ok(())
}

pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    sync_disk(to)
}
