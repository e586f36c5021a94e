//! Writes gathered to be committed together.

use pyo3::prelude::*;

use crate::arguments::{Bytes, Seconds, range};
use crate::error::{Result, invalid};
use crate::handle::Handle;
use crate::view::View;

/// Writes that are committed atomically and in order, by `Db.write` or by the `with` block of `Keyspace.batch`.
///
/// A write goes to the `keyspace` that it names, else to the one that made the batch, else to the default one.
#[pyclass(module = "nopedb", mapping)]
#[derive(Default)]
pub struct Batch {
    pub writes: nopedb::Batch,
    maker: Option<Handle>,
}

impl Batch {
    pub fn for_keyspace(maker: Handle) -> Self {
        Self { writes: nopedb::Batch::new(), maker: Some(maker) }
    }
}

fn target<'a>(named: Option<&'a View>, maker: &'a Option<Handle>) -> Option<&'a nopedb::Keyspace> {
    named.map(|named| &named.source.handle).or(maker.as_ref()).map(|handle| &handle.keyspace)
}

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __len__(&self) -> usize {
        self.writes.len()
    }

    fn __setitem__(&mut self, key: Bytes<'_>, value: Bytes<'_>) {
        self.put(key, value, None, None);
    }

    fn __delitem__(&mut self, key: Bytes<'_>) {
        self.delete(key, None);
    }

    fn __enter__(batch: PyRef<'_, Self>) -> Result<PyRef<'_, Self>> {
        if batch.maker.is_none() {
            return Err(invalid("this batch belongs to no database; use `with db.batch()`, or `db.write(batch)`"));
        }
        Ok(batch)
    }

    #[pyo3(signature = (kind, _exception, _traceback, /))]
    fn __exit__(&mut self, kind: &Bound<'_, PyAny>, _exception: Py<PyAny>, _traceback: Py<PyAny>) -> Result<()> {
        let writes = std::mem::take(&mut self.writes);
        let Some(maker) = self.maker.as_ref().filter(|_| kind.is_none()) else { return Ok(()) };
        maker.write_seen(kind.py())?;
        Ok(kind.py().detach(|| maker.db.write(writes))?)
    }

    /// Stores `value` under `key`, for `ttl` from the commit if one is given.
    #[pyo3(signature = (key, value, ttl = None, *, keyspace = None))]
    fn put(&mut self, key: Bytes<'_>, value: Bytes<'_>, ttl: Option<Seconds>, keyspace: Option<&View>) {
        match (target(keyspace, &self.maker), ttl) {
            (Some(keyspace), Some(Seconds(ttl))) => self.writes.put_with_ttl_in(keyspace, key, value, ttl),
            (Some(keyspace), None) => self.writes.put_in(keyspace, key, value),
            (None, Some(Seconds(ttl))) => self.writes.put_with_ttl(key, value, ttl),
            (None, None) => self.writes.put(key, value),
        }
    }

    /// Removes `key`, whether or not it is stored.
    #[pyo3(signature = (key, *, keyspace = None))]
    fn delete(&mut self, key: Bytes<'_>, keyspace: Option<&View>) {
        match target(keyspace, &self.maker) {
            Some(keyspace) => self.writes.delete_in(keyspace, key),
            None => self.writes.delete(key),
        }
    }

    /// Removes the keys from `start` up to, but without, `end`.
    #[pyo3(signature = (start, end, *, keyspace = None))]
    fn delete_range(&mut self, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>, keyspace: Option<&View>) {
        match target(keyspace, &self.maker) {
            Some(keyspace) => self.writes.delete_range_in::<&[u8]>(keyspace, range(&start, &end)),
            None => self.writes.delete_range::<&[u8]>(range(&start, &end)),
        }
    }
}
