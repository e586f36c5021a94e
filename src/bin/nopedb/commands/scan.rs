//! `scan` and `count`.

use anyhow::Result;
use clap::Args;

use crate::database::{Database, KeyOptions};
use crate::formats::dump;
use crate::output::Output;
use crate::quantity::parse_count;
use crate::selection::Selection;

/// Print rows in key order, with a tab between key and value
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb scan db --prefix user: --limit 10
  nopedb scan db --from 2026-01 --to 2026-02 --reverse --keys-only
  nopedb scan db --json | jq -r .value")]
pub struct Scan {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    selection: Selection,
    /// Start with the last row
    #[arg(long, short)]
    reverse: bool,
    /// Stop after this many rows
    #[arg(long, short = 'n', value_name = "N", value_parser = parse_count)]
    limit: Option<u64>,
    /// Leave out the values
    #[arg(long)]
    keys_only: bool,
    /// Print each row as a JSON object on a line, with its expiry time
    #[arg(long)]
    json: bool,
    /// End each row with NUL and not with a line feed
    #[arg(long, short = 'z', conflicts_with = "json")]
    null: bool,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let keyspace = self.keys.existing_keyspace(&self.database.read()?)?;
        let mut rows = self.selection.scan(&keyspace, &self.keys)?;
        let mut output = Output::new()?;
        if self.json { self.print_json(&mut rows, &mut output) } else { self.print_text(&mut rows, &mut output) }?;
        output.flush()
    }

    fn print_text(&self, rows: &mut nopedb::Scan, output: &mut Output) -> Result<()> {
        let print = if self.keys.hex { Output::hex } else { Output::cell };
        let row_end = if self.null && !output.is_terminal() { b"\0" } else { b"\n" };
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let Some((key, value)) = if self.reverse { rows.next_back_ref() } else { rows.next_ref() }? else { break };
            print(output, key)?;
            if !self.keys_only {
                output.trusted(b"\t")?;
                print(output, value)?;
            }
            output.trusted(row_end)?;
        }
        Ok(())
    }

    fn print_json(&self, rows: &mut nopedb::Scan, output: &mut Output) -> Result<()> {
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let Some(row) = (if self.reverse { rows.next_back() } else { rows.next() }) else { break };
            let (key, value) = row?;
            let value = (!self.keys_only).then_some(&*value);
            let row = dump::Row { keyspace: None, key: &key, value, expires: rows.expires_at() };
            dump::write_row(&row, self.keys.hex, output)?;
        }
        Ok(())
    }
}

/// Print the exact number of keys
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb count db
  nopedb count db --keyspace sessions --prefix user:")]
pub struct Count {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Count {
    pub fn run(self) -> Result<()> {
        let keyspace = self.keys.existing_keyspace(&self.database.read()?)?;
        let mut rows = self.selection.scan(&keyspace, &self.keys)?;
        let mut count: u64 = 0;
        while rows.next_ref()?.is_some() {
            count += 1;
        }
        Output::report(count)
    }
}
