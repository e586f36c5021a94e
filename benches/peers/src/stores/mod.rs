//! One interface over every engine. Reads return digests of their answers.

pub mod calls;
#[cfg(feature = "newer-peers")]
mod candystore;
pub mod counters;
mod fjall;
mod lmdb;
mod nopedb;
pub mod queue;
mod redb;
mod rocksdb;
mod rocksdb_optimistic;
pub mod shared;
#[cfg(feature = "newer-peers")]
mod surrealkv;
#[cfg(feature = "newer-peers")]
mod tidesdb;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub use self::nopedb::{open_db, open_sharing};
pub use self::rocksdb::options as rocksdb_options;
use crate::{digest, system};

/// The most keys in one call of `get_many` or `claim_many`.
pub const MANY: usize = 64;

/// Long enough that no row expires during a run.
pub const LONG_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);

/// SurrealKV and TidesDB keep filters and indexes in their caches, which are this much larger for it.
#[cfg(feature = "newer-peers")]
const CACHED_FILTER_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Engine {
    Nopedb,
    Rocksdb,
    Fjall,
    Lmdb,
    Redb,
    Candystore,
    Surrealkv,
    Tidesdb,
}

impl Engine {
    /// nopedb, and the peers that most suites have.
    pub const LSMS: [Self; 3] = [Self::Nopedb, Self::Rocksdb, Self::Fjall];
    pub const B_TREES: [Self; 2] = [Self::Lmdb, Self::Redb];
    pub const NEWER: [Self; 3] = [Self::Candystore, Self::Surrealkv, Self::Tidesdb];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nopedb => "nopedb",
            Self::Rocksdb => "RocksDB",
            Self::Fjall => "fjall",
            Self::Lmdb => "LMDB",
            Self::Redb => "redb",
            Self::Candystore => "candystore",
            Self::Surrealkv => "SurrealKV",
            Self::Tidesdb => "TidesDB",
        }
    }

    /// Whether a write can reach the operating system alone, and be safe from a crash of the process. A B-tree's cannot.
    pub fn has_log(self) -> bool {
        !Self::B_TREES.contains(&self)
    }

    /// Whether it reads through the operating system's cache alone.
    pub fn needs_page_cache(self) -> bool {
        !self.has_log() || self == Self::Candystore
    }

    pub fn can_scan(self) -> bool {
        self != Self::Candystore
    }

    /// Whether the engine is also measured after a full compaction, and given its better figure. Settling often
    /// merges nopedb to one run, but leaves these their levels.
    pub fn gets_full_compaction(self) -> bool {
        matches!(self, Self::Rocksdb | Self::Fjall | Self::Surrealkv | Self::Tidesdb)
    }

    pub fn open(self, folder: &Path, settings: &Settings) -> Result<Box<dyn Store>> {
        std::fs::create_dir_all(folder)?;
        match self {
            Self::Nopedb => nopedb::open(folder, settings),
            Self::Rocksdb if settings.transactions => rocksdb_optimistic::open(folder, settings),
            Self::Rocksdb => rocksdb::open(folder, settings),
            Self::Fjall => fjall::open(folder, settings),
            Self::Lmdb => lmdb::open(folder, settings),
            Self::Redb => redb::open(folder, settings),
            #[cfg(feature = "newer-peers")]
            Self::Candystore => candystore::open(folder, settings),
            #[cfg(feature = "newer-peers")]
            Self::Surrealkv => surrealkv::open(folder, settings),
            #[cfg(feature = "newer-peers")]
            Self::Tidesdb => tidesdb::open(folder, settings),
            #[cfg(not(feature = "newer-peers"))]
            _ => bail!("{} needs the feature newer-peers", self.name()),
        }
        .with_context(|| format!("opening {} in {}", self.name(), folder.display()))
    }

    /// Opens with no option set.
    pub fn open_with_defaults(self, folder: &Path) -> Result<Box<dyn Store>> {
        match self {
            Self::Nopedb => nopedb::open_with_defaults(folder),
            Self::Rocksdb => rocksdb::open_with_defaults(folder),
            Self::Fjall => fjall::open_with_defaults(folder),
            _ => bail!("{} is not measured with its defaults", self.name()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Class {
    /// A 32 MiB cache, with compression
    Small,
    /// A 2 GiB cache, and the peers set for speed
    Tuned,
}

impl Class {
    pub const ALL: [Self; 2] = [Self::Small, Self::Tuned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Small => "small",
            Self::Tuned => "tuned",
        }
    }

    /// Whether the peers compress. nopedb always does, so sizes can be compared only in such a class.
    pub fn compresses(self) -> bool {
        self == Self::Small
    }
}

/// A kind of filter and its stored bits a key.
#[derive(Clone, Copy)]
pub enum Filter {
    Bloom(f64),
    Ribbon(f64),
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub class: Class,
    pub cache_bytes: usize,
    /// Table and level sizes follow from it.
    pub write_buffer_bytes: usize,
    pub filter: Filter,
    /// Whether a write waits for the device, and not just for the operating system.
    pub synced: bool,
    /// A power of two. A key's last byte chooses its keyspace.
    pub keyspaces: usize,
    pub time_to_live: Option<Duration>,
    pub transactions: bool,
    /// Whether the peers keep values in files of their own.
    pub separate_values: bool,
    /// Whether nopedb and RocksDB compress with zstd and a dictionary.
    pub zstd: bool,
}

impl Settings {
    pub fn new(class: Class) -> Self {
        Self {
            class,
            cache_bytes: if class == Class::Tuned { 2 << 30 } else { 32 << 20 },
            write_buffer_bytes: 64 << 20,
            filter: Filter::Bloom(10.0),
            synced: false,
            keyspaces: 1,
            time_to_live: None,
            transactions: false,
            separate_values: false,
            zstd: false,
        }
    }

    fn keyspace_names(&self) -> impl Iterator<Item = String> {
        std::iter::once("default".to_owned()).chain((1..self.keyspaces).map(|number| format!("space{number}")))
    }
}

/// For RocksDB and fjall. Each keeps one thread for flushes, so this lets it compact on every core.
fn background_threads() -> usize {
    system::cores() + 1
}

/// For an engine with no call that waits for compaction: polls until it has been idle three times in a row.
fn wait_until_idle(is_busy: impl Fn() -> Result<bool>) -> Result<()> {
    let mut idle_polls = 0;
    while idle_polls < 3 {
        std::thread::sleep(Duration::from_millis(1));
        idle_polls = if is_busy()? { 0 } else { idle_polls + 1 };
    }
    Ok(())
}

/// RocksDB and fjall have seven levels. Each table of the first is a run, and so is each other level that has any.
fn runs_in_levels(tables_in: impl Fn(usize) -> Result<u64>) -> Result<u64> {
    (1..7).try_fold(tables_in(0)?, |runs, level| Ok(runs + tables_in(level)?.min(1)))
}

#[inline]
fn keyspace_of<'a, T>(keyspaces: &'a [T], key: &[u8]) -> &'a T {
    &keyspaces[usize::from(key.last().copied().unwrap_or(0)) & (keyspaces.len() - 1)]
}

#[derive(Clone, Copy)]
pub enum Span<'a> {
    All,
    /// Forward from a key, inclusive.
    From(&'a [u8]),
    /// Backward from a key, inclusive.
    BackFrom(&'a [u8]),
    Prefix(&'a [u8]),
}

/// Takes a key and its value.
pub type RowSink<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

/// An open database. Dropping it closes it.
pub trait Store: Send + Sync {
    fn session(&self) -> Box<dyn Session + '_>;

    /// Flushes, then waits until no background work is due. Forces no compaction.
    fn settle(&self) -> Result<()>;

    /// Puts every write so far on the device.
    fn sync(&self) -> Result<()> {
        bail!("no separate sync")
    }

    /// A put that waits for the device, whatever the settings say.
    fn put_synced(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.session().put(key, value).and_then(|()| self.sync())
    }

    /// Stores, bypassing the log, the rows that `source` hands out. The peers need them sorted.
    fn ingest(&self, _source: &dyn Fn(&mut RowSink) -> Result<()>) -> Result<()> {
        bail!("no bulk load")
    }

    fn delete_range(&self, _from: &[u8], _until: &[u8]) -> Result<()> {
        bail!("no range deletion")
    }

    fn checkpoint(&self, _to: &Path) -> Result<()> {
        bail!("no checkpoints")
    }

    /// Rewrites every table into one sorted run.
    fn compact(&self) -> Result<()> {
        bail!("no full compaction")
    }

    fn table_count(&self) -> Result<u64> {
        bail!("no count of tables")
    }

    /// The sorted runs that a read may have to look in.
    fn run_count(&self) -> Result<u64> {
        bail!("no count of runs")
    }

    fn filter_bytes(&self) -> Result<u64> {
        bail!("no count of filter bytes")
    }

    /// Memory held by filters and indexes, outside the cache.
    fn resident_bytes(&self) -> Result<u64> {
        bail!("no count of resident bytes")
    }

    /// nopedb's own counters, for the cases that have no peer.
    fn stats(&self) -> Result<::nopedb::Stats> {
        bail!("no counters")
    }
}

/// One thread's run of calls, through which an engine may reuse a read transaction or an iterator.
/// It sees its own writes.
pub trait Session {
    fn get(&mut self, key: &[u8]) -> Result<u64>;

    fn write_batch(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<()>;

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write_batch(&[key], &[value])
    }

    fn scan(&mut self, span: Span, limit: usize) -> Result<u64>;

    fn get_many(&mut self, keys: &[&[u8]], digests: &mut [u64]) -> Result<()> {
        for (key, digest) in keys.iter().zip(digests) {
            *digest = self.get(key)?;
        }
        Ok(())
    }

    /// Stores the key if it is absent. The peers take no lock for this, so theirs is not atomic.
    fn claim(&mut self, key: &[u8], value: &[u8]) -> Result<bool> {
        let absent = self.get(key)? == digest::ABSENT;
        if absent {
            self.put(key, value)?;
        }
        Ok(absent)
    }

    /// `claim` for distinct keys, in one write.
    fn claim_many(&mut self, keys: &[&[u8]], values: &[&[u8]]) -> Result<Vec<bool>> {
        let mut digests = [0; MANY];
        self.get_many(keys, &mut digests)?;
        let won: Vec<bool> = digests[..keys.len()].iter().map(|&found| found == digest::ABSENT).collect();
        let (keys, values): (Vec<_>, Vec<_>) =
            (0..keys.len()).filter(|&index| won[index]).map(|index| (keys[index], values[index])).unzip();
        self.write_batch(&keys, &values)?;
        Ok(won)
    }

    /// Replaces `old` with `new`. As with `claim`, the peers' is not atomic.
    fn swap(&mut self, key: &[u8], old: &[u8], new: &[u8]) -> Result<bool> {
        let matches = self.get(key)? == digest::of(old);
        if matches {
            self.put(key, new)?;
        }
        Ok(matches)
    }

    /// Takes a snapshot and gets each key from it.
    fn get_in_snapshot(&mut self, _keys: &[&[u8]]) -> Result<u64> {
        bail!("no snapshots")
    }

    /// In one transaction, gets each key and then overwrites it.
    fn transact(&mut self, _keys: &[&[u8]], _values: &[&[u8]]) -> Result<u64> {
        bail!("no transactions")
    }
}
