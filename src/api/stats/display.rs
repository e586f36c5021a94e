//! [`Stats`] as text for people: a table of the runs, and then a line for each subject.

use std::fmt;

use super::{RunStats, Stats};

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_runs(f, &self.runs)?;
        self.write_reads(f)?;
        self.write_work(f)?;
        self.write_sizes(f)
    }
}

fn write_runs(f: &mut fmt::Formatter<'_>, runs: &[RunStats]) -> fmt::Result {
    writeln!(f, "run  tables         keys          size  filter  bits/key  predicted   observed  reads skipped")?;
    for (number, run) in (1..).zip(runs) {
        let RunStats { tables, keys, filter, bits_per_key, reads_skipped, .. } = run;
        let size = mib(run.disk_bytes);
        let predicted = percent(Some(run.predicted_rate));
        let observed = percent(run.observed_rate());
        write!(f, "{number:>3}{tables:>8}{keys:>13}{size:>14}  {filter:<6}{bits_per_key:>10.2}")?;
        writeln!(f, "{predicted:>11}{observed:>11}{reads_skipped:>15}")?;
    }
    Ok(())
}

impl Stats {
    fn write_reads(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { filter_checks, reads_skipped, false_positives, out_of_range, block_reads, cache_hits, .. } = self;
        let observed = percent(self.observed_rate());
        writeln!(
            f,
            "filters: {filter_checks} checks, {reads_skipped} reads skipped, {false_positives} false positives ({observed})"
        )?;
        writeln!(
            f,
            "reads:   {block_reads} blocks from files, {cache_hits} from the cache, {out_of_range} runs out of range"
        )
    }

    fn write_work(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        )
    }

    fn write_sizes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "memory:  {} filters, {} indexes, {} cache, {} memtables; {} in use",
            mib(self.filter_bytes),
            mib(self.index_bytes),
            mib(self.cache_bytes),
            mib(self.memtable_bytes),
            mib(self.memory_bytes),
        )?;
        write!(
            f,
            "disk:    {} live, {} of it in value files, {} pinned ({} by readers), {} written, about {} garbage, {} kept changes",
            mib(self.disk_bytes),
            mib(self.value_file_bytes),
            mib(self.pinned_bytes),
            mib(self.reader_pinned_bytes),
            mib(self.bytes_written),
            mib(self.garbage_bytes),
            mib(self.kept_change_bytes),
        )
    }
}

fn percent(rate: Option<f64>) -> String {
    rate.map_or("-".into(), |rate| format!("{:.3}%", rate * 100.0))
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
