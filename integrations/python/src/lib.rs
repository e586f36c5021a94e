//! `nopedb._native`, the compiled part of the Python package.
//!
//! Three rules keep the GIL and the engine's locks apart:
//!
//! 1. Whatever can wait runs with the GIL released. No thread waits for a lock of the engine while it has the GIL.
//! 2. The engine's threads never take the GIL. Their log records wait in a queue.
//! 3. This crate's own locks are held only with the GIL, and not across a call that releases it. So nobody waits
//!    for them, and `fork` finds them free. The one exception, a transaction's, is never taken in a forked child.
//!
//! The doc comments of classes and methods are the Python docstrings.

// Imports go one way, from the later groups to the earlier.
mod error;
mod interpreter;

mod arguments;
mod arrow;
mod ledger;
mod logs;

mod handle;
mod rows;
mod wait;

mod feed;
mod filter;
mod scan;
mod source;
mod stats;

mod unseen;
mod view;

mod batch;

mod keyspace;
mod snapshot;
mod transaction;

mod db;

mod open;

use pyo3::prelude::*;

/// The compiled part of `nopedb`. Import `nopedb` itself.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        batch::Batch,
        db::Db,
        feed::{Change, Changes, Position},
        filter::{BloomFilter, RibbonFilter},
        handle::save_open_databases,
        keyspace::Keyspace,
        logs::{forward_logs, next_log, wait_for_log},
        open::{Resources, open, repair},
        scan::Scan,
        snapshot::Snapshot,
        stats::Stats,
        transaction::Transaction,
        unseen::Unseen,
        view::View,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // Their first use may come while the interpreter exits, when nothing can be imported.
        crate::error::import_all(module.py());
        crate::interpreter::values_module(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
