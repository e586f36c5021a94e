//! `put`, `get` and `explain`.

use std::ffi::OsString;
use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nopedb::Durability;

use super::Outcome;
use crate::database::{Database, KeyOptions, LONGEST_VALUE, WritableDatabase};
use crate::output::{Output, excerpt, say};
use crate::quantity::parse_lifetime;
use crate::{hex, stdio};

#[derive(Args)]
struct OneKey {
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    options: KeyOptions,
}

impl OneKey {
    fn bytes(&self) -> Result<Vec<u8>> {
        self.options.key(&self.key)
    }
}

/// Store one value, creating the database if need be
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb put db greeting hello
  nopedb put db --keyspace sessions --ttl 30min 7f3a ada
  nopedb put db --hex 0x00FF 0xCAFE
  nopedb put db logo < logo.png")]
pub struct Put {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    key: OneKey,
    /// The value, which may be empty [default: the exact bytes of standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Let the row expire after this long, such as 90s, 12h or 30days
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<std::time::Duration>,
}

impl Put {
    pub fn run(self) -> Result<()> {
        let key = self.key.bytes()?;
        // Read before the database is locked, since the command that writes the value may have it open.
        let value = match &self.value {
            Some(argument) => self.key.options.bytes(argument)?,
            None => read_value(self.key.options.hex).context("standard input")?,
        };
        let db = self.database.open_or_create(Durability::Synced)?;
        let keyspace = db.keyspace(self.key.options.keyspace_name())?;
        match self.ttl {
            Some(ttl) => keyspace.put_with_ttl(key, value, ttl)?,
            None => keyspace.put(key, value)?,
        }
        Ok(db.close()?)
    }
}

fn read_value(is_hex: bool) -> Result<Vec<u8>> {
    const TOO_LONG: &str = "the value is longer than the limit of 256 MiB";
    let stdin = stdio::stdin()?;
    if stdin.is_terminal() {
        say("reading the value from standard input");
    }
    let limit = if is_hex { "0x\r\n".len() + 2 * LONGEST_VALUE } else { LONGEST_VALUE };
    let mut value = Vec::new();
    stdin.take(limit as u64 + 1).read_to_end(&mut value).context("cannot read")?;
    ensure!(value.len() <= limit, TOO_LONG);
    if is_hex {
        let digits = std::mem::take(&mut value);
        hex::decode(&digits, &mut value)?;
        ensure!(value.len() <= LONGEST_VALUE, TOO_LONG);
    }
    value.shrink_to_fit();
    Ok(value)
}

/// Print one key's value; exit with 1 if there is none
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb get db greeting
  nopedb get db logo --no-newline > logo.png")]
pub struct Get {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    key: OneKey,
    /// Print no line feed after the value
    #[arg(long, short)]
    no_newline: bool,
}

impl Get {
    pub fn run(self) -> Result<Outcome> {
        let key = self.key.bytes()?;
        let Some(value) = self.key.options.existing_keyspace(&self.database.read()?)?.get(key)? else {
            say(format_args!("not found: {}", excerpt(self.key.key.as_encoded_bytes())));
            return Ok(Outcome::NotFound);
        };
        let mut output = Output::new()?;
        if self.key.options.hex { output.hex(&value) } else { output.text(&value) }?;
        if !self.no_newline {
            output.trusted(b"\n")?;
        }
        output.flush()?;
        Ok(Outcome::Done)
    }
}

/// Show the path of one lookup, table by table
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb explain db ada@example.com")]
pub struct Explain {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    key: OneKey,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let key = self.key.bytes()?;
        Output::report(self.key.options.existing_keyspace(&self.database.read()?)?.explain(key)?)
    }
}
