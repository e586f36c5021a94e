//! RocksDB with transactions, which is another type of database.

use std::path::Path;

use anyhow::{Result, bail};
use rocksdb::{OptimisticTransactionDB, ReadOptions, WaitForCompactOptions, WriteBatchWithTransaction};

use super::rocksdb::{full_compaction, options, stop_counting_on_this_thread};
use super::{Session, Settings, Span, Store};
use crate::digest;

struct Optimistic {
    db: OptimisticTransactionDB,
    read: ReadOptions,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let db = OptimisticTransactionDB::open(&options(settings)?, folder)?;
    Ok(Box::new(Optimistic { db, read: ReadOptions::default() }))
}

impl Store for Optimistic {
    fn session(&self) -> Box<dyn Session + '_> {
        stop_counting_on_this_thread();
        Box::new(self)
    }

    fn settle(&self) -> Result<()> {
        self.db.flush()?;
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn compact(&self) -> Result<()> {
        self.db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &full_compaction());
        Ok(())
    }
}

impl Session for &Optimistic {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(self.db.get_pinned_opt(key, &self.read)?.as_deref()))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = WriteBatchWithTransaction::<true>::default();
        keys.iter().zip(values).for_each(|(key, value)| batch.put(key, value));
        Ok(self.db.write(batch)?)
    }

    fn scan(&mut self, _span: Span, _limit: usize) -> Result<u64> {
        bail!("scans are timed without transactions")
    }

    fn transact(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<u64> {
        let transaction = self.db.transaction();
        let mut read = 0;
        for (key, value) in keys.iter().zip(values) {
            let old = transaction.get_pinned_for_update_opt(key, true, &self.read)?;
            read = digest::then(read, digest::found(old.as_deref()));
            transaction.put(key, value)?;
        }
        transaction.commit()?;
        Ok(read)
    }
}
