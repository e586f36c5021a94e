//! Counters: nopedb's atomic calls, and RocksDB's merge operator.

use std::path::Path;

use anyhow::{Context, Result};
use nopedb::Db;
use rocksdb::{DB, IngestExternalFileOptions, Options, ReadOptions, SstFileWriter, WriteOptions};

use super::Settings;
use super::rocksdb::{options, stop_counting_on_this_thread};

const ONE: [u8; 8] = 1u64.to_le_bytes();

pub trait Counters: Sync {
    /// Call on each thread before its work.
    fn prepare_thread(&self) {}

    fn add_one(&self, key: &[u8]) -> Result<()>;

    /// An absent key counts as 0.
    fn count(&self, key: &[u8]) -> Result<u64>;

    /// Stores a count of 1 under each of the sorted keys, bypassing the log.
    fn load(&self, keys: &mut dyn Iterator<Item = Vec<u8>>) -> Result<()>;

    /// Flushes, then waits until no background work is due.
    fn settle(&self) -> Result<()>;
}

/// How a count is raised.
#[derive(Clone, Copy)]
pub enum Method {
    Increment,
    Update,
    /// A get and a `compare_and_swap`, until one succeeds.
    Swap,
    Transaction,
    /// RocksDB's own `uint64add`. A write folds a key's operands once its memtable has this many; 0 for never.
    Merge {
        max_successive: usize,
    },
}

impl Method {
    pub fn open(self, folder: &Path, settings: &Settings) -> Result<Box<dyn Counters>> {
        let Self::Merge { max_successive } = self else {
            return Ok(Box::new(Nopedb { db: super::nopedb::open_db(folder, settings)?, method: self }));
        };
        let merging = format!("merge_operator=uint64add;max_successive_merges={max_successive}");
        let options = options(settings)?.get_options_from_string(merging)?;
        let mut write = WriteOptions::default();
        write.set_sync(settings.synced);
        Ok(Box::new(Rocks { db: DB::open(&options, folder)?, options, read: ReadOptions::default(), write }))
    }
}

struct Nopedb {
    db: Db,
    method: Method,
}

/// Anything but a count reads as 0, which the caller's check then finds wrong.
fn parse(text: Option<&[u8]>) -> u64 {
    text.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).unwrap_or(0)
}

fn next(old: Option<&[u8]>) -> Vec<u8> {
    (parse(old) + 1).to_string().into_bytes()
}

impl Counters for Nopedb {
    fn add_one(&self, key: &[u8]) -> Result<()> {
        let db = &self.db;
        match self.method {
            Method::Increment => drop(db.increment(key, 1)?),
            Method::Update => drop(db.update(key, |old| Some(next(old)))?),
            Method::Swap => loop {
                let old = db.get(key)?;
                if db.compare_and_swap(key, old.as_ref(), Some(next(old.as_deref())))? {
                    break;
                }
            },
            Method::Transaction => {
                db.transaction(|tx| tx.get(key).and_then(|old| tx.put(key, next(old.as_deref()))))?
            }
            Method::Merge { .. } => unreachable!("that opens RocksDB"),
        }
        Ok(())
    }

    fn count(&self, key: &[u8]) -> Result<u64> {
        Ok(parse(self.db.get(key)?.as_deref()))
    }

    fn load(&self, keys: &mut dyn Iterator<Item = Vec<u8>>) -> Result<()> {
        Ok(self.db.ingest(keys.map(|key| (key, "1"))).map(drop)?)
    }

    fn settle(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.db.wait_idle()?)
    }
}

struct Rocks {
    db: DB,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
}

impl Counters for Rocks {
    fn prepare_thread(&self) {
        stop_counting_on_this_thread();
    }

    fn add_one(&self, key: &[u8]) -> Result<()> {
        Ok(self.db.merge_opt(key, ONE, &self.write)?)
    }

    fn count(&self, key: &[u8]) -> Result<u64> {
        let Some(value) = self.db.get_pinned_opt(key, &self.read)? else { return Ok(0) };
        Ok(u64::from_le_bytes(*value.as_array().context("a count is not 8 bytes")?))
    }

    fn load(&self, keys: &mut dyn Iterator<Item = Vec<u8>>) -> Result<()> {
        // In tables of about the size that a compaction would make.
        const KEYS_PER_TABLE: usize = 2_500_000;
        let (path, mut keys) = (self.db.path().join("ingested"), keys.peekable());
        let mut ingestion = IngestExternalFileOptions::default();
        ingestion.set_move_files(true);
        while keys.peek().is_some() {
            let mut writer = SstFileWriter::create(&self.options);
            writer.open(&path)?;
            keys.by_ref().take(KEYS_PER_TABLE).try_for_each(|key| writer.put(key, ONE))?;
            writer.finish()?;
            self.db.ingest_external_file_opts(&ingestion, vec![&path])?;
        }
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        let mut wait = rocksdb::WaitForCompactOptions::default();
        wait.set_flush(true);
        Ok(self.db.wait_for_compact(&wait)?)
    }
}
