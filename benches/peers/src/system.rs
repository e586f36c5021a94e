//! What Linux counts about this process and its files.

use std::fs::{self, File};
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

pub fn read_calls() -> Result<u64> {
    counter("/proc/self/io", "syscr:")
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

/// Space taken, so that holes in sparse files do not count.
pub fn disk_bytes(folder: &Path) -> Result<u64> {
    WalkDir::new(folder).into_iter().map(|entry| Ok(entry?.metadata()?.blocks() * 512)).sum()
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
