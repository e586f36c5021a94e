//! Dead data is paid for again and again: work that piles up tombstones, old versions or range deletes.

use std::collections::BTreeSet;
use std::error::Error;

use nopedb::{Db, Result, Scan, Value};

use crate::support::*;

/// Four times the steps may cost little more than four times the work, and must leave nothing behind.
fn assert_linear(step: impl Fn(&Db, u64)) {
    let [short, long] = [5000, 20_000].map(|steps| {
        let (dir, db) = fresh(small());
        let stats = counted(&db, || (0..steps).for_each(|number| step(&db, number)));
        db.flush().unwrap();
        db.wait_idle().unwrap();
        assert!(table_bytes(dir.path()) < 64 * KIB as u64, "{}", db.stats());
        (stats.block_reads + stats.cache_hits, db.stats().bytes_written)
    });
    // Blocks are counted against the steps, as their number varies with the timing of merges.
    assert!(long.0 < 20_000 * 12, "blocks visited: {} then {}", short.0, long.0);
    assert!(long.1 < 6 * short.1, "bytes written: {} then {}", short.1, long.1);
}

fn first_key(db: &Db) -> Vec<u8> {
    db.iter().next().unwrap().unwrap().0.to_vec()
}

#[test]
fn a_queue() {
    assert_linear(|db, number| {
        db.put(key(number), value(number)).unwrap();
        if number >= 100 {
            let head = first_key(db);
            assert_eq!(head, key(number - 100));
            db.delete(head).unwrap();
        }
    });
}

#[test]
fn a_queue_in_transactions_that_write_before_they_scan() {
    assert_linear(|db, number| {
        db.transaction(|tx| {
            tx.put(key(number), value(number))?;
            let (head, _) = tx.iter().next().unwrap()?;
            assert_eq!(*head, *key(number.saturating_sub(100)));
            if number >= 100 { tx.delete(head) } else { Ok(()) }
        })
        .unwrap();
    });
}

#[test]
fn a_hot_counter() {
    assert_linear(|db, count| {
        assert_eq!(number(rows(db.iter()).pop().map(|(_, value)| value)), count);
        db.put("count", (count + 1).to_be_bytes()).unwrap();
    });
}

#[test]
fn a_trimmed_log() {
    assert_linear(|db, number| {
        db.put(key(number), value(number)).unwrap();
        let oldest = key(number.saturating_sub(100));
        db.delete_range(..oldest.clone()).unwrap();
        assert_eq!(first_key(db), oldest);
    });
}

#[test]
fn a_log_trimmed_by_many_small_ranges() {
    assert_linear(|db, number| {
        db.put(key(number), value(number)).unwrap();
        if let Some(oldest) = number.checked_sub(100) {
            db.delete_range(key(oldest)..=key(oldest)).unwrap();
            assert_eq!(first_key(db), key(oldest + 1));
        }
    });
}

#[test]
fn a_table_emptied_key_by_key() {
    let (dir, db) = fresh(small());
    db.ingest(numbered(0..20_000)).unwrap();
    (0..20_000).for_each(|number| db.delete(key(number)).unwrap());
    db.flush().unwrap();
    db.wait_idle().unwrap();
    assert!(table_bytes(dir.path()) < 300 * KIB as u64, "{}", db.stats());
}

#[test]
fn ten_rounds_of_overwriting() {
    let (dir, db) = fresh(small());
    (0..10).for_each(|_| put_numbered(&db, shuffled(0..5000)));
    db.wait_idle().unwrap();
    let settled = table_bytes(dir.path());
    db.compact().unwrap();
    assert!(settled <= table_bytes(dir.path()) * 3 / 2, "{settled} bytes, and then {}", db.stats());
}

/// What a scan learns about dead keys must not come from, nor skip, the writes of a transaction.
#[test]
fn skipping_dead_keys_never_skips_a_live_one() {
    let (_dir, db) = fresh(logged());
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = BTreeSet::new();
    db.ingest(numbered(0..300)).unwrap();
    (0..300).for_each(|number| {
        if number % 100 < 50 { db.delete(key(number)) } else { db.delete_range(key(number)..=key(number)) }.unwrap()
    });
    let check = |scan: Scan, live: &BTreeSet<u64>, backward: bool| {
        let keys = |row: Result<(Value, Value)>| row.unwrap().0.to_vec();
        let expected = live.iter().map(|&number| key(number));
        assert!(if backward { scan.rev().map(keys).eq(expected.rev()) } else { scan.map(keys).eq(expected) });
    };
    for _ in 0..1000 {
        let outcome: Result<_, Box<dyn Error>> = db.transaction(|tx| {
            let mut live = live.clone();
            for _ in 0..4 {
                let (any, stored) = (random.u64(..300), random.choice(live.iter().copied()).unwrap_or(0));
                match random.u8(..10) {
                    0..4 => tx.put(key(any), "").map(|()| live.insert(any)),
                    4 => tx.delete_range(key(stored)..=key(stored)).map(|()| live.remove(&stored)),
                    _ => tx.delete(key(stored)).map(|()| live.remove(&stored)),
                }?;
                check(tx.iter(), &live, random.bool());
            }
            if random.bool() { Ok(live) } else { Err("aborted".into()) }
        });
        live = outcome.unwrap_or(live);
        check(db.iter(), &live, random.bool());
    }
}

#[test]
fn a_few_large_values_deleted_among_many_small_ones() {
    let (dir, db) = fresh(logged());
    let large = (0..20).map(|number| (key(number * 1000), noise(number, 200 * KIB)));
    db.ingest((0..20_000).map(|number| (key(number), vec![])).chain(large)).unwrap();
    (0..20).for_each(|number| db.delete(key(number * 1000)).unwrap());
    db.flush().unwrap();
    db.wait_idle().unwrap();
    assert!(table_bytes(dir.path()) < MIB as u64, "{}", db.stats());
}
