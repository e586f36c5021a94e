//! The settings that a database is opened with.

use std::fmt;
use std::sync::Arc;

use crate::env::{Env, RealEnv};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::keys::Prefix;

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

/// How to open a database; made by [`Db::options`](crate::Db::options).
///
/// No option is stored, so each may differ from one open to the next.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) durability: Durability,
    pub(crate) cache_size: usize,
    pub(crate) write_buffer_size: usize,
    pub(crate) filter: Filter,
    pub(crate) filter_memory: Option<usize>,
    pub(crate) prefix_filter: Option<Prefix>,
    pub(crate) read_only: bool,
    pub(crate) create_if_missing: bool,
    pub(crate) env: Arc<dyn Env>,
    /// No threads are started, and whoever waits for background work does it.
    pub(crate) stepped: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            cache_size: 64 << 20,
            write_buffer_size: 64 << 20,
            filter: Filter::default(),
            filter_memory: None,
            prefix_filter: None,
            read_only: false,
            create_if_missing: true,
            env: Arc::new(RealEnv),
            stepped: false,
        }
    }
}

impl Options {
    /// What a successful write has survived. Default: [`Durability::Synced`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The most memory for cached data blocks, taken as it fills. Default: 64 MiB.
    pub fn cache_size(self, bytes: usize) -> Self {
        Self { cache_size: bytes, ..self }
    }

    /// The size of one memtable, from 4 KiB to 1 GiB. Up to three exist at once, and table sizes
    /// follow from it. Default: 64 MiB.
    pub fn write_buffer_size(self, bytes: usize) -> Self {
        Self { write_buffer_size: bytes, ..self }
    }

    /// The filter of new tables; [`compact`](crate::Db::compact) gives it to all. Its bits a key
    /// are a mean over the database. Default: Bloom at 10 bits a key.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// A cap on the memory of all filters. Past it they stay in memory and lose accuracy, and
    /// regain it when the cap is raised. Default: none.
    pub fn filter_memory(self, bytes: usize) -> Self {
        Self { filter_memory: Some(bytes), ..self }
    }

    /// Gives new tables a second filter, over key prefixes, for prefix scans. Default: none.
    pub fn prefix_filter(self, rule: Prefix) -> Self {
        Self { prefix_filter: Some(rule), ..self }
    }

    /// Opens without changing any byte. Any number of readers may share a database, but not with
    /// a writer. Default: false.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether a missing or empty folder becomes a new database. Default: true.
    pub fn create_if_missing(self, create_if_missing: bool) -> Self {
        Self { create_if_missing, ..self }
    }

    #[cfg(test)]
    pub(crate) fn env(self, env: Arc<dyn Env>) -> Self {
        Self { env, ..self }
    }

    #[cfg(test)]
    pub(crate) fn stepped(self) -> Self {
        Self { stepped: true, ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !WRITE_BUFFER_LIMITS.contains(&self.write_buffer_size) {
            let size = self.write_buffer_size;
            return Err(Error::invalid(format!("the write buffer size must be from 4 KiB to 1 GiB, not {size} bytes")));
        }
        if matches!(self.prefix_filter, Some(Prefix::Fixed(len)) if !(1..=65_535).contains(&len)) {
            return Err(Error::invalid("a fixed prefix must be from 1 to 65,535 bytes long"));
        }
        self.filter.validate()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("durability", &self.durability)
            .field("cache_size", &self.cache_size)
            .field("write_buffer_size", &self.write_buffer_size)
            .field("filter", &self.filter)
            .field("filter_memory", &self.filter_memory)
            .field("prefix_filter", &self.prefix_filter)
            .field("read_only", &self.read_only)
            .field("create_if_missing", &self.create_if_missing)
            .finish()
    }
}
