//! A file system that really runs out of room.

use std::{fs, io};

use nopedb::{Db, Durability, Error, ErrorKind};

use crate::support::linux::SmallDisk;
use crate::support::*;

#[track_caller]
fn assert_says_full(error: &Error) {
    assert!(matches!(error.kind(), ErrorKind::Io | ErrorKind::WritesStopped), "{error}");
    assert!(error.to_string().contains("No space left"), "{error}");
}

fn fill_and_recover(durability: Durability) {
    let Some(disk) = SmallDisk::mount(12 * MIB) else { return };
    let options = Db::options().durability(durability).write_buffer_size(64 * KIB);
    let dir = disk.path().join("db");
    let ballast = |round: u64| disk.path().join(format!("ballast{round}"));
    (0..4).for_each(|round| fs::write(ballast(round), vec![1; 5 * MIB / 2]).unwrap());

    let mut stored = 0;
    for round in 0..4 {
        let db = options.open(&dir).unwrap();
        // The write that failed may have landed whole.
        stored += u64::from(db.contains(key(stored)).unwrap());
        let error = loop {
            match db.put(key(stored), value(stored)) {
                Ok(()) => stored += 1,
                Err(error) => break error,
            }
        };
        assert_says_full(&error);
        let expected = numbered(0..stored);
        assert_holds(&db, &expected);
        // These may fail too, but they must return, and lose nothing.
        let _ = (db.flush(), db.compact(), db.close());
        options.open(&dir).err().inspect(assert_says_full);
        let reader = options.clone().read_only(true).open(&dir).unwrap();
        assert!(rows(reader.range(..key(stored))) == expected);
        fs::remove_file(ballast(round)).unwrap();
    }
    let db = options.open(&dir).unwrap();
    db.put("there is", "room again").unwrap();
    assert!(db.verify().unwrap().keys > 20_000);
}

#[test]
fn synced_writes_fail_reads_go_on_and_it_reopens_once_there_is_room() {
    fill_and_recover(Durability::Synced);
}

#[test]
fn logged_writes_fail_reads_go_on_and_it_reopens_once_there_is_room() {
    fill_and_recover(Durability::Logged);
}

#[test]
fn a_load_too_large_for_the_disk_gives_its_room_back() {
    let Some(disk) = SmallDisk::mount(2 * MIB) else { return };
    let db = small().open(disk.path()).unwrap();
    assert_says_full(&db.ingest(numbered(0..40_000)).unwrap_err());
    db.wait_idle().unwrap();
    assert_eq!(db.ingest(numbered(0..5000)).unwrap(), 5000);
    assert_holds(&db, &numbered(0..5000));
}

#[test]
fn a_checkpoint_that_does_not_fit_is_no_database_and_harms_nothing() {
    let Some(disk) = SmallDisk::mount(MIB) else { return };
    let (_dir, db) = fresh(small());
    db.ingest(numbered(0..20_000)).unwrap();
    let error = db.checkpoint(disk.path().join("copy")).unwrap_err();
    assert_eq!(error.io_error().unwrap().kind(), io::ErrorKind::StorageFull);
    assert!(small().create_if_missing(false).open(disk.path().join("copy")).is_err());
    db.put("still", "writable").unwrap();
}
