//! Large values, batches and flushes, which take shorter paths than small ones.

use std::collections::BTreeMap;

use nopedb::{Batch, Db, Probe};

use crate::support::*;

/// From empty to 100 KiB, thick around the size of a block. Odd versions compress.
fn sized_value(number: u64, version: u64) -> Vec<u8> {
    let len = [0, 100, 4050 + number as usize % 60, 9 * KIB, 100 * KIB][(number + version) as usize % 5];
    let bytes = noise(number << 8 | version, len);
    if version % 2 == 1 { bytes[..len.min(500)].iter().copied().cycle().take(len).collect() } else { bytes }
}

#[test]
fn large_values_pass_through_merges_whole() {
    let (dir, db) = fresh(logged().write_buffer_size(MIB));
    let mut expected = BTreeMap::new();
    for version in 1..=4 {
        for number in shuffled((0..300).step_by(version as usize)) {
            let value = sized_value(number, version);
            if number % 7 == 0 { db.put_with_ttl(key(number), &value, HOUR) } else { db.put(key(number), &value) }
                .unwrap();
            expected.insert(key(number), value);
        }
        db.delete(key(version)).unwrap();
        expected.remove(&key(version));
        db.compact().unwrap();
        db.verify().unwrap();
    }
    let expected: Rows = expected.into_iter().collect();
    let stored: usize = expected.iter().map(|(_, value)| value.len()).sum();
    assert!(db.stats().disk_bytes < stored as u64 * 2 / 3, "what compresses stays compressed");
    for cache_size in [0, 64 * MIB] {
        db.close().unwrap();
        let db = logged().cache_size(cache_size).open(dir.path()).unwrap();
        assert_holds(&db, &expected);
        assert!(db.iter().rev().map(|row| row.unwrap().1).eq(expected.iter().rev().map(|(_, value)| value)));
    }
}

#[test]
fn a_large_value_outlives_later_reads_and_its_database() {
    let (_dir, db) = fresh(logged().cache_size(0));
    let value =
        |number: u64| if number.is_multiple_of(2) { noise(number, 50 * KIB) } else { vec![number as u8; 50 * KIB] };
    db.ingest((0..20).map(|number| (key(number), value(number)))).unwrap();
    let mut held: Vec<_> = (0..20).map(|number| db.get(key(number)).unwrap()).collect();
    held.extend(db.get_many((0..20).map(key)).unwrap());
    db.close().unwrap();
    assert!(held.into_iter().zip((0..20).cycle()).all(|(held, number)| held.unwrap() == value(number)));
}

#[test]
fn one_pass_over_large_values_leaves_a_full_cache_alone() {
    let (_dir, db) = fresh(logged().cache_size(2 * MIB));
    db.ingest((0..200).map(|number| (key(number), noise(number, 50 * KIB)))).unwrap();
    let read = |numbers: std::ops::Range<u64>| {
        counted(&db, || numbers.for_each(|number| assert!(db.get(key(number)).unwrap().is_some()))).value_reads
    };
    assert_eq!(read(0..10), 10);
    // Each is asked for again only after five times the cache has gone by.
    (0..3).for_each(|_| assert!(read(10..200) > 150));
    assert!(read(0..10) <= 5);
}

#[test]
fn calls_that_need_only_keys_read_no_large_value() {
    let (_dir, db) = fresh(logged());
    (0..20).for_each(|number| db.put_with_ttl(key(number), noise(number, 50 * KIB), HOUR).unwrap());
    for _ in 0..2 {
        let work = counted(&db, || {
            assert!(db.contains(key(1)).unwrap() && db.contains_many([key(2)]).unwrap()[0]);
            assert!(!db.put_if_absent(key(3), noise(0, 50 * KIB)).unwrap());
            assert_eq!(db.put_many_if_absent([(key(4), noise(0, 50 * KIB))]).unwrap(), [false]);
            assert_eq!((db.iter().keys().count(), db.len().unwrap()), (20, 20));
            assert!(db.expires_at(key(5)).unwrap().is_some() && db.export_filter(0.01).unwrap().contains(key(6)));
            assert_eq!(db.try_get(key(7)).unwrap(), Probe::NeedsIo);
            assert_ne!(db.try_contains(key(7)).unwrap(), Some(false));
        });
        assert_eq!(work.value_reads, 0);
        assert!(db.stats().value_file_bytes < 21 * 50 * KIB as u64, "a claim that fails writes nothing");
        db.flush().unwrap();
    }
    let value = db.get(key(7)).unwrap().unwrap();
    assert_eq!((db.stats().value_reads, db.try_get(key(7)).unwrap()), (1, Probe::Found(value)));
    assert_eq!((db.try_contains(key(7)).unwrap(), db.try_contains(key(20)).unwrap()), (Some(true), Some(false)));
}

#[test]
fn a_flush_on_two_threads_keeps_every_row_and_deletion() {
    let (dir, db) = fresh(logged().write_buffer_size(8 * MIB));
    db.ingest((0..40_000).step_by(10).map(|number| (key(number), "old"))).unwrap();
    let mut batch = Batch::new();
    numbered(shuffled(0..40_000)).iter().for_each(|(key, value)| batch.put(key, value));
    batch.delete_range(key(15_000)..key(25_000));
    (19_000..21_000).for_each(|number| batch.put(key(number), value(number)));
    (0..40_000).step_by(1000).for_each(|number| batch.delete(key(number)));
    db.write(batch).unwrap();
    db.flush().unwrap();
    assert_eq!(db.stats().runs[0].tables, 2);
    let db = reopen(db, &dir, logged());
    let kept = (0..15_000).chain(19_000..21_000).chain(25_000..40_000);
    assert_holds(&db, &numbered(kept.filter(|number| number % 1000 != 0)));
    db.verify().unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn huge_values_take_memory_only_while_a_call_has_them() {
    // The allocator gives memory of this size back at once.
    const VALUE: usize = 33 * MIB;
    if let Some(dir) = child::folder() {
        let value = noise(1, VALUE);
        let at_start = linux::peak_memory_bytes();
        let db = Db::open(dir).unwrap();
        (0..6).for_each(|number| db.put(key(number % 4), &value).unwrap());
        db.ingest([(key(9), &value)]).unwrap();
        db.compact().unwrap();
        db.verify().unwrap();
        assert!(db.iter().all(|row| row.unwrap().1 == value));
        let used = linux::peak_memory_bytes() - at_start;
        assert!(used < 3 * VALUE, "used {used}");
        return child::say("passed");
    }
    let dir = folder();
    child::Child::start(dir.path()).assert_passes();
}
