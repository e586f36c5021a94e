use std::path::Path;

use anyhow::Result;
use fjall::config::{CompressionPolicy, HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{
    AbstractTree, CompressionType, Database, Guard, Keyspace, KeyspaceCreateOptions, KvSeparationOptions,
    OptimisticTxDatabase, OwnedWriteBatch, PersistMode, Readable,
};

use super::{
    Class, RowSink, Session, Settings, Span, Store, background_threads, keyspace_of, runs_in_levels, wait_until_idle,
};
use crate::digest;

/// Only `transact` goes through the transactional layer.
struct Fjall {
    keyspaces: Vec<Keyspace>,
    db: Database,
    transactional: OptimisticTxDatabase,
    synced: bool,
}

pub fn keyspace_options(settings: &Settings) -> KeyspaceCreateOptions {
    // By default, the filters and indexes of fjall's deeper levels compete with data for the cache. The other
    // engines keep theirs outside it. Only blocks that are not partitioned can be pinned whole.
    let mut options = KeyspaceCreateOptions::default()
        .max_memtable_size(settings.write_buffer_bytes as u64)
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        .index_block_partitioning_policy(PartitioningPolicy::all(false));
    let mut separation = KvSeparationOptions::default();
    if settings.class == Class::Tuned {
        options = options
            .data_block_compression_policy(CompressionPolicy::disabled())
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33));
        separation = separation.compression(CompressionType::None);
    }
    options.with_kv_separation(settings.separate_values.then_some(separation))
}

pub fn open_transactional(folder: &Path, settings: &Settings) -> Result<OptimisticTxDatabase> {
    let builder = OptimisticTxDatabase::builder(folder).cache_size(settings.cache_bytes as u64);
    Ok(builder.worker_threads(background_threads()).open()?)
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let transactional = open_transactional(folder, settings)?;
    let db = transactional.inner().clone();
    let keyspaces = settings.keyspace_names().map(|name| db.keyspace(&name, || keyspace_options(settings)));
    let keyspaces = keyspaces.collect::<Result<_, _>>()?;
    Ok(Box::new(Fjall { keyspaces, db, transactional, synced: settings.synced }))
}

pub fn open_with_defaults(folder: &Path) -> Result<Box<dyn Store>> {
    let transactional = OptimisticTxDatabase::builder(folder).open()?;
    let db = transactional.inner().clone();
    let keyspaces = vec![db.keyspace("default", KeyspaceCreateOptions::default)?];
    Ok(Box::new(Fjall { keyspaces, db, transactional, synced: false }))
}

impl Fjall {
    fn batch(&self, capacity: usize) -> OwnedWriteBatch {
        let mode = if self.synced { PersistMode::SyncData } else { PersistMode::Buffer };
        OwnedWriteBatch::with_capacity(self.db.clone(), capacity).durability(Some(mode))
    }
}

impl Store for Fjall {
    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(self)
    }

    fn settle(&self) -> Result<()> {
        for keyspace in &self.keyspaces {
            keyspace.rotate_memtable()?;
        }
        let is_flushing = || self.keyspaces.iter().any(|keyspace| keyspace.sealed_memtable_count() > 0);
        wait_until_idle(|| Ok(is_flushing() || self.db.active_compactions() > 0))
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.persist(PersistMode::SyncData)?)
    }

    fn ingest(&self, source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        let mut ingestion = self.keyspaces[0].start_ingestion()?;
        source(&mut |key, value| Ok(ingestion.write(key, value)?))?;
        Ok(ingestion.finish()?)
    }

    /// fjall has no range deletion, so this removes each key.
    fn delete_range(&self, from: &[u8], until: &[u8]) -> Result<()> {
        let mut batch = self.batch(0);
        for row in self.keyspaces[0].range(from..until) {
            batch.remove(&self.keyspaces[0], row.key()?);
        }
        Ok(batch.commit()?)
    }

    fn compact(&self) -> Result<()> {
        Ok(self.keyspaces.iter().try_for_each(Keyspace::major_compact)?)
    }

    fn run_count(&self) -> Result<u64> {
        let tree = &self.keyspaces[0].tree;
        runs_in_levels(|level| {
            Ok(if level == 0 { tree.l0_run_count() } else { tree.level_table_count(level).unwrap_or(0) } as u64)
        })
    }
}

pub fn digest_rows(rows: impl Iterator<Item = Guard>, limit: usize) -> Result<u64> {
    rows.take(limit).try_fold(0, |rows, row| {
        let (key, value) = row.into_inner()?;
        Ok(digest::then_row(rows, &key, &value))
    })
}

impl Session for &Fjall {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        Ok(digest::found(keyspace_of(&self.keyspaces, key).get(key)?.as_deref()))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = self.batch(keys.len());
        for (&key, &value) in keys.iter().zip(values) {
            batch.insert(keyspace_of(&self.keyspaces, key), key, value);
        }
        Ok(batch.commit()?)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        keyspace_of(&self.keyspaces, key).insert(key, value)?;
        if self.synced {
            self.db.persist(PersistMode::SyncData)?;
        }
        Ok(())
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let keyspace = &self.keyspaces[0];
        match span {
            Span::All => digest_rows(keyspace.iter(), limit),
            Span::From(key) => digest_rows(keyspace.range(key..), limit),
            Span::BackFrom(key) => digest_rows(keyspace.range(..=key).rev(), limit),
            Span::Prefix(prefix) => digest_rows(keyspace.prefix(prefix), limit),
        }
    }

    fn get_in_snapshot(&mut self, keys: &[&[u8]]) -> Result<u64> {
        let snapshot = self.db.snapshot();
        keys.iter().try_fold(0, |read, key| {
            Ok(digest::then(read, digest::found(snapshot.get(&self.keyspaces[0], key)?.as_deref())))
        })
    }

    fn transact(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<u64> {
        let mut transaction = self.transactional.write_tx()?;
        let mut read = 0;
        for (&key, &value) in keys.iter().zip(values) {
            read = digest::then(read, digest::found(transaction.get(&self.keyspaces[0], key)?.as_deref()));
            transaction.insert(&self.keyspaces[0], key, value);
        }
        transaction.commit()??;
        Ok(read)
    }
}
