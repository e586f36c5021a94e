//! `compact`.

use anyhow::Result;
use clap::Args;
use nopedb::Stats;

use crate::compaction::with_progress;
use crate::database::{KeyOptions, WritableDatabase};
use crate::output::say;
use crate::quantity::{counted, size};
use crate::selection::Selection;

/// Rewrite everything, a keyspace or a range of keys as one run, without overwritten, deleted and expired rows
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb compact db
  nopedb compact db --keyspace sessions
  nopedb compact db --from 2025-01 --to 2026-01
  nopedb compact db --filter ribbon --bits-per-key 8")]
pub struct Compact {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Compact {
    pub fn run(self) -> Result<()> {
        let range = self.selection.range(&self.keys)?;
        range.check_order()?;
        let db = self.database.open()?;
        let before = db.stats();
        if self.keys.keyspace.is_some() || self.selection.has_bound() {
            let keyspace = self.keys.existing_keyspace(&db)?;
            with_progress(&db, || keyspace.compact_range(range.bounds()))?;
        } else {
            with_progress(&db, || db.compact())?;
        }
        let after = db.stats();
        db.close()?;
        say(format_args!("compacted: tables were {} and are {}", shape(&before), shape(&after)));
        Ok(())
    }
}

fn shape(stats: &Stats) -> String {
    let table_bytes = stats.runs.iter().map(|run| run.disk_bytes).sum();
    format!("{} in {}", size(table_bytes), counted(stats.runs.len() as u64, "run"))
}
