//! `put`, `get`, `delete` and `explain`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;
use nopedb::Durability;

use super::Outcome;
use crate::database::{Database, KeyOptions, WritableDatabase, check_key_length};
use crate::output::{Output, excerpt, say};
use crate::quantity::parse_lifetime;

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
        let key = self.options.bytes(&self.key)?;
        check_key_length(&key)?;
        Ok(key)
    }
}

/// Store one value, creating the database if need be
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb put db greeting hello
  nopedb put db --keyspace sessions --ttl 30min 7f3a ada
  nopedb put db --hex 0x00FF 0xCAFE")]
pub struct Put {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    key: OneKey,
    /// The value, which may be empty
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Let the row expire after this long, such as 90s, 12h or 30days
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<std::time::Duration>,
}

impl Put {
    pub fn run(self) -> Result<()> {
        let (key, value) = (self.key.bytes()?, self.key.options.bytes(&self.value)?);
        let db = self.database.open_or_create(Durability::Synced)?;
        let keyspace = db.keyspace(self.key.options.keyspace_name())?;
        match self.ttl {
            Some(ttl) => keyspace.put_with_ttl(key, value, ttl)?,
            None => keyspace.put(key, value)?,
        }
        Ok(db.close()?)
    }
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

/// Remove one key, if it is there
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb delete db greeting")]
pub struct Delete {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    key: OneKey,
}

impl Delete {
    pub fn run(self) -> Result<()> {
        let key = self.key.bytes()?;
        let db = self.database.open()?;
        self.key.options.existing_keyspace(&db)?.delete(key)?;
        Ok(db.close()?)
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
