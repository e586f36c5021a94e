//! Filling a database, and checking that it was filled.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::model::Model;
use crate::data::{Data, Packed, stored_id};
use crate::stores::{RowSink, Span, Store};

pub const BATCH_ROWS: u64 = 1000;

/// A row, and the version of its value.
pub type RowVersion = (u64, u8);

/// Hands `sink` each of `rows` at `version`.
pub fn each_row(data: &Data, rows: impl Iterator<Item = u64>, version: u8, sink: &mut RowSink) -> Result<()> {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    for id in rows.map(stored_id) {
        key.clear();
        value.clear();
        data.push_key(id, &mut key);
        data.push_value(id, version, &mut value);
        sink(&key, &value)?;
    }
    Ok(())
}

pub fn in_load_order(data: &Data, steps: Range<u64>) -> impl Iterator<Item = u64> {
    steps.map(|step| data.load_order(step))
}

pub fn by_puts(store: &dyn Store, data: &Data) -> Result<()> {
    let mut session = store.session();
    each_row(data, in_load_order(data, 0..data.rows), 0, &mut |key, value| session.put(key, value))
}

pub fn by_batches(store: &dyn Store, data: &Data, version: u8) -> Result<()> {
    write_in_batches(store, data, whole_load(data, version))
}

/// Every row at `version`, in the order of a load.
pub fn whole_load(data: &Data, version: u8) -> impl Iterator<Item = RowVersion> {
    in_load_order(data, 0..data.rows).map(move |row| (row, version))
}

/// Every row at `version`, in an order unlike the load's.
pub fn whole_overwrite(data: &Data, version: u8) -> impl Iterator<Item = RowVersion> {
    (0..data.rows).map(move |step| (data.overwrite_order(step, version), version))
}

pub fn write_in_batches(store: &dyn Store, data: &Data, writes: impl Iterator<Item = RowVersion>) -> Result<()> {
    let mut session = store.session();
    each_batch(data, BATCH_ROWS, writes, |keys, values| session.write_batch(keys, values))
}

/// Hands `write` the keys and values of each batch of `writes`.
pub fn each_batch(
    data: &Data,
    batch_rows: u64,
    mut writes: impl Iterator<Item = RowVersion>,
    mut write: impl FnMut(&[&[u8]], &[&[u8]]) -> Result<()>,
) -> Result<()> {
    let (mut keys, mut values) = (Packed::default(), Packed::default());
    loop {
        keys.clear();
        values.clear();
        for (row, version) in writes.by_ref().take(batch_rows as usize) {
            keys.push(|out| data.push_key(stored_id(row), out));
            values.push(|out| data.push_value(stored_id(row), version, out));
        }
        if keys.count() == 0 {
            return Ok(());
        }
        write(&keys.slices(), &values.slices())?;
    }
}

pub fn ingest_sorted(store: &dyn Store, data: &Data) -> Result<()> {
    store.ingest(&|sink| each_row(data, 0..data.rows, 0, sink))
}

pub fn ingest_unsorted(store: &dyn Store, data: &Data) -> Result<()> {
    store.ingest(&|sink| each_row(data, in_load_order(data, 0..data.rows), 0, sink))
}

/// The quickest way in for unsorted rows, if the engine's bulk load needs them sorted.
pub fn sort_and_ingest(store: &dyn Store, data: &Data) -> Result<()> {
    let (mut keys, mut values) = (Packed::default(), Packed::default());
    for id in in_load_order(data, 0..data.rows).map(stored_id) {
        keys.push(|out| data.push_key(id, out));
        values.push(|out| data.push_value(id, 0, out));
    }
    // Sorting by the first bytes, held beside each row, spares most comparisons a cache miss.
    let head = |key: &[u8]| u64::from_be_bytes(std::array::from_fn(|index| key.get(index).copied().unwrap_or(0)));
    let rows = keys.slices().into_iter().zip(values.slices());
    let mut rows: Vec<_> = rows.map(|(key, value)| (head(key), key, value)).collect();
    rows.sort_unstable();
    store.ingest(&|sink| rows.iter().try_for_each(|(_, key, value)| sink(key, value)))
}

/// Checks by gets that each of `rows` is stored at `version`.
pub fn check_rows(store: &dyn Store, data: &Data, rows: impl Iterator<Item = u64>, version: u8) -> Result<()> {
    let mut session = store.session();
    each_row(data, rows, version, &mut |key, value| {
        ensure!(session.get(key)? == crate::digest::of(value), "wrong value for key {}", key.escape_ascii());
        Ok(())
    })
}

/// Checks some 10,000 rows, spread over the keys.
pub fn check_sample(store: &dyn Store, data: &Data, version: u8) -> Result<()> {
    check_rows(store, data, (0..data.rows).step_by(data.rows.div_ceil(10_000) as usize), version)
}

/// Checks that a full scan gives the loaded rows among `ids`, and nothing else.
pub fn check_scan(store: &dyn Store, data: &Data, ids: Range<u64>) -> Result<()> {
    check_scan_digest(store, Model::new(data).scan(ids, usize::MAX))
}

pub fn check_scan_digest(store: &dyn Store, expected: u64) -> Result<()> {
    ensure!(store.session().scan(Span::All, usize::MAX)? == expected, "a full scan gave wrong rows");
    Ok(())
}

/// Gets a row from every 512 bytes of data, which brings every block into a large enough cache.
pub fn warm(store: &dyn Store, data: &Data) -> Result<()> {
    check_rows(store, data, (0..data.rows).step_by((512 / (data.value_len + 16)).max(1)), 0)
}
