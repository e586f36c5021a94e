//! Filters and the block cache at work in the engine, seen through the counters.

mod budget;
mod cache;
mod lookups;
mod prefixes;
mod reports;

use nopedb::{Db, Stats};

use crate::support::{counted, key};

/// Loads the even keys below `2 * count`, with empty values, as one run.
fn load_even(db: &Db, count: u64) {
    db.ingest((0..count).map(|number| (key(2 * number), ""))).unwrap();
}

/// Asks for the odd keys below `2 * count`, which lie between the stored ones.
fn miss_odd(db: &Db, count: u64) -> Stats {
    counted(db, || (0..count).for_each(|number| assert!(!db.contains(key(2 * number + 1)).unwrap())))
}

fn assert_finds_even(db: &Db, count: u64) {
    assert!(db.contains_many((0..count).map(|number| key(2 * number))).unwrap().into_iter().all(|found| found));
}
