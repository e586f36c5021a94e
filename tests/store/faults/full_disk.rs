//! A real file system that someone else has filled keeps the store from deleting.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use nopedb::{Db, Durability, Keyspace};

use crate::support::linux::SmallDisk;
use crate::support::*;

const DISK_BYTES: usize = 32 * MIB;
const ROWS: u64 = 16_000;

/// Someone else takes all that is left of the disk.
fn fill(disk: &Path) {
    let mut ballast = fs::File::options().create(true).append(true).open(disk.join("ballast")).unwrap();
    let error = (0..).find_map(|_| ballast.write_all(&[1; 4 * KIB]).err()).unwrap();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

/// `delete` removes nearly all rows, and their space must come back.
fn delete_on_a_full_disk(delete: impl Fn(&Db, &Keyspace)) {
    for (durability, reopens) in [(Durability::Logged, false), (Durability::Synced, true)] {
        let Some(disk) = SmallDisk::mount(DISK_BYTES) else { return };
        let (options, dir) = (Db::options().durability(durability), disk.path().join("db"));
        let mut db = options.open(&dir).unwrap();
        for run in 0..4 {
            db.keyspace("rows").unwrap().ingest(numbered((run..ROWS).step_by(4))).unwrap();
        }
        if reopens {
            db.close().unwrap();
            fill(disk.path());
            db = options.open(&dir).unwrap();
        } else {
            fill(disk.path());
        }
        let before = table_bytes(&dir);

        delete(&db, &db.keyspace("rows").unwrap());
        db.wait_idle().unwrap();
        assert!(table_bytes(&dir) < before / 2, "{}", db.stats());
        put_numbered(&db, 0..1_000);
        db.close().unwrap();
        assert_holds(&options.open(&dir).unwrap(), &numbered(0..1_000));
    }
}

#[test]
fn a_full_disk_refuses_to_delete_keys() {
    delete_on_a_full_disk(|_, rows| {
        shuffled((0..ROWS).filter(|number| number % 16 != 0))
            .into_iter()
            .for_each(|number| rows.delete(key(number)).unwrap());
        assert_holds(rows, &numbered((0..ROWS).step_by(16)));
    });
}

#[test]
fn a_full_disk_refuses_to_delete_a_range() {
    delete_on_a_full_disk(|_, rows| {
        rows.delete_range(key(100)..key(ROWS - 100)).unwrap();
        assert_holds(rows, &numbered((0..100).chain(ROWS - 100..ROWS)));
    });
}

#[test]
fn a_full_disk_refuses_to_drop_a_keyspace() {
    delete_on_a_full_disk(|db, _| assert!(db.drop_keyspace("rows").unwrap()));
}
