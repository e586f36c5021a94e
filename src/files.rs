//! One database's files: its folder, the numbers that name them, and those that are obsolete.
//!
//! Invariant: a file becomes obsolete only once no manifest that could survive a crash names it. It is
//! then removed, unless a read-only handle has [pinned](crate::env::Pins) it. Such a file waits, and is
//! tried again from time to time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::env::{FileName, Folder, fork_count};
use crate::error::Result;
use crate::threads::Mutex;

pub(crate) struct Files {
    folder: Folder,
    next_number: AtomicU64,
    /// Removing a file can take long, so the reader who lets go of it last only lists it here.
    obsolete: Mutex<Vec<FileName>>,
    /// What the change feed's history names.
    kept: Mutex<BTreeMap<FileName, Kept>>,
    /// The obsolete files that were pinned when last tried, with their sizes.
    pinned: Mutex<BTreeMap<FileName, u64>>,
    is_read_only: bool,
    fork_count: u32,
}

struct Kept {
    size: u64,
    /// Whether nothing else needs the file.
    is_deferred: bool,
}

impl Files {
    /// `next_number` is higher than that of any file in `folder`.
    pub(crate) fn new(folder: Folder, next_number: u64) -> Self {
        let (obsolete, kept, pinned) = Default::default();
        Self {
            folder,
            next_number: next_number.into(),
            obsolete,
            kept,
            pinned,
            is_read_only: false,
            fork_count: fork_count(),
        }
    }

    /// For a folder that is someone else's, where nothing becomes obsolete.
    pub(crate) fn read_only(folder: Folder) -> Self {
        Self { is_read_only: true, ..Self::new(folder, 0) }
    }

    #[inline(always)]
    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// A number higher than that of any file or run so far.
    pub(crate) fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.next_number.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_obsolete(&self, name: FileName) {
        // In a forked child the list is not ours to keep, and its lock may be held for good.
        if self.fork_count == fork_count() && !self.is_read_only && !self.defer_if_kept(name) {
            self.obsolete.lock().push(name);
        }
    }

    /// Keeps `files`, which come with their sizes, from becoming obsolete until a call without them.
    pub(crate) fn keep(&self, files: impl Iterator<Item = (FileName, u64)>) {
        let mut kept = self.kept.lock();
        let mut released = std::mem::take(&mut *kept);
        kept.extend(
            files.map(|(name, size)| (name, released.remove(&name).unwrap_or(Kept { size, is_deferred: false }))),
        );
        drop(kept);
        released.into_iter().filter(|(_, file)| file.is_deferred).for_each(|(name, _)| self.mark_obsolete(name));
    }

    /// If the file is kept, has it become obsolete when that ends.
    pub(crate) fn defer_if_kept(&self, name: FileName) -> bool {
        self.kept.lock().get_mut(&name).map(|file| file.is_deferred = true).is_some()
    }

    /// The size of the files that are there only because they are kept.
    pub(crate) fn deferred_bytes(&self) -> u64 {
        self.kept.lock().values().filter(|file| file.is_deferred).map(|file| file.size).sum()
    }

    pub(crate) fn has_obsolete(&self) -> bool {
        !self.obsolete.lock().is_empty()
    }

    /// A file that cannot be removed stays listed, and does not keep the others from going.
    pub(crate) fn delete_obsolete(&self) -> Result<()> {
        let obsolete = std::mem::take(&mut *self.obsolete.lock());
        let mut result = Ok(());
        for name in obsolete {
            if let Err(error) = self.remove_unless_pinned(name) {
                self.mark_obsolete(name);
                result = Err(error);
            }
        }
        result
    }

    /// Removes a file that the manifest does not name, or has it wait for its readers.
    pub(crate) fn remove_unless_pinned(&self, name: FileName) -> Result<()> {
        if !self.folder.is_pinned(name)? {
            return self.folder.remove(name);
        }
        if let Some(status) = self.folder.status(name)? {
            self.pinned.lock().insert(name, status.size);
        }
        Ok(())
    }

    /// Makes the waiting files obsolete again that no reader pins any more.
    pub(crate) fn notice_ended_pins(&self) {
        let waiting: Vec<_> = self.pinned.lock().keys().copied().collect();
        for name in waiting {
            if matches!(self.folder.is_pinned(name), Ok(false)) && self.pinned.lock().remove(&name).is_some() {
                self.mark_obsolete(name);
            }
        }
    }

    /// The size of the files that wait for read-only handles.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.pinned.lock().values().sum()
    }
}

/// A new file, which becomes obsolete when this is dropped without a call of [`keep`](Self::keep).
pub(crate) struct Draft {
    files: Arc<Files>,
    name: Option<FileName>,
}

impl Draft {
    /// Make this before the file, since a creation that fails may leave a file all the same.
    pub(crate) fn new(files: &Arc<Files>, name: FileName) -> Self {
        Self { files: files.clone(), name: Some(name) }
    }

    /// Returns the file's name.
    pub(crate) fn keep(mut self) -> FileName {
        self.name.take().expect("only this call takes the name")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = self.name {
            self.files.mark_obsolete(name);
        }
    }
}
