//! What the tables of one database need from it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::Cache;
use crate::files::Files;
use crate::keys::Seed;
use crate::metrics::{Count, Metrics};

pub(crate) struct TableContext {
    pub(crate) files: Arc<Files>,
    pub(crate) seed: Seed,
    /// Other databases may share it.
    pub(crate) cache: Arc<Cache>,
    pub(crate) metrics: Arc<Metrics>,
    /// The size of the table files that the manifest names.
    pub(crate) table_bytes: AtomicU64,
    /// The size of the tables that have left the manifest and that some reader still holds.
    pub(crate) pinned_bytes: AtomicU64,
    /// The memory of the tables' loaded indexes.
    pub(crate) index_bytes: AtomicU64,
    /// The same for value files. Those stay loaded.
    pub(crate) value_index_bytes: AtomicU64,
    /// The memory of the loaded filters.
    pub(crate) filter_bytes: AtomicU64,
}

impl TableContext {
    pub(crate) fn new(files: Files, seed: Seed, cache: Arc<Cache>) -> Arc<Self> {
        Arc::new(Self {
            files: Arc::new(files),
            seed,
            cache,
            metrics: Arc::default(),
            table_bytes: 0.into(),
            pinned_bytes: 0.into(),
            index_bytes: 0.into(),
            value_index_bytes: 0.into(),
            filter_bytes: 0.into(),
        })
    }

    /// For tables that are written or read once, and so need no cache.
    pub(crate) fn uncached(files: Files, seed: Seed) -> Arc<Self> {
        Self::new(files, seed, Arc::new(Cache::new(0)))
    }

    #[inline(always)]
    pub(crate) fn count(&self, what: Count, amount: u64) {
        self.metrics.count(what, amount);
    }
}
