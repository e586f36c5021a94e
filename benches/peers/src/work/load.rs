//! Filling a database, and checking that it was filled.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::model::Model;
use crate::data::{Data, Packed, stored_id};
use crate::stores::{RowSink, Span, Store};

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

pub fn by_batches(store: &dyn Store, data: &Data, batch_rows: u64, version: u8) -> Result<()> {
    let mut session = store.session();
    let (mut keys, mut values) = (Packed::default(), Packed::default());
    for start in (0..data.rows).step_by(batch_rows as usize) {
        keys.clear();
        values.clear();
        for id in in_load_order(data, start..data.rows.min(start + batch_rows)).map(stored_id) {
            keys.push(|out| data.push_key(id, out));
            values.push(|out| data.push_value(id, version, out));
        }
        session.write_batch(&keys.slices(), &values.slices())?;
    }
    Ok(())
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
    let expected = Model::new(data).scan(ids, usize::MAX);
    ensure!(store.session().scan(Span::All, usize::MAX)? == expected, "a full scan gave wrong rows");
    Ok(())
}

/// Gets a row from every 512 bytes of data, which brings every block into a large enough cache.
pub fn warm(store: &dyn Store, data: &Data) -> Result<()> {
    check_rows(store, data, (0..data.rows).step_by((512 / (data.value_len + 16)).max(1)), 0)
}
