use std::ops::Bound::{Included, Unbounded};
use std::path::Path;

use anyhow::{Context, Result};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags, RoTxn, WithTls};

use super::{RowSink, Session, Settings, Span, Store};
use crate::digest;

struct Lmdb {
    env: Env,
}

type Table<'a> = Database<'a, Bytes, Bytes>;

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    // `WRITE_MAP` would grow the file to the size of the map, and reading all that would empty the page cache.
    let flags = if settings.synced { EnvFlags::empty() } else { EnvFlags::NO_SYNC };
    // SAFETY: nothing else touches the mapped file, and this flag only puts it at risk in a power cut.
    let env = unsafe { EnvOpenOptions::new().map_size(64 << 30).flags(flags).open(folder)? };
    Ok(Box::new(Lmdb { env }))
}

impl Lmdb {
    fn table(&self) -> Result<Table<'_>> {
        let opened = self.env.open_databases_and_commit(self.env.read_txn()?, |opener, transaction| {
            opener.open_database(transaction, None).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        opened.unwrap_commit().context("LMDB has no unnamed database")
    }
}

impl Store for Lmdb {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(LmdbSession { store: self, reading: None })
    }

    fn settle(&self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }

    fn ingest(&self, source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        let table = self.table()?;
        let mut transaction = self.env.write_txn()?;
        source(&mut |key, value| Ok(table.put_with_flags(&mut transaction, PutFlags::APPEND, key, value)?))?;
        Ok(transaction.commit()?)
    }
}

struct LmdbSession<'a> {
    store: &'a Lmdb,
    reading: Option<(Table<'a>, RoTxn<'a, WithTls>)>,
}

impl<'a> LmdbSession<'a> {
    fn reading(&mut self) -> Result<&(Table<'a>, RoTxn<'a, WithTls>)> {
        match &mut self.reading {
            Some(reading) => Ok(reading),
            none => Ok(none.insert((self.store.table()?, self.store.env.read_txn()?))),
        }
    }
}

fn digest_rows<'a>(rows: impl Iterator<Item = heed::Result<(&'a [u8], &'a [u8])>>, limit: usize) -> Result<u64> {
    Ok(rows.take(limit).try_fold(0, |rows, row| row.map(|(key, value)| digest::then_row(rows, key, value)))?)
}

impl Session for LmdbSession<'_> {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        let (table, transaction) = self.reading()?;
        Ok(digest::found(table.get(transaction, key)?))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        self.reading = None;
        let table = self.store.table()?;
        let mut transaction = self.store.env.write_txn()?;
        for (key, value) in keys.iter().zip(values) {
            table.put(&mut transaction, key, value)?;
        }
        Ok(transaction.commit()?)
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let (table, transaction) = self.reading()?;
        match span {
            Span::All => digest_rows(table.iter(transaction)?, limit),
            Span::From(key) => digest_rows(table.range(transaction, &(Included(key), Unbounded))?, limit),
            Span::BackFrom(key) => digest_rows(table.rev_range(transaction, &(Unbounded, Included(key)))?, limit),
            Span::Prefix(prefix) => digest_rows(table.prefix_iter(transaction, prefix)?, limit),
        }
    }
}
