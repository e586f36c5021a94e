//! `dump`.

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::database::{DEFAULT_KEYSPACE, Database, KeyOptions};
use crate::formats::{dump, ldb};
use crate::output::{Output, Progress, listed, say};
use crate::quantity::counted;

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
        let mut output = Output::new()?;
        let about = db.stats().runs.iter().map(|run| run.keys).sum();
        let progress = if output.is_terminal() { Progress::hidden() } else { Progress::rows("dumping", about) };
        if self.format == Format::Jsonl {
            dump::write_opening(&names, &mut output)?;
        }
        let (mut rows, mut expiring) = (0, 0);
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for name in &names {
            let mut scan = db.keyspace(name)?.iter();
            while let Some(row) = scan.next_ref()? {
                // Copied, since the scan cannot be asked for the expiry time while it lends the row.
                row.0.clone_into(&mut key);
                row.1.clone_into(&mut value);
                let row = dump::Row { keyspace: name, key: &key, value: &value, expires: scan.expires_at() };
                match self.format {
                    Format::Jsonl => dump::write_row(&row, self.keys.hex, &mut output)?,
                    Format::Ldb => ldb::write_row(row.key, row.value, &mut output)?,
                }
                expiring += u64::from(row.expires.is_some());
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
        if self.format == Format::Ldb && expiring > 0 {
            say(format_args!("note: the ldb format leaves out the expiry time of {}", counted(expiring, "row")));
        }
        output.flush()
    }

    fn keyspace_names(&self, db: &nopedb::Db) -> Result<Vec<String>> {
        if self.keys.keyspace.is_some() {
            return Ok(vec![self.keys.existing_keyspace(db)?.name().to_owned()]);
        }
        let names = db.keyspace_names()?;
        if self.format == Format::Jsonl || names.len() == 1 {
            return Ok(names);
        }
        let others = listed(names.iter().filter(|&name| name != DEFAULT_KEYSPACE));
        say(format_args!("note: the ldb format holds one keyspace, so this leaves out {others}; see --keyspace"));
        Ok(vec![DEFAULT_KEYSPACE.to_owned()])
    }
}
