//! The block cache.

use nopedb::Db;
use tempfile::TempDir;

use crate::support::*;

const CACHE_BYTES: usize = MIB;
/// About ten times the cache.
const ROWS: u64 = 100_000;

fn loaded() -> (TempDir, Db) {
    let (dir, db) = fresh(logged().cache_size(CACHE_BYTES));
    db.ingest(numbered(0..ROWS)).unwrap();
    (dir, db)
}

/// Gets one key from each of 100 blocks, starting at row `first`, and returns the reads made.
fn reads_for_hot_keys(db: &Db, first: u64) -> u64 {
    counted(db, || (0..100).for_each(|hot| assert!(db.contains(key(first + 100 * hot)).unwrap()))).block_reads
}

#[test]
fn while_it_has_room_a_block_is_read_once() {
    let (_dir, db) = loaded();
    assert_eq!([reads_for_hot_keys(&db, 0), reads_for_hot_keys(&db, 0)], [100, 0]);
}

#[test]
fn hot_blocks_outlast_a_scan_and_one_off_gets() {
    let (_dir, db) = loaded();
    reads_for_hot_keys(&db, 0);
    assert_eq!(db.iter().count() as u64, ROWS);
    assert!(reads_for_hot_keys(&db, 0) <= 10);
    (10_000..ROWS).step_by(50).for_each(|number| assert!(db.contains(key(number)).unwrap()));
    assert!(reads_for_hot_keys(&db, 0) <= 10);
    assert!(db.stats().cache_bytes <= CACHE_BYTES as u64);
}

#[test]
fn once_it_is_full_a_block_gets_in_on_its_second_request() {
    let (_dir, db) = loaded();
    (10_000..ROWS).step_by(50).for_each(|number| assert!(db.contains(key(number)).unwrap()));
    let reads = [(); 4].map(|()| reads_for_hot_keys(&db, 0));
    assert!(reads[0] == 100 && reads[1] >= 75 && reads[3] <= 10, "{reads:?}");
}
