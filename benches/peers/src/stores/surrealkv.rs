use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use self_cell::self_cell;
use surrealkv::{
    CompactRangeOptions, CompressionType, Durability, LSMIterator, Mode, Options, Transaction, Tree, TreeBuilder,
};
use tokio::runtime::Runtime;

use super::{CACHED_FILTER_BYTES, Session, Settings, Span, Store};
use crate::{digest, system};

/// As in the other engines. Its default of 64 KiB makes a get that misses the cache many times slower.
const BLOCK_BYTES: usize = 4 << 10;
/// A compaction writes more often than this.
const IDLE_TIME: Duration = Duration::from_millis(50);

struct Surreal {
    tree: Tree,
    runtime: Runtime,
    durability: Durability,
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let compression =
        if settings.class.compresses() { CompressionType::SnappyCompression } else { CompressionType::None };
    let options = Options::new()
        .with_path(folder.to_owned())
        .with_block_size(BLOCK_BYTES)
        .with_block_cache_capacity((settings.cache_bytes + CACHED_FILTER_BYTES) as u64)
        .with_max_memtable_size(settings.write_buffer_bytes)
        .with_compression_per_level(vec![compression])
        .with_wal_preallocation(settings.synced);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build()?;
    let tree = runtime.block_on(TreeBuilder::with_options(options).build_async())?;
    let durability = if settings.synced { Durability::Immediate } else { Durability::Eventual };
    Ok(Box::new(Surreal { tree, runtime, durability }))
}

impl Drop for Surreal {
    fn drop(&mut self) {
        self.runtime.block_on(self.tree.close()).expect("SurrealKV could not close");
    }
}

impl Store for Surreal {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(SurrealSession { store: self, reading: None })
    }

    /// SurrealKV does not tell whether it is compacting, so this waits until the process has stopped writing.
    fn settle(&self) -> Result<()> {
        let flush_only = CompactRangeOptions { target_level: Some(0), ..CompactRangeOptions::default() };
        self.tree.compact_range(None, None, &flush_only)?;
        loop {
            let written = system::bytes_written()?;
            std::thread::sleep(IDLE_TIME);
            if system::bytes_written()? == written {
                return Ok(());
            }
        }
    }

    fn compact(&self) -> Result<()> {
        Ok(self.tree.compact_range(None, None, &CompactRangeOptions::default())?)
    }
}

type Rows<'a> = Option<Box<dyn LSMIterator + 'a>>;

self_cell! {
    /// A read transaction, and its iterator once a scan has needed one.
    struct Reading {
        owner: Transaction,
        #[not_covariant]
        dependent: Rows,
    }
}

struct SurrealSession<'a> {
    store: &'a Surreal,
    reading: Option<Reading>,
}

impl SurrealSession<'_> {
    fn reading(&mut self) -> Result<&mut Reading> {
        match &mut self.reading {
            Some(reading) => Ok(reading),
            none => Ok(none.insert(Reading::new(self.store.tree.begin_with_mode(Mode::ReadOnly)?, |_| None))),
        }
    }
}

impl Session for SurrealSession<'_> {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(self.reading()?.borrow_owner().get(key)?.as_deref()))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        self.reading = None;
        let mut transaction = self.store.tree.begin_with_mode(Mode::WriteOnly)?.with_durability(self.store.durability);
        for (&key, &value) in keys.iter().zip(values) {
            transaction.set(key, value)?;
        }
        Ok(self.store.runtime.block_on(transaction.commit())?)
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        self.reading()?.with_dependent_mut(|transaction, rows| {
            let rows = match rows {
                Some(rows) => rows,
                none => none.insert(Box::new(transaction.iter()?)),
            };
            let mut is_valid = match span {
                Span::All => rows.seek_first()?,
                Span::From(key) => rows.seek(key)?,
                Span::BackFrom(_) | Span::Prefix(_) => bail!("SurrealKV is measured only on forward scans"),
            };
            let (mut sum, mut left) = (0, limit);
            while is_valid {
                sum = digest::then_row(sum, rows.key().user_key(), &rows.value_ref()?);
                left -= 1;
                is_valid = left > 0 && rows.next()?;
            }
            Ok(sum)
        })
    }
}
