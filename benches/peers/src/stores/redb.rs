use std::path::Path;

use anyhow::{Result, bail};
use redb::{Database, Durability, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};

use super::{RowSink, Session, Settings, Span, Store};
use crate::digest;

type Bytes = &'static [u8];

const TABLE: TableDefinition<Bytes, Bytes> = TableDefinition::new("rows");

struct Redb {
    db: Database,
    durability: Durability,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let db = Database::builder().set_cache_size(settings.cache_bytes).create(folder.join("data.redb"))?;
    Ok(Box::new(Redb { db, durability: if settings.synced { Durability::Immediate } else { Durability::None } }))
}

impl Store for Redb {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(RedbSession { store: self, reading: None })
    }

    /// A durable commit also makes the earlier ones durable.
    fn settle(&self) -> Result<()> {
        Ok(self.db.begin_write()?.commit()?)
    }

    fn ingest(&self, source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        let mut transaction = self.db.begin_write()?;
        transaction.set_durability(self.durability)?;
        let mut table = transaction.open_table(TABLE)?;
        source(&mut |key, value| Ok(table.insert(key, value).map(drop)?))?;
        drop(table);
        Ok(transaction.commit()?)
    }
}

struct RedbSession<'a> {
    store: &'a Redb,
    reading: Option<ReadOnlyTable<Bytes, Bytes>>,
}

impl RedbSession<'_> {
    fn reading(&mut self) -> Result<&ReadOnlyTable<Bytes, Bytes>> {
        match &mut self.reading {
            Some(table) => Ok(table),
            none => Ok(none.insert(self.store.db.begin_read()?.open_table(TABLE)?)),
        }
    }
}

impl Session for RedbSession<'_> {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(ReadableTable::get(self.reading()?, key)?.as_ref().map(|value| value.value())))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        self.reading = None;
        self.store.ingest(&|sink| keys.iter().zip(values).try_for_each(|(key, value)| sink(key, value)))
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let from = match span {
            Span::All => &[],
            Span::From(key) => key,
            Span::BackFrom(_) | Span::Prefix(_) => bail!("only forward scans are timed on redb"),
        };
        ReadableTable::range(self.reading()?, from..)?.take(limit).try_fold(0, |rows, row| {
            let (key, value) = row?;
            Ok(digest::then_row(rows, key.value(), value.value()))
        })
    }
}
