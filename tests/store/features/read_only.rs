//! Read-only opens.

use nopedb::{Batch, Db, ErrorKind, Options};

use crate::support::*;

fn read_only() -> Options {
    Db::options().read_only(true)
}

#[test]
fn every_write_is_refused_and_no_byte_changes() {
    let (dir, db) = fresh(small());
    db.keyspace("old").unwrap();
    put_numbered(&db, 0..2000);
    db.close().unwrap();
    let before = files(dir.path());

    let db = read_only().open(dir.path()).unwrap();
    let mut batch = Batch::new();
    batch.put("k", "");
    let outcomes = [
        db.write(batch),
        db.put("k", ""),
        db.put_with_ttl("k", "", HOUR),
        db.delete("k"),
        db.delete_range("a".."z"),
        db.put_if_absent("k", "").map(drop),
        db.put_many_if_absent([("k", "")]).map(drop),
        db.compare_and_swap("k", None::<&str>, Some("")).map(drop),
        db.transaction(|tx| tx.put("k", "")),
        db.ingest([("k", "")]).map(drop),
        db.loader().map(drop),
        db.keyspace("new").map(drop),
        db.drop_keyspace("old").map(drop),
        db.flush(),
        db.compact(),
    ];
    outcomes.into_iter().for_each(|outcome| drop(assert_refused(outcome, ErrorKind::ReadOnly)));
    assert!(db.transaction(|tx| tx.contains(key(1))).unwrap());
    assert_holds(&db, &numbered(0..2000));
    db.keyspace("old").unwrap();
    db.verify().unwrap();
    db.close().unwrap();
    assert!(files(dir.path()) == before);
}

#[test]
fn it_creates_nothing() {
    let dir = folder();
    assert_refused(read_only().open(dir.path()), ErrorKind::NotADatabase);
    assert_refused(read_only().open(dir.path().join("missing")), ErrorKind::NotADatabase);
    assert!(files(dir.path()).is_empty());
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
#[test]
fn it_is_shared_between_processes_and_with_a_writer() {
    if let Some(dir) = child::folder() {
        let db = read_only().open(dir).unwrap();
        assert_holds(&db, &numbered(0..100));
        child::await_kill();
    }
    let (dir, db) = fresh(small());
    put_numbered(&db, 0..100);
    assert_holds(&read_only().open(dir.path()).unwrap(), &numbered(0..100));
    db.close().unwrap();

    let readers = [child::Child::ready(dir.path()), child::Child::ready(dir.path())];
    assert_holds(&read_only().open(dir.path()).unwrap(), &numbered(0..100));
    Db::open(dir.path()).unwrap();
    drop(readers);
}

#[cfg(target_os = "linux")]
#[test]
fn it_works_after_a_crash_on_read_only_media() {
    if let Some(dir) = child::folder() {
        let db = small().open(dir).unwrap();
        put_numbered(&db, 0..3000);
        child::await_kill();
    }
    let Some(disk) = linux::SmallDisk::mount(16 * MIB) else { return };
    child::Child::ready(disk.path()).kill();
    disk.make_read_only();
    assert_refused(Db::open(disk.path()), ErrorKind::Io);
    let db = read_only().open(disk.path()).unwrap();
    assert_holds(&db, &numbered(0..3000));
    db.verify().unwrap();
    db.close().unwrap();
}

#[test]
fn an_old_snapshot_does_not_show_a_dropped_keyspace_under_a_new_name() {
    let (dir, db) = fresh(logged());
    db.keyspace("old").unwrap().put("secret", "").unwrap();
    let reader = logged().read_only(true).open(dir.path()).unwrap();
    let snapshot = reader.snapshot();
    db.drop_keyspace("old").unwrap();
    reopen(db, &dir, logged()).keyspace("new").unwrap();
    reader.refresh().unwrap();
    assert_refused(snapshot.keyspace(&reader.keyspace("new").unwrap()), nopedb::ErrorKind::InvalidInput);
}
