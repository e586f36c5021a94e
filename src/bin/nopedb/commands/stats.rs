//! `stats`.

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;
use nopedb::RunStats;
use serde_json::json;

use crate::database::Database;
use crate::output::{Output, listed};
use crate::quantity::{counted, percent, size};

const BAR_WIDTH: u64 = 20;

/// Show the tree's runs, their filters, and the use of disk and memory
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb stats db
  nopedb stats db --json | jq .disk_bytes
  nopedb stats db --prometheus > nopedb.prom")]
pub struct Stats {
    #[command(flatten)]
    database: Database,
    /// Print one line of JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let db = self.database.read()?;
        let (stats, keyspaces) = (db.stats(), db.keyspace_names()?);
        if self.prometheus {
            return Output::report(stats.to_prometheus());
        }
        if !self.json {
            return Output::report(describe(&db, &stats, &keyspaces));
        }
        let mut output = Output::new()?;
        output.json(&as_json(&db, &stats, &keyspaces))?;
        output.flush()
    }
}

/// A miss asks every run, so their rates add up.
fn wasted_reads_per_miss(runs: &[RunStats]) -> f64 {
    runs.iter().fold(0.0, |sum, run| sum + run.predicted_rate)
}

fn total(runs: &[RunStats], figure: fn(&RunStats) -> u64) -> u64 {
    runs.iter().map(figure).sum()
}

fn as_json(db: &nopedb::Db, stats: &nopedb::Stats, keyspaces: &[String]) -> serde_json::Value {
    let run = |run: &RunStats| {
        json!({
            "tables": run.tables,
            "keys": run.keys,
            "disk_bytes": run.disk_bytes,
            "filter": run.filter,
            "filter_bytes": run.filter_bytes,
            "bits_per_key": run.bits_per_key,
            "predicted_rate": run.predicted_rate,
        })
    };
    json!({
        "keyspaces": keyspaces,
        "position": db.position().to_string(),
        "oldest_position": db.oldest_position().map(|oldest| oldest.to_string()),
        "tables": total(&stats.runs, |run| run.tables),
        "keys": total(&stats.runs, |run| run.keys),
        "disk_bytes": stats.disk_bytes,
        "garbage_bytes": stats.garbage_bytes,
        "kept_change_bytes": stats.kept_change_bytes,
        "reader_pinned_bytes": stats.reader_pinned_bytes,
        "memory_bytes": stats.memory_bytes,
        "filter_bytes": stats.filter_bytes,
        "index_bytes": stats.index_bytes,
        "memtable_bytes": stats.memtable_bytes,
        "metadata_bytes": stats.metadata_bytes,
        "wasted_reads_per_miss": wasted_reads_per_miss(&stats.runs),
        "filter_checks": stats.filter_checks,
        "reads_skipped": stats.reads_skipped,
        "false_positives": stats.false_positives,
        "block_reads": stats.block_reads,
        "runs": stats.runs.iter().map(run).collect::<Vec<_>>(),
    })
}

fn describe(db: &nopedb::Db, stats: &nopedb::Stats, keyspaces: &[String]) -> String {
    let runs = &stats.runs;
    let table = if runs.is_empty() { "no tables yet\n".into() } else { draw(runs) };
    let (keys, tables) = (counted(total(runs, |run| run.keys), "key"), counted(total(runs, |run| run.tables), "table"));
    let kept = db.oldest_position().map_or("no changes kept".into(), |oldest| format!("changes kept since {oldest}"));
    let lines = [
        ("keyspaces", listed(keyspaces)),
        ("position", format!("{}, with {kept}", db.position())),
        ("on disk", format!("{}, with {keys} in {tables}", size(stats.disk_bytes))),
        ("garbage", format!("about {} overwritten, deleted or expired", size(stats.garbage_bytes))),
        ("memory", format!("{} once open, with {} of memtable", size(stats.memory_bytes), size(stats.memtable_bytes))),
        ("filters", format!("{} once loaded", size(stats.filter_bytes))),
        ("a miss", format!("wastes {:.4} table reads, as predicted", wasted_reads_per_miss(runs))),
    ];
    let pinned = format!("{} of replaced files wait for readers to refresh or close", size(stats.reader_pinned_bytes));
    lines
        .into_iter()
        .chain((stats.reader_pinned_bytes > 0).then_some(("pinned", pinned)))
        .fold(table, |text, (label, figure)| format!("{text}\n{label:<11}{figure}"))
}

/// The runs, newest first, as a table with right-aligned columns and a bar.
fn draw(runs: &[RunStats]) -> String {
    let largest = runs.iter().map(|run| run.disk_bytes).max().unwrap_or(0).max(1);
    let heading = ["run", "tables", "keys", "filter", "bits/key", "filter size", "predicted rate", "size"];
    let mut rows = vec![(heading.map(String::from), String::new())];
    for (index, run) in runs.iter().enumerate() {
        let cells = [
            (index + 1).to_string(),
            HumanCount(run.tables).to_string(),
            HumanCount(run.keys).to_string(),
            run.filter.to_owned(),
            format!("{:.1}", run.bits_per_key),
            size(run.filter_bytes),
            percent(run.predicted_rate),
            size(run.disk_bytes),
        ];
        rows.push((cells, "█".repeat((run.disk_bytes * BAR_WIDTH).div_ceil(largest) as usize)));
    }
    let width = |column: usize| rows.iter().map(|(cells, _)| cells[column].len()).max().unwrap_or(0);
    let line = |(cells, bar): &([String; 8], String)| {
        let cells: String = cells.iter().enumerate().map(|(at, cell)| format!("{cell:>0$}  ", width(at))).collect();
        format!("{}\n", (cells + bar).trim_end())
    };
    rows.iter().map(line).collect()
}
