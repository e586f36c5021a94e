use std::path::Path;

use anyhow::Result;
use fjall::{Keyspace, OptimisticTxDatabase};

use super::{ELSEWHERE, Peer};
use crate::digest;
use crate::stores::Settings;
use crate::stores::fjall::{keyspace_options, open_transactional};

pub struct Fjall {
    rows: Keyspace,
    elsewhere: Keyspace,
    _db: OptimisticTxDatabase,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Fjall> {
    let db = open_transactional(folder, settings)?;
    let keyspace = |name| db.inner().keyspace(name, || keyspace_options(settings));
    Ok(Fjall { rows: keyspace("default")?, elsewhere: keyspace(ELSEWHERE)?, _db: db })
}

impl Peer for Fjall {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.rows.insert(key, value)?)
    }

    fn take_from(&self, cursor: &mut Vec<u8>) -> Result<Option<u64>> {
        let Some(row) = self.rows.range(&cursor[..]..).next() else { return Ok(None) };
        let (key, value) = row.into_inner()?;
        key[..].clone_into(cursor);
        self.rows.remove(key)?;
        Ok(Some(digest::then_row(0, cursor, &value)))
    }

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.elsewhere.insert(key, value)?)
    }
}
