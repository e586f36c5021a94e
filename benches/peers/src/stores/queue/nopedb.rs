use std::path::Path;

use anyhow::Result;
use nopedb::{Db, Keyspace};

use super::{ELSEWHERE, Queue};
use crate::digest;
use crate::stores::{Settings, open_db};

pub struct Nopedb {
    elsewhere: Keyspace,
    db: Db,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Nopedb> {
    let db = open_db(folder, settings)?;
    Ok(Nopedb { elsewhere: db.keyspace(ELSEWHERE)?, db })
}

impl Queue for Nopedb {
    fn push(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put(key, value)?)
    }

    fn pop(&self) -> Result<Option<u64>> {
        Ok(self.db.pop_first()?.map(|(key, value)| digest::then_row(0, &key, &value)))
    }

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.elsewhere.put(key, value)?)
    }
}
