//! What an operator can ask of a running database.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Engine;
use super::jobs::Job;
use crate::error::Result;
use crate::tree::Run;

/// Sizes at one moment, in bytes.
pub(crate) struct Gauges {
    pub(crate) runs: Vec<Arc<Run>>,
    pub(crate) loaded_filters: u64,
    pub(crate) indexes: u64,
    pub(crate) cache: u64,
    pub(crate) memtables: u64,
    /// The descriptions of runs and tables, and the counters.
    pub(crate) metadata: u64,
    /// All files that the manifest names, itself and the reserve.
    pub(crate) disk: u64,
    /// The value files among those.
    pub(crate) values: u64,
    pub(crate) pinned: u64,
    pub(crate) pinned_by_readers: u64,
    pub(crate) garbage: u64,
    /// What the flushes and compactions that are under way have yet to read.
    pub(crate) backlog: u64,
}

impl Engine {
    /// Fails with the reason why writes or background work are held up, if they are.
    pub(crate) fn health(&self) -> Result<()> {
        self.check_open()?;
        self.status.check_not_stopped()?;
        if self.disk.is_full() {
            self.refresh_disk();
        }
        if self.disk.is_full() {
            return Err(self.disk.full_error());
        }
        let mut scheduler = self.scheduler.lock();
        let failure = Job::ALL.into_iter().find_map(|job| scheduler.failure_of(job)).cloned();
        let damaged_values = || self.view().values.files().iter().find_map(|file| file.damage(self.clock.proven_ms()));
        failure.or_else(|| scheduler.compactions().damage().cloned()).or_else(damaged_values).map_or(Ok(()), Err)
    }

    pub(crate) fn gauges(&self) -> Gauges {
        let (context, view) = (&self.context, Arc::clone(&self.view()));
        let load = |bytes: &std::sync::atomic::AtomicU64| bytes.load(Ordering::Relaxed);
        let usage = self.versions.usage();
        let frozen_bytes: usize = view.frozen.iter().map(|frozen| frozen.memtable.used_bytes()).sum();
        let run_metadata: u64 = view.runs.iter().map(|run| run.memory_bytes()).sum();
        let pinned_by_readers = self.bytes_pinned_by_readers();
        let (log_bytes, open_value_bytes) = match &self.reader {
            Some(reader) => reader.lock().log_and_value_bytes(),
            None => (self.versions.log_bytes(), self.versions.current_logs().iter().map(|log| log.values.end()).sum()),
        };
        let other_files = log_bytes + self.versions.manifest_bytes() + self.disk.reserve_bytes();
        let compaction_backlog = self.scheduler.lock().compactions().remaining_bytes();
        Gauges {
            runs: view.runs.clone(),
            loaded_filters: load(&context.filter_bytes),
            indexes: load(&context.index_bytes) + load(&context.value_index_bytes),
            cache: context.cache.memory_bytes(),
            memtables: self.memtables.memory_bytes(),
            metadata: run_metadata + (size_of::<Self>() + context.metrics.memory_bytes()) as u64,
            disk: load(&context.table_bytes) + view.values.file_bytes() + other_files + context.files.deferred_bytes(),
            values: view.values.file_bytes() + open_value_bytes,
            // What a read-only handle holds itself is among its pins.
            pinned: pinned_by_readers + if self.reader.is_some() { 0 } else { load(&context.pinned_bytes) },
            pinned_by_readers,
            garbage: usage.dead_bytes + usage.clipped_bytes + usage.dead_value_bytes,
            backlog: frozen_bytes as u64 + compaction_backlog,
        }
    }
}
