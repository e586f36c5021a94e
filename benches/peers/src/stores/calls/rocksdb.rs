use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::{ColumnFamilyDescriptor, DB, OptimisticTransactionDB, Range, WriteBatchWithTransaction};

use super::{Calls, RETAIN_BATCH};
use crate::digest;
use crate::stores::Settings;
use crate::stores::rocksdb::{options, stop_counting_on_this_thread};

struct Rocks {
    db: OptimisticTransactionDB,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Calls>> {
    stop_counting_on_this_thread();
    // A queue may have added a column family, and RocksDB opens all or none.
    let options = options(settings)?;
    let families =
        DB::list_cf(&options, folder)?.into_iter().map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
    let db = OptimisticTransactionDB::open_cf_descriptors(&options, folder, families)?;
    Ok(Box::new(Rocks { db }))
}

impl Rocks {
    fn each_key(&self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut rows = self.db.raw_iterator();
        rows.seek_to_first();
        while let Some(key) = rows.key() {
            each(key)?;
            rows.next();
        }
        Ok(rows.status()?)
    }

    fn fold_keys(&self, add: impl Fn(u64, &[u8]) -> u64) -> Result<u64> {
        let mut sum = 0;
        self.each_key(|key| {
            sum = add(sum, key);
            Ok(())
        })?;
        Ok(sum)
    }
}

impl Calls for Rocks {
    fn len(&self) -> Result<u64> {
        self.fold_keys(|count, _| count + 1)
    }

    fn keys(&self) -> Result<u64> {
        self.fold_keys(|sum, key| digest::then(sum, digest::of(key)))
    }

    fn estimate_bytes(&self, from: &[u8], until: &[u8]) -> Result<u64> {
        Ok(self.db.get_approximate_sizes(&[Range::new(from, until)])[0])
    }

    fn seek_each(&self, targets: &[Vec<u8>]) -> Result<u64> {
        let mut rows = self.db.raw_iterator();
        Ok(targets.iter().fold(0, |sum, target| {
            rows.seek(target);
            digest::then(sum, digest::found(rows.key()))
        }))
    }

    fn page_after(&self, key: &[u8], limit: usize) -> Result<u64> {
        let (mut rows, mut sum) = (self.db.raw_iterator(), 0);
        rows.seek([key, &[0]].concat());
        for _ in 0..limit {
            let Some((key, value)) = rows.item() else { break };
            sum = digest::then_row(sum, key, value);
            rows.next();
        }
        Ok(sum)
    }

    fn trade(&self, [a, b]: [&[u8]; 2]) -> Result<()> {
        let tx = self.db.transaction();
        let (of_a, of_b) = tx.get_for_update(a, true)?.zip(tx.get_for_update(b, true)?).context("a row is missing")?;
        tx.put(a, of_b)?;
        tx.put(b, of_a)?;
        Ok(tx.commit()?)
    }

    fn retain(&self, keep: fn(&[u8]) -> bool) -> Result<u64> {
        let (mut batch, mut removed) = (WriteBatchWithTransaction::<true>::default(), 0);
        self.each_key(|key| {
            if !keep(key) {
                batch.delete(key);
                removed += 1;
                if batch.len() == RETAIN_BATCH {
                    self.db.write(std::mem::take(&mut batch))?;
                }
            }
            Ok(())
        })?;
        self.db.write(batch)?;
        Ok(removed)
    }
}
