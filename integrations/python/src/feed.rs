//! The change feed.

use nopedb::Operation;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyList};

use crate::arguments::as_datetime;
use crate::error::Result;
use crate::handle::Handle;
use crate::interpreter::{call, call_back, call_own};

/// A place in a database's history, valid across reopens. Positions are ordered. `Position(str(p)) == p`.
#[pyclass(module = "nopedb", frozen, eq, ord, hash, str = "{0}")]
#[derive(PartialEq, PartialOrd, Hash)]
pub struct Position(pub nopedb::Position);

#[pymethods]
impl Position {
    #[new]
    fn new(text: &str) -> Result<Self> {
        Ok(Self(text.parse()?))
    }

    fn __repr__(&self) -> String {
        format!("nopedb.Position('{}')", self.0)
    }

    /// Lets a position go to another process.
    fn __getnewargs__(&self) -> (String,) {
        (self.0.to_string(),)
    }
}

/// An iterator over the commits after a position; from `Db.changes_since`. One thread at a time may use it.
#[pyclass(module = "nopedb")]
pub struct Changes {
    pub changes: nopedb::Changes,
    pub handle: Handle,
}

#[pymethods]
impl Changes {
    fn __iter__(changes: PyRef<'_, Self>) -> PyRef<'_, Self> {
        changes
    }

    fn __next__(&mut self, py: Python<'_>) -> Result<Option<Change>> {
        self.handle.db.check_open()?;
        py.check_signals()?;
        let change = py.detach(|| self.changes.next()).transpose()?;
        Ok(change.map(|change| Change { change, handle: self.handle.clone() }))
    }
}

/// One commit, whole. Iterating it gives its `Operation`s, and `Db.apply` repeats it in another database.
#[pyclass(module = "nopedb", frozen)]
pub struct Change {
    pub change: nopedb::Change,
    /// A bulk load's rows are read from the database's files.
    handle: Handle,
}

#[pymethods]
impl Change {
    /// Where the database stood after this change, and so where to go on from.
    fn position(&self) -> Position {
        Position(self.change.position())
    }

    /// Whether it is a bulk load, which may be larger than memory. Use `for_each` on one.
    fn is_load(&self) -> bool {
        self.change.is_load()
    }

    /// Calls `visit` with each `Operation` in order, and holds only one in memory.
    fn for_each(&self, py: Python<'_>, visit: Py<PyAny>) -> Result<()> {
        if self.change.is_load() {
            self.handle.db.check_open()?;
        }
        let visit_one = |operation: Operation<'_>| {
            call_back(|py| Ok(call(visit.bind(py), (to_python(py, operation)?,)).map(drop)?))
        };
        py.detach(|| self.change.for_each(visit_one))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyIterator>> {
        let operations = PyList::empty(py);
        self.for_each(py, operations.getattr("append")?.unbind())?;
        Ok(operations.try_iter()?)
    }
}

fn to_python<'py>(py: Python<'py>, operation: Operation<'_>) -> Result<Bound<'py, PyAny>> {
    let (kind, key, value, end, expires_at) = match operation {
        Operation::Put { key, value, expires_at, .. } => ("put", Some(key), Some(value), None, expires_at),
        Operation::Delete { key, .. } => ("delete", Some(key), None, None, None),
        Operation::DeleteRange { start, end, .. } => ("delete_range", Some(start), None, end, None),
        Operation::CreateKeyspace { .. } => ("create_keyspace", None, None, None, None),
        Operation::DropKeyspace { .. } => ("drop_keyspace", None, None, None, None),
    };
    let [key, value, end] = [key, value, end].map(|bytes| bytes.map(|bytes| PyBytes::new(py, bytes)));
    call_own(py, "Operation", (kind, operation.keyspace(), key, value, end, expires_at.map(as_datetime)))
}
