//! Counters and the shape of the tree.

use std::fmt;
use std::sync::atomic::Ordering;

use crate::engine::Engine;
use crate::table::{Count, Table};
use crate::tree::Run;

/// Counters since open, and sizes now; from [`Db::stats`](crate::Db::stats). It displays as a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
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
    /// Log records, tables and manifests written.
    pub bytes_written: u64,
    /// Memory that the live tables' filters take once loaded.
    pub filter_bytes: u64,
    /// Memory of the indexes loaded so far.
    pub index_bytes: u64,
    /// Memory of the cached blocks.
    pub cache_bytes: u64,
    /// Memory of the live memtables.
    pub memtable_bytes: u64,
    /// Size of the live files.
    pub disk_bytes: u64,
    /// Size of the replaced tables that a snapshot, a scan or a running merge still holds.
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
        let (context, view) = (&engine.context, engine.view.load_full());
        let runs: Vec<_> = view.runs.iter().map(|run| RunStats::gather(run)).collect();
        let reads_skipped = context.total(Count::ReadsSkipped);
        let memtables = view.frozen.iter().map(|layer| &layer.memtable).chain([&view.active]);
        Self {
            reads_skipped,
            false_positives: context.total(Count::FalsePositives),
            filter_checks: reads_skipped + context.total(Count::FilterMaybes),
            out_of_range: context.total(Count::OutOfRange),
            block_reads: context.total(Count::BlockReads),
            cache_hits: context.total(Count::CacheHits),
            bytes_written: context.total(Count::BytesWritten),
            filter_bytes: runs.iter().map(|run| run.filter_bytes).sum(),
            index_bytes: view
                .runs
                .iter()
                .flat_map(|run| &run.tables)
                .map(|table| table.file.index_memory_bytes())
                .sum(),
            cache_bytes: context.cache.memory_bytes(),
            memtable_bytes: memtables.map(|memtable| memtable.memory_bytes() as u64).sum(),
            disk_bytes: runs.iter().map(|run| run.disk_bytes).sum::<u64>() + engine.journal_bytes(),
            pinned_bytes: context.pinned_bytes.load(Ordering::Relaxed),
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
        let keys = run.key_count();
        let per_key = |of_table: fn(&Table) -> f64| {
            run.tables.iter().map(|table| of_table(table) / keys as f64).fold(0.0, |sum, part| sum + part)
        };
        let kinds = run.tables.iter().map(|table| table.meta().shapes[0].kind_name());
        Self {
            tables: run.tables.len() as u64,
            keys,
            disk_bytes: run.disk_bytes(),
            filter: kinds.reduce(|a, b| if a == b { a } else { "mixed" }).unwrap_or("none"),
            filter_bytes: run.tables.iter().flat_map(|table| table.shapes).map(|shape| shape.memory_bytes()).sum(),
            bits_per_key: per_key(|table| 8.0 * table.shapes[0].memory_bytes() as f64),
            predicted_rate: per_key(|table| table.shapes[0].predicted_rate() * table.meta().key_count as f64),
            reads_skipped: run.total(Count::ReadsSkipped),
            false_positives: run.total(Count::FalsePositives),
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
        let [filters, indexes, cache, memtables] =
            [self.filter_bytes, self.index_bytes, self.cache_bytes, self.memtable_bytes].map(mib);
        writeln!(f, "memory:  {filters} filters, {indexes} indexes, {cache} cache, {memtables} memtables")?;
        write!(
            f,
            "disk:    {} live, {} pinned, {} written",
            mib(self.disk_bytes),
            mib(self.pinned_bytes),
            mib(self.bytes_written)
        )
    }
}
