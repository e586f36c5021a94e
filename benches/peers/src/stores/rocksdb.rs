use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::perf::{PerfStatsLevel, set_perf_stats};
use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactOptions, DB,
    DBCompressionType, DBRawIterator, DataBlockIndexType, IngestExternalFileOptions, Options, ReadOptions,
    SstFileWriter, WaitForCompactOptions, WriteBatch, WriteOptions,
};

use super::{Class, Filter, RowSink, Session, Settings, Span, Store, background_threads, keyspace_of, runs_in_levels};
use crate::{digest, system};

/// RocksDB sizes a Ribbon filter by the Bloom filter that it equals: its 14.6 stores 10 bits a key.
const RIBBON_PARAMETER_PER_BIT: f64 = 1.46;
/// As in fjall.
const MIN_BLOB_BYTES: u64 = 1 << 10;
/// RocksDB's defaults.
const ZSTD_WINDOW_BITS: i32 = -14;
const ZSTD_LEVEL: i32 = 3;
/// About as large as nopedb's.
const DICTIONARY_BYTES: i32 = 64 << 10;
/// As many as nopedb has.
const MEMTABLES: i32 = 3;
/// Spares an open the work that nopedb's leaves for later. The crate has no setters for some of these.
const QUICK_OPEN: &str = "open_files_async=true;skip_stats_update_on_db_open=true;avoid_flush_during_recovery=true";

struct Rocks {
    db: DB,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
    names: Vec<String>,
}

pub fn options(settings: &Settings) -> Result<Options> {
    let cache = Cache::new_hyper_clock_cache(settings.cache_bytes, 0);
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&cache);
    match settings.filter {
        Filter::Bloom(bits) => table.set_bloom_filter(bits, false),
        Filter::Ribbon(bits) => table.set_ribbon_filter(bits * RIBBON_PARAMETER_PER_BIT),
    }
    let mut options = Options::default().get_options_from_string(QUICK_OPEN)?;
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_write_buffer_size(settings.write_buffer_bytes);
    options.set_target_file_size_base(settings.write_buffer_bytes as u64);
    options.set_max_bytes_for_level_base(4 * settings.write_buffer_bytes as u64);
    options.set_max_write_buffer_number(MEMTABLES);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);

    options.set_max_background_jobs(background_threads() as i32);
    // nopedb also splits a large merge between the cores.
    options.set_max_subcompactions(system::cores() as u32);

    let compression = if settings.class.compresses() { DBCompressionType::Lz4 } else { DBCompressionType::None };
    options.set_compression_type(compression);
    if settings.zstd {
        options.set_compression_type(DBCompressionType::Zstd);
        options.set_compression_options(ZSTD_WINDOW_BITS, ZSTD_LEVEL, 0, DICTIONARY_BYTES);
        options.set_zstd_max_train_bytes(100 * DICTIONARY_BYTES);
    }
    if settings.class == Class::Tuned {
        table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    }
    if settings.synced {
        // A sync of a reused log need not update the file's size.
        options.set_recycle_log_file_num(MEMTABLES as usize);
    }
    if settings.separate_values {
        options.set_enable_blob_files(true);
        options.set_min_blob_size(MIN_BLOB_BYTES);
        // Without it, a blob file stays until all of it is dead.
        options.set_enable_blob_gc(true);
        options.set_blob_compression_type(compression);
        options.set_blob_cache(&cache);
    }
    options.set_block_based_table_factory(&table);
    Ok(options)
}

/// Rewrites the last level too, where files that were only moved keep the filters of a flush.
pub fn full_compaction() -> CompactOptions {
    let mut options = CompactOptions::default();
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    options
}

/// By default, each thread counts its comparisons and block reads, which nothing here looks at.
pub fn stop_counting_on_this_thread() {
    set_perf_stats(PerfStatsLevel::Disable);
}

pub fn open(folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
    let options = options(settings)?;
    let names: Vec<String> = settings.keyspace_names().collect();
    let families = names.iter().map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
    let db = if let Some(ttl) = settings.time_to_live {
        DB::open_cf_descriptors_with_ttl(&options, folder, families, ttl)?
    } else {
        DB::open_cf_descriptors(&options, folder, families)?
    };
    let mut write = WriteOptions::default();
    write.set_sync(settings.synced);
    Ok(Box::new(Rocks { db, options, read: ReadOptions::default(), write, names }))
}

pub fn open_with_defaults(folder: &Path) -> Result<Box<dyn Store>> {
    let mut options = Options::default();
    options.create_if_missing(true);
    let names = vec!["default".to_owned()];
    let db = DB::open_cf(&options, folder, &names)?;
    Ok(Box::new(Rocks { db, options, read: ReadOptions::default(), write: WriteOptions::default(), names }))
}

impl Rocks {
    fn families(&self) -> Vec<&ColumnFamily> {
        self.names.iter().map(|name| self.db.cf_handle(name).expect("opened with this family")).collect()
    }
}

impl Store for Rocks {
    fn session(&self) -> Box<dyn Session + '_> {
        stop_counting_on_this_thread();
        Box::new(RocksSession { store: self, families: self.families(), iterator: None, wrote: false })
    }

    fn settle(&self) -> Result<()> {
        let mut wait = WaitForCompactOptions::default();
        wait.set_flush(true);
        Ok(self.db.wait_for_compact(&wait)?)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.db.flush_wal(true)?)
    }

    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut write = WriteOptions::default();
        write.set_sync(true);
        Ok(self.db.put_opt(key, value, &write)?)
    }

    fn ingest(&self, source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        let path = self.db.path().join("ingested");
        let mut writer = SstFileWriter::create(&self.options);
        writer.open(&path)?;
        source(&mut |key, value| Ok(writer.put(key, value)?))?;
        writer.finish()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, vec![path])?)
    }

    fn delete_range(&self, from: &[u8], until: &[u8]) -> Result<()> {
        Ok(self.db.delete_range_cf_opt(self.families()[0], from, until, &self.write)?)
    }

    fn checkpoint(&self, to: &Path) -> Result<()> {
        Ok(Checkpoint::new(&self.db)?.create_checkpoint(to)?)
    }

    fn compact(&self) -> Result<()> {
        for family in self.families() {
            self.db.compact_range_cf_opt(family, None::<&[u8]>, None::<&[u8]>, &full_compaction());
        }
        Ok(())
    }

    fn run_count(&self) -> Result<u64> {
        runs_in_levels(|level| {
            let tables = self.db.property_value(format!("rocksdb.num-files-at-level{level}").as_str())?;
            Ok(tables.context("RocksDB reports no levels")?.parse()?)
        })
    }

    fn filter_bytes(&self) -> Result<u64> {
        let properties = self.db.property_value("rocksdb.aggregated-table-properties")?.unwrap_or_default();
        let size = properties.split("; ").find_map(|property| property.strip_prefix("filter block size="));
        Ok(size.context("RocksDB reports no filter size")?.parse()?)
    }

    fn resident_bytes(&self) -> Result<u64> {
        self.db.property_int_value("rocksdb.estimate-table-readers-mem")?.context("RocksDB reports no table memory")
    }
}

struct RocksSession<'a> {
    store: &'a Rocks,
    families: Vec<&'a ColumnFamily>,
    iterator: Option<DBRawIterator<'a>>,
    /// Whether the iterator must be refreshed before its next use.
    wrote: bool,
}

impl Session for RocksSession<'_> {
    fn get(&mut self, key: &[u8]) -> Result<u64> {
        let family = keyspace_of(&self.families, key);
        Ok(digest::found(self.store.db.get_pinned_cf_opt(family, key, &self.store.read)?.as_deref()))
    }

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let mut batch = WriteBatch::with_capacity_bytes(keys.len() * (keys[0].len() + values[0].len() + 8));
        for (key, value) in keys.iter().zip(values) {
            batch.put_cf(keyspace_of(&self.families, key), key, value);
        }
        self.wrote = true;
        Ok(self.store.db.write_opt(batch, &self.store.write)?)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.wrote = true;
        Ok(self.store.db.put_cf_opt(keyspace_of(&self.families, key), key, value, &self.store.write)?)
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64> {
        let iterator = self.iterator.get_or_insert_with(|| {
            let mut options = ReadOptions::default();
            options.fill_cache(!matches!(span, Span::All));
            self.store.db.raw_iterator_opt(options)
        });
        if std::mem::take(&mut self.wrote) {
            iterator.refresh()?;
        }
        match span {
            Span::All => iterator.seek_to_first(),
            Span::From(key) | Span::Prefix(key) => iterator.seek(key),
            Span::BackFrom(key) => iterator.seek_for_prev(key),
        }
        let mut rows = 0;
        for left in (0..limit).rev() {
            let Some((key, value)) = iterator.item() else { break };
            if matches!(span, Span::Prefix(prefix) if !key.starts_with(prefix)) {
                break;
            }
            rows = digest::then_row(rows, key, value);
            match span {
                _ if left == 0 => {}
                Span::BackFrom(_) => iterator.prev(),
                _ => iterator.next(),
            }
        }
        iterator.status()?;
        Ok(rows)
    }

    fn get_many(&mut self, keys: &[&[u8]], digests: &mut [u64]) -> Result<()> {
        let values = self.store.db.batched_multi_get_cf_opt(self.families[0], keys, false, &self.store.read);
        for (value, digest) in values.into_iter().zip(digests) {
            *digest = digest::found(value?.as_deref());
        }
        Ok(())
    }

    fn get_in_snapshot(&mut self, keys: &[&[u8]]) -> Result<u64> {
        let snapshot = self.store.db.snapshot();
        let mut options = ReadOptions::default();
        options.set_snapshot(&snapshot);
        keys.iter().try_fold(0, |read, key| {
            Ok(digest::then(read, digest::found(self.store.db.get_pinned_opt(key, &options)?.as_deref())))
        })
    }
}
