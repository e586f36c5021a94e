use anyhow::{Context, Result};
use nopedb::{Db, Keyspace};

use super::Calls;
use crate::digest;

impl Calls for Db {
    fn len(&self) -> Result<u64> {
        Ok(Keyspace::len(self)?)
    }

    fn keys(&self) -> Result<u64> {
        let (mut keys, mut sum) = (self.iter().keys(), 0);
        while let Some(key) = keys.next_ref()? {
            sum = digest::then(sum, digest::of(key));
        }
        Ok(sum)
    }

    fn estimate_bytes(&self, from: &[u8], until: &[u8]) -> Result<u64> {
        Ok(self.estimate(from..until)?.bytes)
    }

    fn seek_each(&self, targets: &[Vec<u8>]) -> Result<u64> {
        let mut keys = self.iter().keys();
        targets.iter().try_fold(0, |sum, target| {
            keys.seek(target);
            Ok(digest::then(sum, digest::found(keys.next_ref()?)))
        })
    }

    fn page_after(&self, key: &[u8], limit: usize) -> Result<u64> {
        let (mut rows, mut sum) = (self.iter().after(key), 0);
        for _ in 0..limit {
            let Some((key, value)) = rows.next_ref()? else { break };
            sum = digest::then_row(sum, key, value);
        }
        Ok(sum)
    }

    fn trade(&self, [a, b]: [&[u8]; 2]) -> Result<()> {
        let tx = self.begin()?;
        let (of_a, of_b) = tx.get(a)?.zip(tx.get(b)?).context("a row is missing")?;
        tx.put(a, of_b)?;
        tx.put(b, of_a)?;
        Ok(tx.commit()?)
    }

    fn retain(&self, keep: fn(&[u8]) -> bool) -> Result<u64> {
        Ok(Keyspace::retain(self, .., |key, _| keep(key))?)
    }
}
