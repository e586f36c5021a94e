//! What keeps a database open, and what happens when Python lets go of it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use nopedb::ErrorKind;
use pyo3::prelude::*;

use crate::interpreter::lock;
use crate::ledger::Ledgers;

static ALL_OPEN: Mutex<Vec<Weak<OpenDb>>> = Mutex::new(Vec::new());

/// Shared by every Python object of one database. The engine would close when its last handle goes, and wait for the
/// disk with the GIL held. This closes it first, without.
pub struct OpenDb {
    db: nopedb::Db,
    pub path: PathBuf,
    pub ledgers: Ledgers,
}

impl OpenDb {
    /// Makes all that has been done so far durable.
    pub fn sync(&self, py: Python<'_>) -> nopedb::Result<()> {
        self.ledgers.write(py).and(py.detach(|| self.db.sync()))
    }
}

impl Drop for OpenDb {
    fn drop(&mut self) {
        Python::try_attach(|py| report(py.detach(|| self.db.close())));
    }
}

/// Logs a failure that has no caller to go to.
pub fn report(result: nopedb::Result<()>) {
    if let Err(error) = result
        && !matches!(error.kind(), ErrorKind::Closed | ErrorKind::ReadOnly)
    {
        log::error!("{error}");
    }
}

/// A keyspace with its database.
#[derive(Clone)]
pub struct Handle {
    pub keyspace: nopedb::Keyspace,
    /// It has the keyspace's durability.
    pub db: nopedb::Db,
    pub open: Arc<OpenDb>,
}

impl Handle {
    pub fn new(db: nopedb::Db, path: PathBuf) -> Self {
        let open = Arc::new(OpenDb { db: db.clone(), path, ledgers: Ledgers::default() });
        let mut all_open = lock(&ALL_OPEN);
        all_open.retain(|open| open.strong_count() > 0);
        all_open.push(Arc::downgrade(&open));
        Self { keyspace: (*db).clone(), db, open }
    }

    pub fn for_keyspace(&self, keyspace: nopedb::Keyspace) -> Self {
        Self { keyspace, ..self.clone() }
    }

    /// Stores what the database's `unseen` iterators count as seen.
    pub fn write_seen(&self, py: Python<'_>) -> nopedb::Result<()> {
        self.open.ledgers.write(py)
    }

    /// Fails as a write would, for a call that should not read its input first. A claim of no keys makes all of a
    /// write's checks, and writes nothing.
    pub fn check_writable(&self, py: Python<'_>) -> nopedb::Result<()> {
        py.detach(|| self.keyspace.put_many_if_absent([("", ""); 0])).map(drop)
    }
}

/// Syncs every open database. They stay open, for exit handlers and daemon threads that still use them.
#[pyfunction]
pub fn save_open_databases(py: Python<'_>) {
    let all_open: Vec<_> = lock(&ALL_OPEN).iter().filter_map(Weak::upgrade).collect();
    all_open.iter().for_each(|open| report(open.sync(py)));
}
