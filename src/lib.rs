//! An embedded key-value store that answers "not here" from memory.

mod api;
mod compaction;
mod encoding;
mod engine;
mod env;
mod error;
pub mod filter;
mod keys;
mod memory;
mod memtable;
mod options;
mod table;
mod threads;
mod tree;
mod wal;

pub use api::{
    Batch, Db, Explanation, Keyspace, Loader, Probe, Repaired, RunStats, Scan, Snapshot, Stats, Step, Transaction,
};
pub use encoding::Value;
pub use engine::{Loss, Lost, Verified};
pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
pub use keys::Prefix;
pub use options::{Durability, Options};
pub use tree::Verdict;
