//! `verify`, `repair`, `checkpoint` and `backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};
use nopedb::{Db, ErrorKind};

use super::Outcome;
use crate::database::{Database, Patience, kind_of};
use crate::output::{Output, Progress, ReaderGone, say};
use crate::quantity::counted;

/// Read every file and check its checksums; exit with 1 on damage
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb verify db")]
pub struct Verify {
    #[command(flatten)]
    database: Database,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let progress = Progress::spinner("verifying");
        let verified = self.database.read().and_then(|db| Ok(db.verify()?));
        drop(progress);
        match verified {
            Ok(read) => {
                let counts = [(read.tables, "table"), (read.blocks, "block"), (read.keys, "key"), (read.logs, "log")];
                let counts = counts.into_iter().chain((read.values > 0).then_some((read.values, "large value")));
                let counts: Vec<_> = counts.map(|(count, noun)| counted(count, noun)).collect();
                Output::report(format_args!("ok: {}", counts.join(", ")))?;
                Ok(Outcome::Done)
            }
            Err(error) if kind_of(&error) == Some(ErrorKind::Corrupt) => {
                say(format_args!("{error:#}\n`nopedb repair DIR NEW_DIR` copies what can still be read"));
                Ok(Outcome::Damaged)
            }
            Err(error) => Err(error),
        }
    }
}

/// Copy what can be read into a new database and list what was lost; exit with 1 if anything was
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb repair db db-repaired")]
pub struct Repair {
    /// The damaged database's folder, which is left as it is
    #[arg(value_hint = ValueHint::DirPath)]
    dir: PathBuf,
    /// The folder to create
    #[arg(value_hint = ValueHint::DirPath)]
    new_dir: PathBuf,
    #[command(flatten)]
    patience: Patience,
}

impl Repair {
    pub fn run(self) -> Result<Outcome> {
        let progress = Progress::spinner("repairing");
        let repaired = self.patience.retry(|| Db::repair(&self.dir, &self.new_dir))?;
        drop(progress);
        let losses: String = repaired.losses.iter().map(|loss| format!("{loss}\n")).collect();
        let (keys, new_dir) = (counted(repaired.keys, "key"), self.new_dir.display());
        let (verdict, outcome) = match repaired.losses.len() {
            0 => ("nothing was lost".into(), Outcome::Done),
            places => (format!("damage in {}", counted(places as u64, "place")), Outcome::Damaged),
        };
        match Output::report(format_args!("{losses}copied {keys} to {new_dir}; {verdict}")) {
            // The exit status still tells of losses when nobody reads the list.
            Err(error) if !error.is::<ReaderGone>() => Err(error),
            _ => Ok(outcome),
        }
    }
}

/// Make a consistent copy that opens as a database of its own
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb checkpoint db db-monday")]
pub struct Checkpoint {
    #[command(flatten)]
    database: Database,
    /// The folder to create
    #[arg(value_hint = ValueHint::DirPath)]
    new_dir: PathBuf,
}

impl Checkpoint {
    pub fn run(self) -> Result<()> {
        let _progress = Progress::spinner("copying");
        Ok(self.database.read()?.checkpoint(&self.new_dir)?)
    }
}

/// Make a backup or bring it up to date, copying only what it lacks
#[derive(Args)]
#[command(after_help = "Examples:\n  nopedb backup db /mnt/backups/db")]
pub struct Backup {
    #[command(flatten)]
    database: Database,
    /// A new or empty folder, or an earlier backup of this database
    #[arg(value_hint = ValueHint::DirPath)]
    dest: PathBuf,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let _progress = Progress::spinner("copying");
        let db = self.database.read()?;
        // After a wait for the destination, the database has moved on.
        self.database.patience.retry(|| db.refresh().and_then(|()| db.backup(&self.dest)))
    }
}
