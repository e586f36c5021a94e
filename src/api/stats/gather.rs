//! Fills [`Stats`] from the engine's counters and gauges.

use std::time::Duration;

use super::{RunStats, Stats};
use crate::engine::Engine;
use crate::metrics::{Count, Total};
use crate::table::Table;
use crate::tree::Run;

impl Stats {
    pub(in crate::api) fn gather(engine: &Engine) -> Self {
        if engine.is_inherited() {
            return Self::default();
        }
        let metrics = &engine.context().metrics;
        let gauges = engine.gauges();
        let runs: Vec<_> = gauges.runs.iter().map(|run| RunStats::gather(run)).collect();
        Self {
            gets: metrics.counted(Count::Gets),
            scans: metrics.counted(Count::Scans),
            writes: metrics.counted(Count::Writes),
            commits: metrics.counted(Count::Commits),
            conflicts: metrics.total(Total::Conflicts),
            syncs: metrics.total(Total::Syncs),
            reads_skipped: metrics.counted(Count::ReadsSkipped),
            false_positives: metrics.counted(Count::FalsePositives),
            filter_checks: metrics.filter_checks(),
            out_of_range: metrics.counted(Count::OutOfRange),
            block_reads: metrics.counted(Count::BlockReads),
            value_reads: metrics.counted(Count::ValueReads),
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
            value_file_bytes: gauges.values,
            garbage_bytes: gauges.garbage,
            pinned_bytes: gauges.pinned,
            reader_pinned_bytes: gauges.pinned_by_readers,
            kept_change_bytes: engine.context().files.deferred_bytes(),
            runs,
        }
    }
}

impl RunStats {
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
