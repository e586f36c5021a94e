//! Checkpoints.

use std::fs;
use std::path::Path;

use nopedb::ErrorKind;

use crate::support::*;

/// Checkpoints a database with rows in tables and in its log, then writes to both sides.
fn checkpoint_and_diverge(target: &Path, inspect: impl FnOnce()) {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..3000)).unwrap();
    put_numbered(&db, 3000..3010);
    db.checkpoint(target).unwrap();
    inspect();

    let untouched = files(target);
    db.delete_range(key(0)..key(1000)).unwrap();
    db.compact().unwrap();
    assert!(files(target) == untouched);

    let copy = small().open(target).unwrap();
    put_numbered(&copy, 3010..4000);
    copy.compact().unwrap();
    assert_holds(&copy, &numbered(0..4000));
    assert_holds(&reopen(db, &dir, small()), &numbered(1000..3010));
}

#[cfg(unix)]
#[test]
fn tables_are_linked_and_each_side_then_goes_its_own_way() {
    use std::os::unix::fs::MetadataExt;

    let parent = folder();
    let target = parent.path().join("copy");
    checkpoint_and_diverge(&target, || {
        let linked = files(&target).into_keys().map(|name| target.join(name).metadata().unwrap());
        assert!(linked.filter(|file| file.nlink() == 2).map(|file| file.len()).sum::<u64>() > 300_000);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn tables_are_copied_to_another_file_system() {
    let Some(disk) = linux::SmallDisk::mount(16 * MIB) else { return };
    let target = disk.path().join("copy");
    checkpoint_and_diverge(&target, || assert!(table_bytes(&target) > 300_000));
}

#[test]
fn an_existing_target_is_refused_and_left_alone() {
    let (dir, db) = fresh(small());
    db.put("k", "v").unwrap();
    let target = folder();
    fs::write(target.path().join("notes.txt"), "mine").unwrap();
    let before = files(target.path());
    for existing in [target.path(), &target.path().join("notes.txt"), dir.path()] {
        assert_eq!(db.checkpoint(existing).unwrap_err().path(), Some(existing));
    }
    assert_eq!(files(target.path()), before);
    db.put("still", "writable").unwrap();
    db.verify().unwrap();
}

#[test]
fn a_read_only_database_can_be_checkpointed() {
    let (dir, db) = fresh(small());
    put_numbered(&db, 0..1010);
    let db = reopen(db, &dir, small().read_only(true));
    let (before, parent) = (files(dir.path()), folder());
    db.checkpoint(parent.path().join("copy")).unwrap();
    let copy = small().open(parent.path().join("copy")).unwrap();
    put_numbered(&copy, 1010..1020);
    assert_holds(&copy, &numbered(0..1020));
    assert!(files(dir.path()) == before);
    assert_refused(db.put("k", ""), ErrorKind::ReadOnly);
}

#[test]
fn a_checkpoint_of_a_snapshot_holds_its_moment_after_the_files_were_replaced() {
    let ((_dir, db), parent) = (fresh(small()), folder());
    let mut expected = numbered(0..3000);
    db.ingest(expected.clone()).unwrap();
    for (index, value) in [(1, noise(1, 10_000)), (2, value(7))] {
        db.put(&expected[index].0, &value).unwrap();
        expected[index].1 = value;
    }
    let snapshot = db.snapshot();
    db.delete_range(..).unwrap();
    put_numbered(&db, 5000..6000);
    db.compact().unwrap();

    snapshot.checkpoint(parent.path().join("copy")).unwrap();
    let copy = small().open(parent.path().join("copy")).unwrap();
    assert_eq!(copy.position(), snapshot.position());
    copy.verify().unwrap();
    assert_holds(&copy, &expected);
}
