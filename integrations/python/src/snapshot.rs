//! Reads of one fixed moment.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Result;
use crate::feed::Position;
use crate::handle::Handle;
use crate::interpreter::lock;
use crate::source::Moment;
use crate::view::View;

/// A read-only `Mapping` of a keyspace as it was at `Db.snapshot`. Keys still expire.
///
/// It keeps that moment's files until it is closed, dropped, or its `with` block ends.
#[pyclass(module = "nopedb", extends = View, frozen, mapping)]
pub struct Snapshot;

impl Snapshot {
    pub fn create(py: Python<'_>, handle: Handle, snapshot: nopedb::Snapshot) -> Result<Bound<'_, Self>> {
        let moment = Moment::Snapshot(Mutex::new(Some(Arc::new(snapshot))));
        Ok(Bound::new(py, View::of(handle, moment).add_subclass(Self))?)
    }
}

#[pymethods]
impl Snapshot {
    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) {
        Self::close(this);
    }

    /// A further snapshot, of the same moment in another keyspace.
    fn keyspace<'py>(this: &Bound<'py, Self>, keyspace: &View) -> Result<Bound<'py, Self>> {
        let (snapshot, handle) = (this.as_super().get().source.snapshot()?, &keyspace.source.handle);
        handle.db.check_open()?;
        Self::create(this.py(), handle.clone(), this.py().detach(|| snapshot.keyspace(&handle.keyspace))?)
    }

    /// The moment that it shows. The changes since then lead from it to the present.
    fn position(this: &Bound<'_, Self>) -> Result<Position> {
        Ok(Position(this.as_super().get().source.snapshot()?.position()))
    }

    /// Lets go of the moment's files. Scans that it has made go on.
    fn close(this: &Bound<'_, Self>) {
        if let Moment::Snapshot(slot) = &this.as_super().get().source.moment {
            *lock(slot) = None;
        }
    }
}
