//! Transactions from `begin` to `commit`, and long ones of either kind.

use std::thread;

use nopedb::{Db, ErrorKind, Result};

use crate::support::*;

/// Writes elsewhere, until no memtable is left that could tell what has changed.
fn let_flushes_pass(db: &Db) {
    for round in 0..3 {
        db.put(format!("zz{round}"), "").unwrap();
        db.flush().unwrap();
    }
}

#[test]
fn it_spans_keyspaces_and_threads_and_a_drop_aborts_it() {
    let (_dir, db) = fresh(small());
    let (left, right) = (db.keyspace("left").unwrap(), db.keyspace("right").unwrap());
    left.put("coin", "gold").unwrap();
    let begin = || {
        let tx = db.begin().unwrap();
        let (from, to) = (tx.keyspace(&left).unwrap(), tx.keyspace(&right).unwrap());
        to.put("coin", from.get("coin").unwrap().unwrap()).unwrap();
        from.delete("coin").unwrap();
        tx.put("moved", "").unwrap();
        assert_eq!((words(from.iter()), words(to.iter())), ("".into(), "coin".into()));
        tx
    };
    let contents = || [&left, &right, &db].map(|keyspace| words(keyspace.iter()));
    drop(begin());
    assert_eq!(contents(), ["coin", "", ""]);
    let tx = begin();
    thread::spawn(move || tx.commit()).join().unwrap().unwrap();
    assert_eq!(contents(), ["", "coin", "moved"]);
}

#[test]
fn only_a_change_to_what_it_read_conflicts_however_many_flushes_pass() {
    type Rival = fn(&Db) -> Result<()>;
    let rivals: [(Rival, bool); 12] = [
        (|db| db.put("b", "2"), true),
        (|db| db.delete("b"), true),
        (|db| db.put("absent", ""), true),
        (|db| db.put("m2", ""), true),
        (|db| db.put_with_ttl("m1", "1", HOUR), true),
        (|db| db.put("large", noise(2, 8 * KIB)), true),
        (|db| db.delete_range("l".."n"), true),
        (|db| db.ingest([("m0", "")]).map(drop), true),
        (|db| db.put("c", "2"), false),
        (|db| db.put("result", "blind"), false),
        (|db| db.ingest([("n", "")]).map(drop), false),
        (|db| db.delete("c").and_then(|()| db.compact()), false),
    ];
    let (_dir, db) = fresh(small());
    for (number, (rival, conflicts)) in rivals.into_iter().enumerate() {
        for is_long in [false, true] {
            db.delete_range(..).unwrap();
            ["b", "c", "m1"].iter().for_each(|key| db.put(key, "1").unwrap());
            db.put("large", noise(1, 8 * KIB)).unwrap();
            let tx = db.begin().unwrap();
            tx.put("result", "mine").unwrap();
            if is_long {
                let_flushes_pass(&db);
            }
            rival(&db).unwrap();
            if is_long {
                let_flushes_pass(&db);
            }
            assert_eq!(["b", "absent", "large"].map(|key| tx.contains(key).unwrap()), [true, false, true]);
            assert_eq!(words(tx.prefix("m")), "m1");
            let counted = db.stats().conflicts;
            let kind = tx.commit().err().map(|error| error.kind());
            assert_eq!(kind, conflicts.then_some(ErrorKind::Conflict), "rival {number}, long: {is_long}");
            assert_eq!(get(&db, "result") == Some(b"mine".into()), !conflicts);
            assert_eq!(db.stats().conflicts - counted, u64::from(conflicts));
        }
    }
}

#[test]
fn a_closure_that_flushes_pass_runs_once_and_its_ttl_counts_from_the_commit() {
    let (_dir, db) = fresh(small());
    let mut runs = 0;
    let closure_ended = db.transaction(|tx| {
        runs += 1;
        tx.get("mine")?;
        tx.put_with_ttl("mine", "", HOUR)?;
        let_flushes_pass(&db);
        outlive(10 * MOMENT);
        Result::<_>::Ok(std::time::SystemTime::now())
    });
    assert_eq!(runs, 1);
    assert!(db.expires_at("mine").unwrap().unwrap() + 2 * MOMENT >= closure_ended.unwrap() + HOUR);
}

#[test]
fn counters_that_begin_again_after_a_conflict_lose_no_increment() {
    let (_dir, db) = fresh(tiny());
    on_threads(4, |thread| {
        for round in 0..100 {
            let increment = || {
                let tx = db.begin()?;
                tx.put("count", (number(tx.get("count")?) + 1).to_be_bytes())?;
                db.put(key(thread), value(round))?;
                tx.commit()
            };
            while let Err(error) = increment() {
                assert_eq!(error.kind(), ErrorKind::Conflict);
            }
        }
    });
    assert_eq!(number(get(&db, "count")), 400);
}

#[test]
fn it_cannot_commit_to_a_dropped_keyspace_or_a_closed_database() {
    let (_dir, db) = fresh(small());
    let (first, second) = (db.begin().unwrap(), db.begin().unwrap());
    first.keyspace(&db.keyspace("gone").unwrap()).unwrap().put("key", "").unwrap();
    db.drop_keyspace("gone").unwrap();
    assert_refused(first.commit(), ErrorKind::InvalidInput);
    second.put("key", "").unwrap();
    db.close().unwrap();
    assert_refused(second.commit(), ErrorKind::Closed);
    assert_refused(db.begin(), ErrorKind::Closed);
}

/// Each scan that walked the deletes before it would ask for every block again.
#[test]
fn its_scans_jump_its_own_deletes_and_other_readers_do_not() {
    const ROWS: u64 = 4_000;
    let (_dir, db) = fresh(logged());
    db.ingest(numbered(0..ROWS)).unwrap();
    let tx = db.begin().unwrap();
    let stats = counted(&db, || {
        for number in 0..ROWS {
            let (first, _) = tx.iter().next().unwrap().unwrap();
            assert_eq!(first, key(number));
            tx.delete(first).unwrap();
        }
    });
    assert!(stats.block_reads + stats.cache_hits < 5 * ROWS, "{stats}");
    tx.put(key(1_000), "").unwrap();
    assert_eq!(tx.iter().keys().map(Result::unwrap).collect::<Vec<_>>(), [key(1_000)]);
    assert_eq!(db.iter().count() as u64, ROWS);
}
