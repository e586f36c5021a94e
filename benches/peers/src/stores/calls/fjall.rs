use std::ops::Bound::{Excluded, Unbounded};
use std::path::Path;

use anyhow::{Context, Result};
use fjall::{Guard, Keyspace, OptimisticTxDatabase, Readable};

use super::{Calls, RETAIN_BATCH};
use crate::digest;
use crate::stores::Settings;
use crate::stores::fjall::{digest_rows, keyspace_options, open_transactional};

struct Fjall {
    rows: Keyspace,
    db: OptimisticTxDatabase,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Calls>> {
    let db = open_transactional(folder, settings)?;
    let rows = db.inner().keyspace("default", || keyspace_options(settings))?;
    Ok(Box::new(Fjall { rows, db }))
}

impl Calls for Fjall {
    fn len(&self) -> Result<u64> {
        Ok(self.rows.len()? as u64)
    }

    fn keys(&self) -> Result<u64> {
        self.rows.iter().try_fold(0, |sum, row| Ok(digest::then(sum, digest::of(&row.key()?))))
    }

    /// fjall's iterators cannot seek.
    fn seek_each(&self, targets: &[Vec<u8>]) -> Result<u64> {
        targets.iter().try_fold(0, |sum, target| {
            let key = self.rows.range(&target[..]..).next().map(Guard::key).transpose()?;
            Ok(digest::then(sum, digest::found(key.as_deref())))
        })
    }

    fn page_after(&self, key: &[u8], limit: usize) -> Result<u64> {
        digest_rows(self.rows.range::<&[u8], _>((Excluded(key), Unbounded)), limit)
    }

    fn trade(&self, [a, b]: [&[u8]; 2]) -> Result<()> {
        let mut tx = self.db.write_tx()?;
        let (of_a, of_b) = tx.get(&self.rows, a)?.zip(tx.get(&self.rows, b)?).context("a row is missing")?;
        tx.insert(&self.rows, a, of_b);
        tx.insert(&self.rows, b, of_a);
        Ok(tx.commit()??)
    }

    fn retain(&self, keep: fn(&[u8]) -> bool) -> Result<u64> {
        let (mut batch, mut removed) = (self.db.inner().batch(), 0);
        for row in self.rows.iter() {
            let key = row.key()?;
            if !keep(&key) {
                batch.remove(&self.rows, key);
                removed += 1;
                if batch.len() == RETAIN_BATCH {
                    std::mem::replace(&mut batch, self.db.inner().batch()).commit()?;
                }
            }
        }
        batch.commit()?;
        Ok(removed)
    }
}
