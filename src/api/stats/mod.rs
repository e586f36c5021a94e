//! Counters and the shape of the tree.

mod display;
mod gather;
mod prometheus;

use std::time::Duration;

/// Counters since open, and sizes now; from [`Db::stats`](crate::Db::stats). It displays as a table,
/// and [`to_prometheus`](Self::to_prometheus) gives it in Prometheus's text format.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys looked up, also by conditional writes and transactions.
    pub gets: u64,
    /// Scans started.
    pub scans: u64,
    /// Puts, deletes and range deletes, each row of a batch counted.
    pub writes: u64,
    /// The calls that made those writes: single ones, batches and transactions.
    pub commits: u64,
    /// Times that a conditional write or a transaction met a write to what it had read.
    pub conflicts: u64,
    /// Times that a log or its value file was synced.
    pub syncs: u64,

    /// Times that a table's filter was asked, by a lookup or a prefix scan.
    pub filter_checks: u64,
    /// Checks that answered "definitely not", so that the table was not read.
    pub reads_skipped: u64,
    /// Checks that answered "maybe" for a key that the table lacks.
    pub false_positives: u64,
    /// Times that a run was ruled out by its tables' key ranges, with no filter asked.
    pub out_of_range: u64,
    /// Data blocks read from files for lookups and scans: not from the cache, not by compaction.
    pub block_reads: u64,
    /// Large values read from value files.
    pub value_reads: u64,
    /// Data blocks and large values that lookups and scans found in the cache.
    pub cache_hits: u64,

    /// Times that a write had to wait for background work.
    pub stalls: u64,
    /// The time that writers have spent in stalls and slowdowns, all added up.
    pub stall_time: Duration,
    /// Memtables flushed.
    pub flushes: u64,
    /// The size of the tables that they became.
    pub flush_bytes: u64,
    /// Compactions that have ended.
    pub compactions: u64,
    /// What compaction has read.
    pub compaction_bytes_read: u64,
    /// What compaction has written.
    pub compaction_bytes_written: u64,
    /// What the flushes and compactions that are under way have yet to read.
    pub backlog_bytes: u64,
    /// Background jobs that have failed. [`Db::health`](crate::Db::health) has the current cause.
    pub background_failures: u64,
    /// Log records, values, tables and manifests written.
    pub bytes_written: u64,

    /// All memory that the database holds: loaded filters, indexes, cache, memtables and metadata.
    /// Running flushes and compactions take their buffers on top.
    pub memory_bytes: u64,
    /// Memory that the live tables' filters take once loaded.
    pub filter_bytes: u64,
    /// Memory of the filters loaded so far, also those that only a snapshot or a scan still holds.
    pub loaded_filter_bytes: u64,
    /// Memory of the indexes that are loaded.
    pub index_bytes: u64,
    /// Memory of the cached blocks. With [`Resources`](crate::Resources), of all its databases.
    pub cache_bytes: u64,
    /// Memory of the memtables, also those that only a snapshot, a scan or a bulk load holds.
    pub memtable_bytes: u64,
    /// Memory of the descriptions of runs and tables, and of these counters.
    pub metadata_bytes: u64,

    /// Size of the live files.
    pub disk_bytes: u64,
    /// How much of that is in value files, which hold the values of 4 KiB or more.
    pub value_file_bytes: u64,
    /// An estimate of how much of the live files is overwritten, deleted or expired.
    pub garbage_bytes: u64,
    /// Size of the replaced files that a snapshot, a scan, a running compaction or a read-only handle still holds.
    pub pinned_bytes: u64,
    /// The part of that which waits for read-only handles, of any process, to refresh or close.
    pub reader_pinned_bytes: u64,
    /// How much of `disk_bytes` is there only for [`keep_changes`](crate::Options::keep_changes).
    pub kept_change_bytes: u64,
    /// The sorted runs, newest first.
    pub runs: Vec<RunStats>,
}

/// One sorted run in [`Stats`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunStats {
    /// Its table files.
    pub tables: u64,
    /// Its entries, tombstones included.
    pub keys: u64,
    /// The size of its files.
    pub disk_bytes: u64,
    /// The kind of its filters: `bloom`, `ribbon`, `none` or `mixed`.
    pub filter: &'static str,
    /// Memory that its filters take once loaded, prefix filters included.
    pub filter_bytes: u64,
    /// The size of its key filters in memory.
    pub bits_per_key: f64,
    /// The share of absent keys that its filters should let through.
    pub predicted_rate: f64,
    /// Lookups since the run was made or opened that its filters turned away.
    pub reads_skipped: u64,
    /// Lookups since then that its filters let through in vain.
    pub false_positives: u64,
}

fn observed_rate(false_positives: u64, reads_skipped: u64) -> Option<f64> {
    let misses = false_positives + reads_skipped;
    (misses > 0).then(|| false_positives as f64 / misses as f64)
}

impl Stats {
    /// The share of checks for an absent key that answered "maybe"; `None` before the first.
    pub fn observed_rate(&self) -> Option<f64> {
        observed_rate(self.false_positives, self.reads_skipped)
    }
}

impl RunStats {
    /// As [`Stats::observed_rate`], for this run.
    pub fn observed_rate(&self) -> Option<f64> {
        observed_rate(self.false_positives, self.reads_skipped)
    }
}
