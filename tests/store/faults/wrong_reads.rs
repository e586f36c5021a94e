//! Faults that give a reader the wrong answer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nopedb::{Batch, Db};
use tempfile::TempDir;

use crate::support::*;

/// A database with one large run at the bottom.
fn with_bottom_run() -> (TempDir, Db) {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..20_000)).unwrap();
    (dir, db)
}

/// Merges the small runs with each other, and not with the bottom run.
fn compact_partly(db: &Db) {
    for _ in 0..6 {
        put_numbered(db, [0, 19_999]);
        db.flush().unwrap();
    }
    db.wait_idle().unwrap();
    assert!((2..6).contains(&db.stats().runs.len()), "{}", db.stats());
}

#[test]
fn tombstone_dropped_above_an_older_value() {
    let (dir, db) = with_bottom_run();
    db.delete(key(7)).unwrap();
    compact_partly(&db);
    assert_holds(&reopen(db, &dir, small()), &numbered((0..7).chain(8..20_000)));
}

#[test]
fn expired_value_uncovers_an_older_one() {
    let (dir, db) = with_bottom_run();
    db.put_with_ttl(key(7), "expires in the memtable", MOMENT).unwrap();
    db.put_with_ttl(key(8), "expires in a table", SECOND).unwrap();
    outlive(MOMENT);
    db.flush().unwrap();
    outlive(SECOND);
    compact_partly(&db);
    assert_holds(&reopen(db, &dir, small()), &numbered((0..7).chain(9..20_000)));
}

#[test]
fn snapshot_loses_its_version() {
    let (_dir, db) = fresh(small());
    let mut snapshots = Vec::new();
    for version in 0..12 {
        match version % 4 {
            1 => db.delete("k").unwrap(),
            3 => db.delete_range("a".."z").unwrap(),
            _ => db.put("k", value(version)).unwrap(),
        }
        snapshots.push((db.snapshot(), (version % 2 == 0).then(|| value(version))));
        if version % 5 == 4 {
            db.flush().unwrap();
        }
    }
    fastrand::Rng::with_seed(1).shuffle(&mut snapshots);
    while snapshots.pop().is_some() {
        db.put("k", "newest").unwrap();
        db.compact().unwrap();
        for (snapshot, expected) in &snapshots {
            assert_eq!(snapshot.get("k").unwrap().as_deref(), expected.as_deref());
            assert_eq!(rows(snapshot.iter()).pop().map(|(_, value)| value), *expected);
        }
    }
}

#[test]
fn range_deletes_change_what_compaction_shows() {
    let (_dir, db) = with_bottom_run();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..12 {
        for _ in 0..10 {
            let start = random.u64(..20_000);
            db.delete_range(key(start)..key(start + random.u64(..1500))).unwrap();
            put_numbered(&db, (0..40).map(|_| start + random.u64(..2000)));
        }
        let before = rows(db.iter());
        db.flush().unwrap();
        if round % 4 == 3 { db.compact() } else { db.wait_idle() }.unwrap();
        assert_holds(&db, &before);
    }
}

#[cfg(unix)]
#[test]
fn clearing_is_undone_by_replay() {
    if let Some(dir) = child::folder() {
        let db = small().open(dir).unwrap();
        let keyspace = db.keyspace("cleared").unwrap();
        keyspace.put("in a table", "").unwrap();
        db.flush().unwrap();
        keyspace.put("in the log", "").unwrap();
        db.drop_keyspace("cleared").unwrap();
        db.keyspace("cleared").unwrap();
        child::await_kill();
    }
    let dir = folder();
    child::Child::ready(dir.path()).kill();
    let db = small().open(dir.path()).unwrap();
    assert_eq!(words(db.existing_keyspace("cleared").unwrap().unwrap().iter()), "");
    assert_eq!(words(db.keyspace("next").unwrap().iter()), "");
}

#[test]
fn half_a_batch_is_visible() {
    let (_dir, db) = fresh(tiny());
    db.put("a", 5000_u64.to_be_bytes()).unwrap();
    let done = AtomicBool::new(false);
    on_threads(3, |thread| {
        if thread == 0 {
            for moved in 0..5000_u64 {
                let mut batch = Batch::new();
                batch.put("a", (5000 - moved).to_be_bytes());
                batch.put("z", moved.to_be_bytes());
                db.write(batch).unwrap();
            }
            done.store(true, Relaxed);
        }
        while !done.load(Relaxed) {
            assert_eq!(db.get_many(["a", "z"]).unwrap().into_iter().map(number).sum::<u64>(), 5000);
            assert_eq!(db.iter().map(|row| number(Some(row.unwrap().1))).sum::<u64>(), 5000);
        }
    });
}

#[test]
fn lost_update_between_begin_and_commit() {
    for (options, each) in [(tiny(), 1000), (Db::options(), 100)] {
        let (_dir, db) = fresh(options);
        let by_transaction = || {
            db.transaction(|tx| {
                let count = number(tx.get("count")?);
                thread::yield_now();
                tx.put("count", (count + 1).to_be_bytes())
            })
            .unwrap();
        };
        let by_swap = || loop {
            let old = get(&db, "count");
            if db.compare_and_swap("count", old.as_ref(), Some((number(old.clone()) + 1).to_be_bytes())).unwrap() {
                break;
            }
        };
        on_threads(4, |thread| (0..each).for_each(|_| if thread % 2 == 0 { by_transaction() } else { by_swap() }));
        assert_eq!(number(get(&db, "count")), 4 * each);
    }
}

#[test]
fn cached_block_outlives_its_files_identity() {
    let (_dir, parent) = fresh(small());
    let copy_dir = folder();
    parent.ingest(numbered(0..1000)).unwrap();
    parent.checkpoint(copy_dir.path().join("copy")).unwrap();
    let copy = small().open(copy_dir.path().join("copy")).unwrap();
    // Both sides make files of the same names and shapes, with other values.
    for round in 0..10 {
        let sides = [(&parent, 2 * round), (&copy, 2 * round + 1)];
        let version = |seed: u64| Rows::from_iter((0..1000).map(|number| (key(number), value(seed << 32 | number))));
        for (db, seed) in sides {
            db.ingest(version(seed)).unwrap();
            db.compact().unwrap();
        }
        sides.into_iter().for_each(|(db, seed)| assert_holds(db, &version(seed)));
    }
}

#[test]
fn a_later_scan_hides_from_an_earlier_one_what_has_since_expired() {
    let (_dir, db) = fresh(logged());
    (0..50).for_each(|number| db.delete(format!("m{number}")).unwrap());
    let ttl = std::time::Duration::from_millis(500);
    let mut batch = nopedb::Batch::new();
    ["a", "z"].into_iter().for_each(|key| batch.put_with_ttl(key, "", ttl));
    db.write(batch).unwrap();
    let mut early = db.iter();
    let sees_first = early.next().is_some();
    outlive(ttl);
    assert_eq!(db.iter().count(), 0);
    assert_eq!(early.next().is_some(), sees_first);
}

#[test]
fn old_snapshots_scan_a_memtable_that_has_grown_far_past_them() {
    let (_dir, db) = fresh(logged());
    let mut snapshots = Vec::new();
    for round in 0..12 {
        put_numbered(&db, (0..1500).map(|number| number * 12 + round));
        snapshots.push(db.snapshot());
    }
    assert_eq!(db.iter().count(), 12 * 1500);
    for (round, snapshot) in (0..).zip(&snapshots).chain((0..).zip(&snapshots)) {
        assert_eq!(rows(snapshot.iter()), numbered((0..12 * 1500).filter(|number| number % 12 <= round)));
    }
}

#[test]
fn a_damaged_filter_or_index_stops_no_writes_and_revives_no_key() {
    let (dir, db) = fresh(logged());
    db.ingest(numbered(0..5000)).unwrap();
    db.close().unwrap();
    let (name, mut bytes) = files(dir.path()).into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    // The filter of 6,250 bytes and the footer end the file, and the index comes before them.
    let len = bytes.len();
    bytes[len - 6_600..len - 1_000].fill(0);
    std::fs::write(dir.path().join(name), bytes).unwrap();

    let db = logged().open(&dir).unwrap();
    db.delete(key(7)).unwrap();
    db.delete_range(key(100)..key(200)).unwrap();
    db.flush().unwrap();
    db.wait_idle().unwrap();
    db.put("after", "").unwrap();
    assert_eq!((get(&db, key(7)), get(&db, key(150))), (None, None));
    assert_refused(db.get(key(8)), nopedb::ErrorKind::Corrupt);
}
