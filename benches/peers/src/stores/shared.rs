//! A writer that others read and back up: nopedb, and RocksDB with its secondary instance and backup engine.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rocksdb::backup::{BackupEngine, BackupEngineOptions, RestoreOptions};
use rocksdb::{DB, Env, WaitForCompactOptions, WriteBatch};

use super::{Engine, Settings};
use crate::{digest, system};

pub trait Reader {
    fn get(&self, key: &[u8]) -> Result<u64>;

    /// Moves on to the writer's latest state.
    fn refresh(&self) -> Result<()>;
}

pub trait Writer {
    /// The handle that writes.
    fn own(&self) -> &dyn Reader;

    fn write_batch(&self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()>;

    fn flush(&self) -> Result<()>;

    /// Flushes, then waits until no background work is due.
    fn settle(&self) -> Result<()>;

    fn open_reader(&self) -> Result<Box<dyn Reader>>;

    /// Makes a durable backup, and removes what only the one before needed. nopedb never flushes for it.
    fn back_up(&mut self, may_flush: bool) -> Result<()>;

    fn open_backup(&mut self) -> Result<Box<dyn Reader>>;
}

/// The database, its backup and whatever else it needs all go in `parent`.
pub fn open_writer(engine: Engine, parent: &Path, settings: &Settings) -> Result<Box<dyn Writer>> {
    let (parent, folder) = (parent.to_owned(), parent.join("db"));
    if engine == Engine::Nopedb {
        let options = super::nopedb::options(settings);
        return Ok(Box::new(Nopedb { db: options.open(folder)?, options, parent }));
    }
    super::rocksdb::stop_counting_on_this_thread();
    let options = super::rocksdb::options(settings)?;
    let mut backup_options = BackupEngineOptions::new(parent.join("backup"))?;
    backup_options.set_max_background_operations(system::cores() as i32);
    let backups = BackupEngine::open(&backup_options, &Env::new()?)?;
    Ok(Box::new(Rocks { db: DB::open(&options, folder)?, backups, settings: *settings, parent }))
}

impl Reader for nopedb::Db {
    fn get(&self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(nopedb::Keyspace::get(self, key)?.as_deref()))
    }

    fn refresh(&self) -> Result<()> {
        Ok(self.refresh()?)
    }
}

impl Reader for DB {
    fn get(&self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(self.get_pinned(key)?.as_deref()))
    }

    fn refresh(&self) -> Result<()> {
        Ok(self.try_catch_up_with_primary()?)
    }
}

struct Nopedb {
    db: nopedb::Db,
    options: nopedb::Options,
    parent: PathBuf,
}

impl Writer for Nopedb {
    fn own(&self) -> &dyn Reader {
        &self.db
    }

    fn write_batch(&self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = nopedb::Batch::new();
        keys.iter().zip(values).for_each(|(key, value)| batch.put(key, value));
        Ok(self.db.write(batch)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.flush().and_then(|()| self.db.wait_idle())?)
    }

    fn open_reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.options.clone().read_only(true).open(self.parent.join("db"))?))
    }

    fn back_up(&mut self, _may_flush: bool) -> Result<()> {
        Ok(self.db.backup(self.parent.join("backup"))?)
    }

    fn open_backup(&mut self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.options.clone().read_only(true).open(self.parent.join("backup"))?))
    }
}

struct Rocks {
    db: DB,
    backups: BackupEngine,
    settings: Settings,
    parent: PathBuf,
}

impl Writer for Rocks {
    fn own(&self) -> &dyn Reader {
        &self.db
    }

    fn write_batch(&self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = WriteBatch::default();
        keys.iter().zip(values).for_each(|(key, value)| batch.put(key, value));
        Ok(self.db.write(batch)?)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn settle(&self) -> Result<()> {
        let mut wait = WaitForCompactOptions::default();
        wait.set_flush(true);
        Ok(self.db.wait_for_compact(&wait)?)
    }

    fn open_reader(&self) -> Result<Box<dyn Reader>> {
        let options = super::rocksdb::options(&self.settings)?;
        Ok(Box::new(DB::open_as_secondary(&options, self.parent.join("db"), self.parent.join("secondary"))?))
    }

    fn back_up(&mut self, may_flush: bool) -> Result<()> {
        self.backups.create_new_backup_flush(&self.db, may_flush)?;
        Ok(self.backups.purge_old_backups(1)?)
    }

    fn open_backup(&mut self) -> Result<Box<dyn Reader>> {
        let restored = self.parent.join("restored");
        self.backups.restore_from_latest_backup(&restored, &restored, &RestoreOptions::default())?;
        Ok(Box::new(DB::open(&super::rocksdb::options(&self.settings)?, restored)?))
    }
}
