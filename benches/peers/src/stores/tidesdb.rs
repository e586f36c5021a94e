use std::path::Path;

use anyhow::{Result, bail};
use self_cell::self_cell;
use tidesdb::{
    ColumnFamily, ColumnFamilyConfig, CompressionAlgorithm, Config, LogLevel, SyncMode, TidesDB, Transaction,
};

use super::{CACHED_FILTER_BYTES, Session, Settings, Span, Store, wait_until_idle};
use crate::{digest, system};

const FAMILY: &str = "rows";

self_cell! {
    struct Tides {
        owner: TidesDB,
        #[covariant]
        dependent: ColumnFamily,
    }
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    // Under `SyncMode::None`, its default, a write does not survive a crash of the process.
    let config = Config::new(folder)
        .memtable_sync_mode(if settings.synced { SyncMode::Full } else { SyncMode::Interval })
        .block_cache_size(settings.cache_bytes + CACHED_FILTER_BYTES)
        .memtable_write_buffer_size(settings.write_buffer_bytes)
        .num_compaction_threads(system::cores() as i32)
        .log_level(LogLevel::Error);
    let db = TidesDB::open(config)?;
    if db.get_column_family(FAMILY).is_err() {
        let compression =
            if settings.class.compresses() { CompressionAlgorithm::Lz4 } else { CompressionAlgorithm::None };
        db.create_column_family(FAMILY, ColumnFamilyConfig::new().compression_algorithm(compression))?;
    }
    Ok(Box::new(Tides::try_new(db, |db| db.get_column_family(FAMILY))?))
}

impl Store for Tides {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(TidesSession { db: self.borrow_owner(), family: self.borrow_dependent(), reading: None })
    }

    fn settle(&self) -> Result<()> {
        let (db, family) = (self.borrow_owner(), self.borrow_dependent());
        db.flush_memtable()?;
        wait_until_idle(|| Ok(family.is_compacting() || db.get_db_stats()?.compaction_pending_count > 0))
    }

    fn compact(&self) -> Result<()> {
        self.settle()?;
        // No key is less than this one.
        Ok(self.borrow_dependent().compact_range(Some(&[0]), None)?)
    }
}

type Rows<'a> = Option<tidesdb::Iterator<'a>>;

self_cell! {
    /// A transaction that only reads, and its iterator once a scan has needed one.
    struct Reading<'db> {
        owner: Transaction<'db>,
        #[not_covariant]
        dependent: Rows,
    }
}

struct TidesSession<'a> {
    db: &'a TidesDB,
    family: &'a ColumnFamily<'a>,
    reading: Option<Reading<'a>>,
}

impl<'a> TidesSession<'a> {
    fn reading(&mut self) -> Result<&mut Reading<'a>> {
        match &mut self.reading {
            Some(reading) => Ok(reading),
            none => Ok(none.insert(Reading::new(self.db.begin_transaction()?, |_| None))),
        }
    }
}

impl Session for TidesSession<'_> {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        let family = self.family;
        match self.reading()?.borrow_owner().get_notrack(family, key) {
            Err(error) if error.is_not_found() => Ok(digest::ABSENT),
            value => Ok(digest::of(&value?)),
        }
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        self.reading = None;
        let mut transaction = self.db.begin_transaction()?;
        for (key, value) in keys.iter().zip(values) {
            transaction.put(self.family, key, value)?;
        }
        Ok(transaction.commit()?)
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let family = self.family;
        self.reading()?.with_dependent_mut(|transaction, rows| {
            let rows = match rows {
                Some(rows) => rows,
                none => none.insert(transaction.new_iterator(family)?),
            };
            match span {
                Span::All => rows.seek_to_first()?,
                Span::From(key) => rows.seek(key)?,
                Span::BackFrom(_) | Span::Prefix(_) => bail!("TidesDB is measured only on forward scans"),
            }
            let (mut sum, mut left) = (0, limit);
            while left > 0 && rows.is_valid() {
                let (key, value) = rows.key_value()?;
                sum = digest::then_row(sum, &key, &value);
                left -= 1;
                if left > 0 {
                    rows.next()?;
                }
            }
            Ok(sum)
        })
    }
}
