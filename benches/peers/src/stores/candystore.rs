use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use candystore::{CandyStore, Config};

use super::{Session, Settings, Span, Store};
use crate::digest;

struct Candy {
    db: CandyStore,
    synced: bool,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    // By default it also syncs after every 128 KiB. nopedb syncs once a second.
    let config =
        Config { checkpoint_interval: Some(Duration::from_secs(1)), checkpoint_delta_bytes: None, ..Config::default() };
    Ok(Box::new(Candy { db: CandyStore::open(folder, config)?, synced: settings.synced }))
}

impl Candy {
    fn end_write(&self) -> Result<()> {
        if self.synced { self.settle() } else { Ok(()) }
    }
}

impl Store for Candy {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(self)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.checkpoint()?)
    }
}

impl Session for &Candy {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(self.db.get(key)?.as_deref()))
    }

    /// candystore has no batches, so this is not atomic.
    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        for (key, value) in keys.iter().zip(values) {
            self.db.set(key, value)?;
        }
        self.end_write()
    }

    fn scan(&mut self, _span: Span, _limit: usize) -> Result<u64> {
        bail!("no scans in key order")
    }

    fn claim(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        let won = self.db.get_or_create(key, value)?.was_created();
        self.end_write().map(|()| won)
    }
}
