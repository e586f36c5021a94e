//! The settings that a database is opened with.

use std::fmt;
use std::sync::Arc;

use crate::compression::Compression;
use crate::env::{Env, RealEnv};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::keys::Prefix;
use crate::manifest::Settings;
use crate::resources::Resources;
use crate::values::MIN_SEPARATED_BYTES;

const WRITE_BUFFER_LIMITS: std::ops::RangeInclusive<usize> = 4 << 10..=1 << 30;

/// What has become of a write by the time it returns `Ok`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// It is on the device and survives a power cut. Concurrent writers share one sync.
    #[default]
    Synced,
    /// It is with the operating system and survives a killed process. It is synced within about a
    /// second. A power cut may take the newest writes, never an older one without them.
    Logged,
}

/// A [`Filter`] without its size; see [`Options::filter_kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// [`Filter::Bloom`].
    Bloom,
    /// [`Filter::Ribbon`].
    Ribbon,
    /// [`Filter::None`].
    None,
}

impl FilterKind {
    fn of(filter: Filter) -> Self {
        match filter {
            Filter::Bloom { .. } => Self::Bloom,
            Filter::Ribbon { .. } => Self::Ribbon,
            Filter::None => Self::None,
        }
    }

    fn with_bits(self, bits_per_key: f64) -> Filter {
        match self {
            Self::Bloom => Filter::Bloom { bits_per_key },
            Self::Ribbon => Filter::Ribbon { bits_per_key },
            Self::None => Filter::None,
        }
    }
}

/// How to open a database; made by [`Db::options`](crate::Db::options).
///
/// The database stores [`filter`](Self::filter), [`prefix_filter`](Self::prefix_filter),
/// [`compression`](Self::compression) and [`keep_changes`](Self::keep_changes), which hold until others are
/// given. The rest count for one open.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) durability: Durability,
    pub(crate) cache_size: usize,
    pub(crate) write_buffer_size: usize,
    filter_kind: Option<FilterKind>,
    bits_per_key: Option<f64>,
    pub(crate) filter_memory: Option<usize>,
    /// The outer `None` keeps the stored rule, and the inner one removes it.
    prefix_filter: Option<Option<Prefix>>,
    compression: Option<Compression>,
    pub(crate) keep_changes: Option<u64>,
    pub(crate) resources: Option<Resources>,
    pub(crate) read_only: bool,
    pub(crate) create_if_missing: bool,
    pub(crate) min_separated_bytes: usize,
    /// `None` for the real one, which must be fetched in the process that opens.
    /// Only tests change it.
    env: Option<Arc<dyn Env>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            cache_size: 64 << 20,
            write_buffer_size: 64 << 20,
            filter_kind: None,
            bits_per_key: None,
            filter_memory: None,
            prefix_filter: None,
            compression: None,
            keep_changes: None,
            read_only: false,
            create_if_missing: true,
            resources: None,
            min_separated_bytes: MIN_SEPARATED_BYTES,
            env: None,
        }
    }
}

impl Options {
    /// What a successful write has survived. Default: [`Durability::Synced`].
    /// [`Db::with_durability`](crate::Db::with_durability) gives a handle another.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The most memory for cached data blocks, taken as it fills. Default: 64 MiB.
    pub fn cache_size(self, bytes: usize) -> Self {
        Self { cache_size: bytes, ..self }
    }

    /// The size that one memtable grows to, from 4 KiB to 1 GiB. Up to three exist at once, and
    /// table sizes follow from it. Default: 64 MiB.
    pub fn write_buffer_size(self, bytes: usize) -> Self {
        Self { write_buffer_size: bytes, ..self }
    }

    /// The filter of new tables; [`compact`](crate::Db::compact) gives it to all. Its bits a key
    /// are a mean over the database. Default: as stored, and at first Bloom at 10 bits a key.
    pub fn filter(self, filter: Filter) -> Self {
        let bits_per_key = (filter != Filter::None).then(|| filter.bits_per_key());
        Self { filter_kind: Some(FilterKind::of(filter)), bits_per_key, ..self }
    }

    /// Changes only the kind of the [`filter`](Self::filter). A database that had none gets 10 bits a key.
    pub fn filter_kind(self, kind: FilterKind) -> Self {
        Self { filter_kind: Some(kind), ..self }
    }

    /// Changes only the size of the [`filter`](Self::filter). A database that had none gets a Bloom filter.
    pub fn bits_per_key(self, bits: f64) -> Self {
        Self { bits_per_key: Some(bits), ..self }
    }

    /// A cap on the memory of all filters. Past it they stay in memory and lose accuracy, and
    /// regain it when the cap is raised. Default: none.
    pub fn filter_memory(self, bytes: usize) -> Self {
        Self { filter_memory: Some(bytes), ..self }
    }

    /// Gives new tables a second filter, over key prefixes, for prefix scans; `None` ends that.
    /// Default: as stored, and at first none.
    pub fn prefix_filter(self, rule: impl Into<Option<Prefix>>) -> Self {
        Self { prefix_filter: Some(rule.into()), ..self }
    }

    /// How new data is compressed; [`compact`](crate::Db::compact) gives it to all tables. Default: as
    /// stored, and at first [`Compression::Lz4`].
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Whether writes put values of 4 KiB or more in value files, which compaction does not copy. A synced write of
    /// such a value then syncs two files, so a queue or a log of short-lived rows is better off without. Default: true.
    pub fn separate_values(self, separate: bool) -> Self {
        Self { min_separated_bytes: if separate { MIN_SEPARATED_BYTES } else { usize::MAX }, ..self }
    }

    /// Keeps at least the newest `bytes` of logs and bulk loads for [`changes_since`](crate::Db::changes_since);
    /// 0 ends that. They give way if the disk fills. Default: as stored, and at first 0.
    pub fn keep_changes(self, bytes: u64) -> Self {
        Self { keep_changes: Some(bytes), ..self }
    }

    /// Takes the cache and the memtables from a budget that other databases share.
    /// [`cache_size`](Self::cache_size) then plays no part. Default: none.
    pub fn resources(self, shared: &Resources) -> Self {
        Self { resources: Some(shared.clone()), ..self }
    }

    /// Opens without changing any byte, also while a writer has the database open, in this process or
    /// another. The handle shows every write that had returned by then, and stays at that moment until
    /// [`refresh`](crate::Db::refresh). Readers and a writer shut each other out only on systems other
    /// than 64-bit Linux and macOS. Default: false.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether a missing or empty folder becomes a new database. Default: true.
    pub fn create_if_missing(self, create_if_missing: bool) -> Self {
        Self { create_if_missing, ..self }
    }

    #[cfg(test)]
    pub(crate) fn env(self, env: Arc<dyn Env>) -> Self {
        Self { env: Some(env), ..self }
    }

    pub(crate) fn environment(&self) -> Arc<dyn Env> {
        self.env.clone().unwrap_or_else(RealEnv::shared)
    }

    /// The size that a memtable grows to, within the shared budget if there is one.
    pub(crate) fn memtable_limit(&self) -> usize {
        let shared = self.resources.as_ref().map(|resources| resources.budget.max_memtable_bytes());
        self.write_buffer_size.min(shared.unwrap_or(usize::MAX))
    }

    /// The settings that were given, and for the others those `stored`.
    pub(crate) fn settings_over(&self, stored: Settings) -> Settings {
        Settings {
            filter: self.filter_over(stored.filter),
            prefix_filter: self.prefix_filter.unwrap_or(stored.prefix_filter),
            compression: self.compression.unwrap_or(stored.compression),
        }
    }

    /// The parts of the filter that were given, and for the others those `stored`.
    fn filter_over(&self, stored: Filter) -> Filter {
        if self.filter_kind.is_none() && self.bits_per_key.is_none() {
            return stored;
        }
        let base = if stored == Filter::None { Filter::default() } else { stored };
        let kind = self.filter_kind.unwrap_or(FilterKind::of(base));
        kind.with_bits(self.bits_per_key.unwrap_or(base.bits_per_key()))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !WRITE_BUFFER_LIMITS.contains(&self.write_buffer_size) {
            let size = self.write_buffer_size;
            return Err(Error::invalid(format!("the write buffer size must be from 4 KiB to 1 GiB, not {size} bytes")));
        }
        if matches!(self.prefix_filter.flatten(), Some(Prefix::Fixed(len)) if !(1..=65_535).contains(&len)) {
            return Err(Error::invalid("a fixed prefix must be from 1 to 65,535 bytes long"));
        }
        self.compression.unwrap_or_default().validate()?;
        self.resources.as_ref().map_or(Ok(()), Resources::validate)?;
        self.filter_over(Filter::default()).validate()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("durability", &self.durability)
            .field("cache_size", &self.cache_size)
            .field("write_buffer_size", &self.write_buffer_size)
            .field("filter_kind", &self.filter_kind)
            .field("bits_per_key", &self.bits_per_key)
            .field("filter_memory", &self.filter_memory)
            .field("prefix_filter", &self.prefix_filter)
            .field("compression", &self.compression)
            .field("separate_values", &(self.min_separated_bytes != usize::MAX))
            .field("keep_changes", &self.keep_changes)
            .field("resources", &self.resources)
            .field("read_only", &self.read_only)
            .field("create_if_missing", &self.create_if_missing)
            .finish()
    }
}
