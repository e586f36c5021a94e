//! A forked child cannot harm its parent's database, and can have its own.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use nopedb::{Db, ErrorKind};

use crate::support::*;

/// Runs `work` on `inherited` in a fork, and waits until that has passed. The parent keeps its own.
fn in_fork<T>(inherited: T, work: impl FnOnce(T)) -> T {
    // SAFETY: the test runs alone in its process, so the only other busy threads are nopedb's, whose
    // locks the child must not need. The child leaves by `_exit`, and never returns to the harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it takes a number only. The signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        let has_failed = catch_unwind(AssertUnwindSafe(|| work(inherited))).is_err();
        // SAFETY: it takes a number only.
        unsafe { libc::_exit(has_failed.into()) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    let waited = unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!((waited, status), (child, 0), "the forked child has failed");
    inherited
}

fn assert_every_call_is_refused(db: &Db, elsewhere: &Path) {
    let results = [
        db.put("child", ""),
        db.put_with_ttl("child", "", HOUR),
        db.put_if_absent("child", "").map(drop),
        db.delete_range::<&[u8]>(..),
        db.get(key(0)).map(drop),
        db.iter().next().unwrap().map(drop),
        db.snapshot().get(key(0)).map(drop),
        db.transaction(|tx| tx.put("child", "")),
        db.ingest([("child", "")]).map(drop),
        db.keyspace("child").map(drop),
        db.drop_keyspace("child").map(drop),
        db.sync(),
        db.flush(),
        db.compact(),
        db.wait_idle(),
        db.verify().map(drop),
        db.checkpoint(elsewhere),
        db.health(),
        db.destroy(),
        db.close(),
    ];
    for result in results {
        assert!(assert_refused(result, ErrorKind::Closed).contains("fork"));
    }
}

#[test]
fn a_forked_childs_calls_fail_and_its_drops_touch_nothing() {
    let Some(root) = child::folder() else { return child::Child::start(folder().path()).assert_passes() };
    let dir = root.join("db");
    let db = small().open(&dir).unwrap();
    put_numbered(&db, 0..2000);
    // It alone holds the tables that the compaction replaces.
    let snapshot = db.snapshot();
    db.compact().unwrap();
    let mut loader = db.loader().unwrap();
    numbered(2000..4000).iter().for_each(|(key, value)| loader.put(key, value).unwrap());

    let (db, snapshot, loader) = in_fork((db, snapshot, loader), |inherited| {
        assert_every_call_is_refused(&inherited.0, &root.join("copy"));
        drop(inherited);
        assert_refused(small().open(&dir), ErrorKind::Locked);
    });

    assert_refused(small().open(&dir), ErrorKind::Locked);
    assert!(rows(snapshot.iter()) == numbered(0..2000));
    loader.commit().unwrap();
    put_numbered(&db, 4000..4100);
    db.verify().unwrap();
    db.close().unwrap();
    assert_holds(&small().open(&dir).unwrap(), &numbered(0..4100));
    child::say("passed");
}

#[test]
fn a_forked_child_gets_workers_for_a_database_of_its_own() {
    let Some(root) = child::folder() else { return child::Child::start(folder().path()).assert_passes() };
    let parents = small().open(root.join("parent")).unwrap();
    put_numbered(&parents, 0..1000);
    parents.wait_idle().unwrap();
    in_fork((), |()| {
        let own = small().open(root.join("child")).unwrap();
        put_numbered(&own, 0..2000);
        own.compact().unwrap();
        own.close().unwrap();
    });
    assert_holds(&small().open(root.join("child")).unwrap(), &numbered(0..2000));
    child::say("passed");
}
