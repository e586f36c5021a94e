//! The iterator of `Keyspace.unseen`.
//!
//! Each item is looked up as it comes, which memory normally answers. Only the writes are gathered, in a
//! [`Ledger`]. So no item waits for later ones, and none is taken from the source before the consumer asks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nopedb::Value;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::arguments::Bytes;
use crate::error::Result;
use crate::handle::{Handle, report};
use crate::interpreter::{call, give_way, next};
use crate::ledger::Ledger;
use crate::rows::{Shape, iterate};
use crate::source::{Moment, Source};

/// With the key in hand, this bounds what a crash repeats. Even keys of the greatest length fit in one write.
const BATCH_KEYS: usize = 8191;
/// A smaller batch is written at the first item that comes this long after the last write.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// How many stored items in a row are passed before other threads and signal handlers get a turn.
const SKIPS_PER_TURN: usize = 16_384;

/// The iterator that `Keyspace.unseen` returns. One thread at a time may use it.
#[pyclass(module = "nopedb", generic)]
pub struct Unseen {
    /// `None` once it has ended.
    items: Option<Py<PyIterator>>,
    key_of: Option<Py<PyAny>>,
    /// The key of the item that was yielded last. It is claimed.
    in_hand: Option<Value>,
    last_write: Instant,
    ledger: Arc<Ledger>,
    source: Source,
}

impl Unseen {
    pub fn new(
        handle: &Handle,
        items: &Bound<'_, PyAny>,
        key_of: Option<Py<PyAny>>,
        ttl: Option<Duration>,
    ) -> Result<Self> {
        handle.check_writable(items.py())?;
        Ok(Self {
            items: Some(iterate(items, Shape::Single)?.unbind()),
            key_of,
            in_hand: None,
            last_write: Instant::now(),
            ledger: handle.open.ledgers.add(&handle.keyspace, ttl),
            source: Source { moment: Moment::Now, handle: handle.clone() },
        })
    }

    fn find_next<'py>(&mut self, items: &Bound<'py, PyIterator>) -> Result<Option<Bound<'py, PyAny>>> {
        let py = items.py();
        self.source.handle.db.check_open()?;
        let mut waiting = self.in_hand.take().map_or(0, |key| self.ledger.finish(key));
        for skipped in 1.. {
            // This comes before the source is asked, since that may block for long.
            if waiting >= BATCH_KEYS || (waiting > 0 && self.last_write.elapsed() >= BATCH_TIME) {
                self.ledger.write(py)?;
                (self.last_write, waiting) = (Instant::now(), 0);
                py.check_signals()?;
            }
            if skipped % SKIPS_PER_TURN == 0 {
                give_way(py)?;
            }
            let Some(item) = next(items)? else { break };
            let key = self.key_of.as_ref().map_or(Ok(item.clone()), |key_of| call(key_of.bind(py), (&item,)))?;
            if self.claim_if_new(py, &key.extract::<Bytes<'_>>()?)? {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    fn claim_if_new(&mut self, py: Python<'_>, key: &[u8]) -> Result<bool> {
        let key = Value::from(key);
        if !self.ledger.claim(key.clone()) {
            return Ok(false);
        }
        match self.source.contains(py, &key) {
            Ok(false) => {
                self.in_hand = Some(key);
                Ok(true)
            }
            stored_or_failed => {
                self.ledger.release(&key);
                stored_or_failed.map(|_| false)
            }
        }
    }

    fn end(&mut self, py: Python<'_>) -> nopedb::Result<()> {
        if let Some(key) = self.in_hand.take() {
            self.ledger.release(&key);
        }
        let written = self.ledger.write(py);
        self.ledger.discard();
        self.items = None;
        written
    }
}

#[pymethods]
impl Unseen {
    fn __iter__(unseen: PyRef<'_, Self>) -> PyRef<'_, Self> {
        unseen
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        let Some(items) = self.items.as_ref().map(|items| items.bind(py).clone()) else { return Ok(None) };
        let found = self.find_next(&items);
        match found {
            Ok(Some(_)) => {}
            Ok(None) => self.end(py)?,
            Err(_) => report(self.end(py)),
        }
        found
    }

    fn __enter__(unseen: PyRef<'_, Self>) -> PyRef<'_, Self> {
        unseen
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&mut self, exception: &Bound<'_, PyTuple>) -> Result<()> {
        self.close(exception.py())
    }

    /// Stores the items that count as seen, and gives up the one in hand.
    ///
    /// Leaving its `with` block does the same. So does dropping it, which can only log a failure.
    fn close(&mut self, py: Python<'_>) -> Result<()> {
        Ok(self.end(py)?)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.items)?;
        visit.call(&self.key_of)
    }

    fn __clear__(&mut self) {
        (self.items, self.key_of) = (None, None);
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        Python::try_attach(|py| report(self.end(py)));
    }
}
