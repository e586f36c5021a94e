//! The arguments that name and tune a database, and opening it by them.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum, ValueHint};
use nopedb::{Db, Durability, ErrorKind, Keyspace, Prefix};

use crate::hex;
use crate::output::listed;
use crate::quantity::parse_size;

pub const DEFAULT_KEYSPACE: &str = "default";
pub const LONGEST_KEY: usize = 65_535;
pub const LONGEST_VALUE: usize = 256 << 20;

const TUNING: &str = "Tuning";

/// A database and the memory it may use.
#[derive(Args)]
pub struct Database {
    /// The database's folder
    #[arg(value_hint = ValueHint::DirPath)]
    pub dir: PathBuf,
    /// Memory for cached blocks [default: 64MiB]
    #[arg(long, visible_alias = "cache", value_name = "SIZE", value_parser = parse_size, help_heading = TUNING)]
    cache_size: Option<usize>,
    /// Cap on the memory of resident filters, such as 256MiB [default: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = TUNING)]
    filter_memory: Option<usize>,
    #[command(flatten)]
    pub patience: Patience,
}

/// How long to wait for a database that is in use.
#[derive(Args)]
pub struct Patience {
    /// If the database is in use, wait for it: this long, such as 30s, or else for as long as it takes
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, display_order = 100)]
    wait: Option<Option<Duration>>,
}

impl Patience {
    /// Repeats `open` while it finds the database in use, until the time is up.
    pub fn retry<T>(&self, open: impl Fn() -> nopedb::Result<T>) -> Result<T> {
        const PAUSE: Duration = Duration::from_millis(20);
        let limit = match self.wait {
            None => Duration::ZERO,
            Some(None) => Duration::MAX,
            Some(Some(limit)) => limit,
        };
        let started = Instant::now();
        loop {
            match open() {
                Err(error) if error.kind() == ErrorKind::Locked && started.elapsed() < limit => thread::sleep(PAUSE),
                Err(error) if error.kind() == ErrorKind::Locked && self.wait.is_none() => {
                    bail!("{error}; --wait waits for it")
                }
                opened => return Ok(opened?),
            }
        }
    }
}

impl Database {
    /// Opens read-only, which creates and changes nothing.
    pub fn read(&self) -> Result<Db> {
        self.open(self.options().read_only(true))
    }

    fn options(&self) -> nopedb::Options {
        let mut options = Db::options();
        if let Some(bytes) = self.cache_size {
            options = options.cache_size(bytes);
        }
        if let Some(bytes) = self.filter_memory {
            options = options.filter_memory(bytes);
        }
        options
    }

    fn open(&self, options: nopedb::Options) -> Result<Db> {
        self.patience.retry(|| options.open(&self.dir))
    }
}

/// A database, and how to write to it.
#[derive(Args)]
pub struct WritableDatabase {
    #[command(flatten)]
    pub database: Database,
    /// Kind of filter for the tables written from now on [default: as stored, at first bloom]
    #[arg(long, value_name = "KIND", help_heading = TUNING)]
    filter: Option<FilterKind>,
    /// Filter bits for each key from now on [default: as stored, at first 10]
    #[arg(long, value_name = "BITS", help_heading = TUNING)]
    bits_per_key: Option<f64>,
    /// Filter key prefixes too: a length such as 8, the character that ends them, such as :, or none [default: as stored]
    #[arg(long, value_name = "RULE", value_parser = parse_prefix, help_heading = TUNING)]
    prefix_filter: Option<PrefixRule>,
    /// How to compress what is written from now on [default: as stored, at first lz4]
    #[arg(long, value_name = "CODEC", help_heading = TUNING)]
    compression: Option<Compression>,
    /// History to keep for `watch` and replicas from now on, such as 1GiB; 0 ends that [default: as stored, at first 0]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = TUNING)]
    keep_changes: Option<usize>,
    /// Memory for rows not yet in a table [default: 64MiB]
    #[arg(long, visible_alias = "memory", value_name = "SIZE", value_parser = parse_size, help_heading = TUNING)]
    write_buffer_size: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FilterKind {
    Bloom,
    Ribbon,
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compression {
    None,
    Lz4,
    Zstd,
}

/// `None` ends the filtering of prefixes.
#[derive(Clone, Copy)]
struct PrefixRule(Option<Prefix>);

impl WritableDatabase {
    /// Opens a database that exists.
    pub fn open(&self) -> Result<Db> {
        self.database.open(self.options().create_if_missing(false))
    }

    pub fn open_or_create(&self, durability: Durability) -> Result<Db> {
        self.database.open(self.options().durability(durability))
    }

    fn options(&self) -> nopedb::Options {
        let mut options = self.database.options();
        if let Some(kind) = self.filter {
            options = options.filter_kind(match kind {
                FilterKind::Bloom => nopedb::FilterKind::Bloom,
                FilterKind::Ribbon => nopedb::FilterKind::Ribbon,
                FilterKind::None => nopedb::FilterKind::None,
            });
        }
        if let Some(bits) = self.bits_per_key {
            options = options.bits_per_key(bits);
        }
        if let Some(PrefixRule(rule)) = self.prefix_filter {
            options = options.prefix_filter(rule);
        }
        if let Some(compression) = self.compression {
            options = options.compression(match compression {
                Compression::None => nopedb::Compression::None,
                Compression::Lz4 => nopedb::Compression::Lz4,
                Compression::Zstd => nopedb::Compression::Zstd,
            });
        }
        if let Some(bytes) = self.keep_changes {
            options = options.keep_changes(bytes as u64);
        }
        if let Some(bytes) = self.write_buffer_size {
            options = options.write_buffer_size(bytes);
        }
        options
    }
}

fn parse_prefix(text: &str) -> Result<PrefixRule> {
    Ok(PrefixRule(match (text.parse(), text.as_bytes()) {
        (Ok(length), _) => Some(Prefix::Fixed(length)),
        (_, &[delimiter]) => Some(Prefix::Through(delimiter)),
        (_, b"none") => None,
        _ => bail!("expected a length, one ASCII character or \"none\""),
    }))
}

/// Where keys live and how they are spelled.
#[derive(Args)]
pub struct KeyOptions {
    /// The keyspace to use
    #[arg(long, short, value_name = "NAME")]
    pub keyspace: Option<String>,
    /// Keys and values are hexadecimal, in and out
    #[arg(long, short = 'x')]
    pub hex: bool,
}

impl KeyOptions {
    pub fn keyspace_name(&self) -> &str {
        self.keyspace.as_deref().unwrap_or(DEFAULT_KEYSPACE)
    }

    /// The chosen keyspace. A mistyped name is an error, so that it cannot pass for "not found".
    pub fn existing_keyspace(&self, db: &Db) -> Result<Keyspace> {
        let name = self.keyspace_name();
        db.existing_keyspace(name)?.ok_or_else(|| no_such_keyspace(db, name))
    }

    /// The bytes that a command-line argument stands for.
    pub fn bytes(&self, argument: &OsStr) -> Result<Vec<u8>> {
        let typed = argument.as_encoded_bytes();
        Ok(if self.hex { hex::decode(typed, &mut Vec::new()).context("--hex")?.to_vec() } else { typed.to_vec() })
    }

    /// The key that a command-line argument stands for.
    pub fn key(&self, argument: &OsStr) -> Result<Vec<u8>> {
        let key = self.bytes(argument)?;
        ensure!(key.len() <= LONGEST_KEY, "the key has {} bytes, and the limit is {LONGEST_KEY}", key.len());
        Ok(key)
    }
}

pub fn no_such_keyspace(db: &Db, name: &str) -> anyhow::Error {
    match db.keyspace_names() {
        Ok(names) => anyhow!("no keyspace \"{name}\"; the keyspaces are {}", listed(names)),
        Err(error) => error.into(),
    }
}

/// The library's kind of `error`, if it came from there.
pub fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref::<nopedb::Error>().map(nopedb::Error::kind)
}
