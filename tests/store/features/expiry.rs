//! Expiry, by the real clock.

use std::time::{Duration, SystemTime};

use nopedb::{Batch, Probe};

use crate::support::*;

#[test]
fn an_expired_key_is_absent_to_every_read_and_free_to_claim() {
    let (_dir, db) = fresh(small());
    let mut batch = Batch::new();
    batch.put_with_ttl("batch", "", MOMENT);
    batch.put_with_ttl("lasting", "", HOUR);
    db.write(batch).unwrap();
    db.put_with_ttl("put", "", MOMENT).unwrap();
    assert!(db.put_if_absent_with_ttl("claim", "", MOMENT).unwrap());
    assert_eq!(db.put_many_if_absent_with_ttl([("claims", "")], MOMENT).unwrap(), [true]);
    assert!(db.compare_and_swap_with_ttl("swap", None::<&str>, "", MOMENT).unwrap());
    db.transaction(|tx| tx.put_with_ttl("transaction", "", MOMENT)).unwrap();
    let snapshot = db.snapshot();
    outlive(MOMENT);

    assert_eq!((words(db.iter()), words(snapshot.iter())), ("lasting".into(), "lasting".into()));
    for key in ["batch", "put", "claim", "claims", "swap", "transaction"] {
        assert_eq!(get(&db, key), None);
        assert!(matches!(db.try_get(key).unwrap(), Probe::Absent));
        assert!(!snapshot.contains(key).unwrap());
        assert!(!db.compare_and_swap(key, Some(""), Some("swapped")).unwrap());
        assert!(db.put_if_absent(key, "claimed").unwrap());
    }
}

#[test]
fn the_moment_of_expiry_survives_the_log_and_compaction() {
    let (dir, db) = fresh(small());
    let before = SystemTime::now();
    db.put_with_ttl("k", "", HOUR).unwrap();
    let due = before + HOUR - MOMENT..=SystemTime::now() + HOUR + MOMENT;
    let db = reopen(db, &dir, small());
    db.compact().unwrap();
    let mut scan = db.iter();
    scan.next().unwrap().unwrap();
    assert!(due.contains(&scan.expires_at().unwrap()));
}

#[test]
fn a_plain_put_ends_the_time_to_live() {
    let (_dir, db) = fresh(small());
    db.put_with_ttl("k", "brief", MOMENT).unwrap();
    db.put("k", "lasting").unwrap();
    outlive(MOMENT);
    db.compact().unwrap();
    assert_eq!(get(&db, "k").unwrap(), b"lasting");
}

#[test]
fn extreme_times_to_live_neither_wrap_nor_panic() {
    let (_dir, db) = fresh(small());
    db.put_with_ttl("never", "", Duration::MAX).unwrap();
    db.put_with_ttl("at once", "", Duration::ZERO).unwrap();
    assert_eq!(words(db.iter()), "never");
    db.compact().unwrap();
    let mut scan = db.iter();
    assert_eq!(&*scan.next().unwrap().unwrap().0, b"never");
    assert!(scan.expires_at().is_none_or(|at| at > SystemTime::now() + 24 * 365 * 100 * HOUR));
}

#[test]
fn expired_space_comes_back_though_nothing_more_is_called() {
    let (dir, db) = fresh(small());
    for (key, value) in numbered(shuffled(0..5000)) {
        db.put_with_ttl(key, value, SECOND).unwrap();
    }
    db.put("lasting", "").unwrap();
    db.flush().unwrap();
    eventually("the tables are gone", || table_bytes(dir.path()) < 20 * KIB as u64);
    assert_eq!(words(db.iter()), "lasting");
}
