//! [`Stats`] in Prometheus's text format.

use super::Stats;

/// The name without `nopedb_`, what it means, and its value.
type Metric = (&'static str, &'static str, f64);

impl Stats {
    /// The figures in Prometheus's text exposition format, to serve at `/metrics` with the content
    /// type `text/plain; version=0.0.4`. Every name starts with `nopedb_`.
    pub fn to_prometheus(&self) -> String {
        let counters = self.counters().into_iter().map(|metric| ("counter", metric));
        let gauges = self.gauges().into_iter().map(|metric| ("gauge", metric));
        let describe = |(kind, (name, help, value)): (&str, Metric)| {
            format!("# HELP nopedb_{name} {help}\n# TYPE nopedb_{name} {kind}\nnopedb_{name} {value}\n")
        };
        counters.chain(gauges).map(describe).collect()
    }

    fn counters(&self) -> Vec<Metric> {
        let counts = [
            ("gets_total", "Keys looked up.", self.gets),
            ("scans_total", "Scans started.", self.scans),
            ("writes_total", "Puts, deletes and range deletes.", self.writes),
            ("commits_total", "Calls that wrote.", self.commits),
            ("conflicts_total", "Conditional writes and transactions that met a conflict.", self.conflicts),
            ("syncs_total", "Syncs of a log.", self.syncs),
            ("filter_checks_total", "Times that a table's filter was asked.", self.filter_checks),
            ("reads_skipped_total", "Filter checks that avoided a read.", self.reads_skipped),
            ("false_positives_total", "Filter checks that caused a read in vain.", self.false_positives),
            ("out_of_range_total", "Runs ruled out by their key ranges.", self.out_of_range),
            ("block_reads_total", "Blocks read from files for lookups and scans.", self.block_reads),
            ("value_reads_total", "Large values read from value files.", self.value_reads),
            ("cache_hits_total", "Blocks found in the cache.", self.cache_hits),
            ("stalls_total", "Writes that waited for background work.", self.stalls),
            ("flushes_total", "Memtables flushed.", self.flushes),
            ("flush_written_bytes_total", "Size of the tables that flushes wrote.", self.flush_bytes),
            ("compactions_total", "Compactions that have ended.", self.compactions),
            ("compaction_read_bytes_total", "Bytes that compaction read.", self.compaction_bytes_read),
            ("compaction_written_bytes_total", "Bytes that compaction wrote.", self.compaction_bytes_written),
            ("background_failures_total", "Background jobs that failed.", self.background_failures),
            ("written_bytes_total", "Bytes of logs, tables and manifests written.", self.bytes_written),
        ];
        let stall_time = ("stall_seconds_total", "Time that writers were held back.", self.stall_time.as_secs_f64());
        counts.into_iter().map(as_float).chain([stall_time]).collect()
    }

    fn gauges(&self) -> Vec<Metric> {
        let sizes = [
            ("backlog_bytes", "Bytes that running flushes and compactions have yet to read.", self.backlog_bytes),
            ("memory_bytes", "All memory that the database holds.", self.memory_bytes),
            ("filter_bytes", "Memory that the filters take once loaded.", self.filter_bytes),
            ("loaded_filter_bytes", "Memory of the loaded filters.", self.loaded_filter_bytes),
            ("index_bytes", "Memory of the loaded indexes.", self.index_bytes),
            ("cache_bytes", "Memory of the cached blocks.", self.cache_bytes),
            ("memtable_bytes", "Memory of the memtables.", self.memtable_bytes),
            ("metadata_bytes", "Memory of the descriptions of runs and tables.", self.metadata_bytes),
            ("disk_bytes", "Size of the live files.", self.disk_bytes),
            ("value_file_bytes", "Size of the value files among those.", self.value_file_bytes),
            ("garbage_bytes", "Estimated size of overwritten, deleted and expired rows.", self.garbage_bytes),
            ("pinned_bytes", "Size of replaced files that are still being read.", self.pinned_bytes),
            ("reader_pinned_bytes", "The part of that which read-only handles hold.", self.reader_pinned_bytes),
            ("kept_change_bytes", "Size of the files that only the change feed needs.", self.kept_change_bytes),
            ("runs", "Sorted runs.", self.runs.len() as u64),
            ("tables", "Tables in all runs.", self.runs.iter().map(|run| run.tables).sum()),
            ("entries", "Entries in all tables, dead ones included.", self.runs.iter().map(|run| run.keys).sum()),
        ];
        sizes.into_iter().map(as_float).collect()
    }
}

fn as_float((name, help, value): (&'static str, &'static str, u64)) -> Metric {
    (name, help, value as f64)
}
