//! Range deletes.

use std::ops::Bound::{Excluded, Included, Unbounded};

use nopedb::Batch;

use crate::support::*;

#[test]
fn each_kind_of_bound_is_kept() {
    let cases = [
        ((Included("b"), Excluded("c")), "a c d"),
        ((Included("b"), Included("c")), "a d"),
        ((Excluded("b"), Included("c")), "a b d"),
        ((Included("b"), Included("b")), "a b\0 c d"),
        ((Excluded("b"), Excluded("b")), "a b b\0 c d"),
        ((Included("d"), Included("a")), "a b b\0 c d"),
        ((Unbounded, Excluded("c")), "c d"),
        ((Excluded("c"), Unbounded), "a b b\0 c"),
        ((Unbounded, Unbounded), ""),
    ];
    let (_dir, db) = fresh(small());
    for (range, left) in cases {
        db.ingest(["a", "b", "b\0", "c", "d"].map(|key| (key, ""))).unwrap();
        db.delete_range(range).unwrap();
        assert_eq!(words(db.iter()), left, "{range:?}");
        db.compact().unwrap();
        assert_eq!(words(db.iter()), left, "{range:?}");
    }
}

#[test]
fn in_a_batch_it_covers_earlier_writes_and_not_later_ones() {
    let (dir, db) = fresh(small());
    let mut batch = Batch::new();
    batch.put("before", "");
    batch.delete_range("a".."z");
    batch.put("later", "");
    db.write(batch).unwrap();
    assert_eq!(words(db.iter()), "later");
    assert_eq!(words(reopen(db, &dir, small()).iter()), "later");
}

#[test]
fn covered_tables_are_neither_read_nor_rewritten_and_their_space_comes_back() {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..100_000)).unwrap();
    let full = table_bytes(dir.path());
    let stats = counted(&db, || {
        db.delete_range(key(100)..key(90_000)).unwrap();
        eventually("the tables are gone", || table_bytes(dir.path()) < full / 6);
        db.wait_idle().unwrap();
    });
    assert!(stats.block_reads == 0 && stats.bytes_written < full / 20, "{stats}");
    assert_holds(&db, &numbered((0..100).chain(90_000..100_000)));
}
