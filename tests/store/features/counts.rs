//! `len`, `estimate` and the other calls that need no value.

use std::ops::Range;

use nopedb::{Batch, Db, ErrorKind, Keyspace};

use crate::support::*;

fn write_each(db: &Db, numbers: impl Iterator<Item = u64>, write: impl Fn(&mut Batch, u64)) {
    let mut batch = Batch::new();
    numbers.for_each(|number| write(&mut batch, number));
    db.write(batch).unwrap();
}

/// Returns the exact count.
#[track_caller]
fn assert_estimated(db: &Db, keyspace: &Keyspace, numbers: Range<u64>) -> u64 {
    let range = key(numbers.start)..key(numbers.end);
    let exact = keyspace.range(range.clone()).count() as u64;
    assert_eq!(keyspace.range(range.clone()).len().unwrap(), exact);
    let stats = counted(db, || {
        let estimate = keyspace.estimate(range).unwrap();
        assert!(estimate.keys.abs_diff(exact) <= exact / 5 + 40, "{numbers:?}: {estimate:?} for {exact} keys");
        // A value is 100 bytes of noise, and its key takes a few more.
        assert!((estimate.keys * 95..=estimate.keys * 140).contains(&estimate.bytes), "{numbers:?}: {estimate:?}");
    });
    assert_eq!(stats.block_reads + stats.cache_hits, 0);
    exact
}

#[test]
fn estimates_follow_changes_that_are_confined_to_a_range() {
    let (dir, db) = fresh(logged());
    db.ingest(numbered((0..200_000).step_by(2))).unwrap();
    let put = |batch: &mut Batch, number| batch.put(key(number), value(number));
    write_each(&db, (0..3_000).step_by(2), put);
    write_each(&db, (10_001..13_000).step_by(2), put);
    write_each(&db, (20_000..23_000).step_by(2), |batch, number| batch.delete(key(number)));
    db.delete_range(key(30_000)..key(34_000)).unwrap();
    write_each(&db, (33_000..34_000).step_by(2), put);
    let check = |db: &Db| {
        let ranges = [0..3_000, 10_000..13_000, 20_500..22_500, 15_000..28_000, 30_000..34_000, 50_000..50_400];
        assert_eq!(ranges.map(|range| assert_estimated(db, db, range)), [1_500, 3_000, 0, 5_000, 500, 200]);
        assert_estimated(db, db, 0..200_000);
    };
    check(&db);
    db.flush().unwrap();
    check(&db);
    let db = reopen(db, &dir, logged());
    check(&db);
    db.compact().unwrap();
    check(&db);
}

#[test]
fn a_small_keyspace_between_large_ones_has_its_own_estimate() {
    let (_dir, db) = fresh(logged());
    let mut loader = db.loader().unwrap();
    for (name, rows) in [("large", 5_000), ("small", 7), ("empty", 0), ("last", 5_000)] {
        loader.select(name).unwrap();
        numbered(0..rows).iter().for_each(|(key, value)| loader.put(key, value).unwrap());
    }
    loader.commit().unwrap();
    for (name, rows) in [("default", 0), ("large", 5_000), ("small", 7), ("empty", 0), ("last", 5_000)] {
        let keyspace = db.snapshot().keyspace(&db.keyspace(name).unwrap()).unwrap();
        assert_eq!((keyspace.estimate(..).unwrap().keys, keyspace.len().unwrap()), (rows, rows), "{name}");
    }
    assert_eq!(db.keyspace("last").unwrap().estimate("z".."a").unwrap(), nopedb::Estimate::default());
}

#[test]
fn len_reads_only_the_blocks_at_its_edges_and_under_newer_keys() {
    let (_dir, db) = fresh(logged());
    let mut loader = db.loader().unwrap();
    let later = std::time::SystemTime::now() + HOUR;
    numbered(0..20_000).iter().for_each(|(key, value)| loader.put_expiring(key, value, later).unwrap());
    loader.commit().unwrap();
    db.put(key(5), "overwritten").unwrap();
    db.delete(key(9_000)).unwrap();
    db.put("key0000001000 and a half", "").unwrap();
    let stats = counted(&db, || {
        assert_eq!(db.len().unwrap(), 20_000);
        assert_eq!(db.range(key(100)..key(19_000)).len().unwrap(), 18_900);
    });
    assert!(stats.block_reads + stats.cache_hits <= 10, "{stats}");
}

#[test]
fn calls_that_need_no_value_work_when_the_values_are_unreadable() {
    let (dir, db) = fresh(logged());
    (0..5).for_each(|number| db.put_with_ttl(key(number), noise(number, 20 * KIB), HOUR).unwrap());
    db.flush().unwrap();
    db.close().unwrap();
    let (name, bytes) = files(dir.path()).into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    assert!(name.to_str().unwrap().ends_with(".val"));
    std::fs::write(dir.path().join(name), vec![0; bytes.len()]).unwrap();

    let db = Db::options().read_only(true).open(&dir).unwrap();
    assert_refused(db.get(key(0)), ErrorKind::Corrupt);
    assert!(db.iter().keys().map(Result::unwrap).eq((0..5).map(key)));
    assert!(db.expires_at(key(0)).unwrap().is_some() && db.export_filter(0.01).unwrap().contains(key(0)));
    let estimate = db.estimate(..).unwrap();
    assert_eq!((db.len().unwrap(), estimate.keys, estimate.bytes as usize / (20 * KIB)), (5, 5, 5));
}

#[test]
fn a_dropped_keyspace_refuses_them_even_after_a_seek() {
    let (_dir, db) = fresh(small());
    let gone = db.keyspace("gone").unwrap();
    db.drop_keyspace("gone").unwrap();
    assert_refused(gone.len(), ErrorKind::InvalidInput);
    assert_refused(gone.estimate(..), ErrorKind::InvalidInput);
    let mut scan = gone.iter();
    assert_refused(scan.next_ref(), ErrorKind::InvalidInput);
    scan.seek("");
    let error = std::io::Error::from(scan.next_ref().unwrap_err());
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
    assert_eq!(error.downcast::<nopedb::Error>().unwrap().kind(), ErrorKind::InvalidInput);
}
