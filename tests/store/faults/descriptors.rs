//! A process that is short of descriptors, under a real limit.

use std::fs::File;

use nopedb::ErrorKind;

use crate::support::child::{self, Child};
use crate::support::*;

/// Holds every descriptor that the process has left.
fn take_all_descriptors() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

#[test]
fn writes_resume_by_themselves_once_there_are_descriptors() {
    let Some(dir) = child::folder() else {
        return Child::start_with_descriptor_limit(folder().path(), 64).assert_passes();
    };
    let db = tiny().open(dir).unwrap();
    let taken = take_all_descriptors();
    let refusal = |number| Some((number, db.put(key(number), value(number)).err()?));
    let (stored, error) = (0..10_000).find_map(refusal).unwrap();
    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
    eventually("the failure shows", || db.health().is_err());

    drop(taken);
    eventually("it recovers with no call made", || db.health().is_ok());
    put_numbered(&db, stored..stored + 100);
    assert_holds(&db, &numbered(0..stored + 100));
    child::say("passed");
}

#[test]
fn tables_are_closed_when_the_program_takes_the_other_descriptors() {
    let Some(dir) = child::folder() else {
        let (dir, db) = fresh(tiny());
        db.ingest(numbered(0..8000)).unwrap();
        assert!(db.stats().runs[0].tables > 64);
        db.close().unwrap();
        return Child::start_with_descriptor_limit(dir.path(), 32).assert_passes();
    };
    let db = tiny().cache_size(0).open(dir).unwrap();
    let read_all =
        || shuffled(0..8000).into_iter().for_each(|number| assert_eq!(get(&db, key(number)), Some(value(number))));
    read_all();
    let taken = take_all_descriptors();
    assert!(taken.len() >= 4, "the tables have left the program only {} descriptors", taken.len());
    read_all();
    put_numbered(&db, 8000..8100);
    db.close().unwrap();
    child::say("passed");
}
