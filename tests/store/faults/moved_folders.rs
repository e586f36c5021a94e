//! A handle only ever touches the folder that it opened, and notices when that is gone.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use nopedb::{Db, ErrorKind};

use crate::support::*;

/// Makes the databases `a`, of rows 0 to 499, and `b`, of rows 1,000 to 1,499.
fn make_two(root: &Path) {
    for (name, first) in [("a", 0), ("b", 1000)] {
        tiny().open(root.join(name)).unwrap().ingest(numbered(first..first + 500)).unwrap();
    }
}

/// Opens `a` and then puts `b` at its path. Returns the handle, and where `a` and `b` are then.
type Switch = fn(&Path, nopedb::Options) -> (Db, &'static str, &'static str);

const SWITCHES: [Switch; 2] = [
    |root, options| {
        symlink("a", root.join("current")).unwrap();
        let db = options.open(root.join("current")).unwrap();
        fs::remove_file(root.join("current")).unwrap();
        symlink("b", root.join("current")).unwrap();
        (db, "a", "b")
    },
    |root, options| {
        let db = options.open(root.join("a")).unwrap();
        fs::rename(root.join("a"), root.join("old")).unwrap();
        fs::rename(root.join("b"), root.join("a")).unwrap();
        (db, "old", "a")
    },
];

#[test]
fn a_writer_does_not_follow_its_path_to_another_database() {
    for switch in SWITCHES {
        let root = folder();
        make_two(root.path());
        let untouched = files(&root.path().join("b"));
        let (db, own, other) = switch(root.path(), tiny());
        put_numbered(&db, 500..600);
        db.compact().unwrap();
        db.close().unwrap();
        assert!(files(&root.path().join(other)) == untouched);
        assert_holds(&tiny().open(root.path().join(own)).unwrap(), &numbered(0..600));
    }
}

#[test]
fn a_reader_does_not_follow_its_path_to_another_database() {
    for switch in SWITCHES {
        let root = folder();
        make_two(root.path());
        let (reader, ..) = switch(root.path(), tiny().read_only(true));
        assert_holds(&reader, &numbered(0..500));
        reader.verify().unwrap();
    }
}

#[test]
fn writes_to_a_removed_folder_are_not_acknowledged_for_good() {
    for options in [Db::options(), logged()] {
        let root = folder();
        let db = options.open(root.path().join("db")).unwrap();
        fs::remove_dir_all(root.path().join("db")).unwrap();
        eventually("a write fails", || db.put("key", "value").is_err());
        assert!(assert_refused(db.sync(), ErrorKind::WritesStopped).contains("removed"));
        assert_refused(db.close(), ErrorKind::WritesStopped);
        assert!(!root.path().join("db").exists());
    }
}

#[cfg(not(target_os = "macos"))]
#[test]
fn deleting_the_lock_file_lets_no_second_writer_in() {
    let (dir, db) = fresh(logged());
    fs::remove_file(dir.path().join("LOCK")).unwrap();
    assert_refused(logged().open(dir.path()), ErrorKind::Locked);
    put_numbered(&db, 0..10);
    db.close().unwrap();

    let reader = logged().read_only(true).open(dir.path()).unwrap();
    assert_holds(&reader, &numbered(0..10));
}
