//! `scan`.

use std::ffi::OsString;
use std::ops::Bound;

use anyhow::Result;
use clap::Args;
use nopedb::Keyspace;

use crate::database::{Database, KeyOptions};
use crate::output::Output;
use crate::quantity::parse_count;

/// Print rows in key order, with a tab between key and value
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb scan db --prefix user: --limit 10
  nopedb scan db --from 2026-01 --to 2026-02 --reverse --keys-only")]
pub struct Scan {
    #[command(flatten)]
    database: Database,
    /// Only keys that start with this
    #[arg(long, value_name = "PREFIX")]
    prefix: Option<OsString>,
    /// Only this key and later ones
    #[arg(long, value_name = "KEY")]
    from: Option<OsString>,
    /// Only keys before this one
    #[arg(long, value_name = "KEY")]
    to: Option<OsString>,
    /// Start with the last row
    #[arg(long, short)]
    reverse: bool,
    /// Stop after this many rows
    #[arg(long, short = 'n', value_name = "N", value_parser = parse_count)]
    limit: Option<u64>,
    /// Leave out the values
    #[arg(long)]
    keys_only: bool,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let mut rows = self.rows(&self.keys.existing_keyspace(&self.database.read()?)?)?;
        let print = if self.keys.hex { Output::hex } else { Output::cell };
        let mut output = Output::new()?;
        for _ in 0..self.limit.unwrap_or(u64::MAX) {
            let Some((key, value)) = if self.reverse { rows.next_back_ref() } else { rows.next_ref() }? else { break };
            print(&mut output, key)?;
            if !self.keys_only {
                output.trusted(b"\t")?;
                print(&mut output, value)?;
            }
            output.trusted(b"\n")?;
        }
        output.flush()
    }

    fn rows(&self, keyspace: &Keyspace) -> Result<nopedb::Scan> {
        let bytes = |argument: &Option<OsString>| argument.as_ref().map(|typed| self.keys.bytes(typed)).transpose();
        let (prefix, from, to) = (bytes(&self.prefix)?.unwrap_or_default(), bytes(&self.from)?, bytes(&self.to)?);
        if from.is_none() && to.is_none() {
            return Ok(keyspace.prefix(prefix));
        }
        let end = to.into_iter().chain(first_key_after(&prefix)).min();
        let start = from.unwrap_or_default().max(prefix);
        Ok(keyspace.range::<Vec<u8>>((Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded))))
    }
}

/// The least key above all that start with `prefix`, if there is one.
fn first_key_after(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    Some([&prefix[..last], &[prefix[last] + 1]].concat())
}
