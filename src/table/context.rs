//! What all tables of one database share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;

use super::cache::Cache;
use crate::env::{Access, FileName, Folder, NamedFile};
use crate::error::Result;
use crate::keys::Seed;
use crate::threads::{Counters, Mutex};

/// Half of the lowest common limit on a process's descriptors.
const MAX_OPEN_TABLES: usize = 128;

/// What is counted for `Stats`.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    ReadsSkipped,
    FalsePositives,
    FilterMaybes,
    OutOfRange,
    BlockReads,
    CacheHits,
    BytesWritten,
}

/// A table's descriptor, while it has one.
pub(super) type Descriptor = ArcSwapOption<NamedFile>;

pub(crate) struct TableContext {
    pub(crate) folder: Folder,
    pub(crate) seed: Seed,
    pub(crate) cache: Cache,
    /// The size of the tables that have been replaced and that some reader still holds.
    pub(crate) pinned_bytes: AtomicU64,
    counters: Counters<7>,
    next_number: AtomicU64,
    latest_ms: AtomicU64,
    /// In the order of opening.
    open: Mutex<VecDeque<Weak<Descriptor>>>,
    /// Files that nothing needs. Removing one can take long, so the reader who lets go of it last
    /// only leaves it here.
    trash: Mutex<Vec<FileName>>,
}

impl TableContext {
    pub(crate) fn new(folder: Folder, seed: Seed, next_number: u64, cache_size: usize) -> Arc<Self> {
        Arc::new(Self {
            folder,
            seed,
            cache: Cache::new(cache_size),
            pinned_bytes: 0.into(),
            counters: Counters::default(),
            next_number: next_number.into(),
            latest_ms: 0.into(),
            open: Mutex::default(),
            trash: Mutex::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn count(&self, what: Count, amount: u64) {
        self.counters.add(what as usize, amount);
    }

    pub(crate) fn total(&self, what: Count) -> u64 {
        self.counters.total(what as usize)
    }

    /// A number higher than that of any file so far.
    pub(crate) fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.next_number.load(Ordering::Relaxed)
    }

    /// The time for expiry. It never runs backwards, so no expired key returns while open.
    pub(crate) fn now_ms(&self) -> u64 {
        let (now, latest) = (self.folder.env.now_ms(), self.latest_ms.load(Ordering::Relaxed));
        if now > latest {
            self.latest_ms.fetch_max(now, Ordering::Relaxed);
        }
        now.max(latest)
    }

    /// Opens table `number` into `descriptor`, closing the longest-open table if there are too many.
    pub(super) fn open(&self, number: u64, descriptor: &Arc<Descriptor>) -> Result<Arc<NamedFile>> {
        let file = Arc::new(self.folder.open(FileName::Table(number), Access::Read)?);
        let mut open = self.open.lock();
        if descriptor.swap(Some(file.clone())).is_none() {
            open.retain(|other| other.strong_count() > 0);
            open.push_back(Arc::downgrade(descriptor));
        }
        if open.len() > MAX_OPEN_TABLES
            && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
        {
            oldest.store(None);
        }
        Ok(file)
    }

    pub(crate) fn discard(&self, name: FileName) {
        self.trash.lock().push(name);
    }

    pub(crate) fn has_trash(&self) -> bool {
        !self.trash.lock().is_empty()
    }

    pub(crate) fn empty_trash(&self) -> Result<()> {
        let trash = std::mem::take(&mut *self.trash.lock());
        trash.into_iter().try_for_each(|name| self.folder.remove(name))
    }
}
