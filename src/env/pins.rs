//! Pins, by which a read-only handle keeps the writer from removing files.
//!
//! Each numbered file has an offset of its own, and a pin is a range lock on the folder at that
//! offset. The writer asks for such a lock before it removes a file. So a pin changes no byte, needs
//! no write permission, ends with its process, holds nobody up, and is seen by any later writer too.

use std::io;
use std::ops::Range;

use super::file_name::MAX_FILE_NUMBER;
use super::{File, FileName, Folder, NO_LIMIT, fork_count};
use crate::error::Result;

/// The kernel goes through all of a folder's locks in each call. Past this many ranges, the nearest
/// are joined, which also pins the few files between them.
const MAX_RANGES: usize = 64;

pub(crate) struct Pins {
    /// `None` where the system has no range locks.
    locks: Option<Box<dyn File>>,
    fork_count: u32,
}

impl Pins {
    pub(crate) fn are_supported(folder: &Folder) -> Result<bool> {
        // No file has offset 0.
        Ok(Self::on_ranges(folder, std::iter::once(0..1))?.locks.is_some())
    }

    pub(crate) fn on(folder: &Folder, names: impl Iterator<Item = FileName>) -> Result<Self> {
        Self::on_ranges(folder, covering_ranges(names.filter_map(offset_of).collect()))
    }

    /// Pins every file, also those that are yet to be made.
    pub(crate) fn on_all(folder: &Folder) -> Result<Self> {
        Self::on_ranges(folder, std::iter::once(0..NO_LIMIT))
    }

    fn on_ranges(folder: &Folder, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<Self> {
        let locked = folder.env().open_files().with_room(|| folder.dir.open_for_locks()).and_then(|locks| {
            ranges.into_iter().try_for_each(|range| locks.lock_range(range))?;
            Ok(locks)
        });
        let locks = match locked {
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => None,
            locked => Some(locked.map_err(|cause| folder.cannot("pin the files", cause))?),
        };
        Ok(Self { locks, fork_count: fork_count() })
    }

    /// A forked child shares the locks with its parent. So the parent must unlock, as closing would
    /// leave them with the child, and the child must not.
    pub(crate) fn release(&self) {
        if let Some(locks) = self.locks.as_ref().filter(|_| self.fork_count == fork_count()) {
            let _ = locks.unlock_range(0..NO_LIMIT);
        }
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        self.release();
    }
}

impl Folder {
    pub(crate) fn is_pinned(&self, name: FileName) -> Result<bool> {
        let Some(offset) = offset_of(name) else { return Ok(false) };
        let found = self.dir.find_lock(offset..offset + 1);
        Ok(found.map_err(|cause| self.cannot_on(name, "look for readers", cause))?.is_some())
    }
}

/// Each kind of file has its own stretch of offsets, as a log and its values share a number.
fn offset_of(name: FileName) -> Option<u64> {
    let kind = match name {
        FileName::Journal(_) => 1,
        FileName::Log(_) => 2,
        FileName::Table(_) => 3,
        FileName::Values(_) => 4,
        _ => return None,
    };
    Some(kind * 2 * MAX_FILE_NUMBER + name.number()?)
}

/// At most [`MAX_RANGES`] ranges that hold all of `offsets`, and as little else as they can.
fn covering_ranges(mut offsets: Vec<u64>) -> Vec<Range<u64>> {
    offsets.sort_unstable();
    let gap_before = |place: usize| offsets[place] - offsets[place - 1];
    let mut starts: Vec<_> = (1..offsets.len()).filter(|&place| gap_before(place) > 1).collect();
    starts.sort_unstable_by_key(|&place| std::cmp::Reverse(gap_before(place)));
    starts.truncate(MAX_RANGES - 1);
    starts.extend([0, offsets.len()]);
    starts.sort_unstable();
    starts.dedup();
    starts.windows(2).map(|pair| offsets[pair[0]]..offsets[pair[1] - 1] + 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_exact_while_they_are_few_and_always_cover_all() {
        assert_eq!(covering_ranges(Vec::new()), []);
        assert_eq!(covering_ranges(vec![9, 4, 3, 4, 7]), [3..5, 7..8, 9..10]);
        let squares: Vec<u64> = (0..1000).map(|root| root * root).collect();
        let ranges = covering_ranges(squares.clone());
        assert_eq!(ranges.len(), MAX_RANGES);
        assert!(squares.iter().all(|square| ranges.iter().any(|range| range.contains(square))));
        assert_eq!(ranges[1].end - ranges[1].start, 1, "the widest gaps stay open");
    }
}
