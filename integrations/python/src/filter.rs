//! The filters on their own.
//!
//! A Bloom filter can change, so it is used with the GIL held, which orders the threads that share it. A long call
//! gives way between its groups of keys.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};

use crate::arguments::Bytes;
use crate::error::Result;
use crate::interpreter::give_way;
use crate::rows::{Rows, Shape, ask_all, keys_of};
use crate::wait::interruptibly;

/// How `copy` and `multiprocessing` make a filter again: a function and its arguments.
type Recipe<'py> = (Bound<'py, PyAny>, (Bound<'py, PyBytes>,));

/// A set that never forgets a key, and claims others at no more than `rate` while it holds up to `expected_items`.
///
/// Its hash is fixed, so its bytes mean the same in every process, and in Rust.
#[pyclass(module = "nopedb", eq)]
#[derive(PartialEq)]
pub struct BloomFilter(pub nopedb::filter::BloomFilter);

#[pymethods]
impl BloomFilter {
    #[new]
    fn new(expected_items: u64, rate: f64) -> Result<Self> {
        Ok(Self(nopedb::filter::BloomFilter::with_rate(expected_items, rate)?))
    }

    /// `BloomFilter(expected_items, rate)`, under its name in Rust.
    #[staticmethod]
    fn with_rate(expected_items: u64, rate: f64) -> Result<Self> {
        Self::new(expected_items, rate)
    }

    /// Reads what `to_bytes` wrote, here or in Rust. Anything else raises `CorruptError`.
    #[classmethod]
    fn from_bytes(_class: &Bound<'_, PyType>, py: Python<'_>, data: Bytes<'_>) -> Result<Self> {
        Ok(Self(py.detach(|| nopedb::filter::BloomFilter::from_bytes(&data))?))
    }

    /// The filter as versioned, checksummed bytes.
    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    /// Adds a key.
    #[pyo3(signature = (key, /))]
    fn add(&mut self, key: Bytes<'_>) {
        self.0.insert(key);
    }

    /// `add`, under its name in Rust.
    #[pyo3(signature = (key, /))]
    fn insert(&mut self, key: Bytes<'_>) {
        self.add(key);
    }

    /// Adds each key of an iterable or an Arrow column.
    fn update(filter: &Bound<'_, Self>, keys: &Bound<'_, PyAny>) -> Result<()> {
        Rows::new(keys, Shape::Single)?.for_each_group(|group| {
            give_way(filter.py())?;
            let mut filter = filter.borrow_mut();
            keys_of(group).for_each(|key| filter.0.insert(key));
            Ok(())
        })
    }

    fn __contains__(&self, key: Bytes<'_>) -> bool {
        self.0.contains(key)
    }

    /// `key in self`: false if it was never added, and true if it probably was.
    fn contains(&self, key: Bytes<'_>) -> bool {
        self.0.contains(key)
    }

    /// `contains` for each key of an iterable or an Arrow column, as a list.
    fn contains_many(filter: &Bound<'_, Self>, keys: &Bound<'_, PyAny>) -> Result<Vec<bool>> {
        ask_all(keys, |group| {
            give_way(filter.py())?;
            Ok(filter.borrow().0.contains_many(keys_of(group)))
        })
    }

    /// Adds every key of `other`, which must have been made with the same arguments. It changes this filter.
    fn union(filter: &Bound<'_, Self>, other: &Bound<'_, Self>) -> Result<()> {
        if !filter.is(other) {
            filter.borrow_mut().0.union(&other.borrow().0)?;
        }
        Ok(())
    }

    /// About how many distinct keys were added.
    fn estimated_items(&self) -> u64 {
        self.0.estimated_items()
    }

    /// The false-positive rate as the filter stands.
    fn current_rate(&self) -> f64 {
        self.0.current_rate()
    }

    /// The memory that it takes.
    fn memory_bytes(&self) -> u64 {
        self.0.memory_bytes()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Recipe<'py>> {
        Ok((py.get_type::<Self>().getattr("from_bytes")?, (self.to_bytes(py),)))
    }

    fn __repr__(&self) -> String {
        format!("<nopedb.BloomFilter of {} bytes>", self.0.memory_bytes())
    }
}

/// A fixed set in close to the least space: it has all of `keys`, and claims others at no more than `rate`.
///
/// `keys` is an iterable or an Arrow column. Its bytes mean the same in every process, and in Rust.
#[pyclass(module = "nopedb", frozen, eq)]
#[derive(PartialEq)]
pub struct RibbonFilter(nopedb::filter::RibbonFilter);

#[pymethods]
impl RibbonFilter {
    #[new]
    fn new(keys: &Bound<'_, PyAny>, rate: f64) -> Result<Self> {
        let mut builder = nopedb::filter::RibbonBuilder::new(rate)?;
        Rows::new(keys, Shape::Single)?.for_each_group(|group| {
            keys.py().detach(|| keys_of(group).for_each(|key| builder.insert(key)));
            Ok(())
        })?;
        interruptibly(keys.py(), move || builder.build()).map(Self)
    }

    /// `RibbonFilter(keys, rate)`, under its name in Rust.
    #[staticmethod]
    fn from_keys(keys: &Bound<'_, PyAny>, rate: f64) -> Result<Self> {
        Self::new(keys, rate)
    }

    /// Reads what `to_bytes` wrote, here, in Rust or by `nopedb filter build`. Anything else raises `CorruptError`.
    #[classmethod]
    fn from_bytes(_class: &Bound<'_, PyType>, py: Python<'_>, data: Bytes<'_>) -> Result<Self> {
        Ok(Self(py.detach(|| nopedb::filter::RibbonFilter::from_bytes(&data))?))
    }

    /// The filter as versioned, checksummed bytes.
    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &py.detach(|| self.0.to_bytes()))
    }

    fn __contains__(&self, key: Bytes<'_>) -> bool {
        self.0.contains(key)
    }

    /// `key in self`: false if it is not in the set, and true if it probably is.
    fn contains(&self, key: Bytes<'_>) -> bool {
        self.0.contains(key)
    }

    /// `contains` for each key of an iterable or an Arrow column, as a list.
    fn contains_many(&self, keys: &Bound<'_, PyAny>) -> Result<Vec<bool>> {
        ask_all(keys, |group| Ok(keys.py().detach(|| self.0.contains_many(keys_of(group)))))
    }

    /// The memory that it takes.
    fn memory_bytes(&self) -> u64 {
        self.0.memory_bytes()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Recipe<'py>> {
        Ok((py.get_type::<Self>().getattr("from_bytes")?, (self.to_bytes(py),)))
    }

    fn __repr__(&self) -> String {
        format!("<nopedb.RibbonFilter of {} bytes>", self.0.memory_bytes())
    }
}
