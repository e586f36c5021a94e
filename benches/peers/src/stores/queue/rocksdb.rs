use std::path::Path;

use anyhow::Result;
use rocksdb::{ColumnFamilyDescriptor, DB};

use super::{ELSEWHERE, Peer};
use crate::digest;
use crate::stores::Settings;
use crate::stores::rocksdb::{options, stop_counting_on_this_thread};

/// An iterator that passes many tombstones in a row covers them with a range tombstone, which later ones jump.
const SKIP_TOMBSTONES: &str = "min_tombstones_for_range_conversion=1000";

pub fn open(folder: &Path, settings: &Settings) -> Result<DB> {
    let options = options(settings)?.get_options_from_string(SKIP_TOMBSTONES)?;
    let families = ["default", ELSEWHERE].map(|name| ColumnFamilyDescriptor::new(name, options.clone()));
    Ok(DB::open_cf_descriptors(&options, folder, families)?)
}

impl Peer for DB {
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(DB::put(self, key, value)?)
    }

    fn take_from(&self, cursor: &mut Vec<u8>) -> Result<Option<u64>> {
        stop_counting_on_this_thread();
        let mut rows = self.raw_iterator();
        rows.seek(&*cursor);
        let Some((key, value)) = rows.item() else { return Ok(rows.status().map(|()| None)?) };
        key.clone_into(cursor);
        self.delete(key)?;
        Ok(Some(digest::then_row(0, key, value)))
    }

    fn put_elsewhere(&self, key: &[u8], value: &[u8]) -> Result<()> {
        stop_counting_on_this_thread();
        Ok(self.put_cf(self.cf_handle(ELSEWHERE).expect("opened with this family"), key, value)?)
    }
}
