//! A keyspace's writes.

use std::time::SystemTime;

use nopedb::Value;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::arguments::{Bytes, Owned, Seconds, key_error, range};
use crate::batch::Batch;
use crate::error::{Result, invalid};
use crate::filter::BloomFilter;
use crate::handle::Handle;
use crate::interpreter::{call, call_back_or_unwind, call_own, catch_exception};
use crate::ledger::claim_all;
use crate::rows::{Chunk, Rows, Shape, in_groups};
use crate::source::Moment;
use crate::unseen::Unseen;
use crate::view::View;
use crate::wait::interruptibly;

/// An independent set of keys in a database, as a `MutableMapping` of bytes. `Db.keyspace` returns one.
///
/// Keys and values may be given as `str`, which is taken as UTF-8, or as any buffer. A `ttl` is seconds or a
/// `timedelta`. Leaving a keyspace's `with` block leaves the database open.
#[pyclass(module = "nopedb", extends = View, frozen, mapping, subclass)]
pub struct Keyspace {
    pub handle: Handle,
}

impl Keyspace {
    pub fn of(handle: Handle) -> PyClassInitializer<Self> {
        View::of(handle.clone(), Moment::Now).add_subclass(Self { handle })
    }

    /// Runs `work` without the GIL, once the keys that `unseen` counts as seen are stored.
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&nopedb::Keyspace) -> nopedb::Result<T> + Send,
    ) -> Result<T> {
        let Handle { keyspace, open, .. } = &self.handle;
        open.ledgers.write_of(py, keyspace)?;
        Ok(py.detach(|| work(keyspace))?)
    }

    /// Removes `key` and returns its value, in one step.
    fn take(&self, key: &Bound<'_, PyAny>) -> Result<Option<Value>> {
        let (bytes, mut taken) = (key.extract::<Bytes<'_>>()?, None);
        let remove = |old: Option<&[u8]>| {
            taken = old.map(Value::from);
            None
        };
        self.run(key.py(), |keyspace| keyspace.update(bytes, remove))?;
        Ok(taken)
    }

    fn put_all(&self, pairs: &Bound<'_, PyAny>, ttl: Option<Seconds>) -> Result<()> {
        let py = pairs.py();
        Rows::new(&call_own(py, "pairs_for_update", (pairs,))?, Shape::Pair)?.for_each_group(|group| {
            self.run(py, |keyspace| {
                let mut batch = nopedb::Batch::new();
                group.iter().for_each(|(key, value)| match ttl {
                    Some(Seconds(ttl)) => batch.put_with_ttl_in(keyspace, key, value, ttl),
                    None => batch.put_in(keyspace, key, value),
                });
                self.handle.db.write(batch)
            })
        })
    }

    fn update_one(&self, key: Bytes<'_>, change: &Bound<'_, PyAny>, ttl: Option<Seconds>) -> Result<Option<Owned>> {
        let (py, change) = (change.py(), change.as_unbound());
        let change = |old: Option<&[u8]>| {
            call_back_or_unwind(|py| {
                let new = call(change.bind(py), (old.map(|old| PyBytes::new(py, old)),))?;
                Ok(new.extract::<Option<Bytes<'_>>>()?.map(|new| new.to_vec()))
            })
        };
        let update = |keyspace: &nopedb::Keyspace| match ttl {
            Some(Seconds(ttl)) => keyspace.update_with_initial_ttl(key, ttl, change),
            None => keyspace.update(key, change),
        };
        Ok(catch_exception(|| self.run(py, update))?.map(Owned))
    }

    /// Has the engine judge the longest key, so that a column with one past the limit stores nothing.
    fn check_key_lengths(&self, chunks: &[Chunk]) -> Result<()> {
        let keys = chunks.iter().flat_map(Chunk::pairs).map(|(key, _)| key);
        let Some((row, longest)) = keys.enumerate().max_by_key(|(_, key)| key.len()) else { return Ok(()) };
        match self.handle.keyspace.try_contains(longest) {
            Err(error) if error.kind() == nopedb::ErrorKind::InvalidInput => {
                Err(invalid(format!("row {row}: {error}")))
            }
            other => Ok(other.map(drop)?),
        }
    }
}

fn owned_row(row: Option<(Value, Value)>) -> Option<(Owned, Owned)> {
    row.map(|(key, value)| (Owned(key), Owned(value)))
}

#[pymethods]
impl Keyspace {
    fn __setitem__(&self, py: Python<'_>, key: Bytes<'_>, value: Bytes<'_>) -> Result<()> {
        self.put(py, key, value, None)
    }

    fn __delitem__(&self, key: &Bound<'_, PyAny>) -> Result<()> {
        self.take(key)?.map(drop).ok_or_else(|| key_error(key))
    }

    fn __enter__(keyspace: Bound<'_, Self>) -> Result<Bound<'_, Self>> {
        keyspace.get().handle.db.check_open()?;
        Ok(keyspace)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {}

    /// Stores `value` under `key`, for `ttl` if one is given. It replaces any value and expiry.
    #[pyo3(signature = (key, value, ttl = None))]
    #[inline]
    fn put(&self, py: Python<'_>, key: Bytes<'_>, value: Bytes<'_>, ttl: Option<Seconds>) -> Result<()> {
        // A put has the same outcome before and after the batches of `unseen`, so it lets them wait.
        Ok(py.detach(|| match ttl {
            Some(Seconds(ttl)) => self.handle.keyspace.put_with_ttl(key, value, ttl),
            None => self.handle.keyspace.put(key, value),
        })?)
    }

    /// Removes `key`, whether or not it is stored. Unlike `del`, it reads nothing.
    fn delete(&self, py: Python<'_>, key: Bytes<'_>) -> Result<()> {
        self.run(py, |keyspace| keyspace.delete(key))
    }

    /// Removes the keys from `start` up to, but without, `end`, in a time that does not depend on their number.
    fn delete_range(&self, py: Python<'_>, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>) -> Result<()> {
        self.run(py, |keyspace| keyspace.delete_range::<&[u8]>(range(&start, &end)))
    }

    /// Removes all rows of this keyspace at once.
    fn clear(&self, py: Python<'_>) -> Result<()> {
        self.delete_range(py, None, None)
    }

    /// Removes `key` and returns its value, atomically. If it is absent, returns the default or raises `KeyError`.
    #[pyo3(signature = (key, /, *default))]
    fn pop<'py>(&self, key: &Bound<'py, PyAny>, default: &Bound<'py, PyTuple>) -> Result<Bound<'py, PyAny>> {
        if default.len() > 1 {
            return Err(PyTypeError::new_err("pop takes a key and at most one default").into());
        }
        match self.take(key)? {
            Some(value) => Ok(Owned(value).into_bound_py_any(key.py())?),
            None => default.iter().next().ok_or_else(|| key_error(key)),
        }
    }

    /// `pop_last`, which raises `KeyError` if there is no row.
    fn popitem(&self, py: Python<'_>) -> Result<(Owned, Owned)> {
        self.pop_last(py)?.ok_or_else(|| PyKeyError::new_err("popitem(): the keyspace is empty").into())
    }

    /// Removes the row with the lowest key and returns it, or `None`. Each thread gets a row of its own.
    fn pop_first(&self, py: Python<'_>) -> Result<Option<(Owned, Owned)>> {
        self.run(py, nopedb::Keyspace::pop_first).map(owned_row)
    }

    /// `pop_first` for the row with the highest key.
    fn pop_last(&self, py: Python<'_>) -> Result<Option<(Owned, Owned)>> {
        self.run(py, nopedb::Keyspace::pop_last).map(owned_row)
    }

    /// The value of `key`. If it is absent, stores and returns `default`, which is empty unless given. It is atomic.
    #[pyo3(signature = (key, default = None, /))]
    fn setdefault(&self, py: Python<'_>, key: Bytes<'_>, default: Option<Bytes<'_>>) -> Result<Owned> {
        let default = default.as_deref().unwrap_or_default();
        self.run(py, |keyspace| {
            loop {
                if let Some(value) = keyspace.get(&key)? {
                    return Ok(Owned(value));
                }
                if keyspace.put_if_absent(&key, default)? {
                    return Ok(Owned(default.into()));
                }
            }
        })
    }

    /// `update(rows, **more)` stores a mapping or pairs, as `dict.update` does, in batches that share a sync.
    ///
    /// `update(key, change)` atomically replaces a value with `change(old)` and returns that. `None` stands for absent
    /// on both sides. `change` runs again if another write gets in between. Only a key that was absent gets the `ttl`.
    #[pyo3(signature = (*args, ttl = None, **more))]
    fn update(
        &self,
        args: &Bound<'_, PyTuple>,
        ttl: Option<Seconds>,
        more: Option<&Bound<'_, PyDict>>,
    ) -> Result<Option<Owned>> {
        match &args.iter().collect::<Vec<_>>()[..] {
            [key, change] if change.is_callable() && more.is_none() => self.update_one(key.extract()?, change, ttl),
            rows @ ([] | [_]) => {
                rows.iter().chain(more.map(Bound::as_any)).try_for_each(|rows| self.put_all(rows, ttl))?;
                Ok(None)
            }
            _ => Err(PyTypeError::new_err("expected update(rows) or update(key, function)").into()),
        }
    }

    /// Stores `value` unless `key` is stored, and tells whether it did. Of many that claim a key, exactly one wins.
    #[pyo3(signature = (key, value, ttl = None))]
    fn put_if_absent(&self, py: Python<'_>, key: Bytes<'_>, value: Bytes<'_>, ttl: Option<Seconds>) -> Result<bool> {
        self.run(py, |keyspace| match ttl {
            Some(Seconds(ttl)) => keyspace.put_if_absent_with_ttl(key, value, ttl),
            None => keyspace.put_if_absent(key, value),
        })
    }

    /// `put_if_absent` for each row, as a list of bools. Of two equal keys the first wins.
    ///
    /// `pairs` is an iterable of pairs, a mapping, or an Arrow table of two columns. It may also be keys alone, as an
    /// iterable or an Arrow column; `values` is then a second such column, or one value for all, and by default empty.
    ///
    /// All rows are read first, so a bad key stores nothing. Up to 16,384 rows or 16 MiB are one atomic write. If an
    /// exception comes between two writes, its attribute `claimed` has the answers for the rows that were done.
    #[pyo3(signature = (pairs, values = None, *, ttl = None))]
    fn put_many_if_absent(
        &self,
        pairs: &Bound<'_, PyAny>,
        values: Option<&Bound<'_, PyAny>>,
        ttl: Option<Seconds>,
    ) -> Result<Vec<bool>> {
        let (py, ttl) = (pairs.py(), ttl.map(|ttl| ttl.0));
        self.handle.db.check_open()?;
        let mut rows = Rows::with_values(pairs, values)?;
        let chunks = std::iter::from_fn(|| rows.next_chunk().transpose()).collect::<Result<Vec<_>>>()?;
        self.check_key_lengths(&chunks)?;

        let mut claimed = Vec::new();
        let written = in_groups(py, chunks.iter().flat_map(Chunk::pairs), |group| {
            claimed.extend(self.run(py, |keyspace| claim_all(keyspace, group.iter().copied(), ttl))?);
            // A signal that is left for the interpreter would be raised with the answers on their way, and lose them.
            Ok(py.check_signals()?)
        });
        let Err(failure) = written else { return Ok(claimed) };
        let exception = PyErr::from(failure);
        exception.value(py).setattr("claimed", claimed)?;
        Err(exception.into())
    }

    /// Atomically replaces the value of `key` with `new` if it is `expected`, and tells whether it was.
    ///
    /// `None` stands for absent on both sides. Without a `ttl`, a key that was to expire keeps its deadline.
    #[pyo3(signature = (key, expected, new, ttl = None))]
    fn compare_and_swap(
        &self,
        py: Python<'_>,
        key: Bytes<'_>,
        expected: Option<Bytes<'_>>,
        new: Option<Bytes<'_>>,
        ttl: Option<Seconds>,
    ) -> Result<bool> {
        self.run(py, |keyspace| match (new, ttl) {
            (Some(new), Some(Seconds(ttl))) => keyspace.compare_and_swap_with_ttl(key, expected, new, ttl),
            (new, _) => keyspace.compare_and_swap(key, expected, new),
        })
    }

    /// Atomically adds `by` to a 64-bit count, which is stored as decimal text, and returns the sum.
    ///
    /// An absent key counts as 0 and gets the `ttl`, as a rate limit needs. Any other keeps its deadline.
    #[pyo3(signature = (key, by = 1, ttl = None))]
    fn increment(&self, py: Python<'_>, key: Bytes<'_>, by: i64, ttl: Option<Seconds>) -> Result<i64> {
        self.run(py, |keyspace| match ttl {
            Some(Seconds(ttl)) => keyspace.increment_with_initial_ttl(key, by, ttl),
            None => keyspace.increment(key, by),
        })
    }

    /// Removes the rows of a range for which `keep(key, value)` is false, and returns how many. It is not atomic.
    #[pyo3(signature = (keep, start = None, end = None))]
    fn retain(&self, py: Python<'_>, keep: Py<PyAny>, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>) -> Result<u64> {
        let keep = |key: &[u8], value: &[u8]| {
            call_back_or_unwind(|py| {
                py.check_signals()?;
                Ok(call(keep.bind(py), (PyBytes::new(py, key), PyBytes::new(py, value)))?.is_truthy()?)
            })
        };
        catch_exception(|| self.run(py, |keyspace| keyspace.retain::<&[u8]>(range(&start, &end), keep)))
    }

    /// Yields each of `items` that is not stored, once, and stores it with an empty value.
    ///
    /// An item is a key, unless `key(item)` makes one. Nothing is read ahead, so `items` may be slow or endless.
    ///
    /// An item counts as seen when the next is asked for, so do its work before that: a consumer that reads ahead, such
    /// as `list` or `Pool.map`, marks items that it has yet to handle. The item in hand comes again once the iterator
    /// is closed or dropped. Seen items are stored in batches, and a crash repeats at most the last 8,192.
    #[pyo3(signature = (items, *, key = None, ttl = None))]
    fn unseen(&self, items: &Bound<'_, PyAny>, key: Option<Py<PyAny>>, ttl: Option<Seconds>) -> Result<Unseen> {
        Unseen::new(&self.handle, items, key, ttl.map(|ttl| ttl.0))
    }

    /// Stores any number of rows, in any order and in bounded memory, all at once or not at all.
    ///
    /// `pairs` and `values` are as for `put_many_if_absent`, but of equal keys the last wins. A `ttl` counts from the
    /// start of the call. With `replace`, the same step removes all other rows. Returns the number of distinct keys.
    #[pyo3(signature = (pairs, values = None, *, ttl = None, replace = false))]
    fn ingest(
        &self,
        pairs: &Bound<'_, PyAny>,
        values: Option<&Bound<'_, PyAny>>,
        ttl: Option<Seconds>,
        replace: bool,
    ) -> Result<u64> {
        let py = pairs.py();
        let expiry = ttl.and_then(|ttl| SystemTime::now().checked_add(ttl.0));
        let rows = Rows::with_values(pairs, values)?;
        // A loader would create the keyspace anew if it had been dropped.
        self.handle.check_writable(py)?;
        let mut loader = self.run(py, |keyspace| {
            let mut loader = self.handle.db.loader()?;
            loader.select(keyspace.name()).map(|()| loader)
        })?;
        if replace {
            loader.clear();
        }
        let loaded = rows.for_each_group(|group| {
            self.run(py, |_| {
                group.iter().try_for_each(|(key, value)| match expiry {
                    Some(time) => loader.put_expiring(key, value, time),
                    None => loader.put(key, value),
                })
            })
        });
        if let Err(failure) = loaded {
            py.detach(|| drop(loader));
            return Err(failure);
        }
        interruptibly(py, move || loader.commit())
    }

    /// A `Batch` for this keyspace, which its `with` block commits unless an exception leaves it.
    fn batch(&self) -> Batch {
        Batch::for_keyspace(self.handle.clone())
    }

    /// Rewrites a range of this keyspace as one run, with no garbage.
    fn compact_range(&self, py: Python<'_>, start: Option<Bytes<'_>>, end: Option<Bytes<'_>>) -> Result<()> {
        let (keyspace, (start, end)) = (self.handle.keyspace.clone(), range(&start, &end));
        let range = (start.map(Value::from), end.map(Value::from));
        interruptibly(py, move || keyspace.compact_range(range))
    }

    /// Rewrites this keyspace as one run, with no garbage.
    fn compact(&self, py: Python<'_>) -> Result<()> {
        self.compact_range(py, None, None)
    }

    /// A `BloomFilter` of the keys with that false-positive rate. With a `capacity`, it has room to grow.
    #[pyo3(signature = (rate, capacity = None))]
    fn export_filter(&self, py: Python<'_>, rate: f64, capacity: Option<u64>) -> Result<BloomFilter> {
        self.handle.write_seen(py)?;
        let keyspace = self.handle.keyspace.clone();
        let export = move || match capacity {
            Some(capacity) => keyspace.export_filter_with_capacity(capacity, rate),
            None => keyspace.export_filter(rate),
        };
        interruptibly(py, export).map(BloomFilter)
    }

    /// Looks `key` up, and tells in words what each memtable and run had to say.
    fn explain(&self, py: Python<'_>, key: Bytes<'_>) -> Result<String> {
        Ok(self.run(py, |keyspace| keyspace.explain(key))?.to_string())
    }
}
