//! Opening a database, and the options for that.

use std::path::PathBuf;

use nopedb::{Compression, FilterKind, Options, Prefix};
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::arguments::{self, Bytes, choose};
use crate::db::Db;
use crate::error::{Result, invalid};
use crate::handle::Handle;
use crate::interpreter::call_own;
use crate::logs;
use crate::wait::interruptibly;

const FILTERS: &[(&str, FilterKind)] =
    &[("bloom", FilterKind::Bloom), ("ribbon", FilterKind::Ribbon), ("none", FilterKind::None)];
const CODECS: &[(&str, Compression)] =
    &[("lz4", Compression::Lz4), ("zstd", Compression::Zstd), ("none", Compression::None)];

/// One budget of `memory` bytes for the caches and memtables of all databases that are opened with it.
#[pyclass(module = "nopedb", frozen)]
pub struct Resources(nopedb::Resources);

#[pymethods]
impl Resources {
    #[new]
    fn new(memory: usize) -> Self {
        Self(nopedb::Resources::with_memory(memory))
    }
}

/// Opens the database in the folder `path`, creating it if need be.
///
/// - `durability`: a `"synced"` write survives a power cut. A `"logged"` one survives a killed process.
/// - `read_only`: opens beside a writer, in any process, and stays at that moment until `refresh`.
/// - `cache_size`, `write_buffer_size`: in bytes, and 64 MiB each unless given. `resources` shares one budget instead.
/// - `filter_memory`: a cap on the filters, in bytes.
///
/// The database stores these, and they hold until others are given:
///
/// - `filter`, `bits_per_key`: `"bloom"`, `"ribbon"` or `"none"`; at first Bloom at 10 bits.
/// - `prefix_filter`: a length, or the one byte that ends a prefix; 0 for none.
/// - `compression`: `"lz4"`, `"zstd"` or `"none"`; at first LZ4.
/// - `keep_changes`: how many bytes of history `changes_since` can read; at first 0.
#[pyfunction]
#[pyo3(signature = (
    path, *, durability = "synced", read_only = false, create_if_missing = true, cache_size = None,
    write_buffer_size = None, resources = None, filter_memory = None, filter = None, bits_per_key = None,
    prefix_filter = None, compression = None, keep_changes = None,
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn open<'py>(
    py: Python<'py>,
    path: PathBuf,
    durability: &str,
    read_only: bool,
    create_if_missing: bool,
    cache_size: Option<usize>,
    write_buffer_size: Option<usize>,
    resources: Option<&Resources>,
    filter_memory: Option<usize>,
    filter: Option<&str>,
    bits_per_key: Option<f64>,
    prefix_filter: Option<&Bound<'_, PyAny>>,
    compression: Option<&str>,
    keep_changes: Option<u64>,
) -> Result<Bound<'py, Db>> {
    let filter = filter.map(|name| choose("filter", name, FILTERS)).transpose()?;
    let compression = compression.map(|name| choose("compression", name, CODECS)).transpose()?;
    let prefix_filter = prefix_filter.map(prefix_rule).transpose()?;

    let mut options = Options::default()
        .durability(arguments::durability(durability)?)
        .read_only(read_only)
        .create_if_missing(create_if_missing);
    options = set(options, cache_size, Options::cache_size);
    options = set(options, write_buffer_size, Options::write_buffer_size);
    options = set(options, resources.map(|shared| &shared.0), Options::resources);
    options = set(options, filter_memory, Options::filter_memory);
    options = set(options, filter, Options::filter_kind);
    options = set(options, bits_per_key, Options::bits_per_key);
    options = set(options, prefix_filter, Options::prefix_filter);
    options = set(options, compression, Options::compression);
    options = set(options, keep_changes, Options::keep_changes);

    let handle = Handle::new(py.detach(|| options.open(&path))?, path);
    logs::deliver(py)?;
    Db::create(py, handle, true)
}

fn set<T>(options: Options, given: Option<T>, setter: impl FnOnce(Options, T) -> Options) -> Options {
    match given {
        Some(value) => setter(options, value),
        None => options,
    }
}

fn prefix_rule(given: &Bound<'_, PyAny>) -> Result<Option<Prefix>> {
    if given.is_instance_of::<PyInt>() {
        let len: usize = given.extract()?;
        return Ok((len > 0).then_some(Prefix::Fixed(len)));
    }
    match *given.extract::<Bytes<'_>>()? {
        [delimiter] => Ok(Some(Prefix::Through(delimiter))),
        _ => Err(invalid("prefix_filter must be a length, or the one byte that ends a prefix")),
    }
}

/// Copies all that can be read of a damaged database into the new folder `new_path`, and changes nothing at `path`.
#[pyfunction]
pub fn repair(py: Python<'_>, path: PathBuf, new_path: PathBuf) -> Result<Bound<'_, PyAny>> {
    let repaired = interruptibly(py, move || nopedb::Db::repair(path, new_path))?;
    call_own(py, "Repaired", (repaired.keys, repaired.losses.iter().map(ToString::to_string).collect::<Vec<_>>()))
}
