//! The state machine's folder. It holds numbered databases, of which the highest counts, and transfers under way.
//!
//! A snapshot is installed so:
//!
//! 1. It is written to a transfer folder, synced and verified.
//! 2. One rename gives it the next number. A crash before that leaves the old state, and after it the new.
//! 3. The old database is removed. The next open removes whatever a crash has left.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nopedb::{Db, Durability, Options};
use tempfile::TempDir;

const TRANSFER_PREFIX: &str = "transfer-";

#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    pub(super) options: Options,
}

#[derive(Clone, Debug)]
pub(super) struct Generation {
    number: u64,
    pub(super) db: Db,
}

/// The place of a database that is on its way in or out. Dropping it removes the files.
#[derive(Debug)]
pub(super) struct Transfer(TempDir);

impl Transfer {
    /// It does not exist at first.
    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("db")
    }
}

impl Folder {
    pub(super) fn open(path: &Path, options: Options) -> io::Result<(Self, Generation)> {
        // The Raft log has synced each write already. What a power cut takes from here is applied again.
        let folder = Self { path: std::path::absolute(path)?, options: options.durability(Durability::Logged) };
        fs::create_dir_all(path)?;
        let names = file_names(path)?;
        let current = folder.open_generation(names.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))?;
        // The database's lock now keeps other processes out. The rename must be durable before the old state goes.
        sync_folder(path)?;
        for name in names {
            if name.starts_with(TRANSFER_PREFIX) || name.parse().is_ok_and(|number: u64| number < current.number) {
                fs::remove_dir_all(path.join(name))?;
            }
        }
        Ok((folder, current))
    }

    pub(super) fn begin_transfer(&self) -> io::Result<Transfer> {
        TempDir::with_prefix_in(TRANSFER_PREFIX, &self.path).map(Transfer)
    }

    /// Step 2.
    pub(super) fn install(&self, transfer: &Transfer, old: &Generation) -> io::Result<Generation> {
        let number = old.number + 1;
        fs::rename(transfer.path(), self.path_of(number))?;
        sync_folder(&self.path)?;
        self.open_generation(number)
    }

    /// Step 3.
    pub(super) fn remove(&self, old: Generation) -> io::Result<()> {
        old.db.destroy()?;
        fs::remove_dir_all(self.path_of(old.number))
    }

    fn open_generation(&self, number: u64) -> io::Result<Generation> {
        let db = self.options.clone().create_if_missing(number == 0).open(self.path_of(number))?;
        Ok(Generation { number, db })
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.path.join(number.to_string())
    }
}

pub(super) fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
