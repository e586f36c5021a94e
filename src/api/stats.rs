//! Counters and the shape of the tree.

use std::fmt;
use std::time::Duration;

use crate::engine::Engine;
use crate::metrics::{Count, Total};
use crate::table::Table;
use crate::tree::Run;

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
    /// Times that a conditional write or a transaction had to start again.
    pub conflicts: u64,
    /// Times that a log was synced.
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
    /// Data blocks that lookups and scans found in the cache.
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
    /// Log records, tables and manifests written.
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
    /// An estimate of how much of that is overwritten, deleted or expired.
    pub garbage_bytes: u64,
    /// Size of the replaced tables that a snapshot, a scan or a running compaction still holds.
    pub pinned_bytes: u64,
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

    pub(super) fn gather(engine: &Engine) -> Self {
        if engine.is_inherited() {
            return Self::default();
        }
        let (metrics, gauges) = (&engine.context().metrics, engine.gauges());
        let runs: Vec<_> = gauges.runs.iter().map(|run| RunStats::gather(run)).collect();
        Self {
            gets: metrics.counted(Count::Gets),
            scans: metrics.counted(Count::Scans),
            writes: metrics.total(Total::Writes),
            commits: metrics.total(Total::Commits),
            conflicts: metrics.total(Total::Conflicts),
            syncs: metrics.total(Total::Syncs),
            reads_skipped: metrics.counted(Count::ReadsSkipped),
            false_positives: metrics.counted(Count::FalsePositives),
            filter_checks: metrics.filter_checks(),
            out_of_range: metrics.counted(Count::OutOfRange),
            block_reads: metrics.counted(Count::BlockReads),
            cache_hits: metrics.counted(Count::CacheHits),
            stalls: metrics.total(Total::Stalls),
            stall_time: Duration::from_micros(metrics.total(Total::StallMicros)),
            flushes: metrics.total(Total::Flushes),
            flush_bytes: metrics.total(Total::FlushBytes),
            compactions: metrics.total(Total::Compactions),
            compaction_bytes_read: metrics.total(Total::CompactionBytesRead),
            compaction_bytes_written: metrics.total(Total::CompactionBytesWritten),
            backlog_bytes: gauges.backlog,
            background_failures: metrics.total(Total::BackgroundFailures),
            bytes_written: metrics.total(Total::BytesWritten),
            memory_bytes: gauges.loaded_filters + gauges.indexes + gauges.cache + gauges.memtables + gauges.metadata,
            filter_bytes: runs.iter().map(|run| run.filter_bytes).sum(),
            loaded_filter_bytes: gauges.loaded_filters,
            index_bytes: gauges.indexes,
            cache_bytes: gauges.cache,
            memtable_bytes: gauges.memtables,
            metadata_bytes: gauges.metadata,
            disk_bytes: gauges.disk,
            garbage_bytes: gauges.garbage,
            pinned_bytes: gauges.pinned,
            runs,
        }
    }
}

impl RunStats {
    /// As [`Stats::observed_rate`], for this run.
    pub fn observed_rate(&self) -> Option<f64> {
        observed_rate(self.false_positives, self.reads_skipped)
    }

    fn gather(run: &Run) -> Self {
        let totals = run.totals();
        let mean_over_keys = |of_table: fn(&Table) -> f64| {
            let weighted =
                run.tables.iter().map(|table| of_table(table) * table.live_share_of(table.meta().key_count) as f64);
            weighted.fold(0.0, |sum, part| sum + part) / totals.keys.max(1) as f64
        };
        let kinds = run.tables.iter().map(|table| table.meta().shapes[0].kind_name());
        Self {
            tables: totals.tables,
            keys: totals.keys,
            disk_bytes: totals.file_bytes,
            filter: kinds.reduce(|a, b| if a == b { a } else { "mixed" }).unwrap_or("none"),
            filter_bytes: totals.filter_memory,
            bits_per_key: mean_over_keys(|table| {
                8.0 * table.shapes()[0].memory_bytes() as f64 / table.meta().key_count as f64
            }),
            predicted_rate: mean_over_keys(|table| table.shapes()[0].predicted_rate()),
            reads_skipped: run.counted(Count::ReadsSkipped),
            false_positives: run.counted(Count::FalsePositives),
        }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{:.3}%", rate * 100.0));
        let mib = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        writeln!(f, "run  tables         keys          size  filter  bits/key  predicted   observed  reads skipped")?;
        for (number, run) in (1..).zip(&self.runs) {
            let RunStats { tables, keys, filter, bits_per_key, reads_skipped, .. } = run;
            let (size, predicted, observed) =
                (mib(run.disk_bytes), percent(Some(run.predicted_rate)), percent(run.observed_rate()));
            writeln!(
                f,
                "{number:>3}{tables:>8}{keys:>13}{size:>14}  {filter:<6}{bits_per_key:>10.2}{predicted:>11}{observed:>11}{reads_skipped:>15}"
            )?;
        }
        let Self { filter_checks, reads_skipped, false_positives, out_of_range, block_reads, cache_hits, .. } = self;
        let observed = percent(self.observed_rate());
        writeln!(
            f,
            "filters: {filter_checks} checks, {reads_skipped} reads skipped, {false_positives} false positives ({observed})"
        )?;
        writeln!(
            f,
            "reads:   {block_reads} blocks from files, {cache_hits} from the cache, {out_of_range} runs out of range"
        )?;
        let Self { gets, scans, writes, commits, conflicts, syncs, .. } = self;
        writeln!(
            f,
            "calls:   {gets} gets, {scans} scans, {writes} writes in {commits} commits, {conflicts} conflicts, {syncs} syncs"
        )?;
        let Self { flushes, compactions, background_failures, stalls, stall_time, .. } = self;
        let backlog = mib(self.backlog_bytes);
        writeln!(
            f,
            "work:    {flushes} flushes, {compactions} compactions, {backlog} to go, {background_failures} failures, \
             {stalls} stalls, {stall_time:.1?} held back"
        )?;
        let [filters, indexes, cache, memtables, in_use] =
            [self.filter_bytes, self.index_bytes, self.cache_bytes, self.memtable_bytes, self.memory_bytes].map(mib);
        writeln!(
            f,
            "memory:  {filters} filters, {indexes} indexes, {cache} cache, {memtables} memtables; {in_use} in use"
        )?;
        let [live, garbage, pinned, written] =
            [self.disk_bytes, self.garbage_bytes, self.pinned_bytes, self.bytes_written].map(mib);
        write!(f, "disk:    {live} live, {pinned} pinned, {written} written, about {garbage} garbage")
    }
}
