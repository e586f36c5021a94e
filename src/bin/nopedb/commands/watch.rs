//! `watch`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use nopedb::{Operation, Position};

use crate::database::{Database, KeyOptions};
use crate::formats::changes;
use crate::output::Output;
use crate::selection::{KeyRange, Selection};

/// Print changes as JSON Lines, and wait for more
#[derive(Args)]
#[command(mut_arg("keyspace", |arg| arg.help("Only this keyspace [default: all]")))]
#[command(after_help = "Examples:
  nopedb put db greeting hello --keep-changes 1GiB
  nopedb watch db --prefix user:
  nopedb watch db --since oldest --once | jq -r .op")]
pub struct Watch {
    #[command(flatten)]
    database: Database,
    /// Start after this position, or with the oldest change that is kept: oldest [default: now]
    #[arg(long, value_name = "POSITION", value_parser = parse_start)]
    since: Option<Start>,
    /// Stop after the newest change, and do not wait for more
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    keys: KeyOptions,
}

#[derive(Clone, Copy)]
enum Start {
    Oldest,
    After(Position),
}

fn parse_start(text: &str) -> nopedb::Result<Start> {
    if text == "oldest" { Ok(Start::Oldest) } else { text.parse().map(Start::After) }
}

impl Watch {
    pub fn run(self) -> Result<()> {
        let range = self.selection.range(&self.keys)?;
        let db = self.database.read()?;
        let oldest = db.oldest_position().with_context(|| {
            let dir = self.database.dir.display();
            format!("{dir}: this database keeps no changes; write to it once with --keep-changes, or keep_changes")
        })?;
        let mut at = match self.since {
            None => db.position(),
            Some(Start::Oldest) => oldest,
            Some(Start::After(position)) => position,
        };
        let mut output = Output::new()?;
        loop {
            for change in db.changes_since(at)? {
                let change = change?;
                changes::write(&change, |operation| self.wants(operation, &range), self.keys.hex, &mut output)?;
                at = change.position();
            }
            output.flush()?;
            if self.once {
                return Ok(());
            }
            db.wait_for_change(at, Duration::MAX)?;
        }
    }

    /// Whether `operation` can concern a chosen key.
    fn wants(&self, operation: Operation, range: &KeyRange) -> bool {
        let is_before_end = |key: &[u8]| range.end.as_deref().is_none_or(|end| key < end);
        let is_in_range = match operation {
            Operation::Put { key, .. } | Operation::Delete { key, .. } => *range.start <= *key && is_before_end(key),
            Operation::DeleteRange { start, end, .. } => {
                is_before_end(start) && end.is_none_or(|end| *range.start < *end)
            }
            Operation::CreateKeyspace { .. } => !self.selection.has_bound(),
            Operation::DropKeyspace { .. } => true,
        };
        is_in_range && self.keys.keyspace.as_ref().is_none_or(|name| name == operation.keyspace())
    }
}
