//! The calls of the suite `calls`, or each peer's nearest thing. They work on a database that a
//! [`Store`](super::Store) has loaded.

mod fjall;
mod nopedb;
mod rocksdb;

use std::path::Path;

use anyhow::{Result, bail};

use super::{Engine, Settings};

/// The peers' `retain` writes its deletes in batches of this many, as nopedb's does.
const RETAIN_BATCH: usize = 4096;

pub fn open(engine: Engine, folder: &Path, settings: &Settings) -> Result<Box<dyn Calls>> {
    match engine {
        Engine::Nopedb => Ok(Box::new(super::nopedb::open_db(folder, settings)?)),
        Engine::Rocksdb => rocksdb::open(folder, settings),
        Engine::Fjall => fjall::open(folder, settings),
        _ => bail!("{} is not in this suite", engine.name()),
    }
}

pub trait Calls: Sync {
    fn len(&self) -> Result<u64>;

    /// The digest of all keys.
    fn keys(&self) -> Result<u64>;

    /// About how many bytes the keys from `from` to `until` take.
    fn estimate_bytes(&self, _from: &[u8], _until: &[u8]) -> Result<u64> {
        bail!("no estimates for ranges")
    }

    /// The digest of the first key at or after each of the ascending `targets`, by one iterator if it can seek.
    fn seek_each(&self, targets: &[Vec<u8>]) -> Result<u64>;

    /// The digest of the `limit` rows after `key`.
    fn page_after(&self, key: &[u8], limit: usize) -> Result<u64>;

    /// Begins a transaction, has two keys trade their values, and commits.
    fn trade(&self, keys: [&[u8]; 2]) -> Result<()>;

    /// Returns how many rows it has removed. The peers' may remove a row that was just rewritten.
    fn retain(&self, keep: fn(&[u8]) -> bool) -> Result<u64>;
}
