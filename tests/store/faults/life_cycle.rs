//! Faults of opening and closing, and of the use of descriptors and memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nopedb::{Db, ErrorKind};

use crate::support::*;

/// Writes rows that each fill a tiny buffer, faster than they can be flushed, until one fails.
fn flood(db: &Db, written: &AtomicU64) -> nopedb::Error {
    loop {
        if let Err(error) = db.put(key(written.fetch_add(1, Relaxed)), noise(1, 4 * KIB)) {
            return error;
        }
    }
}

#[cfg(unix)]
#[test]
fn writers_stall_for_ever_after_recovery() {
    if let Some(dir) = child::folder() {
        let (db, written) = (tiny().open(dir).unwrap(), AtomicU64::new(0));
        on_threads(5, |thread| {
            if thread == 0 {
                eventually("the flood has begun", || written.load(Relaxed) > 60);
                child::await_kill();
            }
            flood(&db, &written)
        });
    }
    let dir = folder();
    (0..3).for_each(|_| child::Child::ready(dir.path()).kill());
    let db = tiny().open(dir.path()).unwrap();
    put_numbered(&db, 0..2000);
    db.wait_idle().unwrap();
    assert!(rows(db.range(..key(2000))) == numbered(0..2000));
}

#[test]
fn deadlock_on_drop_with_stalled_writers() {
    for _ in 0..5 {
        let ((_dir, db), written) = (fresh(tiny()), AtomicU64::new(0));
        on_threads(6, |thread| {
            if thread < 2 {
                eventually("the flood has begun", || written.load(Relaxed) > 40);
                db.close().unwrap();
            } else {
                assert_eq!(flood(&db, &written).kind(), ErrorKind::Closed);
            }
        });
    }
}

#[cfg(unix)]
#[test]
fn deadlock_on_drop_after_a_background_error() {
    let parent = folder();
    let (db, written) = (tiny().open(parent.path().join("db")).unwrap(), AtomicU64::new(0));
    db.put("early", "").unwrap();
    std::fs::remove_dir_all(parent.path().join("db")).unwrap();
    for error in on_threads(4, |_| flood(&db, &written)) {
        assert!(matches!(error.kind(), ErrorKind::Io | ErrorKind::WritesStopped), "{error}");
    }
    assert!(db.contains("early").unwrap());
    for outcome in [db.sync(), db.put("late", ""), db.flush(), db.wait_idle(), db.compact(), db.close()] {
        assert_refused(outcome, ErrorKind::WritesStopped);
    }
}

#[test]
fn lock_outlives_the_handle() {
    let dir = folder();
    for round in 0..1000 {
        let db = small().open(dir.path()).unwrap();
        assert_eq!(number(get(&db, "opens")), round);
        db.put("opens", (round + 1).to_be_bytes()).unwrap();
    }
    let _writer = Db::open(dir.path()).unwrap();
    assert!(assert_refused(Db::open(dir.path()), ErrorKind::Locked).contains(dir.path().to_str().unwrap()));
    assert!(files(dir.path()).len() < 20, "reopening piles up files");
}

#[test]
fn the_last_handle_of_any_kind_closes_the_database() {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..2000)).unwrap();
    let (keyspace, snapshot, scan, value) =
        (db.keyspace("k").unwrap(), db.snapshot(), db.iter(), db.get(key(1)).unwrap());
    drop(db);
    keyspace.put("k", "").unwrap();
    drop(keyspace);
    assert!(snapshot.contains(key(1999)).unwrap());
    drop(snapshot);
    assert_refused(Db::open(dir.path()), ErrorKind::Locked);
    assert_eq!(rows(scan).len(), 2000);
    Db::open(dir.path()).unwrap();
    assert_eq!(*value.unwrap(), *crate::support::value(1));
}

#[test]
fn close_ends_every_clone() {
    let (dir, db) = fresh(small());
    let (clone, keyspace, mut loader) = (db.clone(), db.keyspace("k").unwrap(), db.loader().unwrap());
    loader.put("loaded", "").unwrap();
    db.close().unwrap();
    let successor = small().open(dir.path()).unwrap();
    let outcomes = [
        clone.put("k", ""),
        clone.get("k").map(drop),
        clone.iter().next_ref().map(drop),
        clone.snapshot().get("k").map(drop),
        clone.transaction(|tx| tx.put("k", "")),
        clone.keyspace("new").map(drop),
        clone.flush(),
        clone.sync(),
        clone.wait_idle(),
        clone.compact(),
        clone.verify().map(drop),
        keyspace.put("k", ""),
        keyspace.ingest([("k", "")]).map(drop),
        loader.commit().map(drop),
    ];
    outcomes.into_iter().for_each(|outcome| drop(assert_refused(outcome, ErrorKind::Closed)));
    assert_eq!(successor.iter().count(), 0);
}

/// A checkpoint's or a successor's files may bear the numbers that an old handle knew.
#[test]
fn a_handle_that_outlives_close_leaves_the_next_owners_files_alone() {
    let (dir, db) = fresh(tiny());
    let mut loader = db.loader().unwrap();
    numbered(0..20_000).into_iter().for_each(|(key, value)| loader.put(key, value).unwrap());
    db.close().unwrap();
    let successor = tiny().open(dir.path()).unwrap();
    successor.ingest(numbered(20_000..50_000)).unwrap();
    let _ = numbered(0..20_000).into_iter().try_for_each(|(key, value)| loader.put(key, value));
    drop(loader);
    assert_holds(&reopen(successor, &dir, tiny()), &numbered(20_000..50_000));
}

#[cfg(unix)]
#[test]
fn too_many_open_files() {
    if let Some(dir) = child::folder() {
        let db = tiny().cache_size(0).open(dir).unwrap();
        // Each of the larger values gets a value file of its own.
        let len = |number| if number % 20 == 0 { 9 * KIB } else { 4000 };
        let expected = Rows::from_iter((0..6000).map(|number| (key(number), noise(number, len(number)))));
        db.ingest(expected.iter().map(|(key, value)| (key, value))).unwrap();
        assert!(db.stats().runs[0].tables >= 1000, "{}", db.stats());
        on_threads(3, |_| assert_holds(&db, &expected));
        assert!(db.contains_many(shuffled(0..6000).into_iter().map(key)).unwrap().into_iter().all(|found| found));
        put_numbered(&db, 6000..7000);
        db.verify().unwrap();
        return child::say("passed");
    }
    let dir = folder();
    child::Child::start_with_descriptor_limit(dir.path(), 256).assert_passes();
}

#[cfg(target_os = "linux")]
#[test]
fn memory_ignores_its_budget() {
    const BUFFER: usize = 2 * MIB;
    const CACHE: usize = 2 * MIB;
    const ROWS: u64 = 100_000;
    if let Some(dir) = child::folder() {
        let at_start = linux::peak_memory_bytes();
        let db = logged().write_buffer_size(BUFFER).cache_size(CACHE).open(dir).unwrap();
        let scattered = || (0..ROWS).map(|number| (key(number * 7919 % ROWS), noise(number, KIB)));
        scattered().for_each(|(key, value)| db.put(key, value).unwrap());
        db.keyspace("loaded").unwrap().ingest(scattered()).unwrap();
        assert_eq!(db.iter().count() as u64, ROWS);
        assert!(scattered().all(|(key, _)| db.contains(key).unwrap()));

        let stats = db.stats();
        let budget = 4 * BUFFER + CACHE + (stats.filter_bytes + stats.index_bytes) as usize + 16 * MIB;
        let used = linux::peak_memory_bytes() - at_start;
        assert!(used <= budget, "used {used} of {budget}: {stats}");
        return child::say("passed");
    }
    let dir = folder();
    child::Child::start(dir.path()).assert_passes();
}
