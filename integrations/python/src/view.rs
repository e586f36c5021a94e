//! The reads that keyspaces, snapshots and transactions share.

use std::time::SystemTime;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use crate::arguments::{Bytes, Owned, as_datetime, key_error, range};
use crate::error::{Result, invalid};
use crate::handle::Handle;
use crate::interpreter::call_own;
use crate::rows::ask_all;
use crate::scan::Scan;
use crate::source::{Moment, Source};
use crate::wait::interruptibly;

/// Counting fewer keys than this takes less than starting a thread for it.
const FEW_KEYS: u64 = 256;

/// A `Mapping` of bytes in key order: the base of `Keyspace`, `Snapshot` and `Transaction`.
///
/// A key may be given as `str`, which is taken as UTF-8, or as any buffer.
#[pyclass(module = "nopedb", frozen, mapping, subclass, weakref)]
pub struct View {
    pub source: Source,
}

impl View {
    pub fn of(handle: Handle, moment: Moment) -> PyClassInitializer<Self> {
        Self { source: Source { moment, handle } }.into()
    }

    fn all_keys(&self, py: Python<'_>, is_reversed: bool) -> Result<Scan> {
        Ok(Scan::of_keys(&self.source.handle, self.source.range(py, range(&None, &None))?, is_reversed))
    }
}

#[pymethods]
impl View {
    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> Result<Owned> {
        self.source.get(key.py(), &key.extract::<Bytes<'_>>()?)?.map(Owned).ok_or_else(|| key_error(key))
    }

    fn __contains__(&self, py: Python<'_>, key: Bytes<'_>) -> Result<bool> {
        self.source.contains(py, &key)
    }

    fn __len__(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.count(py, None, None, None)? as usize)
    }

    fn __bool__(&self, py: Python<'_>) -> Result<bool> {
        let mut keys = self.source.range(py, range(&None, &None))?.keys();
        Ok(py.detach(move || keys.next().transpose())?.is_some())
    }

    fn __iter__(&self, py: Python<'_>) -> Result<Scan> {
        self.all_keys(py, false)
    }

    /// The keys, from the last to the first.
    fn __reversed__(&self, py: Python<'_>) -> Result<Scan> {
        self.all_keys(py, true)
    }

    fn __eq__<'py>(view: &Bound<'py, Self>, other: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let py = view.py();
        if other.cast::<PyMapping>().is_err() {
            return Ok(py.NotImplemented().into_bound(py));
        }
        call_own(py, "have_same_rows", (view, other))
    }

    fn __repr__(view: &Bound<'_, Self>) -> PyResult<String> {
        let Handle { keyspace, open, .. } = &view.get().source.handle;
        Ok(format!("<nopedb.{} {:?} of {:?}>", view.get_type().name()?, keyspace.name(), open.path))
    }

    /// The name of the keyspace; `"default"` for a database's own.
    #[getter]
    fn name(&self) -> &str {
        self.source.handle.keyspace.name()
    }

    /// The value of `key`, or `default` if it is absent.
    #[pyo3(signature = (key, default = None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        key: Bytes<'_>,
        default: Option<Bound<'py, PyAny>>,
    ) -> Result<Option<Bound<'py, PyAny>>> {
        match self.source.get(py, &key)? {
            Some(value) => Ok(Some(Owned(value).into_bound_py_any(py)?)),
            None => Ok(default),
        }
    }

    /// `key in self`. The answer is exact.
    fn contains(&self, py: Python<'_>, key: Bytes<'_>) -> Result<bool> {
        self.source.contains(py, &key)
    }

    /// A list with the value of each key, or `None`. `keys` is an iterable or an Arrow column.
    fn get_many(&self, keys: &Bound<'_, PyAny>) -> Result<Vec<Option<Owned>>> {
        let values = ask_all(keys, |group| self.source.get_many(keys.py(), group))?;
        Ok(values.into_iter().map(|value| value.map(Owned)).collect())
    }

    /// A list that tells for each key whether it is stored. `keys` is an iterable or an Arrow column.
    fn contains_many(&self, keys: &Bound<'_, PyAny>) -> Result<Vec<bool>> {
        ask_all(keys, |group| self.source.contains_many(keys.py(), group))
    }

    /// When `key` expires, as a `datetime` in UTC. `None` if it is absent or never expires.
    fn expires_at(&self, py: Python<'_>, key: Bytes<'_>) -> Result<Option<SystemTime>> {
        Ok(self.source.expires_at(py, &key)?.map(as_datetime))
    }

    /// A set-like view of the keys, in order.
    fn keys<'py>(view: &Bound<'py, Self>) -> Result<Bound<'py, PyAny>> {
        call_own(view.py(), "Keys", (view,))
    }

    /// A view of the values, in key order.
    fn values<'py>(view: &Bound<'py, Self>) -> Result<Bound<'py, PyAny>> {
        call_own(view.py(), "Values", (view,))
    }

    /// A set-like view of the `(key, value)` pairs, in key order.
    fn items<'py>(view: &Bound<'py, Self>) -> Result<Bound<'py, PyAny>> {
        call_own(view.py(), "Items", (view,))
    }

    /// A lazy scan of the rows from `start` up to, but without, `end`. `None` leaves that side open.
    #[pyo3(signature = (start = None, end = None, *, reverse = false))]
    fn range(&self, py: Python<'_>, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>, reverse: bool) -> Result<Scan> {
        Ok(Scan::of_rows(&self.source.handle, self.source.range(py, range(&start, &end))?, reverse))
    }

    /// A lazy scan of the rows whose keys start with `prefix`.
    #[pyo3(signature = (prefix, *, reverse = false))]
    fn prefix(&self, py: Python<'_>, prefix: Bytes<'_>, reverse: bool) -> Result<Scan> {
        Ok(Scan::of_rows(&self.source.handle, self.source.prefix(py, &prefix)?, reverse))
    }

    /// The exact number of keys in a range, or with a prefix. It reads no value.
    #[pyo3(signature = (start = None, end = None, *, prefix = None))]
    fn count(
        &self,
        py: Python<'_>,
        start: Option<Bytes<'_>>,
        end: Option<Bytes<'_>>,
        prefix: Option<Bytes<'_>>,
    ) -> Result<u64> {
        let scan = || match &prefix {
            Some(_) if start.is_some() || end.is_some() => Err(invalid("give a range or a prefix, not both")),
            Some(prefix) => self.source.prefix(py, prefix),
            None => self.source.range(py, range(&start, &end)),
        };
        let mut first_keys = scan()?.keys().take(FEW_KEYS as usize);
        let count = py.detach(move || first_keys.try_fold(0, |count, key| key.map(|_| count + 1)))?;
        if count < FEW_KEYS {
            return Ok(count);
        }
        let rows = scan()?;
        interruptibly(py, move || rows.len())
    }

    /// About how many `keys` and `bytes` lie in a range. It reads no data.
    #[pyo3(signature = (start = None, end = None))]
    fn estimate<'py>(
        &self,
        py: Python<'py>,
        start: Option<Bytes<'_>>,
        end: Option<Bytes<'_>>,
    ) -> Result<Bound<'py, PyAny>> {
        let estimate = self.source.estimate(py, range(&start, &end))?;
        call_own(py, "Estimate", (estimate.keys, estimate.bytes))
    }
}
