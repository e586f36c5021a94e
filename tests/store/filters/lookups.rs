//! What `get`, `get_many` and `try_get` read.

use nopedb::{ErrorKind, Filter, Probe};

use super::{load_even, miss_odd};
use crate::support::*;

#[test]
fn a_definite_no_makes_no_read() {
    let (_dir, db) = fresh(logged().cache_size(0));
    load_even(&db, 50_000);
    let stats = miss_odd(&db, 49_999);
    assert_eq!((stats.filter_checks, stats.reads_skipped + stats.false_positives), (49_999, 49_999));
    assert!(stats.block_reads <= stats.false_positives && stats.false_positives < 650, "{stats}");

    let (_dir, db) = fresh(logged().cache_size(0).filter(Filter::None));
    load_even(&db, 5000);
    assert!(miss_odd(&db, 5000).block_reads > 4900);
}

#[test]
fn a_key_outside_every_table_is_no_merit_of_the_filter() {
    let (_dir, db) = fresh(logged());
    load_even(&db, 1000);
    let stats = counted(&db, || assert_eq!(db.contains_many(["a", "z"]).unwrap(), [false, false]));
    assert_eq!((stats.out_of_range, stats.filter_checks, stats.reads_skipped, stats.block_reads), (2, 0, 0, 0));
}

#[test]
fn no_count_is_lost_between_threads() {
    let (_dir, db) = fresh(logged());
    load_even(&db, 20_000);
    assert_eq!(counted(&db, || drop(on_threads(40, |_| miss_odd(&db, 5000)))).filter_checks, 200_000);
}

#[cfg(target_os = "linux")]
#[test]
fn block_reads_agrees_with_the_kernel() {
    let (_dir, db) = fresh(logged().cache_size(64 * KIB));
    db.ingest(numbered((0..40_000).step_by(2))).unwrap();
    let look_up = || shuffled(0..5000).into_iter().for_each(|number| drop(get(&db, key(7 * number))));
    look_up();
    let mut read_calls = 0;
    let stats = counted(&db, || read_calls = linux::read_calls(look_up));
    assert!(read_calls > 1000 && read_calls == stats.block_reads, "{read_calls} calls: {stats}");
}

#[test]
fn get_many_answers_in_the_order_asked_and_skips_the_same_reads() {
    let (_dir, db) = fresh(small().cache_size(0));
    put_numbered(&db, shuffled((0..10_000).step_by(2)));
    db.flush().unwrap();
    db.wait_idle().unwrap();
    let asked = shuffled((0..10_000).chain(0..100));
    let one_by_one = counted(&db, || asked.iter().for_each(|&number| drop(get(&db, key(number)))));
    let together = counted(&db, || {
        let found = db.get_many(asked.iter().map(|&number| key(number))).unwrap();
        let expected = asked.iter().map(|&number| (number % 2 == 0).then(|| value(number)));
        assert!(found.iter().map(|value| value.as_deref().map(Vec::from)).eq(expected));
    });
    assert!(together.block_reads <= one_by_one.block_reads, "{together}\n{one_by_one}");
    assert!(together.reads_skipped >= one_by_one.reads_skipped, "{together}\n{one_by_one}");
}

#[test]
fn get_many_of_keys_in_order_reads_a_block_once_for_all_that_lie_in_it() {
    let (_dir, db) = fresh(logged().cache_size(0));
    db.ingest(numbered((0..20_000).step_by(2))).unwrap();
    let together = counted(&db, || {
        let found = db.get_many((0..20_000).map(key)).unwrap();
        let expected = (0..20_000).map(|number| (number % 2 == 0).then(|| value(number)));
        assert!(found.iter().map(|value| value.as_deref().map(Vec::from)).eq(expected));
    });
    assert!(together.block_reads < 1_000, "{together}");
}

#[test]
fn try_get_answers_from_memory_or_says_that_it_cannot() {
    let (dir, db) = fresh(logged());
    db.ingest(numbered((0..20_000).step_by(2))).unwrap();
    let db = reopen(db, &dir, logged());
    db.put("fresh", "v").unwrap();
    let probe_all = || Vec::from_iter((0..20_000).map(|number| db.try_get(key(number)).unwrap()));
    #[cfg(target_os = "linux")]
    assert_eq!(linux::read_calls(|| drop(probe_all())), 0);
    assert!(matches!(db.try_get("fresh").unwrap(), Probe::Found(value) if *value == *b"v"));
    assert!(matches!(db.try_get(key(0)).unwrap(), Probe::NeedsIo));

    get(&db, key(0));
    let stats = counted(&db, || {
        let probes = probe_all();
        assert!(matches!(&probes[0], Probe::Found(found) if **found == *value(0)));
        assert!(!probes.iter().step_by(2).any(|probe| matches!(probe, Probe::Absent)));
        assert!(probes.iter().filter(|probe| matches!(probe, Probe::Absent)).count() > 9800);
    });
    assert_eq!(stats.block_reads, 0);
    db.close().unwrap();
    assert_refused(db.try_get(key(1)), ErrorKind::Closed);
}
