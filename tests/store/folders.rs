//! Which folders a database may open, create or must leave alone.

use std::fs;

use nopedb::{Db, ErrorKind};

use crate::support::*;

#[test]
fn a_missing_folder_is_created_with_its_parents() {
    let parent = folder();
    let dir = parent.path().join("a/b c/żółć");
    Db::open(&dir).unwrap().put("k", "v").unwrap();
    assert_eq!(get(&Db::open(&dir).unwrap(), "k").unwrap(), b"v");
}

#[test]
fn without_create_if_missing_nothing_is_created() {
    let dir = folder();
    for path in [dir.path(), &dir.path().join("missing")] {
        assert_refused(Db::options().create_if_missing(false).open(path), ErrorKind::NotADatabase);
    }
    assert!(files(dir.path()).is_empty());
}

#[test]
fn a_foreign_folder_is_refused_by_name_and_left_untouched() {
    let foreign: [&[&str]; 6] = [
        &["notes.txt"],
        &[".hidden"],
        &["MANIFEST"],
        &["000001.log"],
        &["LOCK", "000004.sst"],
        &["CURRENT", "LOCK", "LOG", "MANIFEST-000005", "000004.log", "000008.sst"],
    ];
    for names in foreign {
        let dir = folder();
        names.iter().for_each(|name| fs::write(dir.path().join(name), "another program's data\n".repeat(9)).unwrap());
        let before = files(dir.path());
        let Err(error) = Db::open(dir.path()) else { panic!("opened a folder of {names:?}") };
        assert!(error.path().unwrap().starts_with(dir.path()), "{error}");
        assert!(files(dir.path()) == before, "changed a folder of {names:?}");
    }
}

#[test]
fn a_folder_of_folders_and_a_plain_file_are_refused() {
    let dir = folder();
    fs::create_dir(dir.path().join("photos")).unwrap();
    assert_refused(Db::open(dir.path()), ErrorKind::NotADatabase);
    let file = dir.path().join("photos/cat.jpg");
    fs::write(&file, "cat").unwrap();
    assert_eq!(Db::open(&file).err().unwrap().path(), Some(&*file));
    assert_eq!(fs::read(&file).unwrap(), b"cat");
}

#[test]
fn strangers_in_a_database_folder_are_left_alone() {
    let (dir, db) = fresh(small());
    let strangers = ["notes.txt", "backup.sst", "000001.sst.bak", "server.log"].map(|name| dir.path().join(name));
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    put_numbered(&db, 0..2000);
    let db = reopen(db, &dir, small());
    db.compact().unwrap();
    strangers.iter().for_each(|path| assert_eq!(fs::read(path).unwrap(), b"mine"));
}

#[cfg(unix)]
#[test]
fn a_relative_path_keeps_its_meaning_when_the_working_folder_changes() {
    if let Some(dir) = child::folder() {
        std::env::set_current_dir(&dir).unwrap();
        let db = small().open("db").unwrap();
        fs::create_dir("elsewhere").unwrap();
        std::env::set_current_dir("elsewhere").unwrap();
        put_numbered(&db, 0..2000);
        db.close().unwrap();
        return child::say("passed");
    }
    let dir = folder();
    child::Child::start(dir.path()).assert_passes();
    assert_holds(&small().open(dir.path().join("db")).unwrap(), &numbered(0..2000));
}

#[test]
fn destroy_removes_the_database_and_nothing_else() {
    let (dir, db) = fresh(small());
    put_numbered(&db, 0..2000);
    fs::write(dir.path().join("2024.csv"), "mine").unwrap();
    db.destroy().unwrap();
    assert_eq!(Vec::from_iter(files(dir.path()).into_keys()), ["2024.csv"]);
    assert_refused(db.put("k", ""), ErrorKind::Closed);
}
