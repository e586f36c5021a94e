//! An embedded key-value store that answers "not here" from memory.
//!
//! nopedb is an LSM tree whose tables each carry a Bloom filter. A point read asks the filters
//! first, and an absent key normally costs no disk read at all. Keys and values are bytes, and keys
//! sort bytewise.
//!
//! # A tour
//!
//! [`Db::open`] creates or opens a database in a folder. By default a write is on the device when
//! it returns; [`Options`] has the other settings.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! use nopedb::{Batch, Db};
//!
//! let db = Db::open(&dir)?;
//! db.put("fruit:apple", "red")?;
//! assert_eq!(db.get("fruit:apple")?.unwrap(), "red");
//!
//! // A batch is atomic, and a snapshot stays as it was.
//! let before = db.snapshot();
//! let mut batch = Batch::new();
//! batch.put("fruit:lime", "green");
//! batch.delete("fruit:apple");
//! db.write(batch)?;
//! assert!(before.contains("fruit:apple")? && !db.contains("fruit:apple")?);
//!
//! // Scans go in either direction.
//! for row in db.prefix("fruit:").rev() {
//!     let (key, value) = row?;
//!     println!("{key:?} is {value:?}");
//! }
//!
//! // Of many threads that claim a key, exactly one wins.
//! assert!(db.put_if_absent("fruit:plum", "purple")?);
//! assert!(!db.put_if_absent("fruit:plum", "yellow")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Db::stats`] counts the reads that the filters save, and [`Keyspace::explain`] shows one lookup.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let db = nopedb::Db::open(&dir)?;
//! db.ingest((0..10_000).map(|id| (format!("user:{:05}", 2 * id), "active")))?;
//! for id in 0..1_000 {
//!     assert!(!db.contains(format!("user:{:05}", 2 * id + 1))?);
//! }
//! assert!(db.stats().reads_skipped > 950);
//! println!("{}\n{}", db.stats(), db.explain("user:00007")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to look
//!
//! | For | See |
//! |---|---|
//! | gets, puts, scans, conditional writes and expiry | [`Keyspace`], to which [`Db`] derefs |
//! | several writes as one | [`Batch`], [`Db::transaction`], [`Db::begin`] |
//! | counts, pages and queues | [`Keyspace::len`], [`Keyspace::estimate`], [`Scan::after`], [`Keyspace::pop_first`] |
//! | bulk loads | [`Keyspace::ingest`], [`Loader`] |
//! | counters | [`Keyspace::increment`], [`Keyspace::update`] |
//! | cheap and precious writes in one database | [`Db::with_durability`] |
//! | async servers | [`Keyspace::get_async`], [`Keyspace::put_if_absent_async`], [`Db::write_async`] |
//! | replicas, and following writes | [`Db::changes_since`], [`Db::apply`] |
//! | reading beside a writer | [`Options::read_only`], [`Db::refresh`] |
//! | backups and damage | [`Db::backup`], [`Db::checkpoint`], [`Db::verify`], [`Db::repair`] |
//! | monitoring | [`Db::health`], [`Db::stats`], and events through the `log` crate |
//! | many databases in one process | [`Resources`] |
//! | choosing filters | [`Filter`], [`Prefix`] |
//! | filters without a store | [`filter`] |

mod api;
mod clock;
mod compaction;
mod compression;
mod encoding;
mod engine;
mod env;
mod error;
mod feed;
mod files;
pub mod filter;
mod history;
mod keys;
mod manifest;
mod memory;
mod memtable;
mod metrics;
mod options;
mod resources;
#[cfg(test)]
mod simulation;
mod table;
mod threads;
mod tree;
mod values;
mod wal;

pub use api::{
    Batch, Changes, Db, Explanation, Keys, Keyspace, Loader, Probe, Repaired, RunStats, Scan, Snapshot, Stats, Step,
    Transaction,
};
pub use compression::Compression;
pub use encoding::Value;
pub use engine::{Loss, Lost, Verified};
pub use error::{Error, ErrorKind, Result};
pub use feed::{Change, Operation};
pub use filter::Filter;
pub use history::Position;
pub use keys::{KeyBounds, Prefix};
pub use options::{Durability, FilterKind, Options};
pub use resources::Resources;
pub use tree::{Estimate, Verdict};

/// Has the code in the manual compiled and run with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/operating.md")]
#[doc = include_str!("../docs/live.md")]
#[doc = include_str!("../docs/filters.md")]
struct Manual;
