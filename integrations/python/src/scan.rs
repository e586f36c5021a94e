//! A scan as a Python iterator.
//!
//! Any row may need a read, and releasing the GIL for each would cost more than the row. So rows are fetched ahead,
//! in batches that double: a short scan reads little, and a long one seldom releases the GIL.

use std::collections::VecDeque;

use nopedb::Value;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::arguments::{Bytes, Owned};
use crate::error::{Result, closed, invalid};
use crate::handle::Handle;

const FIRST_BATCH_ROWS: usize = 4;
const MAX_BATCH_ROWS: usize = 4096;
/// Rows are fetched ahead up to this many bytes, or one large value.
const BATCH_BYTES: usize = 256 << 10;

/// A key, and its value unless only keys are wanted.
type Row = nopedb::Result<(Value, Option<Value>)>;

enum Cursor {
    Rows(nopedb::Scan),
    Keys(nopedb::Keys),
}

impl Cursor {
    fn next(&mut self, is_reversed: bool) -> Option<Row> {
        match self {
            Self::Rows(rows) => {
                let row = if is_reversed { rows.next_back() } else { rows.next() };
                Some(row?.map(|(key, value)| (key, Some(value))))
            }
            Self::Keys(keys) => {
                let key = if is_reversed { keys.next_back() } else { keys.next() };
                Some(key?.map(|key| (key, None)))
            }
        }
    }
}

/// An iterator over `(key, value)` in key order, as the rows were when it was made.
///
/// It reads as it goes, and keeps that moment's files until it is closed or dropped. One thread at a time may use it.
#[pyclass(module = "nopedb", generic)]
pub struct Scan {
    /// `None` once closed.
    cursor: Option<Cursor>,
    ahead: VecDeque<Row>,
    batch_rows: usize,
    has_started: bool,
    is_reversed: bool,
    handle: Handle,
}

impl Scan {
    pub fn of_rows(handle: &Handle, rows: nopedb::Scan, is_reversed: bool) -> Self {
        Self::new(handle, Cursor::Rows(rows), is_reversed)
    }

    pub fn of_keys(handle: &Handle, rows: nopedb::Scan, is_reversed: bool) -> Self {
        Self::new(handle, Cursor::Keys(rows.keys()), is_reversed)
    }

    fn new(handle: &Handle, cursor: Cursor, is_reversed: bool) -> Self {
        let (cursor, handle) = (Some(cursor), handle.clone());
        Self { cursor, ahead: VecDeque::new(), batch_rows: FIRST_BATCH_ROWS, has_started: false, is_reversed, handle }
    }

    fn fetch(&mut self, py: Python<'_>) -> Result<()> {
        py.check_signals()?;
        let Some(cursor) = &mut self.cursor else { return Ok(()) };
        self.has_started = true;
        py.detach(|| {
            let mut bytes = 0;
            while self.ahead.len() < self.batch_rows && bytes < BATCH_BYTES {
                let Some(row) = cursor.next(self.is_reversed) else { break };
                bytes += row.as_ref().map_or(0, |(key, value)| key.len() + value.as_deref().map_or(0, <[u8]>::len));
                self.ahead.push_back(row);
            }
        });
        self.batch_rows = MAX_BATCH_ROWS.min(2 * self.batch_rows);
        Ok(())
    }

    fn adapt(mut scan: PyRefMut<'_, Self>, adapt: impl FnOnce(nopedb::Scan) -> Cursor) -> Result<PyRefMut<'_, Self>> {
        let is_unstarted = !scan.has_started;
        let Some(Cursor::Rows(rows)) = scan.cursor.take_if(|cursor| is_unstarted && matches!(cursor, Cursor::Rows(_)))
        else {
            return Err(invalid("call after, before and then only_keys before taking the scan's first row"));
        };
        scan.cursor = Some(adapt(rows));
        Ok(scan)
    }
}

#[pymethods]
impl Scan {
    fn __iter__(scan: PyRef<'_, Self>) -> PyRef<'_, Self> {
        scan
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        self.handle.db.check_open()?;
        if self.ahead.is_empty() {
            self.fetch(py)?;
        }
        Ok(match self.ahead.pop_front().transpose()? {
            Some((key, Some(value))) => Some((Owned(key), Owned(value)).into_bound_py_any(py)?),
            Some((key, None)) => Some(Owned(key).into_bound_py_any(py)?),
            None => None,
        })
    }

    /// Leaves out `key` and those before it, to go on from the last page. Returns the scan.
    fn after<'py>(scan: PyRefMut<'py, Self>, key: Bytes<'_>) -> Result<PyRefMut<'py, Self>> {
        Self::adapt(scan, |rows| Cursor::Rows(rows.after(key)))
    }

    /// Leaves out `key` and those after it, for paging backwards. Returns the scan.
    fn before<'py>(scan: PyRefMut<'py, Self>, key: Bytes<'_>) -> Result<PyRefMut<'py, Self>> {
        Self::adapt(scan, |rows| Cursor::Rows(rows.before(key)))
    }

    // It is not called `keys`, as `dict(scan)` would then take the scan for a mapping.
    /// Has the scan yield keys alone, and read no value. Returns the scan.
    fn only_keys(scan: PyRefMut<'_, Self>) -> Result<PyRefMut<'_, Self>> {
        Self::adapt(scan, |rows| Cursor::Keys(rows.keys()))
    }

    /// Has a forward scan go on from the first key at or after `key`, wherever it stood.
    fn seek(&mut self, key: Bytes<'_>) -> Result<()> {
        match &mut self.cursor {
            _ if self.is_reversed => return Err(invalid("a reversed scan cannot seek; make a new one with `before`")),
            Some(Cursor::Rows(rows)) => rows.seek(key),
            Some(Cursor::Keys(keys)) => keys.seek(key),
            None => return Err(closed("the scan is closed")),
        }
        self.ahead.clear();
        (self.batch_rows, self.has_started) = (FIRST_BATCH_ROWS, true);
        Ok(())
    }

    /// Ends the scan, and lets go of its files.
    fn close(&mut self) {
        self.cursor = None;
        self.ahead.clear();
    }
}
