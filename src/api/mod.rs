//! The types that users hold.

mod apply;
mod batch;
mod catalog;
mod changes;
mod conditional;
mod db;
mod explain;
mod export;
mod futures;
mod handle;
mod keys;
mod keyspace;
mod loader;
mod pop;
mod reads;
mod repair;
mod retain;
mod scan;
mod snapshot;
mod stats;
mod transaction;
mod update;
mod workspace;

pub use batch::Batch;
pub use changes::Changes;
pub use db::Db;
pub use explain::{Explanation, Step};
pub use keys::Keys;
pub use keyspace::Keyspace;
pub use loader::Loader;
pub use reads::Probe;
pub use repair::Repaired;
pub use scan::Scan;
pub use snapshot::Snapshot;
pub use stats::{RunStats, Stats};
pub use transaction::Transaction;
