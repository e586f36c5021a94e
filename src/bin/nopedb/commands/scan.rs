//! `scan` and `count`.

use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use nopedb::Value;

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
        let rows = self.selection.scan(&keyspace, &self.keys)?;
        let mut output = Output::new()?;
        if self.keys_only { self.print_keys(rows.keys(), &mut output) } else { self.print_rows(rows, &mut output) }?;
        output.flush()
    }

    fn print_keys(&self, mut keys: nopedb::Keys, output: &mut Output) -> Result<()> {
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let Some(key) = if self.reverse { keys.next_back_ref() } else { keys.next_ref() }? else { break };
            if self.json {
                self.print_json(&Value::from(key), None, keys.expires_at(), output)?;
            } else {
                self.print_text(key, None, output)?;
            }
        }
        Ok(())
    }

    fn print_rows(&self, mut rows: nopedb::Scan, output: &mut Output) -> Result<()> {
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let Some((key, value)) = if self.reverse { rows.next_back_ref() } else { rows.next_ref() }? else { break };
            if self.json {
                self.print_json(&Value::from(key), Some(&Value::from(value)), rows.expires_at(), output)?;
            } else {
                self.print_text(key, Some(value), output)?;
            }
        }
        Ok(())
    }

    fn print_text(&self, key: &[u8], value: Option<&[u8]>, output: &mut Output) -> Result<()> {
        let print = if self.keys.hex { Output::hex } else { Output::cell };
        print(output, key)?;
        if let Some(value) = value {
            output.trusted(b"\t")?;
            print(output, value)?;
        }
        output.trusted(if self.null && !output.is_terminal() { b"\0" } else { b"\n" })
    }

    fn print_json(
        &self,
        key: &[u8],
        value: Option<&[u8]>,
        expires: Option<SystemTime>,
        output: &mut Output,
    ) -> Result<()> {
        dump::write_row(&dump::Row { keyspace: None, key, value, expires }, self.keys.hex, output)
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
        Output::report(self.selection.scan(&keyspace, &self.keys)?.len()?)
    }
}
