//! The descriptors that a process keeps open for its tables.
//!
//! Tables may take half of the process's limit. Past that, or when the process has no descriptor
//! left, tables are closed by the CLOCK algorithm: a hand goes round, spares each table that was
//! read since its last visit, and closes the first that was not.
//!
//! A read of an open table takes no lock. Only opening one does.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;

use super::{Access, FileName, Folder, NamedFile};
use crate::error::Result;
use crate::threads::Mutex;

/// `EMFILE` and `ENFILE`, which have these numbers on every Unix.
const OUT_OF_DESCRIPTORS: [i32; 2] = [24, 23];
/// How many tables are closed at once when the process has run out.
const EMERGENCY_EVICTIONS: usize = 4;

#[derive(Default)]
pub(crate) struct OpenFiles {
    /// Every open descriptor, with the hand at the front. It may also hold ones that were dropped.
    ring: Mutex<VecDeque<Weak<Descriptor>>>,
    open_count: Arc<AtomicUsize>,
}

impl OpenFiles {
    /// Runs a call that needs a descriptor, closing tables for as long as that is what it lacks.
    pub(super) fn with_room<T>(&self, call: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            let result = call();
            let os_error = result.as_ref().err().and_then(io::Error::raw_os_error);
            let is_out = cfg!(unix) && os_error.is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code));
            if !is_out || (0..EMERGENCY_EVICTIONS).filter(|_| self.evict_one()).count() == 0 {
                return result;
            }
        }
    }

    fn admit(&self, descriptor: &Arc<Descriptor>, limit: usize) {
        while self.open_count.load(Ordering::Relaxed) > limit && self.evict_one() {}
        let mut ring = self.ring.lock();
        ring.push_back(Arc::downgrade(descriptor));
        if ring.len() > 2 * self.open_count.load(Ordering::Relaxed) {
            ring.retain(|entry| entry.strong_count() > 0);
        }
    }

    /// False if no table is open.
    fn evict_one(&self) -> bool {
        let mut ring = self.ring.lock();
        // After one whole round, readers that keep marking every table no longer count.
        let mut second_chances = ring.len();
        while let Some(entry) = ring.pop_front() {
            let Some(descriptor) = entry.upgrade() else { continue };
            if second_chances > 0 && descriptor.was_used.swap(false, Ordering::Relaxed) {
                second_chances -= 1;
                ring.push_back(entry);
            } else if descriptor.close() {
                return true;
            }
        }
        false
    }
}

/// One file that is opened when it is read, and may be closed again to make room.
pub(crate) struct Descriptor {
    file: ArcSwapOption<NamedFile>,
    was_used: AtomicBool,
    open_count: Arc<AtomicUsize>,
}

impl Descriptor {
    pub(crate) fn new(open_files: &OpenFiles) -> Arc<Self> {
        let open_count = open_files.open_count.clone();
        Arc::new(Self { file: ArcSwapOption::empty(), was_used: false.into(), open_count })
    }

    /// Runs `read` on the file `name` of `folder`.
    #[inline]
    pub(crate) fn with_file<T>(
        self: &Arc<Self>,
        folder: &Folder,
        name: FileName,
        read: impl FnOnce(&NamedFile) -> Result<T>,
    ) -> Result<T> {
        let open = self.file.load();
        let Some(file) = &*open else { return read(&*self.open(folder, name)?) };
        // Loading first keeps threads that read one table from fighting over the cache line.
        if !self.was_used.load(Ordering::Relaxed) {
            self.was_used.store(true, Ordering::Relaxed);
        }
        read(file)
    }

    #[cold]
    fn open(self: &Arc<Self>, folder: &Folder, name: FileName) -> Result<Arc<NamedFile>> {
        let file = Arc::new(folder.open_file(name, Access::Read)?);
        if self.file.swap(Some(file.clone())).is_none() {
            self.open_count.fetch_add(1, Ordering::Relaxed);
            let env = folder.env();
            env.open_files().admit(self, env.descriptor_limit() / 2);
        }
        Ok(file)
    }

    /// False if it was not open. A read that is under way keeps the file open until it ends.
    pub(crate) fn close(&self) -> bool {
        let was_open = self.file.swap(None).is_some();
        self.open_count.fetch_sub(was_open.into(), Ordering::Relaxed);
        was_open
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.close();
    }
}
