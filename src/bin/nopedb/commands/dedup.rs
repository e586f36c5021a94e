//! `dedup`.
//!
//! Each batch is looked up, printed, delivered and only then remembered. A stop between any two steps repeats lines
//! next time and loses none. Nobody else can store a key in between, since the database is locked.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nopedb::{Batch, Db, Durability, Keyspace};

use crate::database::{KeyOptions, LONGEST_KEY, WritableDatabase};
use crate::input::{InputOptions, Keys, Purpose, key_batches};
use crate::output::{Output, Progress};
use crate::quantity::{expiry_after, parse_lifetime};
use crate::{long_keys, stdio};

/// From this many new keys on, writing a table directly beats going through the log and the memtable.
const KEYS_WORTH_A_TABLE: usize = 100_000;

/// Print each input line never seen before, and remember it, creating the database if need be
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb dedup seen urls.txt > new-urls.txt
  tail -f alerts.log | nopedb dedup seen --ttl 1h")]
pub struct Dedup {
    #[command(flatten)]
    database: WritableDatabase,
    #[command(flatten)]
    input: InputOptions,
    /// Forget a line this long after printing it, such as 90s, 12h or 30days
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<Duration>,
    /// Do not wait for the device after each batch; a power cut may then repeat or lose the newest lines
    #[arg(long)]
    no_sync: bool,
    /// Print nothing: only remember the lines
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    keys: KeyOptions,
}

impl Dedup {
    pub fn run(self) -> Result<()> {
        // A line that is remembered without being printed is lost for good, so a doubt is enough to refuse.
        ensure!(
            self.quiet || !stdio::stdout_may_be_closed()?,
            "standard output is closed, or is /dev/null opened for reading too, which looks the same; \
             give --quiet to remember lines without printing them"
        );
        let source = self.input.open()?;
        let db = self.database.open_or_create(if self.no_sync { Durability::Logged } else { Durability::Synced })?;
        let keyspace = db.keyspace(self.keys.keyspace_name())?;
        let mut output = Output::new()?;
        let progress =
            if output.is_terminal() && !self.quiet { Progress::hidden() } else { source.progress("reading") };
        let input = source.start(&progress).with_context(|| self.input.name())?;
        for keys in key_batches(input, self.keys.hex, Purpose::Dedup)? {
            let keys = keys.with_context(|| self.input.name())?;
            let seen = keys.look_up(&keyspace)?;
            let new: Vec<usize> = (0..keys.len()).filter(|&index| !seen[index]).collect();
            if new.is_empty() {
                continue;
            }
            if !self.quiet {
                keys.print(new.iter().copied(), &mut output)?;
                output.deliver(!self.no_sync)?;
            }
            self.remember(&db, &keyspace, &keys, &new)?;
        }
        Ok(db.close()?)
    }

    fn remember(&self, db: &Db, keyspace: &Keyspace, keys: &Keys, new: &[usize]) -> Result<()> {
        let new_keys = new.iter().map(|&index| keys.get(index));
        if keys.has_long_keys {
            for line in new_keys.clone().filter(|key| key.len() > LONGEST_KEY) {
                long_keys::insert(keyspace, line, self.ttl)?;
            }
        }
        let short_keys = new_keys.filter(|key| key.len() <= LONGEST_KEY);
        if new.len() >= KEYS_WORTH_A_TABLE {
            let expiry = self.ttl.map(expiry_after).transpose()?;
            let mut loader = db.loader()?;
            loader.select(keyspace.name())?;
            for key in short_keys {
                match expiry {
                    Some(at) => loader.put_expiring(key, b"", at)?,
                    None => loader.put(key, b"")?,
                }
            }
            loader.commit()?;
            return Ok(());
        }
        let mut batch = Batch::new();
        for key in short_keys {
            match self.ttl {
                Some(ttl) => batch.put_with_ttl_in(keyspace, key, b"", ttl),
                None => batch.put_in(keyspace, key, b""),
            }
        }
        Ok(db.write(batch)?)
    }
}
