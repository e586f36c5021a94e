//! A file system that really runs out of room.

use std::{fs, io};

use nopedb::{Db, Durability, Error, ErrorKind};

use crate::support::linux::SmallDisk;
use crate::support::*;

#[track_caller]
fn assert_says_full(error: &Error) {
    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
    assert!(error.to_string().contains("No space left"), "{error}");
}

/// Writes numbered rows from `first` on until the disk is full. Returns the first that was refused.
fn fill(db: &Db, first: u64) -> u64 {
    let refusal = |number| Some((number, db.put(key(number), value(number)).err()?));
    let (refused, error) = (first..).find_map(refusal).unwrap();
    assert_says_full(&error);
    refused
}

fn fill_and_recover(durability: Durability) {
    let Some(disk) = SmallDisk::mount(6 * MIB) else { return };
    let options = Db::options().durability(durability).write_buffer_size(64 * KIB);
    let dir = disk.path().join("db");
    let ballast = |round: u64| disk.path().join(format!("ballast{round}"));
    (0..4).for_each(|round| fs::write(ballast(round), vec![1; 5 * MIB / 4]).unwrap());

    let mut db = options.open(&dir).unwrap();
    let mut stored = 0;
    for round in 0..4 {
        let before = stored;
        stored = fill(&db, stored);
        assert!(stored > before + 1000, "only {} rows went into the new room", stored - before);
        // These may fail too, but they must return, and lose nothing.
        for result in [db.flush(), db.compact()] {
            result.err().inspect(assert_says_full);
        }
        if round == 2 {
            db.close().unwrap();
            db = options.open(&dir).unwrap();
        }
        assert_holds(&db, &numbered(0..stored));
        fs::remove_file(ballast(round)).unwrap();
    }
    db.put("there is", "room again").unwrap();
    db.wait_idle().unwrap();
    db.health().unwrap();
    db.verify().unwrap();
}

#[test]
fn synced_writes_fail_reads_go_on_and_the_same_handle_writes_once_there_is_room() {
    fill_and_recover(Durability::Synced);
}

#[test]
fn logged_writes_fail_reads_go_on_and_the_same_handle_writes_once_there_is_room() {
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
