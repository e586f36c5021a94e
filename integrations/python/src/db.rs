//! The database: what spans its keyspaces.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{self, Seconds};
use crate::batch::Batch;
use crate::error::Result;
use crate::feed::{Change, Changes, Position};
use crate::handle::Handle;
use crate::interpreter::call_own;
use crate::keyspace::Keyspace;
use crate::logs;
use crate::snapshot::Snapshot;
use crate::stats::Stats;
use crate::transaction::Transaction;
use crate::wait::{SIGNAL_INTERVAL, interruptibly};

/// An open database, from `nopedb.open`. It is also its own default `Keyspace`. Threads may share it.
///
/// It closes at `close`, at the end of its `with` block, or when nothing refers to it any more.
#[pyclass(module = "nopedb", extends = Keyspace, frozen, mapping)]
pub struct Db {
    handle: Handle,
    /// Whether this is what `open` returned, so that its `with` block closes the database.
    is_owner: bool,
}

impl Db {
    pub fn create(py: Python<'_>, handle: Handle, is_owner: bool) -> Result<Bound<'_, Self>> {
        Ok(Bound::new(py, Keyspace::of(handle.clone()).add_subclass(Self { handle, is_owner }))?)
    }

    fn open_db(&self) -> Result<&nopedb::Db> {
        self.handle.db.check_open()?;
        Ok(&self.handle.db)
    }

    /// Runs `work` without the GIL.
    fn run<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&nopedb::Db) -> nopedb::Result<T> + Send) -> Result<T> {
        let db = self.open_db()?;
        Ok(py.detach(|| work(db))?)
    }

    /// The same for work that can take long.
    fn run_long<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&nopedb::Db) -> nopedb::Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = self.open_db()?.clone();
        interruptibly(py, move || work(&db))
    }

    fn wrap<'py>(&self, py: Python<'py>, keyspace: nopedb::Keyspace) -> Result<Bound<'py, Keyspace>> {
        Ok(Bound::new(py, Keyspace::of(self.handle.for_keyspace(keyspace)))?)
    }
}

#[pymethods]
impl Db {
    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> Result<()> {
        if self.is_owner { self.close(exception.py()) } else { Ok(()) }
    }

    /// Makes all writes durable and releases the folder, for every handle. A second call does nothing.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let remembered = if self.closed() { Ok(()) } else { self.handle.write_seen(py) };
        let closed = py.detach(|| self.handle.db.close());
        logs::deliver(py)?;
        Ok(closed.and(remembered)?)
    }

    /// Whether it has been closed, or was opened by the process that this one was forked from.
    #[getter]
    fn closed(&self) -> bool {
        self.handle.db.check_open().is_err()
    }

    /// Closes the database and deletes its files. The folder stays.
    fn destroy(&self, py: Python<'_>) -> Result<()> {
        self.run(py, nopedb::Db::destroy)
    }

    /// Another handle to the same database, whose writes are `"synced"` or `"logged"`. So are those of its keyspaces.
    ///
    /// Its `with` block leaves the database open.
    fn with_durability<'py>(&self, py: Python<'py>, durability: &str) -> Result<Bound<'py, Self>> {
        let db = self.open_db()?.with_durability(arguments::durability(durability)?);
        Self::create(py, Handle { keyspace: (*db).clone(), db, open: self.handle.open.clone() }, false)
    }

    /// The keyspace called `name`, created if it does not exist.
    fn keyspace<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, Keyspace>> {
        self.wrap(py, self.run(py, |db| db.keyspace(name))?)
    }

    /// The keyspace called `name`, or `None`.
    fn existing_keyspace<'py>(&self, py: Python<'py>, name: &str) -> Result<Option<Bound<'py, Keyspace>>> {
        self.run(py, |db| db.existing_keyspace(name))?.map(|keyspace| self.wrap(py, keyspace)).transpose()
    }

    /// The names of all keyspaces in order, `"default"` among them.
    fn keyspace_names(&self, py: Python<'_>) -> Result<Vec<String>> {
        self.run(py, nopedb::Db::keyspace_names)
    }

    /// Removes a keyspace with all its rows, and tells whether there was one.
    fn drop_keyspace(&self, py: Python<'_>, name: &str) -> Result<bool> {
        self.handle.write_seen(py)?;
        let was_there = self.run(py, |db| db.drop_keyspace(name))?;
        self.handle.open.ledgers.forget(name);
        Ok(was_there)
    }

    /// Commits all of `batch` or none of it. The batch stays as it is.
    fn write(&self, batch: &Bound<'_, Batch>) -> Result<()> {
        let writes = batch.try_borrow().map_err(PyErr::from)?.writes.clone();
        self.handle.write_seen(batch.py())?;
        self.run(batch.py(), |db| db.write(writes))
    }

    /// The database as it is now, unaffected by later writes.
    fn snapshot<'py>(&self, py: Python<'py>) -> Result<Bound<'py, Snapshot>> {
        self.handle.write_seen(py)?;
        Snapshot::create(py, self.handle.clone(), self.open_db()?.snapshot())
    }

    /// Starts a `Transaction`. It takes no lock, and its commit raises `ConflictError` if it has to be begun again.
    fn begin<'py>(&self, py: Python<'py>) -> Result<Bound<'py, Transaction>> {
        self.handle.write_seen(py)?;
        Transaction::begin(py, &self.handle)
    }

    /// Calls `body` with a `Transaction`, commits that, and returns what `body` did. An exception aborts it.
    ///
    /// On a conflict `body` runs again, so it should have no other effects. It cannot starve.
    fn transaction(&self, py: Python<'_>, body: Py<PyAny>) -> Result<Py<PyAny>> {
        self.handle.write_seen(py)?;
        Transaction::run(py, &self.handle, body)
    }

    /// Moves a read-only handle on to the writer's latest state.
    fn refresh(&self, py: Python<'_>) -> Result<()> {
        self.run(py, nopedb::Db::refresh)
    }

    /// Puts every write so far on the device, and also what `unseen` counts as seen.
    fn sync(&self, py: Python<'_>) -> Result<()> {
        Ok(self.handle.open.sync(py)?)
    }

    /// Writes the memtable as a table.
    fn flush(&self, py: Python<'_>) -> Result<()> {
        self.run_long(py, nopedb::Db::flush)
    }

    /// Waits until no background work is due.
    fn wait_idle(&self, py: Python<'_>) -> Result<()> {
        self.run_long(py, nopedb::Db::wait_idle)
    }

    /// Rewrites all keyspaces as one run, with no garbage. Writes go on meanwhile.
    fn compact(&self, py: Python<'_>) -> Result<()> {
        self.run_long(py, nopedb::Db::compact)
    }

    /// Makes an independent copy of this moment in a new folder, with hard links where it can.
    fn checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.handle.write_seen(py)?;
        self.run_long(py, |db| db.checkpoint(path))
    }

    /// Makes or updates a copy at `path`, copying only what that lacks. The copy is a database like any other.
    fn backup(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.handle.write_seen(py)?;
        self.run_long(py, |db| db.backup(path))
    }

    /// Reads and checks every file, and returns what it counted. Raises `CorruptError` at the first damage.
    fn verify<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let nopedb::Verified { tables, blocks, keys, logs, values, .. } = self.run_long(py, nopedb::Db::verify)?;
        call_own(py, "Verified", (tables, blocks, keys, logs, values))
    }

    /// Raises the reason, if writes or background work are held up.
    fn health(&self, py: Python<'_>) -> Result<()> {
        self.run(py, nopedb::Db::health)
    }

    /// Counters since the open, and sizes now.
    fn stats(&self, py: Python<'_>) -> Result<Stats> {
        self.run(py, |db| Ok(Stats(db.stats())))
    }

    /// Where the database stands: just after the newest commit.
    fn position(&self) -> Result<Position> {
        Ok(Position(self.open_db()?.position()))
    }

    /// The oldest position that `changes_since` can go on from, or `None` if no changes are kept.
    fn oldest_position(&self) -> Result<Option<Position>> {
        Ok(self.open_db()?.oldest_position().map(Position))
    }

    /// Iterates each commit after `position`, up to the present. It needs the option `keep_changes`.
    fn changes_since(&self, py: Python<'_>, position: &Position) -> Result<Changes> {
        Ok(Changes { changes: self.run(py, |db| db.changes_since(position.0))?, handle: self.handle.clone() })
    }

    /// Waits for a change after `position`; false if `timeout` passes first. A read-only handle is refreshed.
    #[pyo3(signature = (position, timeout = None))]
    fn wait_for_change(&self, py: Python<'_>, position: &Position, timeout: Option<Seconds>) -> Result<bool> {
        let (start, timeout) = (Instant::now(), timeout.map_or(Duration::MAX, |timeout| timeout.0));
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let has_come = self.run(py, |db| db.wait_for_change(position.0, left.min(SIGNAL_INTERVAL)))?;
            if has_come || left <= SIGNAL_INTERVAL {
                return Ok(has_come);
            }
            py.check_signals()?;
        }
    }

    /// Commits a `Change` of another database here, whole.
    fn apply(&self, py: Python<'_>, change: &Change) -> Result<()> {
        if !change.change.is_load() {
            return self.run(py, |db| db.apply(&change.change));
        }
        let load = change.change.clone();
        self.run_long(py, move |db| db.apply(&load))
    }
}
