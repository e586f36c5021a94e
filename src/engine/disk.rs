//! How much room the disk has, and the space that is set aside for deleting.
//!
//! Deleting takes room before it gives any: for its log records, a flush and one rewritten table.
//! So on a disk that is getting full, the file `RESERVE` holds that much. When nothing else is left
//! the file is removed, and until there is room again only deletes are let in.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::env::{DiskSpace, FileName, Folder};
use crate::error::{Error, Result};
use crate::threads::Mutex;

/// With more than this available there is no reserve. Even others take seconds to fill that much.
const ROOMY_BYTES: u64 = 4 << 30;
/// The reserve takes no more than this fraction of the disk.
const RESERVES_PER_DISK: u64 = 24;
/// For manifests, new logs and the deletes themselves.
const BASE_RESERVE_BYTES: u64 = 128 << 10;

pub(super) struct DiskMonitor {
    folder: Folder,
    space: Mutex<Option<DiskSpace>>,
    /// The size of `RESERVE`, or 0. Held while that file changes.
    reserve_bytes: Mutex<u64>,
    is_closed: AtomicBool,
    is_full: AtomicBool,
    is_unreserved: AtomicBool,
}

impl DiskMonitor {
    pub(super) fn new(folder: Folder) -> Result<Self> {
        let reserve_bytes = folder.status(FileName::Reserve)?.map_or(0, |reserve| reserve.size);
        let space = Mutex::new(folder.disk_space());
        Ok(Self {
            folder,
            space,
            reserve_bytes: Mutex::new(reserve_bytes),
            is_closed: false.into(),
            is_full: false.into(),
            is_unreserved: false.into(),
        })
    }

    /// As of the last [`refresh`](Self::refresh).
    pub(super) fn space(&self) -> Option<DiskSpace> {
        *self.space.lock()
    }

    /// Whether only the space for deleting is left.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    /// Whether the space for deleting is not all set aside. A write that stores rows could take it,
    /// and so has to look at the disk first.
    #[inline]
    pub(super) fn is_unreserved(&self) -> bool {
        self.is_unreserved.load(Ordering::Relaxed)
    }

    pub(super) fn reserve_bytes(&self) -> u64 {
        *self.reserve_bytes.lock()
    }

    /// Looks at the disk, and sets `needed_bytes` aside or gives them up as its room demands.
    pub(super) fn refresh(&self, needed_bytes: u64) {
        let mut reserve_bytes = self.reserve_bytes.lock();
        let Some(mut space) = self.folder.disk_space() else { return };
        let room = space.available + *reserve_bytes;
        let needed = (BASE_RESERVE_BYTES + needed_bytes).min(space.capacity / RESERVES_PER_DISK);
        let is_full = room < needed + needed / 4;

        // The gaps between these bounds keep the file from being made and removed in turn.
        let is_about_right = (needed..=2 * needed).contains(&*reserve_bytes);
        let wanted = if is_full || room > ROOMY_BYTES {
            0
        } else if is_about_right || room < 2 * needed {
            *reserve_bytes
        } else {
            needed + needed / 4
        };
        if wanted != *reserve_bytes {
            self.resize_reserve(&mut reserve_bytes, wanted);
            space = self.folder.disk_space().unwrap_or(space);
        }
        *self.space.lock() = Some(space);
        self.is_unreserved.store(is_full || (room < 2 * needed && *reserve_bytes < needed), Ordering::Relaxed);
        match (self.is_full.swap(is_full, Ordering::Relaxed), is_full) {
            (false, true) => log::warn!("{}", self.full_error()),
            (true, false) => log::info!("{}: the disk has room again", self.folder.path().display()),
            _ => {}
        }
    }

    /// Gives up the reserve, after a write has found no room. False if there was none.
    pub(super) fn release_reserve(&self) -> bool {
        let mut reserve_bytes = self.reserve_bytes.lock();
        let had_reserve = *reserve_bytes > 0;
        if had_reserve {
            self.resize_reserve(&mut reserve_bytes, 0);
        }
        had_reserve && *reserve_bytes == 0
    }

    /// The database works without a reserve, so a failure here is no error.
    fn resize_reserve(&self, reserve_bytes: &mut u64, wanted: u64) {
        if self.is_closed.load(Ordering::Relaxed) || self.folder.remove(FileName::Reserve).is_err() {
            return;
        }
        *reserve_bytes = 0;
        if wanted > 0 {
            match self.folder.create_file(FileName::Reserve).and_then(|file| file.allocate(wanted)) {
                Ok(()) => *reserve_bytes = wanted,
                Err(_) => drop(self.folder.remove(FileName::Reserve)),
            }
        }
    }

    /// From here on the folder may be someone else's, and is left alone.
    pub(super) fn close(&self) {
        let _no_change = self.reserve_bytes.lock();
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// What a write is told while the disk [is full](Self::is_full).
    pub(super) fn full_error(&self) -> Error {
        const ENOSPC: i32 = 28;
        let cause = if cfg!(unix) { io::Error::from_raw_os_error(ENOSPC) } else { io::ErrorKind::StorageFull.into() };
        Error::io("store rows, as what is left of the disk is kept for deleting", self.folder.path(), None, cause)
    }
}
