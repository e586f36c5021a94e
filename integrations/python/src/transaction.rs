//! Transactions: from `begin` to `commit`, or lent to a function that the engine runs again on a conflict.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use crate::arguments::{Bytes, Seconds, key_error, range};
use crate::error::{Result, closed, invalid};
use crate::handle::Handle;
use crate::interpreter::{call, call_back, lock};
use crate::source::{Moment, Source, TransactionSlot};
use crate::view::View;

/// A serializable transaction in one keyspace: the rows as they were when it began, plus its own writes.
///
/// It reads as a `Mapping`. The `with` block of `Db.begin` commits it, unless an exception leaves the block.
#[pyclass(module = "nopedb", extends = View, frozen, mapping)]
pub struct Transaction {
    /// Whether this is what `begin` returned, and so may end the transaction.
    is_owner: bool,
}

/// Takes a lent transaction back, also if the borrower panics.
struct Loan(Arc<TransactionSlot>);

impl Drop for Loan {
    fn drop(&mut self) {
        *lock(&self.0) = None;
    }
}

impl Transaction {
    pub fn begin<'py>(py: Python<'py>, handle: &Handle) -> Result<Bound<'py, Self>> {
        Self::create(py, handle, Arc::new(Mutex::new(Some(handle.db.begin()?))), true)
    }

    /// Leaves the retries to the engine, which also holds other writers back for one that keeps losing.
    #[allow(unsafe_code)]
    pub fn run(py: Python<'_>, handle: &Handle, body: Py<PyAny>) -> Result<Py<PyAny>> {
        let attempt = |transaction: &mut nopedb::Transaction<'_>| {
            let lent = transaction.keyspace(&handle.keyspace)?;
            // SAFETY: Python may keep its object for ever, but only the slot holds the borrow, and `Loan` empties the
            // slot before this closure returns. The slot's lock makes that wait for any thread that is using it.
            // Nothing else moves the borrow out: only an owner takes from its slot, and scans borrow nothing.
            let lent = unsafe { std::mem::transmute::<nopedb::Transaction<'_>, nopedb::Transaction<'static>>(lent) };
            let loan = Loan(Arc::new(Mutex::new(Some(lent))));
            call_back(|py| Ok(call(body.bind(py), (Self::create(py, handle, loan.0.clone(), false)?,))?.unbind()))
        };
        py.detach(|| handle.db.transaction(attempt))
    }

    fn create<'py>(
        py: Python<'py>,
        handle: &Handle,
        slot: Arc<TransactionSlot>,
        is_owner: bool,
    ) -> Result<Bound<'py, Self>> {
        Ok(Bound::new(py, View::of(handle.clone(), Moment::Transaction(slot)).add_subclass(Self { is_owner }))?)
    }

    /// Commits or aborts. False if it had ended already.
    fn end(this: &Bound<'_, Self>, should_commit: bool) -> Result<bool> {
        if !this.get().is_owner {
            return Err(invalid("only the transaction that `begin` returned can be committed or aborted"));
        }
        let source = source(this);
        if let Err(error) = source.handle.db.check_open() {
            return if should_commit { Err(error.into()) } else { Ok(false) };
        }
        this.py().detach(|| {
            let Some(transaction) = lock(source.transaction()).take() else { return Ok(false) };
            if should_commit {
                transaction.commit()?;
            }
            Ok(true)
        })
    }
}

fn source<'a>(transaction: &'a Bound<'_, Transaction>) -> &'a Source {
    &transaction.as_super().get().source
}

#[pymethods]
impl Transaction {
    fn __setitem__(this: &Bound<'_, Self>, key: Bytes<'_>, value: Bytes<'_>) -> Result<()> {
        Self::put(this, key, value, None)
    }

    fn __delitem__(this: &Bound<'_, Self>, key: &Bound<'_, PyAny>) -> Result<()> {
        let bytes = key.extract::<Bytes<'_>>()?;
        if source(this).contains(key.py(), &bytes)? { Self::delete(this, bytes) } else { Err(key_error(key)) }
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (kind, _exception, _traceback, /))]
    fn __exit__(
        this: &Bound<'_, Self>,
        kind: &Bound<'_, PyAny>,
        _exception: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> Result<()> {
        if this.get().is_owner { Self::end(this, kind.is_none()).map(drop) } else { Ok(()) }
    }

    /// The same transaction in another keyspace.
    fn keyspace<'py>(this: &Bound<'py, Self>, keyspace: &View) -> Result<Bound<'py, Self>> {
        let (source, other) = (source(this), &keyspace.source.handle);
        source.in_transaction(this.py(), |transaction| transaction.keyspace(&other.keyspace).map(drop))?;
        Self::create(this.py(), other, source.transaction().clone(), false)
    }

    /// Stores `value` under `key`, for `ttl` from the commit if one is given.
    #[pyo3(signature = (key, value, ttl = None))]
    fn put(this: &Bound<'_, Self>, key: Bytes<'_>, value: Bytes<'_>, ttl: Option<Seconds>) -> Result<()> {
        source(this).in_transaction(this.py(), |transaction| match ttl {
            Some(Seconds(ttl)) => transaction.put_with_ttl(key, value, ttl),
            None => transaction.put(key, value),
        })
    }

    /// Removes `key`, whether or not it is stored.
    fn delete(this: &Bound<'_, Self>, key: Bytes<'_>) -> Result<()> {
        source(this).in_transaction(this.py(), |transaction| transaction.delete(key))
    }

    /// Removes the keys from `start` up to, but without, `end`.
    fn delete_range(this: &Bound<'_, Self>, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>) -> Result<()> {
        source(this).in_transaction(this.py(), |transaction| transaction.delete_range::<&[u8]>(range(&start, &end)))
    }

    /// Commits the writes in all keyspaces. Raises `ConflictError` if another write has changed what it read.
    fn commit(this: &Bound<'_, Self>) -> Result<()> {
        if Self::end(this, true)? { Ok(()) } else { Err(closed("the transaction has ended")) }
    }

    /// Ends it and writes nothing, as dropping it does.
    fn abort(this: &Bound<'_, Self>) -> Result<()> {
        Self::end(this, false).map(drop)
    }
}
