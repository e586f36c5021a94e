//! `delete` and `drop`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, ValueHint};
use indicatif::HumanCount;
use nopedb::{Batch, Keyspace};

use crate::compaction::reclaim_and_close;
use crate::database::{DEFAULT_KEYSPACE, KeyOptions, LONGEST_KEY, WritableDatabase, no_such_keyspace};
use crate::input::{InputOptions, Keys, Purpose, TextOptions, key_batches};
use crate::long_keys;
use crate::output::say;
use crate::quantity::counted;
use crate::selection::Selection;

/// A key file is held in memory, so that it is applied whole or not at all.
const MOST_LINES: usize = 10_000_000;
const MOST_BYTES: usize = 256 << 20;

/// Remove a key, a range of keys or the keys in a file, all or nothing
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb delete db greeting
  nopedb delete db --prefix session:
  nopedb delete db --from 2025-01 --to 2026-01
  nopedb delete db --keys unblocked.txt")]
#[command(group(ways_to_choose()))]
#[command(override_usage = "nopedb delete [OPTIONS] <DIR> (KEY | --all | --prefix P | --from A --to B | --keys FILE)")]
pub struct Delete {
    #[command(flatten)]
    database: WritableDatabase,
    /// The key
    #[arg(allow_negative_numbers = true, conflicts_with_all = ["Selection", "key_file", "all", "TextOptions"])]
    key: Option<OsString>,
    #[command(flatten)]
    selection: Selection,
    /// A file with one key a line, or - for standard input
    #[arg(long = "keys", value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "Selection")]
    key_file: Option<PathBuf>,
    /// Every key of the keyspace
    #[arg(long, conflicts_with_all = ["Selection", "key_file"])]
    all: bool,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    keys: KeyOptions,
}

/// One of these must be given.
fn ways_to_choose() -> ArgGroup {
    ArgGroup::new("rows").args(["key", "prefix", "from", "to", "key_file", "all"]).required(true).multiple(true)
}

impl Delete {
    pub fn run(self) -> Result<()> {
        match (&self.key, &self.key_file) {
            (Some(key), _) => {
                let key = self.keys.key(key)?;
                self.write(|keyspace, batch| {
                    batch.delete_in(keyspace, key);
                    Ok(())
                })
            }
            (None, Some(file)) => {
                self.delete_listed(&InputOptions { file: Some(file.clone()), text: self.text.clone() })
            }
            (None, None) => self.delete_range(),
        }
    }

    /// Opens the database, and commits the batch that `fill` makes.
    fn write(&self, fill: impl FnOnce(&Keyspace, &mut Batch) -> Result<()>) -> Result<()> {
        let db = self.database.open()?;
        let mut batch = Batch::new();
        fill(&self.keys.existing_keyspace(&db)?, &mut batch)?;
        db.write(batch)?;
        // One key is not worth a flush, nor a wait.
        if self.key.is_some() { Ok(db.close()?) } else { reclaim_and_close(&db) }
    }

    fn delete_range(&self) -> Result<()> {
        // An unset shell variable makes an empty bound.
        ensure!(!self.selection.has_empty_bound(), "a bound is empty; leave it out, or give --all to delete every key");
        let range = self.selection.range(&self.keys)?;
        range.check_order()?;
        self.write(|keyspace, batch| {
            batch.delete_range_in(keyspace, range.bounds());
            Ok(())
        })
    }

    fn delete_listed(&self, input: &InputOptions) -> Result<()> {
        // The list is read first, since the command that writes it may have the database open.
        let list = self.read_list(input).with_context(|| format!("no key of {} was deleted", input.name()))?;
        let (mut listed, mut deleted) = (0, 0);
        self.write(|keyspace, batch| {
            for keys in list {
                listed += keys.len() as u64;
                delete_stored(&keys, keyspace, batch)?;
            }
            deleted = batch.len() as u64;
            Ok(())
        })?;
        let (stored, absent) = (HumanCount(deleted), HumanCount(listed - deleted));
        say(format_args!("read {}: {stored} stored and now deleted, {absent} absent", counted(listed, "line")));
        Ok(())
    }

    fn read_list(&self, input: &InputOptions) -> Result<Vec<Keys>> {
        let source = input.open()?;
        let progress = source.progress("reading");
        let mut list = Vec::new();
        let (mut lines, mut bytes) = (0, 0);
        for keys in key_batches(source.start(&progress)?, self.keys.hex, Purpose::Check)? {
            let keys = keys?;
            lines += keys.line_count();
            bytes += keys.line_bytes();
            ensure!(lines <= MOST_LINES && bytes <= MOST_BYTES, "the limit is 10M lines and 256 MiB; split the list");
            list.push(keys.without_lines());
        }
        Ok(list)
    }
}

/// Adds a delete for each key that is stored, so that absent ones leave no tombstone.
fn delete_stored(keys: &Keys, keyspace: &Keyspace, batch: &mut Batch) -> Result<()> {
    let stored = keys.look_up(keyspace)?;
    for key in (0..keys.len()).filter(|&index| stored[index]).map(|index| keys.get(index)) {
        if key.len() <= LONGEST_KEY {
            batch.delete_in(keyspace, key);
        } else if let Some(stand_in) = long_keys::find(keyspace, key)? {
            batch.delete_in(keyspace, stand_in);
        }
    }
    Ok(())
}

/// Remove a keyspace and all its rows
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb drop db sessions")]
pub struct DropKeyspace {
    #[command(flatten)]
    database: WritableDatabase,
    /// The keyspace's name
    keyspace: String,
}

impl DropKeyspace {
    pub fn run(self) -> Result<()> {
        let is_default = self.keyspace == DEFAULT_KEYSPACE;
        ensure!(!is_default, "the default keyspace cannot be dropped; `nopedb delete DIR --all` empties it");
        let db = self.database.open()?;
        if !db.drop_keyspace(&self.keyspace)? {
            return Err(no_such_keyspace(&db, &self.keyspace));
        }
        reclaim_and_close(&db)
    }
}
