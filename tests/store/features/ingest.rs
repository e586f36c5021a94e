//! Bulk loads.

use std::panic::{self, AssertUnwindSafe};

use nopedb::ErrorKind;

use crate::support::*;

#[test]
fn unsorted_input_of_many_buffers_loads_and_the_last_duplicate_wins() {
    let (dir, db) = fresh(small());
    db.put(key(7), "older than the load").unwrap();
    let stale = shuffled(0..15_000).into_iter().map(|number| (key(number), b"stale".to_vec()));
    assert_eq!(db.ingest(stale.chain(numbered(shuffled(0..30_000)))).unwrap(), 30_000);
    assert_holds(&db, &numbered(0..30_000));
    assert_holds(&reopen(db, &dir, small()), &numbered(0..30_000));
}

#[test]
fn sorted_input_is_written_once() {
    let (dir, db) = fresh(small());
    let stats = counted(&db, || {
        db.ingest(numbered(0..30_000)).unwrap();
        db.wait_idle().unwrap();
    });
    let stored = table_bytes(dir.path());
    assert!(stored > 3_000_000 && (stored..stored * 11 / 10).contains(&stats.bytes_written), "{stats}");
}

#[test]
fn a_load_appears_at_its_commit_and_not_in_older_snapshots() {
    let (_dir, db) = fresh(small());
    let mut loader = db.loader().unwrap();
    loader.select("new").unwrap();
    numbered(0..5000).into_iter().for_each(|(key, value)| loader.put(key, value).unwrap());
    loader.select("default").unwrap();
    loader.put("k", "loaded").unwrap();
    db.put("k", "written meanwhile").unwrap();
    let before = db.snapshot();
    assert_eq!(db.keyspace_names().unwrap(), ["default"]);

    assert_eq!(loader.commit().unwrap(), 5001);
    assert_eq!(get(&db, "k").unwrap(), b"loaded");
    assert_eq!(&*before.get("k").unwrap().unwrap(), b"written meanwhile");
    assert_holds(&db.keyspace("new").unwrap(), &numbered(0..5000));
}

#[test]
fn a_keyspace_created_during_its_load_gets_the_rows_or_fails_the_load() {
    let (_dir, db) = fresh(small());
    let mut loader = db.loader().unwrap();
    loader.select("new").unwrap();
    loader.put("loaded", "").unwrap();
    let keyspace = db.keyspace("new").unwrap();
    keyspace.put("put", "").unwrap();
    let expected = if loader.commit().is_ok() { "loaded put" } else { "put" };
    assert_eq!(words(keyspace.iter()), expected);
    assert_eq!(words(db.keyspace("new").unwrap().iter()), expected);
}

#[test]
fn a_load_that_fails_is_dropped_or_panics_leaves_no_trace() {
    let (dir, db) = fresh(small());
    let good = || numbered(shuffled(0..5000)).into_iter();

    assert_refused(db.ingest(good().chain([(vec![0; 65_536], Vec::new())])), ErrorKind::InvalidInput);
    let mut loader = db.loader().unwrap();
    good().for_each(|(key, value)| loader.put(key, value).unwrap());
    drop(loader);
    let fatal = std::iter::from_fn(|| panic!("the input gives up"));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| db.ingest(good().chain(fatal)))).is_err());

    db.wait_idle().unwrap();
    assert_eq!((db.iter().count(), table_bytes(dir.path())), (0, 0));
    assert_eq!(db.ingest(good()).unwrap(), 5000);
}

#[test]
fn the_input_may_read_and_write_the_same_database() {
    let (_dir, db) = fresh(small());
    put_numbered(&db, 0..3000);
    let copy = db.keyspace("copy").unwrap();
    copy.ingest(db.iter().map(Result::unwrap).inspect(|(key, _)| db.delete(key).unwrap())).unwrap();
    assert_holds(&copy, &numbered(0..3000));
    assert_eq!(db.iter().count(), 0);
}

#[test]
fn a_load_that_clears_replaces_one_keyspace_in_one_step() {
    for new_rows in [0..0, 4000..6000] {
        let (dir, db) = fresh(small());
        let list = db.keyspace("list").unwrap();
        list.ingest(numbered(0..5000)).unwrap();
        db.put("elsewhere", "").unwrap();

        let mut loader = db.loader().unwrap();
        loader.select("list").unwrap();
        loader.clear();
        numbered(new_rows.clone()).into_iter().for_each(|(key, value)| loader.put(key, value).unwrap());
        list.put("written meanwhile", "").unwrap();
        assert_eq!(list.iter().count(), 5001);
        loader.commit().unwrap();

        let db = reopen(db, &dir, small());
        assert_holds(&db.keyspace("list").unwrap(), &numbered(new_rows));
        assert_eq!(words(db.iter()), "elsewhere");
    }
}
