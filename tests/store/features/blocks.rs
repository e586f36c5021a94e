//! What rows take on disk and in the index.

use nopedb::Db;

use crate::support::*;

/// Loads `rows`, reads them back, and returns the size of the tables and of the index in memory.
fn sizes(mut rows: Vec<(Vec<u8>, Vec<u8>)>) -> (u64, u64) {
    let dir = folder();
    let db: Db = logged().open(&dir).unwrap();
    db.ingest(rows.iter().map(|(key, value)| (key, value))).unwrap();
    rows.sort();
    assert_holds(&db, &rows.into_iter().collect());
    db.verify().unwrap();
    (table_bytes(dir.path()), db.stats().index_bytes)
}

#[test]
fn rows_that_do_not_compress_take_no_more_than_in_version_1() {
    const ROWS: u64 = 10_000;
    let (disk_bytes, _) = sizes((0..ROWS).map(|row| (noise(row, 16), noise(ROWS + row, 100))).collect());
    // There a row had 7 bytes around it, and 1.25 in the filter.
    assert!(disk_bytes < ROWS * (116 + 8), "{disk_bytes}");
}

#[test]
fn a_long_shared_prefix_is_stored_seldom() {
    for (prefix_len, prefix_count, row_count) in [(1_000, 20, 10_000), (60_000, 1, 500)] {
        let key = |row: u64| [noise(row % prefix_count, prefix_len), noise(row, 16)].concat();
        let (disk_bytes, index_bytes) = sizes((0..row_count).map(|row| (key(row), noise(row, 100))).collect());
        let row_bytes = row_count * (prefix_len as u64 + 116);
        assert!(
            disk_bytes < row_bytes / 5 && index_bytes < row_bytes / 100,
            "{disk_bytes} and {index_bytes} of {row_bytes}"
        );
    }
}

#[test]
fn a_large_value_that_is_not_separated_costs_one_sync() {
    let options = nopedb::Db::options().separate_values(false);
    let (dir, db) = fresh(options.clone());
    db.put("first", "").unwrap();
    let large = noise(1, 100_000);
    let syncs = db.stats().syncs;
    db.put("large", &large).unwrap();
    assert_eq!(db.stats().syncs, syncs + 1);
    db.flush().unwrap();
    assert_eq!(db.stats().value_file_bytes, 0);
    assert_eq!(get(&reopen(db, &dir, options), "large"), Some(large));
}
