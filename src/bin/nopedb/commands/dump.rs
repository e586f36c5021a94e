//! `dump`.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use nopedb::{Db, Keyspace};

use crate::database::{Database, KeyOptions};
use crate::formats::{dump, ldb};
use crate::output::{Output, Progress, excerpt, listed};

/// Print every row of every keyspace, in a form that `load` reads back exactly
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb dump db > backup.jsonl
  nopedb dump db --keyspace users | nopedb load other --keyspace people
  nopedb dump db --format ldb | ldb --db=rocks --create_if_missing load --hex")]
pub struct Dump {
    #[command(flatten)]
    database: Database,
    /// The output's format; ldb holds one keyspace and no expiry times
    #[arg(long, short, default_value = "jsonl", ignore_case = true)]
    format: Format,
    /// Leave out expiry times, so that the rows last
    #[arg(long)]
    no_expiry: bool,
    #[command(flatten)]
    keys: KeyOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Jsonl,
    Ldb,
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let db = self.database.read()?;
        let names = self.keyspace_names(&db)?;
        if self.format == Format::Ldb && !self.no_expiry {
            refuse_expiring_rows(&db.keyspace(&names[0])?)?;
        }
        let mut output = Output::new()?;
        let about = db.stats().runs.iter().map(|run| run.keys).sum();
        let progress = if output.is_terminal() { Progress::hidden() } else { Progress::rows("dumping", about) };
        if self.format == Format::Jsonl {
            dump::write_opening(&names, &mut output)?;
        }
        let mut rows = 0;
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for name in &names {
            let mut scan = db.keyspace(name)?.iter();
            while let Some(row) = scan.next_ref()? {
                // Copied, since the scan cannot be asked for the expiry time while it lends the row.
                row.0.clone_into(&mut key);
                row.1.clone_into(&mut value);
                let expires = scan.expires_at().filter(|_| !self.no_expiry);
                let row = dump::Row { keyspace: Some(name), key: &key, value: Some(&value), expires };
                match self.format {
                    Format::Jsonl => dump::write_row(&row, self.keys.hex, &mut output)?,
                    Format::Ldb => ldb::write_row(&key, &value, &mut output)?,
                }
                rows += 1;
                if rows % 4096 == 0 {
                    progress.set(rows);
                }
            }
        }
        match self.format {
            Format::Jsonl => dump::write_closing(rows, &mut output)?,
            Format::Ldb => ldb::write_closing(rows, &mut output)?,
        }
        output.flush()
    }

    fn keyspace_names(&self, db: &Db) -> Result<Vec<String>> {
        if self.keys.keyspace.is_some() {
            return Ok(vec![self.keys.existing_keyspace(db)?.name().to_owned()]);
        }
        let names = db.keyspace_names()?;
        ensure!(
            self.format == Format::Jsonl || names.len() == 1,
            "the ldb format holds one keyspace; choose among {} with --keyspace",
            listed(&names)
        );
        Ok(names)
    }
}

/// Looks before anything is printed, since `ldb load` would store the first part of a dump that then failed.
fn refuse_expiring_rows(keyspace: &Keyspace) -> Result<()> {
    let mut scan = keyspace.iter();
    let mut key = Vec::new();
    while let Some(row) = scan.next_ref()? {
        row.0.clone_into(&mut key);
        ensure!(
            scan.expires_at().is_none(),
            "{} has an expiry time, which the ldb format cannot hold; give --no-expiry to let such rows last",
            excerpt(&key)
        );
    }
    Ok(())
}
